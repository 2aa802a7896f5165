//! Turns the name of a model into a local path, downloading into the standard Hugging Face cache when it must.

mod adapted;
mod cache;
mod download;
mod environment;
mod hub;
mod name;
mod need;
mod remote;
mod select;
mod stored;

use std::path::{Path, PathBuf};

pub use adapted::Located;
use anyhow::Result;
pub use hub::Hub;
pub use name::split_off_revision;
pub use need::{Need, Screen};
pub use stored::Stored;

/// Finds `model`: a path that exists, `org/repo`, `org/repo/file.gguf` or `org/repo:Q4_K_M`. `@REVISION` may follow `repo`.
///
/// `hf://` in front makes it a hub name even where a local folder is called `org`.
pub fn locate(model: &Path, need: Need) -> Result<PathBuf> {
    Hub::from_environment().locate(model, need)
}
