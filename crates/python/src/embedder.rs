//! A model that embeds texts or reranks them.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use kerncast::{EmbedOptions, EmbeddingModel};
use kerncast_error::require;
use pyo3::{prelude::*, types::PyByteArray};

use crate::{
    options::Loading,
    waiting::{locked, run, until},
};

/// Ctrl-C stops it after so many.
const TEXTS_AT_ONCE: usize = 256;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Embedding {
    prompt_name: Option<String>,
    prompt: Option<String>,
    dimensions: Option<usize>,
    normalize: Option<bool>,
    truncate: bool,
}

#[pyclass(frozen)]
pub struct Embedder {
    model: EmbeddingModel,
    embedder: Arc<Mutex<kerncast::Embedder>>,
}

#[pymethods]
impl Embedder {
    #[new]
    fn load(py: Python, name: PathBuf, loading: Loading) -> PyResult<Self> {
        run(py, move |_| {
            let (path, options) = loading.locate(&name)?;
            let model = kerncast::load_embedding_model(path, &options)?;
            Ok(Self { embedder: Arc::new(Mutex::new(model.embedder(loading.threads())?)), model })
        })
    }

    /// The vector of each text, or with a `query` its score; and how many numbers each has.
    fn run<'py>(
        &self,
        py: Python<'py>,
        query: Option<String>,
        texts: Vec<String>,
        how: Embedding,
    ) -> PyResult<(Bound<'py, PyByteArray>, usize)> {
        let model = self.model.clone();
        let embedder = self.embedder.clone();
        let (floats, width) = run(py, move |cancelled| {
            require!(query.is_some() || !model.scores_pairs(), Input, "this model is a reranker: use rerank()");
            require!(query.is_none() || model.scores_pairs(), Input, "this model is no reranker: use embed()");
            let Embedding { prompt_name, prompt, dimensions, normalize: normalizes, truncate: truncates } = how;
            let options = EmbedOptions { prompt_name, prompt, dimensions, normalizes, truncates, max_tokens: None };
            let framing = model.framing(&options)?;
            let mut embedder = locked(&embedder);
            let inputs = embedder.inputs(&texts, "text", |text| match &query {
                Some(query) => framing.pair(query, text),
                None => framing.text(text),
            })?;
            let mut floats = Vec::new();
            for some in until(cancelled, inputs.chunks(TEXTS_AT_ONCE)) {
                floats.extend(embedder.tokens.run(some)?.concat());
            }
            Ok((floats, framing.dimensions))
        })?;
        Ok((PyByteArray::new(py, bytemuck::cast_slice(&floats)), width))
    }
}
