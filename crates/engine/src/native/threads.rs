//! A session's threads, for work on its variables that no plan does.

use std::ptr;

use anyhow::Result;
use bytemuck::{cast_slice, cast_slice_mut};
use kerncast_compiler::Lowered;
use kerncast_ir::Storage;

use super::Session;

/// The floats that one thread fills at a time.
const TILE: usize = 1 << 12;

/// A session that has lent out its variables.
pub struct Threads<'a>(&'a mut Session);

impl Session {
    pub fn variables_and_threads(&mut self) -> (&mut [f32], Threads<'_>) {
        let variables = ptr::from_mut(self.variables());
        // SAFETY: they lie outside the session's own memory, and `Threads` runs nothing that names one.
        (unsafe { &mut *variables }, Threads(self))
    }
}

impl Threads<'_> {
    /// Runs a plan that takes two buffers to a third, and has no variable.
    pub fn run(
        &mut self,
        lowered: &Lowered,
        plan: usize,
        dims: &[usize],
        inputs: [&[f32]; 2],
        output: &mut [f32],
    ) -> Result<()> {
        let values = &lowered.graph(&lowered.plans[plan]).values;
        assert!(!values.iter().any(|value| matches!(value.storage, Storage::Variable(_))));
        self.0.run(lowered, plan, dims, &inputs.map(cast_slice), &mut [cast_slice_mut(output)], None)
    }

    pub fn copy(&mut self, from: &[f32], to: &mut [f32]) {
        assert_eq!(from.len(), to.len());
        let mut tiles = Vec::from_iter(from.chunks(TILE).zip(to.chunks_mut(TILE)));
        self.0.for_each(&mut tiles, |(from, to), _| to.copy_from_slice(from));
    }

    pub fn clear(&mut self, floats: &mut [f32]) {
        self.0.for_each(&mut Vec::from_iter(floats.chunks_mut(TILE)), |tile, _| bytemuck::fill_zeroes(tile));
    }
}
