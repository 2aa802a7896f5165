//! Finds where a compiled model first differs from the interpreter, another target, or a dump.

mod capture;
mod compare;
mod dump;

use std::collections::BTreeMap;

use anyhow::Result;
pub use capture::{Compiled, Interpreted};
pub use compare::{Comparison, Difference};
pub use dump::Dump;
use kerncast_ir::{Graph, Speech, Vision};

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
    /// `beside` is what another side has computed in this step, if this is the second.
    fn step(&mut self, tokens: &[u32], beside: &Snapshot) -> Result<Snapshot>;
}

/// The entries that run before `embed`. Their rows are patches or frames, not tokens.
const ENCODERS: [&str; 3] = [Speech::FEATURES, Speech::ENTRY, Vision::ENTRY];

/// Those of an encoder start with its name.
fn checkpoint_names(graph: &Graph) -> impl Iterator<Item = String> {
    let prefix = if ENCODERS.contains(&&*graph.name) { format!("{}.", graph.name) } else { String::new() };
    graph.checkpoint_names().into_iter().map(move |name| format!("{prefix}{name}"))
}

fn is_of_an_encoder(checkpoint: &str) -> bool {
    checkpoint.split_once('.').is_some_and(|(entry, _)| ENCODERS.contains(&entry))
}
