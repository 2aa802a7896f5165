//! Checkpoints in a safetensors file: an FP32 tensor for each, with a row for each token; in an encoder and in training,
//! for each of its own rows. The metadata `steps` is a JSON array with the tokens of each step.

use std::{collections::HashMap, io::Write, path::Path};

use anyhow::{Context, Result, ensure};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

use super::{Rows, Side, Snapshot, has_own_rows};

#[derive(Default)]
pub struct Dump {
    pub steps: Vec<Vec<u32>>,
    checkpoints: Snapshot,
}

impl Dump {
    pub fn read(path: &Path) -> Result<Self> {
        let dump = std::fs::read(path).map_err(anyhow::Error::from).and_then(|bytes| Self::parse(&bytes));
        dump.with_context(|| format!("{} is not the interpreter, a target or a readable dump", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let header = SafeTensors::read_metadata(bytes)?.1;
        let steps = header.metadata().as_ref().and_then(|metadata| metadata.get("steps"));
        let steps: Vec<Vec<u32>> = serde_json::from_str(steps.context("its metadata has no steps")?)?;
        let (rows, mut checkpoints) = (steps.iter().map(Vec::len).sum::<usize>(), Snapshot::new());
        ensure!(rows > 0, "it has no tokens");
        for (name, tensor) in SafeTensors::deserialize(bytes)?.iter() {
            let rows = tensor.shape().first().copied().filter(|&own| own > 0 && has_own_rows(name)).unwrap_or(rows);
            let fits = tensor.dtype() == Dtype::F32 && tensor.shape().first() == Some(&rows);
            ensure!(fits, "{name:?} must be FP32, with a row for each of the {rows} tokens");
            let values: Vec<f32> = tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
            checkpoints.insert(name.to_owned(), Rows { width: values.len() / rows, values });
        }
        Ok(Self { steps, checkpoints })
    }

    pub fn push(&mut self, tokens: &[u32], snapshot: &Snapshot) {
        self.steps.push(tokens.to_vec());
        for (name, Rows { width, values }) in snapshot {
            let rows = self.checkpoints.entry(name.clone()).or_insert(Rows { width: *width, values: Vec::new() });
            rows.values.extend(values);
        }
    }

    /// Leaves out a checkpoint that some step did not capture.
    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        let rows = self.steps.iter().map(Vec::len).sum::<usize>();
        let whole =
            self.checkpoints.iter().filter(|(name, held)| has_own_rows(name) || held.values.len() == rows * held.width);
        let views = whole.map(|(name, Rows { width, values })| {
            Ok((name, TensorView::new(Dtype::F32, vec![values.len() / width, *width], bytemuck::cast_slice(values))?))
        });
        let metadata = HashMap::from([("steps".to_owned(), serde_json::to_string(&self.steps)?)]);
        Ok(out.write_all(&safetensors::serialize(views.collect::<Result<Vec<_>>>()?, Some(metadata))?)?)
    }
}

impl Side for Dump {
    fn step(&mut self, tokens: &[u32], beside: &Snapshot) -> Result<Snapshot> {
        let parts = self.checkpoints.iter_mut().filter_map(|(name, Rows { width, values })| {
            let count = match has_own_rows(name) {
                true => beside.get(name)?.values.len().min(values.len()),
                false => tokens.len() * *width,
            };
            Some((name.clone(), Rows { width: *width, values: values.drain(..count).collect() }))
        });
        Ok(parts.collect())
    }
}
