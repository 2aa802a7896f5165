//! Reads a weight's values from its checkpoint.

use std::ops::Range;

use anyhow::{Context, Result};
use kerncast_checkpoint::Checkpoint;
use kerncast_ir::{Part, Weight, WeightSource};
use kerncast_quant::{Format, dequantize, quantize};

fn stored_format(checkpoint: &Checkpoint, part: &Part) -> Format {
    checkpoint.tensors[&part.tensor].format.expect("a view checks its tensors' formats")
}

pub(crate) fn negated_exp(value: f32) -> f32 {
    -libm::exp(value.into()) as f32
}

fn floats(checkpoint: &Checkpoint, part: &Part) -> Result<Vec<f32>> {
    let (Part { tensor, elements, transposed_rows, plus, .. }, format) = (part, stored_format(checkpoint, part));
    let read = |start: usize, end: usize| -> Result<Vec<f32>> {
        let (block, first) = (format.block_len(), start - start % format.block_len());
        let bytes = checkpoint.read(tensor, format.bytes(first)..format.bytes(end.next_multiple_of(block)))?;
        Ok(dequantize(format, &bytes)[start - first..end - first].to_vec())
    };
    let mut values = match *transposed_rows {
        None => read(elements.start, elements.end)?,
        Some(rows) => {
            let (first, end) = (elements.start / rows, elements.end.div_ceil(rows));
            let width = checkpoint.tensors[tensor].shape.iter().product::<usize>() / rows;
            let strips =
                (0..rows).map(|row| read(row * width + first, row * width + end)).collect::<Result<Vec<_>>>()?;
            elements.clone().map(|at| strips[at % rows][at / rows - first]).collect()
        }
    };
    values.iter_mut().filter(|_| part.negated_exp).for_each(|value| *value = negated_exp(*value));
    values.iter_mut().filter(|_| *plus != 0.0).for_each(|value| *value += plus);
    Ok(values)
}

/// Some rows of a weight, before they are rounded to its format.
pub fn read_floats(checkpoint: &Checkpoint, weight: &Weight, rows: Range<usize>) -> Result<Vec<f32>> {
    match weight.source.slice(rows.start * weight.width()..rows.end * weight.width()) {
        WeightSource::Constant(values) => Ok(values),
        WeightSource::Parts(parts) => {
            Ok(parts.iter().map(|part| floats(checkpoint, part)).collect::<Result<Vec<_>>>()?.concat())
        }
    }
}

/// Some rows of a weight, in its format. What is stored that way already keeps its bytes.
pub fn read_rows(checkpoint: &Checkpoint, weight: &Weight, rows: Range<usize>) -> Result<Vec<u8>> {
    let format = weight.format;
    let as_stored = |part: &Part| {
        let aligned = [part.elements.start, part.elements.end].iter().all(|at| at % format.block_len() == 0);
        aligned && stored_format(checkpoint, part) == format && part.transposed_rows.is_none() && part.keeps_values()
    };
    match weight.source.slice(rows.start * weight.width()..rows.end * weight.width()) {
        WeightSource::Parts(parts) if parts.iter().all(as_stored) => {
            let read = |part: &Part| {
                checkpoint.read(&part.tensor, format.bytes(part.elements.start)..format.bytes(part.elements.end))
            };
            Ok(parts.iter().map(read).collect::<Result<Vec<_>>>()?.concat())
        }
        _ => to_format(checkpoint, weight, &read_floats(checkpoint, weight, rows)?),
    }
}

/// Rounds some of a weight's rows to its format.
pub fn to_format(checkpoint: &Checkpoint, weight: &Weight, values: &[f32]) -> Result<Vec<u8>> {
    let name = weight.tensors().next().unwrap_or(&weight.name);
    quantize(weight.format, values)
        .with_context(|| format!("{}: cannot convert {name:?} to {}", checkpoint.path.display(), weight.format))
}
