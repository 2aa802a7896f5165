//! Finds where a compiled model first differs from the interpreter, another target, or a dump.

mod capture;
mod compare;
mod dump;

use std::collections::BTreeMap;

use anyhow::Result;
pub use capture::{Compiled, Interpreted};
pub use compare::{Comparison, Difference};
pub use dump::Dump;

/// The values of one checkpoint, a row for each token.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub width: usize,
    pub values: Vec<f32>,
}

/// One step's checkpoints, by name. A result in parts has a name for each: `.codes` and `.steps` if it is quantized,
/// `.keys` and `.values` for the rows appended to a cache.
pub type Snapshot = BTreeMap<String, Rows>;

/// Something that reads tokens and shows what it computed.
pub trait Side {
    fn step(&mut self, tokens: &[u32]) -> Result<Snapshot>;
}
