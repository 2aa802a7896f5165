//! What a run leaves for others to load: a model's folder as transformers saves one, or an adapter as PEFT does.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result};
use kerncast_checkpoint::{Checkpoint, TensorEntry, adapter, read_json, saving, write_safetensors};
use kerncast_engine::{
    Lora,
    training::{Machine, Trainee, Trainer},
};
use kerncast_ir::Role;
use kerncast_text::{Sampling, Text};
use serde_json::{Value, json};

use crate::{folder::Folder, state::write_tensor};

const WEIGHTS: &str = "model.safetensors";
const GENERATION_CONFIG: &str = "generation_config.json";

pub struct Output {
    /// They are read at the start, so that a missing one costs no training.
    side_files: BTreeMap<String, Vec<u8>>,
    is_adapter: bool,
}

/// What a generation_config.json would say for a base that has none.
fn implied_generation_config(base: &Checkpoint, text: &Text) -> Value {
    let Sampling { temperature, top_k, top_p, min_p, repetition_penalty } = text.sampling();
    let mut config = if temperature == 0.0 {
        json!({})
    } else {
        json!({"do_sample": true, "temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p})
    };
    config["repetition_penalty"] = json!(repetition_penalty);
    for key in ["bos_token_id", "pad_token_id"] {
        if let Some(id) = base.settings.get(key) {
            config[key] = id.clone();
        }
    }
    config
}

impl Output {
    pub fn is_in(folder: &Path) -> bool {
        [WEIGHTS, adapter::WEIGHTS].iter().any(|name| folder.join(name).exists())
    }

    /// `base` is how others will find the model.
    pub fn adapter(trainee: &Trainee, lora: &Lora, base: &str, revision: Option<&str>) -> Result<Self> {
        let modules = lora.modules(&trainee.model)?;
        let mut config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base,
            "r": lora.rank,
            "lora_alpha": lora.alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            "fan_in_fan_out": modules.iter().flat_map(|each| each.weight.parts()).any(|part| part.transposed_rows.is_some()),
            "target_modules": Vec::from_iter(modules.iter().map(|module| &module.names[0])),
        });
        if let Some(revision) = revision {
            config["revision"] = json!(revision);
        }
        // An adapter that training goes on from may have a tokenizer and a template of its own.
        let mut side_files =
            trainee.checkpoint.adapter.as_deref().map(saving::side_files).transpose()?.unwrap_or_default();
        side_files.insert(adapter::CONFIG.into(), serde_json::to_vec_pretty(&config)?);
        Ok(Self { side_files, is_adapter: true })
    }

    pub fn whole(trainee: &Trainee) -> Result<Self> {
        let mut side_files = saving::side_files(&trainee.checkpoint.path)?;
        let mut settings = trainee.checkpoint.settings.clone();
        saving::set_dtype(&mut settings, "float32");
        // A head that was a copy of the embeddings has now gone its own way.
        if !trainee.ties_embeddings {
            saving::set_for_text_model(&mut settings, "tie_word_embeddings", false.into());
        }
        side_files.insert("config.json".into(), saving::config_text(&settings)?.into());
        Ok(Self { side_files, is_adapter: false })
    }

    /// Makes `token` one more of the result's end tokens. All else stays as the base has it.
    pub fn stop_at(&mut self, token: u32, base: &Checkpoint, text: &Text) -> Result<()> {
        let own = base.adapter.iter().map(|folder| folder.join(GENERATION_CONFIG)).find(|path| path.exists());
        let path = own.unwrap_or_else(|| base.path.join(GENERATION_CONFIG));
        let mut config = if path.exists() { read_json(&path)? } else { implied_generation_config(base, text) };
        let settings = config.as_object_mut().with_context(|| format!("{} is not a JSON object", path.display()))?;
        let ends: BTreeSet<u32> = text.end_tokens().iter().copied().chain([token]).collect();
        settings.insert("eos_token_id".into(), json!(ends));
        // The file no longer follows from config.json.
        settings.shift_remove("_from_model_config");
        self.side_files.insert(GENERATION_CONFIG.into(), serde_json::to_vec_pretty(&config)?);
        Ok(())
    }

    /// Tensors that were not trained, such as an image encoder's, stay as they were.
    pub fn write(&self, folder: &Folder, trainer: &mut Trainer<impl Machine>) -> Result<()> {
        let (base, variables) = (&trainer.compilation.checkpoint, &*trainer.machine.variables());
        let trained = trainer.tensors.iter().map(|(name, tensor)| TensorEntry::floats(name.clone(), &tensor.shape));
        let others = base.tensors.iter().filter(|(name, _)| !self.is_adapter && !trainer.tensors.contains_key(*name));
        let others = others.map(|(name, tensor)| TensorEntry {
            name: name.clone(),
            dtype: tensor.dtype.clone(),
            shape: tensor.shape.clone(),
            bytes: tensor.bytes as usize,
        });
        let entries = Vec::from_iter(trained.chain(others));
        folder.write(if self.is_adapter { adapter::WEIGHTS } else { WEIGHTS }, |out| {
            write_safetensors(out, &entries, |index, out| match trainer.tensors.get(&entries[index].name) {
                Some(tensor) => write_tensor(tensor, variables, Role::Value, out),
                None => Ok(out.write_all(&base.read(&entries[index].name, 0..entries[index].bytes)?)?),
            })
        })?;
        self.side_files.iter().try_for_each(|(name, bytes)| folder.write(name, |out| Ok(out.write_all(bytes)?)))
    }
}
