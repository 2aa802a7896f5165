//! What the ranks tell each other before the first step.

use std::{collections::BTreeMap, io::BufWriter, slice};

use anyhow::{Context, Result, ensure};
use kerncast_compiler::Lowered;
use serde::{Deserialize, Serialize};

use crate::{Cache, Compilation, World};

/// Enough of a hash to tell two apart.
const SHOWN_DIGITS: usize = 32;

/// What a rank's compiled share takes and can do.
#[derive(Serialize, Deserialize)]
pub struct Abilities {
    /// For each entry that it has, which inputs it needs.
    pub reads: BTreeMap<String, Vec<bool>>,
    /// None if it has no state.
    pub max_draft: Option<usize>,
    pub is_step_invariant: bool,
}

/// Fails on every rank unless all have the same model, split the same way. It comes before anything is packed.
pub(crate) fn agree(compilation: &Compilation, cache: &Cache) -> Result<&'static World> {
    let split = compilation.split.as_ref().context("the model is not split")?;
    let world = World::joined().context("a share of a model runs only under mpirun")?;
    ensure!((split.share.rank, split.share.ranks()) == (world.rank(), world.size()), "this is another rank's share");
    let mut weights = blake3::Hasher::new();
    for file in compilation.checkpoint.open_files() {
        weights.update(cache.digest(slice::from_ref(file))?.as_bytes());
    }
    let mut model = blake3::Hasher::new();
    serde_json::to_writer(BufWriter::new(&mut model), &split.whole)?;
    let shown = |hasher: blake3::Hasher| hasher.finalize().to_hex()[..SHOWN_DIGITS].to_owned();
    world.agree(&[
        ("weights", shown(weights)),
        ("--split", split.share.split.to_string()),
        ("--shares", format!("{:?}", split.share.portions)),
        ("model's settings, or options such as --quant, --kv and --numerics", shown(model)),
    ])?;
    Ok(world)
}

/// Returns once every rank has loaded its share.
pub(crate) fn meet(world: &World, lowered: &Lowered) -> Result<Vec<Abilities>> {
    let entries = lowered.model.entries.iter();
    let reads =
        entries.map(|graph| (graph.name.clone(), (0..graph.inputs.len()).map(|at| graph.reads_input(at)).collect()));
    let own = Abilities {
        reads: reads.collect(),
        max_draft: (!lowered.model.states.is_empty()).then(|| lowered.max_draft()),
        is_step_invariant: lowered.is_step_invariant(),
    };
    world.exchange(&serde_json::to_vec(&own)?)?.iter().map(|bytes| Ok(serde_json::from_slice(bytes)?)).collect()
}
