//! The files in which sentence-transformers states what happens around a model.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{checkpoint::read_optional, read_json};

pub(crate) const FILES: [&str; 3] = [LIST, TRANSFORMER, SETTINGS];
const LIST: &str = "modules.json";
const TRANSFORMER: &str = "sentence_bert_config.json";
const SETTINGS: &str = "config_sentence_transformers.json";
const CONFIG: &str = "config.json";
pub(crate) const WEIGHTS: &str = "model.safetensors";

#[derive(Debug, Default, Serialize)]
pub struct Modules {
    /// In the order in which they run. It is empty if the folder lists none.
    pub steps: Vec<Module>,
    /// Prompts and the like.
    pub settings: Map<String, Value>,
    /// The settings of the first step, which is the model itself.
    pub transformer: Map<String, Value>,
    /// The tokenizer's `model_max_length`.
    pub tokenizer_limit: Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Module {
    /// A Python class.
    #[serde(rename = "type")]
    pub class: String,
    /// Its folder. The names of its tensors get this and a dot before them.
    pub path: String,
    #[serde(skip_deserializing)]
    pub config: Map<String, Value>,
}

/// Whether a path such as `2_Dense/config.json` is that of a module's file.
pub(crate) fn is_module_file(path: &str) -> bool {
    path.split_once('/').is_some_and(|(folder, file)| is_module_folder(folder) && [CONFIG, WEIGHTS].contains(&file))
}

pub(crate) fn is_module_folder(name: &str) -> bool {
    name.split_once('_').is_some_and(|(number, class)| number.parse::<u8>().is_ok() && !class.contains('/'))
}

impl Modules {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let list = folder.join(LIST);
        let mut steps: Vec<Module> = Vec::new();
        if list.exists() {
            steps = serde_json::from_value(read_json(&list)?).with_context(|| list.display().to_string())?;
        }
        for step in steps.iter_mut().filter(|step| !step.path.is_empty()) {
            ensure!(is_module_folder(&step.path), "{}: {:?} is not named like 1_Pooling", list.display(), step.path);
            step.config = read_optional(&folder.join(&step.path).join(CONFIG))?;
        }
        let tokenizer_limit = read_optional(&folder.join("tokenizer_config.json"))?.remove("model_max_length");
        Ok(Self {
            steps,
            settings: read_optional(&folder.join(SETTINGS))?,
            transformer: read_optional(&folder.join(TRANSFORMER))?,
            tokenizer_limit: tokenizer_limit.unwrap_or_default(),
        })
    }
}
