//! Writes a safetensors file, one tensor at a time.

use std::io::Write;

use anyhow::Result;
use serde_json::{Map, json};

pub struct TensorEntry {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<usize>,
    pub bytes: usize,
}

impl TensorEntry {
    pub fn floats(name: String, shape: &[usize]) -> Self {
        Self { name, dtype: "F32".into(), shape: shape.into(), bytes: 4 * shape.iter().product::<usize>() }
    }
}

/// `fill` writes the bytes of the entry with that index. Wider elements go first, so that each is aligned.
pub fn write_safetensors(
    out: &mut dyn Write,
    entries: &[TensorEntry],
    mut fill: impl FnMut(usize, &mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut order = Vec::from_iter(entries.iter().enumerate());
    order.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.bytes.checked_div(entry.shape.iter().product())));
    let (mut header, mut end) = (Map::from_iter([("__metadata__".to_owned(), json!({"format": "pt"}))]), 0);
    for (_, TensorEntry { name, dtype, shape, bytes }) in &order {
        header.insert(name.clone(), json!({"dtype": dtype, "shape": shape, "data_offsets": [end, end + bytes]}));
        end += bytes;
    }
    let mut header = serde_json::to_vec(&header)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    order.into_iter().try_for_each(|(index, _)| fill(index, out))
}
