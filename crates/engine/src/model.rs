//! A compiled language model, loaded.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

use kerncast_error::{Classify, ErrorKind, Result};
use kerncast_ir::{Decoder, Speech, State, Vision};

use crate::{
    Builder, Cache, Compilation, Drafter, Lookup, Ngrams, Options, PackedWeights, Sampler, Toolchain, World,
    compilation::progress_bar,
    draft::HeadDrafter,
    native::Library,
    ranks::{self, Leader},
};

/// Cheap to clone. What is made from it keeps it loaded.
#[derive(Clone)]
pub struct Model {
    pub compilation: Arc<Compilation>,
    pub toolchain: Arc<Toolchain>,
    pub(crate) library: Arc<Library>,
    pub(crate) decoder: Arc<Decoder>,
    /// If other ranks hold shares of it.
    pub(crate) leader: Option<&'static Leader>,
    suppressed: Arc<[u32]>,
    is_step_invariant: bool,
    /// The most rows of a draft that its kernels take as a tree.
    max_tree: usize,
    /// With these, a job that brings no drafter gets one.
    ngrams: Option<Arc<Ngrams>>,
}

pub(crate) fn load(
    compilation: &Compilation,
    cache: &Cache,
    toolchain: &Toolchain,
    weights: impl FnOnce(&Compilation) -> anyhow::Result<PackedWeights>,
) -> anyhow::Result<Arc<Library>> {
    let Compilation { sources, lowered, program, .. } = compilation;
    let bar = OnceLock::new();
    let progress = |done: usize, all: usize| {
        bar.get_or_init(|| progress_bar("Compiling C", all, "{pos} of {len} files")).set_position(done as u64);
    };
    let code = Builder { cache, toolchain, sources, progress: &progress }.library(lowered, program)?;
    let has_compiled = bar.into_inner().is_some();
    let weights = weights(compilation)?;
    // Only now is all that this load needs pinned.
    if has_compiled {
        cache.make_room(0)?;
    }
    Library::open(code, weights, program.providers.len())
}

impl Model {
    /// Compiles what the standard cache lacks, with the standard C compiler.
    pub fn load(path: &Path, options: &Options) -> Result<Self> {
        let toolchain = Toolchain::for_this_cpu(options.target).kind(ErrorKind::Build)?;
        let compilation =
            Compilation::new(path, &Options { embeds: false, ..options.clone() }).kind(ErrorKind::Model)?;
        Self::build(compilation, &Cache::standard().kind(ErrorKind::Build)?, toolchain)
    }

    /// The toolchain must be for the compilation's target, and this CPU must run that.
    pub fn build(compilation: Compilation, cache: &Cache, toolchain: Toolchain) -> Result<Self> {
        Self::with_weights(compilation, cache, toolchain, |own| own.weights_for_steps(cache))
    }

    /// Like [`Model::build`], with packed weights from elsewhere than the cache.
    pub fn with_weights(
        compilation: Compilation,
        cache: &Cache,
        toolchain: Toolchain,
        weights: impl FnOnce(&Arc<Compilation>) -> anyhow::Result<PackedWeights>,
    ) -> Result<Self> {
        let compilation = Arc::new(compilation);
        let decoder = Decoder::of(&compilation.lowered.model).kind(ErrorKind::Model)?;
        let suppressed = compilation.checkpoint.suppressed_tokens(decoder.vocabulary).kind(ErrorKind::Model)?;
        let world = compilation.split.as_ref().map(|_| ranks::agree(&compilation, cache));
        let world = world.transpose().kind(ErrorKind::Model)?;
        let model = Self {
            library: load(&compilation, cache, &toolchain, |_| weights(&compilation)).kind(ErrorKind::Build)?,
            leader: None,
            is_step_invariant: compilation.lowered.is_step_invariant(),
            max_tree: compilation.lowered.max_draft(),
            ngrams: None,
            compilation,
            toolchain: Arc::new(toolchain),
            decoder: Arc::new(decoder),
            suppressed: suppressed.into(),
        };
        match world {
            Some(world) => model.leading(world).kind(ErrorKind::Build),
            None => Ok(model),
        }
    }

    /// It can do only what every rank's share can.
    fn leading(self, world: &'static World) -> anyhow::Result<Self> {
        let abilities = ranks::meet(world, &self.compilation.lowered)?;
        Ok(Self {
            is_step_invariant: abilities.iter().all(|rank| rank.is_step_invariant),
            max_tree: abilities.iter().filter_map(|rank| rank.max_draft).min().unwrap_or(0),
            leader: Some(Leader::appoint(world, self.compilation.clone(), self.library.clone(), abilities)?),
            ..self
        })
    }

    /// How many steps must be under way to keep every rank busy.
    pub(crate) fn stages(&self) -> usize {
        self.leader.map_or(1, |leader| leader.stages)
    }

    /// Whether both are clones of one.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.library, &other.library)
    }

    /// It never draws the tokens that the model's `suppress_tokens` lists.
    pub fn sampler(&self) -> Result<Sampler> {
        self.library.sampler(self.vocabulary(), &self.suppressed)
    }

    pub fn vocabulary(&self) -> usize {
        self.decoder.vocabulary
    }

    pub fn max_context(&self) -> usize {
        self.compilation.lowered.model.max_length
    }

    /// How it takes images, if it does.
    pub fn vision(&self) -> Option<&Vision> {
        self.compilation.lowered.model.vision.as_ref()
    }

    /// How it takes speech, if it does.
    pub fn speech(&self) -> Option<&Speech> {
        self.compilation.lowered.model.speech.as_ref()
    }

    /// Whether a token's logits have the same bits whatever else is in its step.
    pub fn is_step_invariant(&self) -> bool {
        self.is_step_invariant
    }

    /// Makes its jobs use speculative decoding, if nothing stands in the way.
    pub fn speculating(self, ngrams: Ngrams) -> Self {
        Self { ngrams: self.obstacle_to_drafting().is_none().then(|| Arc::new(ngrams)), ..self }
    }

    pub(crate) fn lookup(&self) -> Lookup {
        Lookup::new(self.ngrams.clone().unwrap_or_default())
    }

    pub(crate) fn default_drafter(&self) -> Option<Box<dyn Drafter>> {
        self.ngrams.as_ref()?;
        Some(if self.decoder.draft_head.is_some() { HeadDrafter::with(self.lookup()) } else { Box::new(self.lookup()) })
    }

    /// Why draft tokens cannot be checked and taken back without a trace, if they cannot.
    pub fn obstacle_to_drafting(&self) -> Option<&'static str> {
        if !self.is_step_invariant {
            return Some("under these numerics it would change the answer, as logits depend on the rows in a step");
        }
        (self.max_draft() == 0)
            .then_some("a kernel for this model's state takes no trees, and that state cannot go back")
    }

    pub(crate) fn takes_trees(&self) -> bool {
        self.max_tree > 0
    }

    /// The most tokens of a draft.
    pub(crate) fn max_draft(&self) -> usize {
        let can_go_back = self.compilation.whole().rewinding().reach >= State::MAX_DRAFT;
        let as_chain = if can_go_back && self.decoder.draft_head.is_none() { State::MAX_DRAFT } else { 0 };
        let most = if self.takes_trees() { self.max_tree } else { as_chain };
        most.min(self.max_step() - 1)
    }

    /// The most tokens of a draft that branches, after this many.
    pub(crate) fn branching_room(&self, length: usize) -> usize {
        if self.takes_trees() { self.compilation.whole().branching_room(length) } else { 0 }
    }

    /// The memory of a sequence that holds this many tokens.
    pub fn state_bytes(&self, tokens: usize) -> usize {
        self.compilation.whole().states.iter().map(|state| state.bytes(tokens)).sum()
    }

    /// The most tokens in one step.
    pub fn max_step(&self) -> usize {
        self.decoder.max_rows
    }
}
