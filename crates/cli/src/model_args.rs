//! The options that commands share.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::Result;
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use kerncast_checkpoint::Checkpoint;
use kerncast_compiler::Share;
use kerncast_engine::{Model, Options, default_threads, native_target};
use kerncast_hub::Need;
use kerncast_registry::Target;

use crate::output::Inputs;

#[derive(Clone, clap::Args)]
pub struct ModelArgs {
    /// A GGUF file, a folder with safetensors or an adapter, or a hub name: org/repo, org/repo/file.gguf or org/repo:Q4_K_M
    pub model: PathBuf,
    /// Threads to use [default: the physical cores that this process may use]
    #[arg(short, long, value_name = "N", value_parser = thread_count(), help_heading = SHARED)]
    threads: Option<usize>,
    /// native, scalar, avx2, avx_vnni, avx512, amx, neon or i8mm
    #[arg(long, default_value = "native", value_parser = Wanted::parse, help_heading = SHARED)]
    pub target: Wanted,
    /// The most tokens that a sequence may hold [default: the model's limit]
    #[arg(long, value_name = "N", value_parser = positive(), help_heading = SHARED)]
    pub context: Option<usize>,
    /// Converts the weights: q8_0, q4_k_m, f16 and others
    #[arg(long, value_name = "RECIPE", help_heading = SHARED)]
    quant: Option<String>,
    /// The folder or hub name of a LoRA adapter to put on the model
    #[arg(long, value_name = "DIR", help_heading = SHARED)]
    adapter: Option<PathBuf>,
    /// The local folder of that adapter, or of the one that the model has turned out to be.
    #[arg(skip)]
    located_adapter: OnceLock<PathBuf>,
    /// The profile of arithmetic contracts: portable, bf16 or ggml [default: portable]
    #[arg(long, value_name = "PROFILE", help_heading = SHARED)]
    pub numerics: Option<String>,
    /// The type of the KV cache and of attention's products [default: i16; f16 with ggml]
    #[arg(long, value_name = "TYPE", value_parser = ["i16", "q8", "f16", "f32"], help_heading = SHARED)]
    kv: Option<String>,
    /// A circuit to use instead of the built-in ones
    #[arg(long, value_name = "FILE", help_heading = SHARED)]
    circuit: Option<PathBuf>,
    /// A folder of kernels to add to the registry
    #[arg(long, value_name = "DIR", help_heading = SHARED)]
    kernels: Vec<PathBuf>,
    /// The image encoder of a GGUF model [default: its mmproj file, if one is beside it]
    #[arg(long, value_name = "FILE", help_heading = SHARED)]
    mmproj: Option<PathBuf>,
    /// The most tokens that an image may take; 0 leaves the image encoder out [default: the model's own]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(0..=1 << 24), help_heading = SHARED)]
    image_tokens: Option<usize>,
    /// Reads an expert only once a token chooses it [default: on if the weights do not fit in memory]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = SHARED)]
    page_experts: Option<bool>,
    /// This rank's, under mpirun.
    #[arg(skip)]
    pub share: OnceLock<Share>,
}

const SHARED: &str = "Model options";

pub fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=u64::from(u32::MAX))
}

pub fn thread_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1024)
}

/// What `--target` says.
#[derive(Clone, Copy)]
pub enum Wanted {
    Native,
    Named(Target),
}

impl Wanted {
    pub fn parse(name: &str) -> Result<Self> {
        if name == "native" { Ok(Self::Native) } else { name.parse().map(Self::Named) }
    }

    pub fn on_this_cpu(self) -> Target {
        match self {
            Self::Native => native_target(),
            Self::Named(target) => target,
        }
    }

    /// A project runs on other CPUs too, so it does not get this one's own layout of weights unasked.
    pub fn for_export(self) -> Target {
        match self {
            Self::Native => native_target().base(),
            Self::Named(target) => target,
        }
    }
}

impl ModelArgs {
    /// The same options for another model.
    pub fn for_another(&self, model: &Path) -> Self {
        Self { model: model.to_owned(), located_adapter: OnceLock::new(), ..self.clone() }
    }

    /// Call it once the model is located: only that shows whether it is an adapter.
    pub fn options(&self) -> Options {
        Options {
            target: self.target.on_this_cpu(),
            numerics: self.numerics.clone().unwrap_or_else(|| Options::default().numerics),
            kv: self.kv.clone(),
            quant: self.quant.as_deref().map(str::to_lowercase),
            circuit: self.circuit.clone(),
            kernels: self.kernels.clone(),
            mmproj: self.mmproj.clone(),
            image_tokens: self.image_tokens,
            context: self.context,
            adapter: self.located_adapter.get().or(self.adapter.as_ref()).cloned(),
            speculates: true,
            assistant: None,
            embeds: true,
            pages_experts: self.page_experts,
            share: self.share.get().cloned(),
        }
    }

    pub fn threads(&self) -> usize {
        self.threads.unwrap_or_else(default_threads)
    }

    pub fn locate(&self) -> Result<PathBuf> {
        self.locate_for(Need::Weights)
    }

    /// The base, if the model is an adapter.
    pub fn locate_for(&self, need: Need) -> Result<PathBuf> {
        let located = kerncast::locate(&self.model, &self.options(), need)?;
        if let Some(adapter) = located.adapter {
            self.located_adapter.get_or_init(|| adapter);
        }
        Ok(located.model)
    }

    /// Whether the model, once located, has turned out to be an adapter.
    pub fn is_adapter(&self) -> bool {
        self.adapter.is_none() && self.located_adapter.get().is_some()
    }

    /// For a command that may be given images.
    pub fn locate_with_projector(&self) -> Result<PathBuf> {
        self.locate_for(kerncast::need_with_projector(&self.options()))
    }

    /// The files that no output may replace.
    pub fn inputs(&self, checkpoint: &Checkpoint) -> Result<Inputs> {
        Inputs::of_model(checkpoint, &self.options())
    }

    pub fn load(&self, path: &Path) -> Result<Model> {
        Ok(kerncast::load_model(path, &self.options())?)
    }

    /// How a command that only generates takes the model at `path`.
    pub fn generating(&self, path: PathBuf) -> (PathBuf, Options) {
        (path, Options { embeds: false, ..self.options() })
    }

    pub fn context(&self, model: &Model) -> usize {
        self.context.unwrap_or(model.max_context())
    }
}
