//! A LoRA adapter's folder, as PEFT writes it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::read_json;

pub const CONFIG: &str = "adapter_config.json";
pub const WEIGHTS: &str = "adapter_model.safetensors";
pub const MAX_RANK: usize = 4096;

/// Settings that change what an adapter computes, unless they are empty, false or "none".
const UNSUPPORTED: [&str; 11] = [
    "use_dora",
    "use_qalora",
    "bias",
    "lora_bias",
    "rank_pattern",
    "alpha_pattern",
    "layer_replication",
    "alora_invocation_tokens",
    "target_parameters",
    "trainable_token_indices",
    "arrow_config",
];

pub struct Settings {
    /// A hub name or a path.
    pub base: Option<PathBuf>,
    pub rank: usize,
    pub scale: f32,
}

pub fn is_adapter(path: &Path) -> bool {
    path.join(CONFIG).is_file()
}

/// The names of a module's two tensors.
pub fn tensor_names(module: &str) -> [String; 2] {
    ["A", "B"].map(|factor| format!("base_model.model.{module}.lora_{factor}.weight"))
}

impl Settings {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG);
        Self::parse(&read_json(&path)?).with_context(|| path.display().to_string())
    }

    fn parse(config: &Value) -> Result<Self> {
        ensure!(config["peft_type"] == "LORA", "peft_type is {}; only LORA is implemented", config["peft_type"]);
        let harmless = [json!(null), json!(false), json!("none"), json!({}), json!([])];
        if let Some(key) = UNSUPPORTED.into_iter().find(|key| !harmless.contains(&config[key])) {
            bail!("{key} = {} is not implemented", config[key]);
        }
        // The others take their start out of the base's weights.
        let start = config["init_lora_weights"].as_str().filter(|way| !["gaussian", "eva", "orthogonal"].contains(way));
        ensure!(start.is_none(), "init_lora_weights = {} is not implemented", config["init_lora_weights"]);
        let rank = config["r"].as_u64().filter(|rank| (1..=MAX_RANK as u64).contains(rank));
        let rank = rank.with_context(|| format!("r must be a rank from 1 to {MAX_RANK}"))? as f64;
        let alpha = config["lora_alpha"].as_f64().context("lora_alpha must be a number")?;
        let scale = alpha / if config["use_rslora"] == true { rank.sqrt() } else { rank };
        let base = config["base_model_name_or_path"].as_str().filter(|base| !base.is_empty()).map(PathBuf::from);
        Ok(Self { base, rank: rank as usize, scale: scale as f32 })
    }
}
