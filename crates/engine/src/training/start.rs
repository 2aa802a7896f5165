//! An adapter that training goes on from.

use std::path::Path;

use anyhow::{Result, bail};
use kerncast_checkpoint::{Checkpoint, adapter::tensor_names};
use kerncast_ir::Role;

use super::{Machine, Trainer, hydrate_for_training};
use crate::{Lora, Options, adapter::fit};

pub struct StartingAdapter {
    /// Its shape.
    pub lora: Lora,
    /// The base, with the adapter's tensors.
    checkpoint: Checkpoint,
    /// The name of each factor in training, and in the adapter's file.
    names: Vec<(String, String)>,
}

impl StartingAdapter {
    /// Refuses one that holds more than training would write back.
    pub fn open(folder: &Path, base: &Path, options: &Options) -> Result<Self> {
        let (mut checkpoint, mut model) = hydrate_for_training(Checkpoint::open(base)?, options)?;
        let adapter = fit(folder, &mut checkpoint, &mut model, options)?.adapter;
        let mut targets = Vec::new();
        let mut names = Vec::new();
        let is_trainable = |name: &String| model.modules.iter().any(|module| module.names[0] == *name);
        for (module, stored) in adapter.factors.iter().filter(|(module, _)| is_trainable(&module.names[0])) {
            targets.push(module.names[0].clone());
            names.extend(tensor_names(&module.names[0]).into_iter().zip(stored.clone()));
        }
        if let Some(other) = model.adapter_tensors.iter().find(|name| !names.iter().any(|(_, stored)| stored == *name))
        {
            bail!(
                "training cannot go on from {}, since it would lose its {other}; merge the adapter with `convert`",
                folder.display()
            );
        }
        let lora = Lora { rank: adapter.rank, alpha: f64::from(adapter.scale) * adapter.rank as f64, targets };
        Ok(Self { lora, checkpoint, names })
    }

    /// Of its factors' contents.
    pub fn hash(&self) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        for (_, stored) in &self.names {
            hasher.update(&self.checkpoint.read(stored, 0..self.checkpoint.tensors[stored].bytes as usize)?);
        }
        Ok(hasher.finalize().to_string())
    }

    /// Gives the factors its values.
    pub fn start(&self, trainer: &mut Trainer<impl Machine>) -> Result<()> {
        for (name, stored) in &self.names {
            trainer.tensors[name].read(trainer.machine.variables(), Role::Value, &self.checkpoint, stored)?;
        }
        self.checkpoint.ensure_unchanged()
    }
}
