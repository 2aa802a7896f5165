//! Writes a GGUF file, one tensor at a time.

use std::{
    collections::BTreeSet,
    io::{self, BufWriter, Read, Write},
};

use anyhow::{Context, Result, ensure};
use kerncast_quant::Format;

use super::{Metadata, Value, alignment, dtype::Dtype, value::tag};
use crate::limits::MAX_NESTING;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    pub name: String,
    pub format: Format,
    /// Outermost dimension first.
    pub shape: Vec<usize>,
}

/// Writes a version 3 file. `data(i, out)` writes exactly the bytes of `tensors[i]`; it is called in order, and only
/// once the whole header has proved valid. An empty array is written as an array of strings.
pub fn write(
    out: impl Write,
    metadata: &Metadata,
    tensors: &[TensorInfo],
    mut data: impl FnMut(usize, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    let alignment = alignment(metadata)?;
    let (header, sizes) = header(metadata, tensors, alignment)?;
    let mut out = Counter { inner: BufWriter::new(out), position: 0 };
    out.write_all(&header)?;
    out.pad(alignment)?;
    for (index, (TensorInfo { name, .. }, size)) in tensors.iter().zip(sizes).enumerate() {
        let start = out.position;
        data(index, &mut out)?;
        let written = out.position - start;
        ensure!(written == size, "tensor {name:?} takes {size} bytes, but {written} were written");
        out.pad(alignment)?;
    }
    Ok(out.flush()?)
}

/// The header, and the size of each tensor.
fn header(metadata: &Metadata, tensors: &[TensorInfo], alignment: u64) -> Result<(Vec<u8>, Vec<u64>)> {
    let mut out = b"GGUF".to_vec();
    out.extend(3u32.to_le_bytes());
    put_count(&mut out, tensors.len());
    put_count(&mut out, metadata.len());
    for (key, value) in metadata {
        put_string(&mut out, key);
        out.extend(value.tag().to_le_bytes());
        put_value(&mut out, value, 0).with_context(|| format!("metadata {key:?}"))?;
    }
    let (mut names, mut sizes, mut offset) = (BTreeSet::new(), Vec::new(), 0u64);
    for TensorInfo { name, format, shape } in tensors {
        ensure!(names.insert(name), "duplicate tensor {name:?}");
        let size = Dtype::of(*format).bytes(shape).with_context(|| format!("tensor {name:?}"))?;
        put_string(&mut out, name);
        out.extend((shape.len() as u32).to_le_bytes());
        shape.iter().rev().for_each(|&dimension| put_count(&mut out, dimension));
        out.extend(format.gguf_id().to_le_bytes());
        out.extend(offset.to_le_bytes());
        let next = offset.checked_add(size).and_then(|end| end.checked_next_multiple_of(alignment));
        offset = next.with_context(|| format!("the end of {name:?} overflows"))?;
        sizes.push(size);
    }
    Ok((out, sizes))
}

fn put_count(out: &mut Vec<u8>, count: usize) {
    out.extend((count as u64).to_le_bytes());
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    put_count(out, text.len());
    out.extend(text.as_bytes());
}

fn put_value(out: &mut Vec<u8>, value: &Value, depth: usize) -> Result<()> {
    match value {
        Value::U8(number) => out.extend(number.to_le_bytes()),
        Value::I8(number) => out.extend(number.to_le_bytes()),
        Value::U16(number) => out.extend(number.to_le_bytes()),
        Value::I16(number) => out.extend(number.to_le_bytes()),
        Value::U32(number) => out.extend(number.to_le_bytes()),
        Value::I32(number) => out.extend(number.to_le_bytes()),
        Value::U64(number) => out.extend(number.to_le_bytes()),
        Value::I64(number) => out.extend(number.to_le_bytes()),
        Value::F32(number) => out.extend(number.to_le_bytes()),
        Value::F64(number) => out.extend(number.to_le_bytes()),
        Value::Bool(flag) => out.push((*flag).into()),
        Value::String(text) => put_string(out, text),
        Value::Array(elements) => {
            ensure!(depth < MAX_NESTING, "its arrays nest too deeply; the limit is {MAX_NESTING}");
            let tag = elements.first().map_or(tag::STRING, Value::tag);
            ensure!(elements.iter().all(|element| element.tag() == tag), "its elements differ in type");
            out.extend(tag.to_le_bytes());
            put_count(out, elements.len());
            elements.iter().try_for_each(|element| put_value(out, element, depth + 1))?;
        }
    }
    Ok(())
}

struct Counter<W> {
    inner: W,
    position: u64,
}

impl<W: Write> Counter<W> {
    fn pad(&mut self, alignment: u64) -> io::Result<()> {
        let count = self.position.next_multiple_of(alignment) - self.position;
        io::copy(&mut io::repeat(0).take(count), self).map(drop)
    }
}

impl<W: Write> Write for Counter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.position += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
