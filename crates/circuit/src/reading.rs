//! Reads a weight's values from its checkpoint.

use std::ops::Range;

use anyhow::{Context, Result};
use kerncast_checkpoint::Checkpoint;
use kerncast_ir::{Part, Strides, Weight, WeightSource};
use kerncast_quant::{Format, dequantize, quantize};

fn stored_format(checkpoint: &Checkpoint, part: &Part) -> Format {
    checkpoint.tensors[&part.tensor].format.expect("a view checks its tensors' formats")
}

pub(crate) fn negated_exp(value: f32) -> f32 {
    -libm::exp(value.into()) as f32
}

/// Some of a tensor's elements, in the order that it holds them.
fn stored_floats(checkpoint: &Checkpoint, part: &Part, elements: Range<usize>) -> Result<Vec<f32>> {
    let format = stored_format(checkpoint, part);
    let first = elements.start - elements.start % format.block_len();
    let end = elements.end.next_multiple_of(format.block_len());
    let bytes = checkpoint.read(&part.tensor, format.bytes(first)..format.bytes(end))?;
    Ok(dequantize(format, &bytes)[elements.start - first..elements.end - first].to_vec())
}

/// Cuts a range at each multiple of `unit`.
fn cut(elements: &Range<usize>, unit: usize) -> impl Iterator<Item = Range<usize>> {
    let units = elements.start / unit..elements.end.div_ceil(unit);
    units.map(move |index| elements.start.max(index * unit)..elements.end.min((index + 1) * unit))
}

/// Reads each matrix of the view column by column.
fn strided_floats(checkpoint: &Checkpoint, part: &Part, strides: Strides) -> Result<Vec<f32>> {
    let [_, rows, columns] = strides.shape;
    let mut values = Vec::with_capacity(part.elements.len());
    for elements in cut(&part.elements, rows * columns) {
        let first_row = elements.start / columns;
        let last_row = (elements.end - 1) / columns;
        let strip = |column: usize| {
            let [first, last] = [first_row, last_row].map(|row| strides.place(row * columns + column));
            stored_floats(checkpoint, part, first..last + 1)
        };
        let strips = (0..columns).map(strip).collect::<Result<Vec<_>>>()?;
        values.extend(elements.map(|at| strips[at % columns][(at / columns - first_row) * strides.steps[1]]));
    }
    Ok(values)
}

fn floats(checkpoint: &Checkpoint, part: &Part) -> Result<Vec<f32>> {
    let transposition = part.transposed_rows.map(|rows| {
        let width = checkpoint.tensors[&part.tensor].shape.iter().product::<usize>() / rows;
        Strides { first: 0, shape: [1, width, rows], steps: [0, 1, width] }
    });
    let mut values = match part.strides.or(transposition) {
        None => stored_floats(checkpoint, part, part.elements.clone())?,
        Some(strides) => strided_floats(checkpoint, part, strides)?,
    };
    values.iter_mut().filter(|_| part.negated_exp).for_each(|value| *value = negated_exp(*value));
    values.iter_mut().filter(|_| part.plus != 0.0).for_each(|value| *value += part.plus);
    Ok(values)
}

/// Where the rows of a strided view are runs of the tensor, each becomes a plain part.
fn plain_parts(part: Part) -> Vec<Part> {
    let Some(strides) = part.strides.filter(|strides| strides.steps[2] == 1) else { return vec![part] };
    let runs = cut(&part.elements, strides.shape[2]).map(|run| {
        let start = strides.place(run.start);
        Part { elements: start..start + run.len(), strides: None, ..part.clone() }
    });
    runs.collect()
}

fn source_of_rows(weight: &Weight, rows: &Range<usize>) -> WeightSource {
    match weight.source.slice(rows.start * weight.width()..rows.end * weight.width()) {
        WeightSource::Parts(parts) => WeightSource::Parts(parts.into_iter().flat_map(plain_parts).collect()),
        constant => constant,
    }
}

/// Some rows of a weight, before they are rounded to its format.
pub fn read_floats(checkpoint: &Checkpoint, weight: &Weight, rows: Range<usize>) -> Result<Vec<f32>> {
    match source_of_rows(weight, &rows) {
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
        aligned && stored_format(checkpoint, part) == format && part.keeps_order() && part.keeps_values()
    };
    match source_of_rows(weight, &rows) {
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
