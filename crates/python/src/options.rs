//! The keyword arguments of the package's functions, which come as dictionaries.

use std::path::{Path, PathBuf};

use kerncast::{Options, Result, Sampling, default_threads};
use kerncast_error::{Classify, ErrorKind};
use pyo3::FromPyObject;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Loading {
    threads: Option<usize>,
    target: String,
    quant: Option<String>,
    kv: Option<String>,
    numerics: String,
    context: Option<usize>,
    adapter: Option<PathBuf>,
    mmproj: Option<PathBuf>,
    image_tokens: Option<usize>,
    speculate: bool,
}

impl Loading {
    pub fn threads(&self) -> usize {
        self.threads.unwrap_or_else(default_threads)
    }

    /// Downloads what is missing, with any image encoder that may be wanted.
    pub fn locate(&self, model: &Path) -> Result<(PathBuf, Options)> {
        let mut options = Options {
            quant: self.quant.as_deref().map(str::to_lowercase),
            kv: self.kv.clone(),
            numerics: self.numerics.clone(),
            context: self.context,
            adapter: self.adapter.clone(),
            mmproj: self.mmproj.clone(),
            image_tokens: self.image_tokens,
            speculates: self.speculate,
            ..Options::default()
        };
        if self.target != "native" {
            options.target = self.target.parse().kind(ErrorKind::Input)?;
        }
        let located = kerncast::locate(model, &options, kerncast::need_with_projector(&options))?;
        Ok((located.model, Options { adapter: located.adapter, ..options }))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Generation {
    pub max_tokens: Option<usize>,
    pub seed: u64,
    pub stop: Vec<String>,
    temperature: Option<f32>,
    top_k: Option<u32>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
}

impl Generation {
    pub fn sampling(&self, defaults: Sampling) -> Sampling {
        Sampling {
            temperature: self.temperature.unwrap_or(defaults.temperature),
            top_k: self.top_k.unwrap_or(defaults.top_k),
            top_p: self.top_p.unwrap_or(defaults.top_p),
            min_p: self.min_p.unwrap_or(defaults.min_p),
            repetition_penalty: self.repetition_penalty.unwrap_or(defaults.repetition_penalty),
        }
    }
}
