//! Writes a checkpoint as GGUF or as safetensors, with any adapter merged into it.

mod gguf;
mod merge;
mod safetensors;

use std::path::Path;

use anyhow::Result;
pub use gguf::GgufConversion;
use kerncast_checkpoint::Checkpoint;
use kerncast_ir::Model;
pub use safetensors::SafetensorsConversion;

use crate::{
    Options,
    adapter::{Fitted, fit},
    compilation::hydrate,
};

/// A checkpoint that its circuit has accepted.
struct Source {
    checkpoint: Checkpoint,
    model: Model,
    adapter: Option<Fitted>,
}

impl Source {
    fn open(path: &Path, options: &Options) -> Result<Self> {
        let options = &Options { speculates: false, ..options.clone() };
        let (mut checkpoint, mut model) = hydrate(Checkpoint::open(path)?, options)?;
        let adapter = options.adapter.as_ref().map(|folder| fit(folder, &mut checkpoint, &mut model, options));
        let adapter = adapter.transpose()?;
        Ok(Self { checkpoint, model, adapter })
    }
}
