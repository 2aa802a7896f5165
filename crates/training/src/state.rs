//! The checkpoint: one safetensors file, so that its parts cannot be from different steps.
//!
//! It has `value/NAME`, `mean/NAME` and `square/NAME` for each trained tensor, and `progress`, the bytes of some JSON.

use std::io::Write;

use anyhow::{Context, Result};
use kerncast_checkpoint::{Checkpoint, TensorEntry, write_safetensors};
use kerncast_engine::{
    Tag, World,
    training::{Machine, TrainedTensor, Trainer},
};
use kerncast_ir::Role;
use serde::{Deserialize, Serialize};

use crate::{folder::Folder, order::Cursor};

const FILE: &str = "checkpoint/state.safetensors";
const PROGRESS: &str = "progress";
const KEPT: [Role; 3] = [Role::Value, Role::Mean, Role::Square];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Progress {
    /// Updates made.
    pub step: usize,
    pub cursor: Cursor,
}

fn stored_name(role: Role, tensor: &str) -> String {
    format!("{}/{tensor}", role.name())
}

pub fn write_tensor(tensor: &TrainedTensor, variables: &[f32], role: Role, out: &mut dyn Write) -> Result<()> {
    Ok(tensor
        .pieces()
        .try_for_each(|piece| out.write_all(bytemuck::cast_slice(&tensor.get(variables, role, piece))))?)
}

pub fn save(folder: &Folder, trainer: &mut Trainer<impl Machine>, progress: Progress) -> Result<()> {
    let all = Vec::from_iter(trainer.tensors.iter().flat_map(|(name, tensor)| KEPT.map(|role| (role, name, tensor))));
    let (progress, variables) = (serde_json::to_vec(&progress)?, &*trainer.machine.variables());
    let floats = all.iter().map(|(role, name, tensor)| TensorEntry::floats(stored_name(*role, name), &tensor.shape));
    let last =
        TensorEntry { name: PROGRESS.into(), dtype: "U8".into(), shape: vec![progress.len()], bytes: progress.len() };
    folder.write(FILE, |out| {
        write_safetensors(out, &Vec::from_iter(floats.chain([last])), |index, out| match all.get(index) {
            Some((role, _, tensor)) => write_tensor(tensor, variables, *role, out),
            None => Ok(out.write_all(&progress)?),
        })
    })
}

/// Gives every rank what rank 0 has restored.
pub fn share(trainer: &mut Trainer<impl Machine>) -> Result<()> {
    let Some(world) = World::joined() else { return Ok(()) };
    KEPT.into_iter().try_for_each(|role| {
        let span = trainer.compilation.lowered.model.span_of_role(role);
        world.broadcast(Tag::Training, bytemuck::cast_slice_mut(&mut trainer.machine.variables()[span]))
    })
}

/// A checkpoint that is open.
pub struct State {
    file: Checkpoint,
    pub progress: Progress,
}

impl State {
    pub fn find(folder: &std::path::Path) -> Result<Option<Self>> {
        let path = folder.join(FILE);
        if !path.exists() {
            return Ok(None);
        }
        let file = Checkpoint::of_tensors(&path)?;
        let bytes = file.read(PROGRESS, 0..file.tensors.get(PROGRESS).map_or(0, |tensor| tensor.bytes as usize))?;
        let progress = serde_json::from_slice(&bytes).with_context(|| format!("{}: {PROGRESS}", path.display()))?;
        Ok(Some(Self { file, progress }))
    }

    pub fn restore(&self, trainer: &mut Trainer<impl Machine>) -> Result<()> {
        for (name, tensor) in &trainer.tensors {
            for role in KEPT {
                tensor.read(trainer.machine.variables(), role, &self.file, &stored_name(role, name))?;
            }
        }
        Ok(())
    }
}
