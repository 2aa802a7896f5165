//! Feeds the entries that [`Differentiation`] makes.

use std::collections::BTreeMap;

use anyhow::Result;
use bytemuck::cast_slice;
use kerncast_compiler::{Differentiation, Lowered};
use kerncast_ir::Role;

use super::{TrainedTensor, tensors};
use crate::Compilation;

/// What runs plans and holds the variables, which start as zeros.
pub trait Machine {
    /// Gives all the plan's outputs, one after another.
    fn run(&mut self, lowered: &Lowered, plan: usize, dims: &[usize], inputs: &[&[u8]]) -> Result<Vec<f32>>;
    fn variables(&mut self) -> &mut [f32];
}

/// Examples for one pass. None attends to another.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    tokens: Vec<u32>,
    positions: Vec<u32>,
    wanted: Vec<u32>,
    targets: Vec<u32>,
}

impl Batch {
    /// The model learns to predict each token after the first that `is_trained`. The last takes no row.
    pub fn push(&mut self, tokens: &[u32], is_trained: impl Fn(usize) -> bool) {
        for (position, pair) in tokens.windows(2).enumerate() {
            if is_trained(position + 1) {
                self.wanted.push(self.tokens.len() as u32);
                self.targets.push(pair[1]);
            }
            self.tokens.push(pair[0]);
            self.positions.push(position as u32);
        }
    }

    /// The model learns to predict `new` wherever `old` comes next. What it reads stays the same.
    pub fn replace_targets(&mut self, old: u32, new: u32) {
        self.targets.iter_mut().filter(|target| **target == old).for_each(|target| *target = new);
    }

    pub fn rows(&self) -> usize {
        self.tokens.len()
    }

    pub fn trained_tokens(&self) -> usize {
        self.targets.len()
    }
}

pub(super) fn trained_tokens(batches: &[Batch]) -> usize {
    batches.iter().map(Batch::trained_tokens).sum()
}

/// From the summed loss of each pass, in order.
pub(super) fn mean(losses: &[f64], count: usize) -> f64 {
    losses.iter().sum::<f64>() / count as f64
}

/// One step of AdamW.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    /// From 1.
    pub step: usize,
    pub learning_rate: f64,
    /// For matrices alone.
    pub weight_decay: f64,
    /// A gradient of a larger norm is scaled down to this.
    pub most_norm: f64,
}

pub struct Trainer<'a, M> {
    pub compilation: &'a Compilation,
    pub machine: M,
    pub tensors: BTreeMap<String, TrainedTensor>,
}

impl<'a, M: Machine> Trainer<'a, M> {
    pub fn new(compilation: &'a Compilation, machine: M) -> Result<Self> {
        Ok(Self {
            tensors: tensors::trained(&compilation.checkpoint, &compilation.lowered.model)?,
            compilation,
            machine,
        })
    }

    /// Takes the values from the checkpoint, or draws them.
    pub fn start(&mut self, seed: u64) -> Result<()> {
        let (Compilation { checkpoint, lowered, .. }, variables) = (self.compilation, self.machine.variables());
        for (name, tensor) in &self.tensors {
            match lowered.model.fresh.get(name) {
                Some(fresh) => tensor.draw(variables, fresh, seed, name),
                None => tensor.read(variables, Role::Value, checkpoint, name)?,
            }
        }
        checkpoint.ensure_unchanged()
    }

    /// The sum of an entry's outputs, in order.
    fn total(&mut self, entry: &str, dims: &[usize], inputs: &[&[u8]]) -> Result<f64> {
        let lowered = &self.compilation.lowered;
        let outputs = self.machine.run(lowered, lowered.tightest_plan(entry, dims)?, dims, inputs)?;
        Ok(outputs.into_iter().map(f64::from).sum())
    }

    /// The summed loss of each pass. A gradient is that of the mean over `count` tokens.
    pub(super) fn losses(&mut self, entry: &str, batches: &[Batch], count: usize) -> Result<Vec<f64>> {
        let bounds = self.compilation.lowered.plans_of(entry).flat_map(|(_, bounds)| bounds.to_vec()).skip(2);
        let pieces: Vec<usize> = bounds.collect();
        let mut losses = Vec::new();
        for Batch { tokens, positions, wanted, targets } in batches {
            let (rows, shares) = (Vec::from_iter(0..wanted.len() as u32), vec![1.0 / count as f32; wanted.len()]);
            let mut dims = vec![tokens.len(), wanted.len()];
            let (mut inputs, mut start) = (vec![cast_slice(tokens), cast_slice(positions), cast_slice(wanted)], 0);
            for most in &pieces {
                let own = start..wanted.len().min(start + most);
                dims.push(own.len());
                start = own.end;
                inputs.extend([
                    cast_slice(&rows[own.clone()]),
                    cast_slice(&targets[own.clone()]),
                    cast_slice(&shares[own]),
                ]);
            }
            losses.push(self.total(entry, &dims, &inputs)?);
        }
        Ok(losses)
    }

    fn mean_loss(&mut self, entry: &str, batches: &[Batch]) -> Result<f64> {
        let count = trained_tokens(batches);
        Ok(mean(&self.losses(entry, batches, count)?, count))
    }

    /// The mean over the trained tokens.
    pub fn loss(&mut self, batches: &[Batch]) -> Result<f64> {
        self.mean_loss(Differentiation::LOSS, batches)
    }

    /// Gives that loss, and the norm of its gradient, which the variables then hold. The passes are one group.
    pub fn differentiate(&mut self, batches: &[Batch]) -> Result<(f64, f64)> {
        let loss = self.mean_loss(Differentiation::GRADIENTS, batches)?;
        Ok((loss, self.gradient_norm()?))
    }

    pub(super) fn gradient_norm(&mut self) -> Result<f64> {
        Ok(self.total(Differentiation::NORMS, &[], &[])?.sqrt())
    }

    /// Spends the gradient, whose `norm` that is.
    pub fn update(&mut self, Update { step, learning_rate, weight_decay, most_norm }: Update, norm: f64) -> Result<()> {
        let [mean, square] = Differentiation::BETAS.map(|beta| 1.0 - libm::pow(beta, step as f64));
        let clip = (most_norm / (norm + 1e-6)).min(1.0);
        let coefficients = [clip, 1.0 - learning_rate * weight_decay, learning_rate / mean, 1.0 / square.sqrt()];
        self.total(Differentiation::UPDATE, &[], &[cast_slice(&coefficients.map(|each| each as f32))]).map(drop)
    }
}
