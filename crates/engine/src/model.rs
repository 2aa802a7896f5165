//! A compiled language model, loaded.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, ensure};
use kerncast_ir::{DType, Dim, Graph, KvLayout, Type};

use crate::{Builder, Cache, Compilation, Options, Toolchain, compilation::progress_bar, native::Library};

/// The sizes that a circuit's `embed` and `forward` entries agree on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interface {
    pub vocabulary: usize,
    pub hidden: usize,
}

impl Interface {
    pub fn of(model: &kerncast_ir::Model) -> Result<Self> {
        let entry = |name: &str| model.entry(name).with_context(|| format!("the circuit has no entry {name:?}"));
        let (embed, forward) = (entry("embed")?, entry("forward")?);
        let width = |graph: &Graph| graph.outputs.first().map_or(0, |(_, output)| graph.values[output.0].ty.width());
        let (hidden, vocabulary, rows, wanted) = (width(embed), width(forward), Dim::Run(0), Dim::Run(1));
        let index = |count: Dim, limit: Dim| Type { dtype: DType::Index, shape: vec![count], limit: Some(limit) };
        let floats =
            |count: Dim, width: usize| Type { dtype: DType::F32, shape: vec![count, Dim::Fixed(width)], limit: None };
        let (positions, tokens) = (index(rows, Dim::Fixed(model.max_length)), index(rows, Dim::Fixed(vocabulary)));
        for (graph, dims, inputs, output) in [
            (embed, 1, vec![tokens.clone()], floats(rows, hidden)),
            (
                forward,
                2,
                vec![floats(rows, hidden), positions, index(wanted, rows), tokens.clone()],
                floats(wanted, vocabulary),
            ),
        ] {
            let fits = graph.dims.len() == dims
                && graph.inputs.iter().map(|input| &graph.values[input.0].ty).eq(&inputs)
                && graph.outputs.iter().map(|(_, output)| &graph.values[output.0].ty).eq([&output])
                && graph.segmented_dim() == (dims == 2).then_some(rows);
            ensure!(
                fits,
                "the entry {:?} does not have the ports of a language model; see docs/circuits.md",
                graph.name
            );
        }
        Ok(Self { vocabulary, hidden })
    }
}

pub struct Model {
    pub compilation: Compilation,
    pub toolchain: Toolchain,
    pub(crate) library: Library,
    pub(crate) interface: Interface,
}

impl Model {
    /// Compiles what the standard cache lacks, with the standard C compiler.
    pub fn load(path: &Path, options: &Options) -> Result<Self> {
        let toolchain = Toolchain::for_this_cpu(options.target)?;
        Self::build(Compilation::new(path, options)?, &Cache::standard()?, toolchain)
    }

    /// The toolchain must be for the compilation's target, and this CPU must run that.
    pub fn build(compilation: Compilation, cache: &Cache, toolchain: Toolchain) -> Result<Self> {
        Self::with_weights(compilation, cache, toolchain, |compilation| compilation.weights(cache))
    }

    /// Like [`Model::build`], with packed weights from elsewhere than the cache.
    pub fn with_weights(
        compilation: Compilation,
        cache: &Cache,
        toolchain: Toolchain,
        weights: impl FnOnce(&Compilation) -> Result<PathBuf>,
    ) -> Result<Self> {
        let Compilation { sources, lowered, program, .. } = &compilation;
        let interface = Interface::of(&lowered.model)?;
        let bar = OnceLock::new();
        let progress = |done: usize, all: usize| {
            bar.get_or_init(|| progress_bar("Compiling C", all, "{pos} of {len} files")).set_position(done as u64);
        };
        let code = Builder { cache, toolchain: &toolchain, sources, progress: &progress }.library(lowered, program)?;
        drop(bar);
        let library = Library::open(&code, &weights(&compilation)?, program.providers.len(), lowered.arena_bytes())?;
        Ok(Self { compilation, toolchain, library, interface })
    }

    pub fn vocabulary(&self) -> usize {
        self.interface.vocabulary
    }

    pub fn max_context(&self) -> usize {
        self.compilation.lowered.model.max_length
    }

    pub(crate) fn plan(&self, entry: &str, dims: &[usize]) -> Result<(usize, &Graph)> {
        let lowered = &self.compilation.lowered;
        lowered.tightest_plan(entry, dims).map(|plan| (plan, lowered.graph(&lowered.plans[plan])))
    }

    /// The fewest and the most rows that any phase is bounded by.
    pub(crate) fn step_rows(&self) -> (usize, usize) {
        let rows =
            |entry| self.compilation.lowered.plans_of(entry).filter_map(|(.., bounds)| bounds.iter().copied().min());
        let most = ["embed", "forward"].map(|entry| rows(entry).max().unwrap_or(1));
        (rows("forward").min().unwrap_or(1), most[0].min(most[1]))
    }

    /// Why guessed tokens cannot be checked and taken back without a trace, if they cannot.
    pub fn obstacle_to_guessing(&self) -> Option<&'static str> {
        let lowered = &self.compilation.lowered;
        match (lowered.is_step_invariant(), lowered.model.rewinding().reach > 0) {
            (false, _) => {
                Some("under these numerics it would change the answer, as logits depend on the rows in a step")
            }
            (_, false) => Some("this model's recurrent state cannot take a wrong guess back"),
            _ => None,
        }
    }

    /// The most memory that a sequence has taken once it has held this many tokens, with the copy for its mark.
    pub fn state_bytes(&self, tokens: usize) -> usize {
        let (states, tokens) = (&self.compilation.lowered.model.states, tokens.next_multiple_of(KvLayout::CHUNK));
        states.iter().map(|state| 2 * state.fixed_bytes() + tokens * state.bytes_per_token()).sum()
    }

    /// The most tokens in one step.
    pub fn max_step(&self) -> usize {
        self.step_rows().1
    }
}
