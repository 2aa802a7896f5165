//! An open checkpoint, whatever its container.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use crate::{Container, Tensor, gguf, read_json, resolve, safetensors, tensor::Weights, weight_file::WeightFile};

#[derive(Debug)]
pub struct Checkpoint {
    /// The GGUF file (the first part of a split one), or the folder with the safetensors.
    pub path: PathBuf,
    pub container: Container,
    /// `config.json`, or the GGUF metadata without the `tokenizer.*` keys. A number that is not finite is the string
    /// `Infinity`, `-Infinity` or `NaN`.
    pub settings: Map<String, Value>,
    pub tensors: BTreeMap<String, Tensor>,
    files: Vec<WeightFile>,
}

impl Checkpoint {
    /// Reads and checks the headers of all the checkpoint's files. See [`resolve`] for what `path` may be.
    pub fn open(path: &Path) -> Result<Self> {
        let (container, resolved) = resolve(path)?;
        let (path, settings, Weights { files, tensors }) = match container {
            Container::Gguf => {
                let (metadata, weights) = gguf::open(&resolved)?;
                let settings = metadata.into_iter().map(|(key, value)| (key, value.to_json())).collect();
                (weights.files[0].path.clone(), settings, weights)
            }
            Container::Safetensors => {
                let chosen = if resolved == path { None } else { path.file_name().and_then(|name| name.to_str()) };
                let weights = safetensors::open(&resolved, chosen)?;
                let config = resolved.join("config.json");
                let Value::Object(settings) = read_json(&config)? else {
                    bail!("{}: this is not a JSON object", config.display())
                };
                (resolved, settings, weights)
            }
        };
        Ok(Self { path, container, settings, tensors, files })
    }

    /// The name that the checkpoint gives its model family.
    pub fn architecture(&self) -> Result<&str> {
        let (place, key) = match self.container {
            Container::Gguf => ("the metadata", "general.architecture"),
            Container::Safetensors => ("config.json", "model_type"),
        };
        let name = self.settings.get(key).and_then(Value::as_str);
        name.with_context(|| format!("{}: {place} has no {key} to name the model's family", self.path.display()))
    }

    /// The weight files, in the order that [`Tensor::file`] counts them.
    pub fn files(&self) -> Vec<&Path> {
        self.files.iter().map(|file| file.path.as_path()).collect()
    }

    /// Reads part of a tensor; `bytes` counts from the tensor's start.
    pub fn read(&self, name: &str, bytes: Range<usize>) -> Result<Vec<u8>> {
        let tensor = self.tensors.get(name);
        let tensor = tensor.with_context(|| format!("{}: there is no tensor {name:?}", self.path.display()))?;
        let file = &self.files[tensor.file];
        let context = || format!("{}: tensor {name:?}", file.name());
        let inside = bytes.start <= bytes.end && bytes.end as u64 <= tensor.bytes;
        ensure!(inside, "{}: bytes {bytes:?} are outside its {}", context(), tensor.bytes);
        file.read(tensor.offset + bytes.start as u64, bytes.len()).with_context(context)
    }

    /// A hash of each weight file's device, inode, size and times as they were when it was opened: a cache key that
    /// costs no reading. It does not cover `config.json`.
    pub fn identity(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for number in self.files.iter().flat_map(|file| file.stamp) {
            hasher.update(&number.to_le_bytes());
        }
        hasher.finalize().to_string()
    }

    /// Fails if [`Checkpoint::identity`] no longer describes the files. Call it before keeping anything read from them.
    pub fn ensure_unchanged(&self) -> Result<()> {
        self.files.iter().try_for_each(WeightFile::ensure_unchanged)
    }

    /// The BLAKE3 hash of the weight files, one after another.
    pub fn content_hash(&self) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        for file in &self.files {
            hasher.update_reader(file.stream()).with_context(|| file.name())?;
        }
        self.ensure_unchanged()?;
        Ok(hasher.finalize().to_string())
    }
}
