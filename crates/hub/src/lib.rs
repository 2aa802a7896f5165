//! Turns the name of a model into a local path, downloading into the standard Hugging Face cache when it must.

mod cache;
mod hub;
mod name;
mod progress;
mod remote;
mod select;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kerncast_checkpoint::adapter::{Settings, is_adapter};

pub use hub::Hub;

/// How much of a model the caller will read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Weights,
    /// The weights, and the mmproj file of a GGUF model if it has one.
    WeightsAndProjector,
    /// Settings, tokenizer and chat template. A GGUF file holds them with its weights, so it comes whole; of a split
    /// one, only the first part does.
    Tokenizer,
}

/// Finds `model`: a path that exists, `org/repo`, `org/repo/file.gguf` or `org/repo:Q4_K_M`.
///
/// `hf://` in front makes it a hub name even where a local folder is called `org`.
pub fn locate(model: &Path, need: Need) -> Result<PathBuf> {
    Hub::from_environment().locate(model, need)
}

/// Like [`locate`], but for an adapter's folder it finds the model that the adapter names, or the one in that folder.
pub fn locate_base(model: &Path, need: Need) -> Result<PathBuf> {
    if !is_adapter(model) || [select::SINGLE, select::INDEX].iter().any(|own| model.join(own).exists()) {
        return locate(model, need);
    }
    let missing =
        || format!("cannot find the base of {0}; give that as the model, with --adapter {0}", model.display());
    let base = locate(&Settings::read(model)?.base.with_context(missing)?, need).with_context(missing)?;
    ensure!(!is_adapter(&base), "the base of {} is an adapter too", model.display());
    Ok(base)
}
