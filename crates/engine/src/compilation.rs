//! A checkpoint taken through the compiler.

use std::{ops::Range, path::Path};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use kerncast_checkpoint::{Checkpoint, Container, projector};
use kerncast_circuit::reading::read_rows;
use kerncast_compiler::{Lowered, Program, bind, lower};
use kerncast_ir::{Model, Weight};

use crate::{Options, Sources, SplitModel, adapter, memory_bytes, options::run_circuit, sources};

/// Refuses an architecture that no built-in circuit lists, unless the options bring a circuit of their own.
pub fn ensure_supported(architecture: &str, options: &Options) -> Result<()> {
    if options.circuit.is_some() {
        return Ok(());
    }
    sources::circuits(None)?.0.ensure_supported(architecture)
}

/// Whether a checkpoint is only a draft head, for [`Options::assistant`].
pub fn is_assistant(path: &Path) -> Result<bool> {
    sources::circuits(None)?.0.is_assistant(Checkpoint::open(path)?.architecture()?)
}

/// Adds any image encoder and assistant to the checkpoint, and runs its circuit.
pub(crate) fn hydrate(mut checkpoint: Checkpoint, options: &Options) -> Result<(Checkpoint, Model)> {
    if let Some(named) = &options.mmproj {
        checkpoint.add_projector(named)?;
    } else if checkpoint.container == Container::Gguf
        && options.circuit.is_none()
        && options.image_tokens != Some(0)
        && let Some(found) = projector::of(&checkpoint)?
    {
        checkpoint.add_projector(&found)?;
        // An encoder that no circuit has must not keep the model from reading text.
        if !sources::circuits(None)?.0.knows_projector(&checkpoint)? {
            checkpoint = Checkpoint::open(&checkpoint.path)?;
        }
    }
    if options.embeds && checkpoint.container == Container::Safetensors {
        checkpoint.add_modules()?;
    }
    if let Some(path) = &options.assistant {
        checkpoint.add_assistant(path)?;
    }
    if let Some(folder) = &options.adapter {
        checkpoint.add_adapter_settings(folder)?;
    }
    let model = run_circuit(&checkpoint, options)?;
    Ok((checkpoint, model))
}

pub(crate) fn progress_bar(task: &'static str, length: usize, amount: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(&format!("{{msg:18}} [{{bar:30}}] {amount}")).expect("the template is valid");
    ProgressBar::new(length as u64)
        .with_style(style.progress_chars("=> "))
        .with_message(task)
        .with_finish(indicatif::ProgressFinish::AndClear)
}

pub struct Compilation {
    pub checkpoint: Checkpoint,
    pub sources: Sources,
    pub lowered: Lowered,
    pub program: Program,
    /// If `lowered` is only one rank's share.
    pub split: Option<SplitModel>,
    /// As in [`Options`].
    pub(crate) pages_experts: Option<bool>,
}

impl Compilation {
    /// Reads no matrix and writes nothing.
    pub fn new(path: &Path, options: &Options) -> Result<Self> {
        Self::with_sources(path, options, Sources::load(&options.kernels)?)
    }

    /// Takes its kernels from `sources`, whatever folders the options name.
    pub fn with_sources(path: &Path, options: &Options, sources: Sources) -> Result<Self> {
        let (mut checkpoint, mut model) = hydrate(Checkpoint::open(path)?, options)?;
        if let Some(folder) = &options.adapter {
            adapter::fit(folder, &mut checkpoint, &mut model, options)?.adapter.apply(&mut model)?;
        }
        let mut split = None;
        if let Some(share) = options.share.clone() {
            let (own, channels) = share.of(&model)?;
            split = Some(SplitModel { share, whole: std::mem::replace(&mut model, own), channels });
        }
        let lowered = lower(model, &sources.registry, options.target)?;
        Ok(Self { program: bind(&lowered)?, checkpoint, sources, lowered, split, pages_experts: options.pages_experts })
    }

    /// The model with every rank's share.
    pub fn whole(&self) -> &Model {
        self.split.as_ref().map_or(&self.lowered.model, |split| &split.whole)
    }

    /// Whether a model that is built from it reads an expert only once a step chooses that.
    pub fn pages_experts(&self) -> bool {
        let weights = &self.lowered.weights;
        // The rest is for the state of sequences, and for the system.
        let exceeds_memory = || weights.bytes > memory_bytes() / 10 * 9;
        weights.items.iter().any(|item| item.expert_bytes.is_some())
            && self.pages_experts.unwrap_or_else(exceeds_memory)
    }

    /// All of a weight, in its format. Of a fresh one there is nothing: it has become a variable, and no node reads it.
    pub fn read_weight(&self, weight: &Weight) -> Result<Vec<u8>> {
        if weight.tensors().any(|name| self.lowered.model.fresh.contains_key(name)) {
            return Ok(Vec::new());
        }
        self.read_rows(weight, 0..weight.rows())
    }

    pub fn read_rows(&self, weight: &Weight, rows: Range<usize>) -> Result<Vec<u8>> {
        read_rows(&self.checkpoint, weight, rows)
    }
}
