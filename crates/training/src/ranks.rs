//! What the ranks of a run tell each other, beside gradients. A process that is alone is rank 0.

use anyhow::Result;
use kerncast_engine::World;
use serde::{Serialize, de::DeserializeOwned};

/// Only that one prints, and only that one has the folder.
pub fn is_first() -> bool {
    World::joined().is_none_or(|world| world.rank() == 0)
}

/// Runs `make` on rank 0, and gives every rank its result.
pub fn from_first<T: Serialize + DeserializeOwned>(make: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(world) = World::joined() else { return make() };
    let own = is_first().then(make).transpose()?;
    let all = world.exchange(&serde_json::to_vec(&own)?)?;
    // By way of a `Value`, a float keeps its last bit.
    Ok(serde_json::from_value(serde_json::from_slice(&all[0])?)?)
}

/// Whether it holds on any rank.
pub fn any(holds: bool) -> Result<bool> {
    let Some(world) = World::joined() else { return Ok(holds) };
    Ok(world.exchange(&[holds.into()])?.concat().contains(&1))
}

/// Fails unless all ranks have the same value for each name. A process that is alone does not work them out.
pub fn agree<Name: AsRef<str>>(facts: impl FnOnce() -> Result<Vec<(Name, String)>>) -> Result<()> {
    let Some(world) = World::joined() else { return Ok(()) };
    world.agree(&Vec::from_iter(facts()?.iter().map(|(name, value)| (name.as_ref(), value.clone()))))
}
