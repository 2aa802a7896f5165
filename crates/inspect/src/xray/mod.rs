//! Finds where a compiled model first differs from the interpreter, another target, or a dump.

mod capture;
mod compare;
mod dump;
mod training;

use std::collections::BTreeMap;

use anyhow::Result;
pub use capture::{Compiled, Interpreted};
pub use compare::{Comparison, Difference};
pub use dump::Dump;
use kerncast_compiler::Differentiation;
use kerncast_ir::{Graph, Speech, Vision};
pub use training::Training;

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

/// The entries whose rows are not one for each token, in the order that they run: encoders, and those of training.
const WITH_OWN_ROWS: [&str; 6] = [
    Speech::FEATURES,
    Speech::ENTRY,
    Vision::ENTRY,
    Differentiation::GRADIENTS,
    Differentiation::NORMS,
    Differentiation::UPDATE,
];

/// Those of an entry with its own rows start with its name.
fn checkpoint_names(graph: &Graph) -> impl Iterator<Item = String> {
    let prefix = if WITH_OWN_ROWS.contains(&&*graph.name) { format!("{}.", graph.name) } else { String::new() };
    graph.checkpoint_names().into_iter().map(move |name| format!("{prefix}{name}"))
}

fn has_own_rows(checkpoint: &str) -> bool {
    checkpoint.split_once('.').is_some_and(|(entry, _)| WITH_OWN_ROWS.contains(&entry))
}
