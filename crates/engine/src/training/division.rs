//! Divides a step's passes among ranks, so that no bit depends on how many those are.
//!
//! The passes form groups of neighbours. A group's gradient accumulates in place from zero, and the groups' gradients are
//! added from the first to the last. In each round, each rank takes one group.

use std::ops::Range;

use anyhow::Result;
use bytemuck::{cast_slice, pod_read_unaligned};
use kerncast_compiler::Differentiation;
use kerncast_ir::{Model, Role};

use super::{
    Batch, Native, Trainer,
    sum::{Place, RunningSum},
    trainer::{mean, trained_tokens},
};
use crate::World;

/// `count` ranges that cover `0..length`, the longer ones first.
fn even_parts(length: usize, count: usize) -> Vec<Range<usize>> {
    let start = |part: usize| part * (length / count) + part.min(length % count);
    (0..count).map(|part| start(part)..start(part + 1)).collect()
}

/// Every rank must make the same calls with the same passes, and gets the same results.
pub struct Division {
    world: Option<&'static World>,
    place: Place,
    most_groups: usize,
    sum: RunningSum,
}

impl Division {
    /// Each group costs a sweep over the gradient, and ranks beyond the groups have no work.
    pub const USUAL_GROUPS: usize = 8;

    pub fn new(world: Option<&'static World>, most_groups: usize) -> Self {
        let place = Place { rank: world.map_or(0, World::rank), ranks: world.map_or(1, World::size) };
        Self { world, place, most_groups, sum: RunningSum::new(world, place) }
    }

    fn groups(&self, passes: usize) -> Vec<Range<usize>> {
        even_parts(passes, self.most_groups.min(passes))
    }

    fn needs_sum(&self, passes: usize) -> bool {
        self.world.is_some() || self.groups(passes).len() > 1
    }

    /// The memory that a rank needs for steps of so many passes, beside its trainer's.
    pub fn bytes(&self, model: &Model, passes: usize) -> usize {
        let floats = if self.needs_sum(passes) { model.span_of_role(Role::Gradient).len() } else { 0 };
        floats * size_of::<f32>() / self.place.ranks
    }

    /// The share of the ranks' time that they wait in such a step, if all passes take equally long.
    pub fn idle_share(&self, passes: usize) -> f64 {
        let in_turn: usize = self.groups(passes).chunks(self.place.ranks).map(|round| round[0].len()).sum();
        1.0 - passes as f64 / (in_turn * self.place.ranks) as f64
    }

    /// The losses of all ranks, in their order.
    fn gather(&self, own: Vec<f64>) -> Result<Vec<f64>> {
        let Some(world) = self.world else { return Ok(own) };
        let bytes = world.exchange(cast_slice(&own))?.concat();
        Ok(bytes.chunks(size_of::<f64>()).map(pod_read_unaligned).collect())
    }

    /// As [`Trainer::loss`].
    pub fn loss(&self, trainer: &mut Trainer<Native>, batches: &[Batch]) -> Result<f64> {
        let count = trained_tokens(batches);
        let own = even_parts(batches.len(), self.place.ranks).swap_remove(self.place.rank);
        let losses = trainer.losses(Differentiation::LOSS, &batches[own], count)?;
        Ok(mean(&self.gather(losses)?, count))
    }

    /// As [`Trainer::differentiate`], in groups.
    pub fn differentiate(&mut self, trainer: &mut Trainer<Native>, batches: &[Batch]) -> Result<(f64, f64)> {
        if !self.needs_sum(batches.len()) {
            return trainer.differentiate(batches);
        }
        let count = trained_tokens(batches);
        let groups = self.groups(batches.len());
        let mut losses = Vec::new();
        for round in groups.chunks(self.place.ranks) {
            let own = round.get(self.place.rank).cloned().unwrap_or_default();
            let own_losses = trainer.losses(Differentiation::GRADIENTS, &batches[own], count)?;
            losses.extend(self.gather(own_losses)?);
            self.sum.add(trainer, round.len(), losses.len() == batches.len())?;
        }
        Ok((mean(&losses, count), trainer.gradient_norm()?))
    }
}
