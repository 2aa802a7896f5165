//! A model compiled for training, and the steps that train it.

mod division;
mod start;
mod sum;
mod tensors;
mod trainer;

use std::sync::Arc;

use anyhow::{Result, ensure};
pub use division::Division;
use kerncast_checkpoint::{Checkpoint, Container};
use kerncast_compiler::{Differentiation, Lowered, bind, lower, ties_embeddings};
use kerncast_ir::{Decoder, Model, Weight};
pub use start::StartingAdapter;
pub use tensors::TrainedTensor;
pub use trainer::{Batch, Machine, Trainer, Update};

use crate::{
    Cache, Compilation, Lora, Options, PackedWeights, Sources, Toolchain,
    compilation::hydrate,
    model::load,
    native::{Library, Observer, Session},
};

/// Above this, layers are computed again in the backward pass, unless the caller says otherwise.
const MOST_KEPT_BYTES: usize = 1 << 30;

const MAX_ROWS: usize = 1 << 15;

fn hydrate_for_training(checkpoint: Checkpoint, options: &Options) -> Result<(Checkpoint, Model)> {
    hydrate(checkpoint, &Options { image_tokens: Some(0), speculates: false, embeds: false, ..options.clone() })
}

/// A model's circuit, before it is differentiated.
pub struct Trainee {
    pub checkpoint: Checkpoint,
    pub model: Model,
    pub vocabulary: usize,
    /// Whether the logits come from the table that embeds the tokens.
    pub ties_embeddings: bool,
    has_adapter: bool,
    target: kerncast_registry::Target,
}

impl Trainee {
    /// The tokens in a pass, unless the caller or the data ask for more.
    pub const USUAL_ROWS: usize = 512;

    /// With `lora`, only that is trained. A blank checkpoint starts from noise.
    pub fn new(checkpoint: Checkpoint, options: &Options, lora: Option<&Lora>) -> Result<Self> {
        let is_plain = checkpoint.container == Container::Safetensors && options.quant.is_none();
        ensure!(
            is_plain || lora.is_some(),
            "full training takes safetensors, with no --quant; --lora takes any weights"
        );
        ensure!(!checkpoint.is_blank() || lora.is_none(), "an adapter needs trained weights to adapt");
        let (checkpoint, mut model) = hydrate_for_training(checkpoint, options)?;
        ensure!(model.speech.is_none() && model.vision.is_none(), "only a model that reads text can be trained");
        let (vocabulary, ties_embeddings) = (Decoder::of(&model)?.vocabulary, ties_embeddings(&model)?);
        if let Some(lora) = lora {
            lora.start(&mut model)?.apply(&mut model)?;
        }
        Ok(Self { checkpoint, model, vocabulary, ties_embeddings, has_adapter: lora.is_some(), target: options.target })
    }

    /// The most tokens in a pass that may be asked for.
    pub fn max_rows(&self) -> usize {
        self.model.max_length.min(MAX_ROWS)
    }

    pub fn ensure_takes(&self, rows: usize) -> Result<()> {
        let limit = self.max_rows();
        ensure!(rows <= limit, "--context is {rows}; this model trains on at most {limit} tokens");
        Ok(())
    }

    /// For passes of up to `rows` tokens.
    pub fn compile(self, sources: Sources, rows: usize, recomputes: Option<bool>) -> Result<Compilation> {
        let Self { checkpoint, model, has_adapter, target, .. } = self;
        let is_trained = |weight: &Weight| !has_adapter || weight.tensors().all(|name| model.fresh.contains_key(name));
        let decays = |weight: &Weight| weight.tensors().all(|name| tensors::shape(&checkpoint, &model, name).len() > 1);
        let lowering = |recomputes: bool| {
            let differentiation = Differentiation { rows, recomputes, is_trained: &is_trained, decays: &decays };
            lower(differentiation.apply(model.clone())?, &sources.registry, target)
        };
        let mut lowered = lowering(recomputes == Some(true))?;
        if recomputes.is_none() && lowered.arena_bytes() > MOST_KEPT_BYTES {
            lowered = lowering(true)?;
        }
        Ok(Compilation {
            program: bind(&lowered)?,
            checkpoint,
            sources,
            lowered,
            split: None,
            pages_experts: Some(false),
        })
    }
}

/// A compilation for training, built and loaded.
pub struct Trainable<'a> {
    compilation: &'a Compilation,
    library: Arc<Library>,
}

impl<'a> Trainable<'a> {
    /// `weights` gives the file of those that are not trained.
    pub fn build(
        compilation: &'a Compilation,
        cache: &Cache,
        toolchain: &Toolchain,
        weights: impl FnOnce(&Compilation) -> Result<PackedWeights>,
    ) -> Result<Self> {
        Ok(Self { library: load(compilation, cache, toolchain, weights)?, compilation })
    }

    pub fn trainer(&self, threads: usize) -> Result<Trainer<'_, Native>> {
        Trainer::new(self.compilation, Native(self.library.session(threads)?))
    }
}

/// Compiled code.
pub struct Native(Session);

impl Native {
    /// The seconds of each provider and then of waiting, since the last call. Says whether to count from here on.
    pub fn profile(&mut self, on: bool) -> Vec<f64> {
        self.0.profile(on)
    }

    /// As [`Machine::run`], and shows the observer each result that reaches memory.
    pub fn observed_run(
        &mut self,
        lowered: &Lowered,
        plan: usize,
        dims: &[usize],
        inputs: &[&[u8]],
        observer: Option<&mut Observer>,
    ) -> Result<Vec<f32>> {
        let graph = lowered.graph(&lowered.plans[plan]);
        let outputs = graph.output_types().into_iter().map(|ty| vec![0f32; ty.bytes(dims) / 4]);
        let mut outputs: Vec<Vec<f32>> = outputs.collect();
        let mut bytes = Vec::from_iter(outputs.iter_mut().map(|output| bytemuck::cast_slice_mut(output)));
        self.0.run(lowered, plan, dims, inputs, &mut bytes, observer)?;
        Ok(outputs.concat())
    }
}

impl Machine for Native {
    fn run(&mut self, lowered: &Lowered, plan: usize, dims: &[usize], inputs: &[&[u8]]) -> Result<Vec<f32>> {
        self.observed_run(lowered, plan, dims, inputs, None)
    }

    fn variables(&mut self) -> &mut [f32] {
        self.0.variables()
    }
}
