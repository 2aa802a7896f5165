//! The running sum of the gradients of a step's groups.
//!
//! A gradient is cut into stripes, and each stripe into a piece for each rank. A rank holds the sum of its own pieces
//! alone, so each element has one owner, which adds its terms in order.

use std::{mem, ops::Range};

use anyhow::Result;
use bytemuck::{cast_slice, cast_slice_mut};
use kerncast_compiler::Differentiation;
use kerncast_ir::{Role, Variable};

use super::{Native, Trainer};
use crate::{Tag, World};

const ROW: usize = Variable::ALIGNMENT;

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub rank: usize,
    pub ranks: usize,
}

impl Place {
    /// Where a rank's piece of a stripe starts.
    fn bound(self, stripe: &[f32], rank: usize) -> usize {
        stripe.len() / ROW * rank / self.ranks * ROW
    }

    fn piece(self, stripe: &[f32], rank: usize) -> Range<usize> {
        self.bound(stripe, rank)..self.bound(stripe, rank + 1)
    }
}

pub(super) struct RunningSum {
    world: Option<&'static World>,
    place: Place,
    /// This rank's piece of each stripe.
    pieces: Vec<Vec<f32>>,
    /// Whether those hold no term yet.
    is_empty: bool,
    /// Takes a new sum, and then changes places with the old one.
    spare: Vec<f32>,
    /// The term from each other rank.
    received: Vec<Vec<f32>>,
}

impl RunningSum {
    pub fn new(world: Option<&'static World>, place: Place) -> Self {
        let received = vec![Vec::new(); place.ranks];
        Self { world, place, pieces: Vec::new(), is_empty: true, spare: Vec::new(), received }
    }

    /// Adds the gradients of the first `terms` ranks, and clears them. After the last, every rank's gradient is the sum.
    pub fn add(&mut self, trainer: &mut Trainer<Native>, terms: usize, is_last: bool) -> Result<()> {
        let Place { rank, ranks } = self.place;
        let lowered = &trainer.compilation.lowered;
        let plan = lowered.tightest_plan(Differentiation::SUM, &[1])?;
        let (variables, mut threads) = trainer.machine.0.variables_and_threads();
        let span = lowered.model.span_of_role(Role::Gradient);
        let stripes =
            variables[span.start..span.end.next_multiple_of(ROW)].chunks_mut(ranks * Differentiation::MOST_SUMMED);
        self.pieces.resize(stripes.len(), Vec::new());
        for (index, stripe) in stripes.enumerate() {
            self.scatter(stripe, terms)?;
            let own = self.place.piece(stripe, rank);
            let sum = &mut self.pieces[index];
            sum.resize(own.len(), 0.0);
            self.spare.resize(own.len(), 0.0);
            for from in 0..terms {
                let term = if from == rank { &stripe[own.clone()] } else { &self.received[from] };
                if self.is_empty && from == 0 {
                    threads.copy(term, sum);
                } else {
                    threads.run(lowered, plan, &[own.len() / ROW], [sum, term], &mut self.spare)?;
                    mem::swap(sum, &mut self.spare);
                }
            }
            if is_last {
                threads.copy(sum, &mut stripe[own]);
                self.all_gather(stripe)?;
            } else {
                threads.clear(stripe);
            }
        }
        self.is_empty = is_last;
        Ok(())
    }

    /// The first `terms` ranks send each piece to its owner.
    fn scatter(&mut self, stripe: &[f32], terms: usize) -> Result<()> {
        let Some(world) = self.world else { return Ok(()) };
        let place = self.place;
        let owners = (0..place.ranks).filter(|&owner| owner != place.rank && place.rank < terms);
        let sent = Vec::from_iter(owners.map(|owner| (owner, cast_slice(&stripe[place.piece(stripe, owner)]))));
        let mut due = Vec::new();
        for (from, term) in self.received[..terms].iter_mut().enumerate().filter(|(from, _)| *from != place.rank) {
            term.resize(place.piece(stripe, place.rank).len(), 0.0);
            due.push((from, cast_slice_mut(term)));
        }
        world.send_and_receive(Tag::Training, &sent, &mut due)
    }

    fn all_gather(&self, stripe: &mut [f32]) -> Result<()> {
        let Some(world) = self.world else { return Ok(()) };
        let bounds = (0..=self.place.ranks).map(|rank| self.place.bound(stripe, rank) * size_of::<f32>());
        let bounds = Vec::from_iter(bounds);
        world.all_gather(cast_slice_mut(stripe), &bounds)
    }
}
