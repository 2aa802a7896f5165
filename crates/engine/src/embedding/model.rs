//! A compiled embedding model, loaded.

use std::sync::Arc;

use anyhow::Context;
use kerncast_error::{Classify, ErrorKind, Result};
use kerncast_ir::Embedding;
use kerncast_text::Text;

use super::{EmbedOptions, Embedder, Framing, TokenEmbedder};
use crate::{Cache, Compilation, Toolchain, model::load, native::Library};

/// Cheap to clone. What is made from it keeps it loaded.
#[derive(Clone)]
pub struct EmbeddingModel {
    pub compilation: Arc<Compilation>,
    text: Arc<Text>,
    library: Arc<Library>,
}

impl Compilation {
    pub fn embedding(&self) -> Result<&Embedding> {
        let missing = || {
            let path = self.checkpoint.path.display();
            format!("{path}: this is no embedding model or reranker: it has no modules.json, and states no pooling")
        };
        self.lowered.model.embedding.as_ref().with_context(missing).kind(ErrorKind::Model)
    }
}

impl EmbeddingModel {
    /// The toolchain must be for the compilation's target, and this CPU must run that.
    pub fn build(compilation: Compilation, text: Text, cache: &Cache, toolchain: &Toolchain) -> Result<Self> {
        Framing::new(&compilation, &text, &EmbedOptions::default()).kind(ErrorKind::Model)?;
        let library = load(&compilation, cache, toolchain, |own| own.weights(cache)).kind(ErrorKind::Build)?;
        Ok(Self { compilation: Arc::new(compilation), text: Arc::new(text), library })
    }

    /// Whether it is a reranker, which gives a score for a query and a document instead of a vector for a text.
    pub fn scores_pairs(&self) -> bool {
        self.compilation.embedding().is_ok_and(|embedding| embedding.scores_pairs)
    }

    /// What turns texts into its inputs.
    pub fn framing(&self, options: &EmbedOptions) -> Result<Framing<'_>> {
        Framing::new(&self.compilation, &self.text, options)
    }

    pub fn embedder(&self, threads: usize) -> Result<Embedder> {
        Ok(Embedder { model: self.clone(), tokens: TokenEmbedder::on(&self.library, threads)? })
    }
}
