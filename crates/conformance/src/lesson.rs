//! The training in a trial: hashed examples, and the gradients and losses that an outside oracle found for them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kerncast_compiler::Lowered;
use kerncast_engine::{
    Compilation, Lora,
    training::{Batch, Division, Machine, Native, Trainer, Update},
};
use kerncast_ir::Role;
use kerncast_ops::Interpreter;
use serde::Deserialize;

use crate::{Recording, decode, hashed::hashed_bytes};

/// Of each step's loss.
const LOSS_TOLERANCE: f64 = 1e-3;
const BUCKETS: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    pub lora: Option<Lora>,
    learning_rate: f64,
    weight_decay: f64,
    most_norm: f64,
    /// Steps take these in turn: the length of each example of each pass. Every fifth token is not trained.
    batches: Vec<Vec<Vec<u16>>>,
    /// For each tensor, the norm of its first gradient, and a sketch: each element joins a hashed bucket with a hashed
    /// sign, so that two sketches are about as far apart as their gradients.
    gradients: BTreeMap<String, (f64, [f64; BUCKETS])>,
    /// Of the norm of each tensor's gradient.
    #[serde(default = "fp32_tolerance")]
    gradient_tolerance: f64,
    pub losses: Vec<f64>,
}

fn fp32_tolerance() -> f64 {
    1e-4
}

impl Lesson {
    pub(crate) fn check(&self) -> Result<()> {
        let passes = self.batches.iter().flatten();
        let is_full = !self.losses.is_empty() && passes.clone().flatten().all(|&length| length > 1) && self.rows() > 0;
        ensure!(is_full && self.batches.iter().all(|passes| !passes.is_empty()), "its training has an empty part");
        Ok(())
    }

    pub fn rows(&self) -> usize {
        let rows = |pass: &Vec<u16>| pass.iter().map(|&length| usize::from(length).saturating_sub(1)).sum();
        self.batches.iter().flatten().map(rows).max().unwrap_or(0)
    }

    fn passes(&self, step: usize, vocabulary: u8) -> Vec<Batch> {
        let turn = step % self.batches.len();
        let passes = self.batches[turn].iter().enumerate().map(|(pass, lengths)| {
            let mut batch = Batch::default();
            for (index, &length) in lengths.iter().enumerate() {
                let bytes = hashed_bytes(&format!("example {turn} {pass} {index}"), length.into());
                batch.push(&Vec::from_iter(bytes.iter().map(|byte| u32::from(byte % vocabulary))), |at| at % 5 != 0);
            }
            batch
        });
        passes.collect()
    }

    /// An adapter starts as hashed bytes, since zeros would hide half of its gradients.
    fn start(&self, trainer: &mut Trainer<impl Machine>) -> Result<()> {
        trainer.start(0)?;
        for (name, tensor) in trainer.tensors.iter().filter(|_| self.lora.is_some()) {
            let values =
                hashed_bytes(name, tensor.elements()).into_iter().map(|byte| (f32::from(byte) - 127.5) / 2048.0);
            tensor.set(trainer.machine.variables(), Role::Value, 0, &Vec::from_iter(values));
        }
        Ok(())
    }

    fn update(&self, done: usize) -> Update {
        let Self { learning_rate, weight_decay, most_norm, .. } = *self;
        Update { step: done + 1, learning_rate, weight_decay, most_norm }
    }

    /// The first step, on the interpreter.
    pub fn record(&self, compilation: &Compilation, vocabulary: u8) -> Result<Recording> {
        let model = &compilation.lowered.model;
        let interpreter = Interpreter::new(model, |weight| compilation.read_weight(weight))?;
        let mut trainer = Trainer::new(compilation, Recorder(interpreter, Recording::with_variables(model)))?;
        self.start(&mut trainer)?;
        let passes = self.passes(0, vocabulary);
        trainer.loss(&passes[passes.len() - 1..])?;
        let (_, norm) = trainer.differentiate(&passes)?;
        trainer.update(self.update(0), norm).map(|()| trainer.machine.1)
    }

    /// Follows the oracle for so many steps. Gives the largest relative errors, of a gradient and of a loss.
    pub fn follow(
        &self,
        trainer: &mut Trainer<Native>,
        vocabulary: u8,
        steps: usize,
        pass_groups: usize,
    ) -> Result<[f64; 2]> {
        self.start(trainer)?;
        let mut division = Division::new(None, pass_groups);
        let mut errors = [0f64; 2];
        for (step, &theirs) in self.losses.iter().enumerate().take(steps) {
            let (loss, norm) = division.differentiate(trainer, &self.passes(step, vocabulary))?;
            let error = (loss / theirs - 1.0).abs();
            ensure!(error <= LOSS_TOLERANCE, "the loss of step {} is {loss}; the oracle has {theirs}", step + 1);
            errors = [if step == 0 { self.compare_gradients(trainer)? } else { errors[0] }, errors[1].max(error)];
            trainer.update(self.update(step), norm)?;
        }
        Ok(errors)
    }

    fn compare_gradients(&self, trainer: &mut Trainer<Native>) -> Result<f64> {
        ensure!(trainer.tensors.keys().eq(self.gradients.keys()), "the oracle trains other tensors");
        let mut largest = 0f64;
        for ((name, tensor), (norm, theirs)) in trainer.tensors.iter().zip(self.gradients.values()) {
            let (mut apart, count) = (*theirs, tensor.elements());
            let gradient = tensor.get(trainer.machine.variables(), Role::Gradient, 0..count);
            for (value, byte) in gradient.into_iter().zip(hashed_bytes(&format!("sketch {name}"), count)) {
                apart[usize::from(byte) % BUCKETS] -= f64::from(if byte < 128 { value } else { -value });
            }
            let error = apart.iter().map(|each| each * each).sum::<f64>().sqrt() / norm;
            ensure!(
                error <= self.gradient_tolerance,
                "the gradient of {name} is {error:.1e} of its norm from the oracle's"
            );
            largest = largest.max(error);
        }
        Ok(largest)
    }
}

struct Recorder(Interpreter, Recording);

impl Machine for Recorder {
    fn run(&mut self, lowered: &Lowered, plan: usize, dims: &[usize], inputs: &[&[u8]]) -> Result<Vec<f32>> {
        let types = lowered.graph(&lowered.plans[plan]).input_types();
        let inputs = Vec::from_iter(inputs.iter().zip(types).map(|(bytes, ty)| decode(bytes, ty)));
        let outputs = self.1.step((lowered, &self.0), plan, dims, &inputs, &mut [])?;
        let floats = |data| if let kerncast_ops::Data::Floats(floats) = data { floats } else { Vec::new() };
        Ok(outputs.into_iter().flat_map(floats).collect())
    }

    fn variables(&mut self) -> &mut [f32] {
        &mut self.1.variables
    }
}
