//! What decides how a checkpoint is compiled, and the circuit's run under that.

use std::path::PathBuf;

use anyhow::Result;
use kerncast_checkpoint::Checkpoint;
use kerncast_circuit::Request;
use kerncast_compiler::Share;
use kerncast_ir::Model;
use kerncast_registry::Target;

use crate::{native_target, sources};

/// Everything but the checkpoint that decides what is compiled.
#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    pub numerics: String,
    /// The type of the KV cache, and with it attention's arithmetic: `i16`, `q8`, `f16` or `f32`. By default the profile's own.
    pub kv: Option<String>,
    /// A recipe such as `q4_k_m`. Without one, weights keep their formats.
    pub quant: Option<String>,
    pub circuit: Option<PathBuf>,
    pub kernels: Vec<PathBuf>,
    /// The image encoder of a GGUF model. Without one, a file that belongs to the model is taken from its folder.
    pub mmproj: Option<PathBuf>,
    /// The most rows that an image may take, if fewer than the model's own limit. 0 leaves the image encoder out.
    pub image_tokens: Option<usize>,
    /// The most tokens that a sequence will hold, if fewer than the model's limit. LongRoPE picks its table by this.
    pub context: Option<usize>,
    /// The folder of a LoRA adapter. `kerncast::load` takes a hub name too.
    pub adapter: Option<PathBuf>,
    /// Whether to use speculative decoding, with any draft head that the checkpoint has.
    pub speculates: bool,
    /// A draft head that is published as a checkpoint of its own.
    pub assistant: Option<PathBuf>,
    /// Whether a language model that says how to pool its rows is taken as an embedding model. Loading a [`Model`](crate::Model)
    /// turns it off.
    pub embeds: bool,
    /// Whether experts are read only once a step chooses them. By default they are if the weights do not fit in memory.
    pub pages_experts: Option<bool>,
    /// The part of the model that this process compiles, as one of the command's ranks.
    #[doc(hidden)]
    pub share: Option<Share>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: native_target(),
            numerics: "portable".into(),
            kv: None,
            quant: None,
            circuit: None,
            kernels: Vec::new(),
            mmproj: None,
            image_tokens: None,
            context: None,
            adapter: None,
            speculates: true,
            assistant: None,
            embeds: true,
            pages_experts: None,
            share: None,
        }
    }
}

pub(crate) fn run_circuit(checkpoint: &Checkpoint, options: &Options) -> Result<Model> {
    let (library, circuit) = sources::circuits(options.circuit.as_deref())?;
    let request = Request {
        circuit: circuit.as_deref(),
        numerics: &options.numerics,
        kv: options.kv.as_deref(),
        quant: options.quant.as_deref(),
        image_tokens: options.image_tokens,
        context: options.context,
        speculates: options.speculates,
        embeds: options.embeds,
    };
    library.hydrate(checkpoint, request)
}
