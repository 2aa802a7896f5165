//! An open checkpoint, whatever its container.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    Container, Modules, Tensor, fp8, gguf, modules, read_json, resolve, safetensors, split_blocks, tensor::Weights,
    weight_file::WeightFile,
};

#[derive(Debug)]
pub struct Checkpoint {
    /// The GGUF file (the first part of a split one), or the folder with the safetensors.
    pub path: PathBuf,
    pub container: Container,
    /// `config.json`, or the GGUF metadata without the vocabulary. A number that is not finite is the string
    /// `Infinity`, `-Infinity` or `NaN`.
    pub settings: Map<String, Value>,
    /// The settings of a folder's image processor or feature extractor, and its `generation_config.json`.
    pub processor: Map<String, Value>,
    pub generation: Map<String, Value>,
    pub tensors: BTreeMap<String, Tensor>,
    /// The kind of image encoder that [`Checkpoint::add_projector`] has added.
    pub projector: Option<String>,
    /// The settings of what [`Checkpoint::add_assistant`] has added.
    pub assistant: Option<Box<Checkpoint>>,
    /// The folder that [`Checkpoint::add_adapter_settings`] was given.
    pub adapter: Option<PathBuf>,
    /// What [`Checkpoint::add_modules`] has read.
    pub modules: Modules,
    files: Vec<WeightFile>,
    /// The steps of the tensors whose files hold them apart from their codes.
    split_steps: BTreeMap<String, Tensor>,
    fp8_scales: BTreeMap<String, fp8::Scales>,
}

fn read_object(path: &Path) -> Result<Map<String, Value>> {
    let Value::Object(fields) = read_json(path)? else { bail!("{}: this is not a JSON object", path.display()) };
    Ok(fields)
}

pub(crate) fn read_optional(path: &Path) -> Result<Map<String, Value>> {
    if path.exists() { read_object(path) } else { Ok(Map::new()) }
}

/// Each file is read from the first of the folders that has it.
fn read_processor(folders: &[&Path]) -> Result<Map<String, Value>> {
    let read = |name: &str| {
        let file = folders.iter().map(|folder| folder.join(name)).find(|file| file.exists());
        file.map_or(Ok(Map::new()), |file| read_object(&file))
    };
    let mut joint = read("processor_config.json")?;
    let parts = ["image_processor", "feature_extractor"].map(|part| joint.remove(part));
    let part = parts.iter().flatten().find_map(Value::as_object).cloned().unwrap_or_default();
    Ok(joint.into_iter().chain(read("preprocessor_config.json")?).chain(part).collect())
}

impl Checkpoint {
    pub const ASSISTANT: &str = "assistant.";

    /// Reads and checks the headers of all the checkpoint's files. See [`resolve`] for what `path` may be.
    pub fn open(path: &Path) -> Result<Self> {
        let (container, resolved) = resolve(path)?;
        let (path, settings, weights) = match container {
            Container::Gguf => {
                let (metadata, weights) = gguf::open(&resolved)?;
                let settings = metadata.into_iter().map(|(key, value)| (key, value.to_json())).collect();
                (weights.files[0].path.clone(), settings, weights)
            }
            Container::Safetensors => {
                let chosen = if resolved == path { None } else { path.file_name().and_then(|name| name.to_str()) };
                let weights = safetensors::open(&resolved, chosen)?;
                let settings = read_object(&resolved.join("config.json"))?;
                (resolved, settings, weights)
            }
        };
        Self::with_side_files(path, container, settings, weights)
    }

    /// The settings of a `config.json`, or of a folder with one, and no tensors.
    pub fn blank(path: &Path) -> Result<Self> {
        let config = if path.is_dir() { path.join("config.json") } else { path.to_owned() };
        let folder = config.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        Self::with_side_files(folder.to_owned(), Container::Safetensors, read_object(&config)?, Weights::default())
    }

    pub fn is_blank(&self) -> bool {
        self.files.is_empty()
    }

    /// One safetensors file, with no settings.
    pub fn of_tensors(path: &Path) -> Result<Self> {
        let mut checkpoint =
            Self::with_side_files(path.to_owned(), Container::Safetensors, Map::new(), Weights::default())?;
        checkpoint.add_tensors(path).map(|_| checkpoint)
    }

    /// Adds those of a safetensors file, and gives their names.
    pub fn add_tensors(&mut self, path: &Path) -> Result<Vec<String>> {
        let file = WeightFile::open(path)?;
        let tensors = safetensors::read_header(&file).with_context(|| file.name())?;
        let names = tensors.iter().map(|(name, _)| name.clone()).collect();
        let mut all = Weights { files: std::mem::take(&mut self.files), tensors: std::mem::take(&mut self.tensors) };
        let added = all.add(file, tensors);
        (self.files, self.tensors) = (all.files, all.tensors);
        added.map(|()| names)
    }

    fn with_side_files(
        path: PathBuf,
        container: Container,
        settings: Map<String, Value>,
        Weights { files, mut tensors }: Weights,
    ) -> Result<Self> {
        let (processor, generation) = match container {
            Container::Safetensors => (read_processor(&[&path])?, read_optional(&path.join("generation_config.json"))?),
            Container::Gguf => Default::default(),
        };
        Ok(Self {
            split_steps: split_blocks::join(&mut tensors),
            fp8_scales: fp8::join(&mut tensors, &settings),
            path,
            container,
            settings,
            processor,
            generation,
            tensors,
            projector: None,
            assistant: None,
            adapter: None,
            modules: Modules::default(),
            files,
        })
    }

    /// An adapter's own `generation_config.json` takes the place of its base's, and so do its processor's settings.
    pub fn add_adapter_settings(&mut self, folder: &Path) -> Result<()> {
        let generation = folder.join("generation_config.json");
        if generation.exists() {
            self.generation = read_object(&generation)?;
        }
        if self.container == Container::Safetensors {
            self.processor = read_processor(&[folder, &self.path])?;
        }
        self.adapter = Some(folder.to_owned());
        Ok(())
    }

    /// Adds the tensors of an mmproj file, and its settings under `clip`.
    pub fn add_projector(&mut self, path: &Path) -> Result<()> {
        let (mut other, name) = (Self::open(path)?, path.display());
        let kind = ["clip.vision.projector_type", "clip.projector_type", "clip.audio.projector_type"]
            .into_iter()
            .find_map(|key| other.settings.get(key)?.as_str());
        ensure!(self.container == Container::Gguf, "{name}: only a GGUF model takes an mmproj file");
        ensure!(
            other.settings.get("general.architecture").is_some_and(|own| own == "clip"),
            "{name}: this is no mmproj file"
        );
        self.projector = Some(kind.unwrap_or("unnamed").to_owned());
        self.settings
            .extend(std::mem::take(&mut other.settings).into_iter().filter(|(key, _)| key.starts_with("clip.")));
        self.take_tensors(&mut other, "")
    }

    /// Adds the tensors of a draft head's own checkpoint, each with [`Checkpoint::ASSISTANT`] before its name.
    pub fn add_assistant(&mut self, path: &Path) -> Result<()> {
        let mut other = Self::open(path)?;
        self.take_tensors(&mut other, Self::ASSISTANT)?;
        self.assistant = Some(Box::new(other));
        Ok(())
    }

    /// Adds what a folder says to sentence-transformers, and the tensors of its modules.
    pub fn add_modules(&mut self) -> Result<()> {
        let modules = Modules::read(&self.path)?;
        for step in modules.steps.iter().filter(|step| !step.path.is_empty()) {
            let weights = self.path.join(&step.path).join(modules::WEIGHTS);
            if weights.exists() {
                self.take_tensors(&mut Self::of_tensors(&weights)?, &format!("{}.", step.path))?;
            }
        }
        self.modules = modules;
        Ok(())
    }

    fn take_tensors(&mut self, other: &mut Self, prefix: &str) -> Result<()> {
        let is_plain = other.split_steps.is_empty() && other.fp8_scales.is_empty();
        ensure!(is_plain, "{}: only the model itself may be in MXFP4 or FP8", other.path.display());
        for (name, place) in std::mem::take(&mut other.tensors) {
            let name = format!("{prefix}{name}");
            ensure!(!self.tensors.contains_key(&name), "{}: the model has a tensor {name:?} too", other.path.display());
            self.tensors.insert(name, Tensor { file: self.files.len() + place.file, ..place });
        }
        self.files.append(&mut other.files);
        Ok(())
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

    /// The tokens below `vocabulary` that a sampler must never draw, in ascending order.
    pub fn suppressed_tokens(&self, vocabulary: usize) -> Result<Vec<u32>> {
        let generation = if self.generation.is_empty() { &self.settings } else { &self.generation };
        let stated = generation.get("suppress_tokens").or(self.settings.get(gguf::SUPPRESSED_TOKENS));
        let ids = Option::<BTreeSet<u32>>::deserialize(stated.unwrap_or(&Value::Null));
        let ids =
            ids.with_context(|| format!("{}: suppress_tokens is not a list of token ids", self.path.display()))?;
        let ids: Vec<u32> = ids.into_iter().flatten().filter(|&id| (id as usize) < vocabulary).collect();
        ensure!(ids.len() < vocabulary, "{}: suppress_tokens lists every token", self.path.display());
        Ok(ids)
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
        if let Some(scales) = self.fp8_scales.get(name) {
            return scales.read(&self.files, tensor, bytes).with_context(context);
        }
        let Some((steps, format)) = self.split_steps.get(name).zip(tensor.format) else {
            return file.read(tensor.offset + bytes.start as u64, bytes.len()).with_context(context);
        };
        let first = bytes.start / format.block_bytes();
        let count = bytes.end.div_ceil(format.block_bytes()) - first;
        let codes =
            file.read(tensor.offset + (first * split_blocks::CODE_BYTES) as u64, count * split_blocks::CODE_BYTES);
        let steps = self.files[steps.file].read(steps.offset + first as u64, count);
        let blocks = split_blocks::blocks(&codes.with_context(context)?, &steps.with_context(context)?);
        Ok(blocks[bytes.start % format.block_bytes()..][..bytes.len()].to_vec())
    }

    /// As [`Checkpoint::files`], open.
    pub fn open_files(&self) -> &[WeightFile] {
        &self.files
    }

    /// Fails if a weight file has changed since it was opened. Call it before keeping anything read from them.
    pub fn ensure_unchanged(&self) -> Result<()> {
        self.files.iter().try_for_each(WeightFile::ensure_unchanged)
    }

    /// The BLAKE3 hash of the weight files, one after another.
    pub fn content_hash(&self) -> Result<String> {
        crate::content_hash(&self.files, &|_| {})
    }
}
