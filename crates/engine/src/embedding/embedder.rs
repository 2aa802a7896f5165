//! Threads and working memory for an embedding model.

use std::sync::Arc;

use anyhow::Context;
use kerncast_error::{Classify, ErrorKind, Result};

use super::{EmbedOptions, EmbeddingInput, EmbeddingModel};
use crate::{
    Cache, Compilation, PackedWeights, Toolchain,
    model::load,
    native::{self, Library},
};

/// For work on token ids: it needs no tokenizer.
pub struct TokenEmbedder {
    native: native::Session,
}

impl TokenEmbedder {
    pub(super) fn on(library: &Arc<Library>, threads: usize) -> Result<Self> {
        Ok(Self { native: library.session(threads)? })
    }

    pub fn with_weights(
        compilation: &Compilation,
        cache: &Cache,
        toolchain: &Toolchain,
        weights: PackedWeights,
        threads: usize,
    ) -> Result<Self> {
        Self::on(&load(compilation, cache, toolchain, |_| Ok(weights)).kind(ErrorKind::Build)?, threads)
    }

    /// The vector of each input. Its bits depend on that input alone.
    pub fn run(&mut self, inputs: &[EmbeddingInput]) -> Result<Vec<Vec<f32>>> {
        self.native.embed(inputs)
    }

    /// Gives the seconds that each provider took since the last call, then those spent waiting; and says whether to count on.
    pub fn profile(&mut self, on: bool) -> Vec<f64> {
        self.native.profile(on)
    }
}

pub struct Embedder {
    pub(super) model: EmbeddingModel,
    pub tokens: TokenEmbedder,
}

impl Embedder {
    /// Tokenizes on all its threads. An error calls the first text that fails by `noun` and its number, from 1.
    pub fn inputs<T: AsRef<str> + Sync>(
        &mut self,
        texts: &[T],
        noun: &str,
        make: impl Fn(&str) -> Result<EmbeddingInput> + Sync,
    ) -> Result<Vec<EmbeddingInput>> {
        let mut made: Vec<(&T, Option<Result<EmbeddingInput>>)> = texts.iter().map(|text| (text, None)).collect();
        self.tokens.native.for_each(&mut made, |(text, input), _| *input = Some(make(text.as_ref())));
        let inputs = (1..).zip(made.into_iter().filter_map(|(_, input)| input));
        inputs.map(|(number, input)| Ok(input.with_context(|| format!("{noun} {number}"))?)).collect()
    }

    /// A vector for each text.
    pub fn embed<T: AsRef<str> + Sync>(&mut self, texts: &[T], options: &EmbedOptions) -> Result<Vec<Vec<f32>>> {
        let model = self.model.clone();
        let framing = model.framing(options)?;
        let inputs = self.inputs(texts, "text", |text| framing.text(text))?;
        self.tokens.run(&inputs)
    }

    /// A score for each document, in their order. A higher one is a better answer to the query.
    pub fn rerank<T: AsRef<str> + Sync>(
        &mut self,
        query: &str,
        documents: &[T],
        options: &EmbedOptions,
    ) -> Result<Vec<f32>> {
        let model = self.model.clone();
        let framing = model.framing(options)?;
        let inputs = self.inputs(documents, "document", |document| framing.pair(query, document))?;
        Ok(self.tokens.run(&inputs)?.concat())
    }
}

/// The indices of the scores, best first. Ties go to the lowest index.
pub fn ranking(scores: &[f32]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..scores.len());
    order.sort_by(|&left, &right| scores[right].total_cmp(&scores[left]));
    order
}
