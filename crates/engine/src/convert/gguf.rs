//! Writes a checkpoint as a GGUF file, under the names and settings that its circuit gives.

use std::{collections::HashSet, io::Write, path::Path};

use anyhow::{Result, bail};
use kerncast_checkpoint::{
    Checkpoint,
    gguf::{self, Metadata, TensorInfo, Value},
    projector,
};
use kerncast_compiler::Adapter;
use kerncast_ir::{Export, Gguf, Model, Setting, Weight};
use kerncast_text::Text;

use super::{
    Source,
    merge::{Change, merged_format, write_tensor},
};
use crate::{Options, compilation::progress_bar};

pub struct GgufConversion {
    checkpoint: Checkpoint,
    model: Model,
    /// It is merged into the weights.
    adapter: Option<Adapter>,
    disowns_projectors: bool,
}

impl GgufConversion {
    pub fn new(path: &Path, options: &Options) -> Result<Self> {
        let Source { checkpoint, mut model, adapter } = Source::open(path, options)?;
        let adapter = adapter.map(|fitted| fitted.adapter);
        if let Some(adapter) = &adapter {
            prepare_to_merge(adapter, &mut model, options)?;
        }
        if let Some(obstacle) = &model.gguf.obstacle {
            bail!("{}: GGUF cannot describe this model: {obstacle}", checkpoint.path.display());
        }
        let exports = model.gguf.tensors.iter().chain(&model.projector.tensors);
        let exported: HashSet<&String> = exports.flat_map(|export| export.weight.tensors()).collect();
        if let Some(lost) = model.weights.iter().flat_map(Weight::tensors).find(|name| !exported.contains(name)) {
            bail!("the circuit gives no GGUF name for {lost:?}");
        }
        Ok(Self { checkpoint, model, adapter, disowns_projectors: false })
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// Why the image encoder is not written, if it was refused.
    pub fn image_obstacle(&self) -> Option<&str> {
        self.model.image_obstacle.as_deref()
    }

    /// Has the file say that no mmproj file beside it is its own.
    pub fn disown_projectors(&mut self) {
        self.disowns_projectors = true;
    }

    pub fn write_model(&self, out: impl Write) -> Result<()> {
        let Self { checkpoint, model, .. } = self;
        let vocabulary = model.vocabulary()?;
        let adapter = checkpoint.adapter.as_deref();
        let mut metadata =
            kerncast_text::gguf_metadata(&checkpoint.path, adapter, vocabulary, model.embedding.is_some())?;
        if let Some(embedding) = model.embedding.as_ref().filter(|embedding| embedding.templated) {
            let prompt = embedding.default_prompt.as_ref().map_or("", |name| &embedding.prompts[name]);
            let (name, template) = Text::of(checkpoint)?.pair_template(prompt)?;
            metadata.insert(format!("tokenizer.chat_template.{name}"), Value::String(template));
        }
        let suppressed = checkpoint.suppressed_tokens(vocabulary)?;
        if !suppressed.is_empty() {
            let ids = suppressed.into_iter().map(|id| Value::I32(id as i32));
            metadata.insert(gguf::SUPPRESSED_TOKENS.into(), Value::Array(ids.collect()));
        }
        metadata.retain(|key, _| !key.starts_with("split.") && key != "general.alignment");
        if self.has_projector() {
            metadata.remove(projector::PRESENCE_KEY);
        } else if self.disowns_projectors {
            metadata.insert(projector::PRESENCE_KEY.into(), Value::Bool(false));
        }
        self.write(&model.gguf, metadata, out)
    }

    /// Whether the model has an image encoder, which goes in an mmproj file.
    pub fn has_projector(&self) -> bool {
        !self.model.projector.tensors.is_empty()
    }

    pub fn write_projector(&self, out: impl Write) -> Result<()> {
        self.write(&self.model.projector, Metadata::default(), out)
    }

    fn write(&self, file: &Gguf, mut metadata: Metadata, out: impl Write) -> Result<()> {
        metadata.insert("general.quantization_version".into(), Value::U32(2));
        metadata.extend(file.settings.iter().map(|(key, setting)| (key.clone(), value(setting))));
        let infos = file.tensors.iter().map(|Export { weight, shape, .. }| TensorInfo {
            name: weight.name.clone(),
            format: weight.format,
            shape: shape.clone(),
        });
        let infos: Vec<TensorInfo> = infos.collect();
        let bytes = infos.iter().map(|info| info.format.bytes(info.shape.iter().product())).sum();
        let bar = progress_bar("Converting", bytes, "{bytes} of {total_bytes}, {eta} left");
        gguf::write(out, &metadata, &infos, |index, out| {
            let export = &file.tensors[index];
            write_tensor(&self.checkpoint, export, self.change_of(&export.weight)?, &mut bar.wrap_write(out))
        })?;
        self.checkpoint.ensure_unchanged()
    }

    fn change_of(&self, weight: &Weight) -> Result<Option<Change>> {
        let Some(adapter) = &self.adapter else { return Ok(None) };
        adapter.factors_of(weight).map(|factors| Change::read(&self.checkpoint, adapter.scale, &factors)).transpose()
    }
}

/// Gives each changed matrix its format, and fails if the file would lack a change.
fn prepare_to_merge(adapter: &Adapter, model: &mut Model, options: &Options) -> Result<()> {
    let mut merged = HashSet::new();
    for Export { weight, .. } in model.gguf.tensors.iter_mut().chain(&mut model.projector.tensors) {
        let Some([down, _]) = adapter.factors_of(weight) else { continue };
        merged.extend(down.tensors().next().cloned());
        if options.quant.is_none() {
            weight.format = merged_format(weight.format);
        }
    }
    match adapter.factors.iter().find(|(_, [down, _])| !merged.contains(down)) {
        Some((module, _)) => bail!("the adapter of {} can be merged only into safetensors", module.names[0]),
        None => Ok(()),
    }
}

fn value(setting: &Setting) -> Value {
    match setting {
        Setting::Flag(flag) => Value::Bool(*flag),
        Setting::Count(count) => Value::U32(*count),
        Setting::Float(float) => Value::F32(*float),
        Setting::Text(text) => Value::String(text.clone()),
        Setting::List(items) => Value::Array(items.iter().map(value).collect()),
    }
}
