//! Runs language, vision and speech models on the CPU, by compiling them to C.
//!
//! [`load`] gives a [`Model`] and its [`Text`]. From the model come a [`Generator`], which holds one conversation; a
//! [`Session`] and a [`Pool`], on which a [`Scheduler`] answers many [`Job`]s at once; and [`Sequence`]s, for logits.
//! [`Model::image`] and [`Model::prompt`] put images in a prompt, and a speech model gives a [`Transcriber`].
//! [`load_embedding_model`] gives an [`EmbeddingModel`], whose [`Embedder`] embeds and reranks. Each of
//! these keeps the model loaded, and may move to another thread. Loading needs a C compiler.
//!
//! ```no_run
#![doc = include_str!("../examples/answer.rs")]
//! ```

use std::{
    panic::resume_unwind,
    path::{Path, PathBuf},
    thread,
};

use kerncast_conformance::Bench;
use kerncast_engine::{Cache, Compilation, Ngrams, ensure_supported, ensure_trained_on};
pub use kerncast_engine::{
    Capacity, Client, Constraint, Counts, Draft, DraftModel, Drafter, Drafting, EmbedOptions, Embedder, EmbeddingInput,
    EmbeddingModel, Finish, Finished, Framing, Generator, Image, Job, Logits, Logprobs, Lookup, Mask, Model, Options,
    Outcome, Picking, Pool, Prompt, Request, Sampler, Scheduler, Scope, Sequence, Session, Transcriber, Transcription,
    default_threads,
};
use kerncast_error::Classify;
pub use kerncast_error::{Error, ErrorKind, Result};
use kerncast_hub::{Hub, Located, Need};
pub use kerncast_media::{Format, Pixels, Segment, Transcript, Word, read_audio};
pub use kerncast_registry::Target;
pub use kerncast_text::{ChatOptions, Message, Part, Sampling, Text, TextStream};

/// A compiled model, with its tokenizer, chat template and sampling defaults.
pub struct Loaded {
    pub model: Model,
    pub text: Text,
}

/// Loads a GGUF file, a folder with safetensors or an adapter, or a hub name. What is not cached is downloaded and compiled.
/// A kernel from [`Options::kernels`] that does not match its contract is refused.
pub fn load(model: impl AsRef<Path>, options: &Options) -> Result<Loaded> {
    let (compiled, text, ngrams) = compile_with_text(model.as_ref(), &Options { embeds: false, ..options.clone() })?;
    compiled.into_loaded(text, ngrams)
}

/// Like [`load`], for work on token ids: the checkpoint needs no tokenizer, and drafts come from no table of n-grams.
pub fn load_model(model: impl AsRef<Path>, options: &Options) -> Result<Model> {
    let (path, options) = &settle(model.as_ref(), &Options { embeds: false, ..options.clone() })?;
    Compiled::new(path, options)?.into_model(options.speculates.then(Ngrams::default))
}

/// For a rank other than 0: loads the share that the options name, and works on it until rank 0 is done.
#[doc(hidden)]
pub fn follow(model: &Path, options: &Options, threads: usize) -> Result<()> {
    let (path, options) = &settle(model, options)?;
    let Compiled { compilation, bench } = Compiled::new(path, options)?;
    kerncast_engine::follow(compilation, &bench.cache, &bench.toolchain, threads).kind(ErrorKind::Build)
}

/// Like [`load`], for a model that embeds texts or reranks them.
pub fn load_embedding_model(model: impl AsRef<Path>, options: &Options) -> Result<EmbeddingModel> {
    let options = Options { embeds: true, speculates: false, ..options.clone() };
    let (compiled, text, _) = compile_with_text(model.as_ref(), &options)?;
    compiled.into_embedding_model(text)
}

pub enum AnyModel {
    Generating(Box<Loaded>),
    Embedding(EmbeddingModel),
}

/// Like [`load`] or [`load_embedding_model`], as the checkpoint says.
pub fn load_any(model: impl AsRef<Path>, options: &Options) -> Result<AnyModel> {
    let (compiled, text, ngrams) = compile_with_text(model.as_ref(), options)?;
    Ok(match compiled.compilation.lowered.model.embedding {
        Some(_) => AnyModel::Embedding(compiled.into_embedding_model(text)?),
        None => AnyModel::Generating(Box::new(compiled.into_loaded(text, ngrams)?)),
    })
}

/// Reads the tokenizer, and counts any n-grams, while the model compiles.
fn compile_with_text(model: &Path, options: &Options) -> Result<(Compiled, Text, Option<Ngrams>)> {
    let (path, options) = &settle(model, options)?;
    let read_text = || -> Result<_> {
        let text = Text::load_with_adapter(path, options.adapter.as_deref())?;
        let ngrams = options.speculates.then(|| Ngrams::new(&text)).transpose()?;
        Ok((text, ngrams))
    };
    let (compiled, read) = thread::scope(|scope| {
        let reading = scope.spawn(read_text);
        (Compiled::new(path, options), reading.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    let compiled = compiled?;
    let (text, ngrams) = read?;
    Ok((compiled, text, ngrams))
}

/// The local model, and the options with local paths.
fn settle(model: &Path, options: &Options) -> Result<(PathBuf, Options)> {
    let Located { model: path, adapter, .. } = locate(model, options, Need::Weights)?;
    let assistant = options.assistant.as_ref().map(|name| locate(name, &Options::default(), Need::Weights));
    let assistant = assistant.transpose()?.map(|located| located.model);
    Ok((path, Options { adapter, assistant, ..options.clone() }))
}

/// A checkpoint as C, with any kernels of the user's tested.
struct Compiled {
    compilation: Compilation,
    bench: Bench,
}

impl Compiled {
    fn new(path: &Path, options: &Options) -> Result<Self> {
        let bench = Bench::on_this_cpu(options.target).kind(ErrorKind::Build)?;
        let compilation = Compilation::new(path, options).kind(ErrorKind::Model)?;
        bench.vet(&compilation).kind(ErrorKind::Build)?;
        Ok(Self { compilation, bench })
    }

    fn into_model(self, ngrams: Option<Ngrams>) -> Result<Model> {
        let model = Model::build(self.compilation, &self.bench.cache, self.bench.toolchain)?;
        Ok(if let Some(ngrams) = ngrams { model.speculating(ngrams) } else { model })
    }

    fn into_loaded(self, text: Text, ngrams: Option<Ngrams>) -> Result<Loaded> {
        Ok(Loaded { model: self.into_model(ngrams)?, text })
    }

    fn into_embedding_model(self, text: Text) -> Result<EmbeddingModel> {
        EmbeddingModel::build(self.compilation, text, &self.bench.cache, &self.bench.toolchain)
    }
}

/// What to download for a model that may be given images.
#[doc(hidden)]
pub fn need_with_projector(options: &Options) -> Need {
    let is_needless = options.mmproj.is_some() || options.image_tokens == Some(0);
    if is_needless { Need::Weights } else { Need::WeightsAndProjector }
}

/// Finds or downloads a model and its adapter. Refuses an unsupported architecture before its weights are downloaded,
/// and an adapter whose base has changed.
#[doc(hidden)]
pub fn locate(model: &Path, options: &Options, need: Need) -> Result<Located> {
    let screen = |architecture: &str| Ok(ensure_supported(architecture, options).kind(ErrorKind::Model)?);
    let located = Hub::from_environment().locate_adapted(model, options.adapter.as_deref(), need, Some(&screen));
    let located = located.kind(ErrorKind::NotFound)?;
    if let Some(adapter) = located.adapter.as_ref().filter(|_| located.is_named_base && need != Need::Tokenizer) {
        ensure_trained_on(adapter, &located.model, &Cache::standard()?).kind(ErrorKind::Model)?;
    }
    Ok(located)
}
