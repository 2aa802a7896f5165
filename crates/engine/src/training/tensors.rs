//! Variables have the shapes that the circuit gives its weights. Files hold whole tensors. This goes between the two.

use std::{collections::BTreeMap, ops::Range};

use anyhow::{Result, ensure};
use kerncast_checkpoint::Checkpoint;
use kerncast_ir::{Fresh, Model, Part, Role};
use kerncast_quant::dequantize;

/// How many elements are read at once.
const PIECE: usize = 1 << 20;

pub(super) fn shape<'a>(checkpoint: &'a Checkpoint, model: &'a Model, name: &str) -> &'a [usize] {
    model.fresh.get(name).map_or_else(|| &checkpoint.tensors[name].shape, |fresh| &fresh.shape)
}

#[derive(Clone)]
pub struct TrainedTensor {
    pub shape: Vec<usize>,
    /// Each part of it, and for each role where that starts among the variables.
    parts: Vec<(Part, [usize; 4])>,
}

pub(super) fn trained(checkpoint: &Checkpoint, model: &Model) -> Result<BTreeMap<String, TrainedTensor>> {
    let mut tensors = BTreeMap::<String, TrainedTensor>::new();
    for (variables, spans) in model.variables.chunks(Role::ALL.len()).zip(model.variable_spans().chunks(4)) {
        let mut starts = Role::ALL.map(|role| spans[role as usize].start);
        for part in variables[0].weight.parts() {
            let empty = || TrainedTensor { shape: shape(checkpoint, model, &part.tensor).into(), parts: Vec::new() };
            tensors.entry(part.tensor.clone()).or_insert_with(empty).parts.push((part.clone(), starts));
            starts = starts.map(|start| start + part.elements.len());
        }
    }
    for (name, tensor) in &mut tensors {
        tensor.parts.sort_by_key(|(part, _)| part.elements.start);
        let turned = tensor.parts[0].0.transposed_rows;
        let end = tensor.parts.iter().try_fold(0, |end, (part, _)| {
            (part.elements.start == end && part.transposed_rows == turned && part.strides.is_none())
                .then_some(part.elements.end)
        });
        ensure!(
            end == Some(tensor.elements()),
            "to train {name:?}, the circuit must read each of its elements one way; --lora leaves it as it is"
        );
    }
    Ok(tensors)
}

impl TrainedTensor {
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Ranges of its elements, in order, that are small enough to copy.
    pub fn pieces(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let elements = self.elements();
        (0..elements).step_by(PIECE).map(move |start| start..elements.min(start + PIECE))
    }

    /// Where some elements lie among the variables, as runs.
    fn places(&self, role: Role, elements: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let (turned, mut at) =
            (self.parts[0].0.transposed_rows.map(|rows| (rows, self.elements() / rows)), elements.start);
        std::iter::from_fn(move || {
            let counted = turned.map_or(at, |(rows, width)| at % width * rows + at / width);
            let index = self.parts.partition_point(|(part, _)| part.elements.end <= counted);
            let (part, starts) = self.parts.get(index).filter(|_| at < elements.end)?;
            let length = if turned.is_some() { 1 } else { part.elements.end.min(elements.end) - at };
            let start = starts[role as usize] + counted - part.elements.start;
            at += length;
            Some(start..start + length)
        })
    }

    pub fn get(&self, variables: &[f32], role: Role, elements: Range<usize>) -> Vec<f32> {
        let mut values = Vec::with_capacity(elements.len());
        self.places(role, elements).for_each(|place| values.extend_from_slice(&variables[place]));
        values
    }

    pub fn set(&self, variables: &mut [f32], role: Role, start: usize, mut values: &[f32]) {
        for place in self.places(role, start..start + values.len()) {
            let (own, rest) = values.split_at(place.len());
            variables[place].copy_from_slice(own);
            values = rest;
        }
    }

    /// Sets it from the tensor `name` of a file.
    pub fn read(&self, variables: &mut [f32], role: Role, file: &Checkpoint, name: &str) -> Result<()> {
        let stored =
            file.tensors.get(name).filter(|stored| stored.shape == self.shape).and_then(|stored| stored.format);
        let Some(format) = stored else {
            anyhow::bail!("{}: there are no floats {name:?} of the shape {:?}", file.path.display(), self.shape)
        };
        for piece in self.pieces() {
            let bytes = file.read(name, format.bytes(piece.start)..format.bytes(piece.end))?;
            self.set(variables, role, piece.start, &dequantize(format, &bytes));
        }
        Ok(())
    }

    /// Each element is a sum of four uniform bytes from a hash of the seed and the name: near enough to normal, and the
    /// same on every CPU.
    pub(super) fn draw(&self, variables: &mut [f32], Fresh { mean, deviation, .. }: &Fresh, seed: u64, name: &str) {
        let mut stream = blake3::Hasher::new().update(&seed.to_le_bytes()).update(name.as_bytes()).finalize_xof();
        let unit = deviation / (4.0 * (256.0 * 256.0 - 1.0) / 12f32).sqrt();
        for piece in self.pieces() {
            let mut bytes = vec![0; 4 * piece.len()];
            stream.fill(&mut bytes);
            let sums = bytes.chunks(4).map(|bytes| bytes.iter().copied().map(f32::from).sum::<f32>() - 510.0);
            self.set(variables, Role::Value, piece.start, &Vec::from_iter(sums.map(|sum| mean + sum * unit)));
        }
    }
}
