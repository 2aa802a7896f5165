//! `kerncast cache`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use kerncast_engine::{Cache, CachedModel};

use crate::output::say;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Lists the packed models and adapters, the most recently used first (the default)
    List,
    /// Deletes the packed weights of one model or adapter
    #[command(visible_alias = "rm")]
    Remove {
        /// As `cache list` shows it: the model's path, for all its entries, or the folder of one, or that folder's name
        entry: PathBuf,
    },
    /// Deletes all that was compiled; downloads stay in the Hugging Face cache
    Clear,
}

/// Backslashes stay, as they are Windows' separators.
fn on_one_line(path: &str) -> String {
    let shown = |next: char| if next.is_control() { next.escape_debug().to_string() } else { next.into() };
    path.chars().map(shown).collect()
}

impl Args {
    pub fn run(self) -> Result<()> {
        let cache = Cache::standard()?;
        let freed = match self.action {
            None | Some(Action::List) => return list(&cache),
            Some(Action::Remove { entry }) => remove(&cache, &entry)?,
            Some(Action::Clear) => {
                let bytes = cache.bytes()?;
                cache.clear()?;
                bytes
            }
        };
        say(format_args!("Freed {} in {}", DecimalBytes(freed), cache.root().display()))
    }
}

fn list(cache: &Cache) -> Result<()> {
    for CachedModel { checkpoint, formats, folder, bytes } in cache.models()? {
        let title = match checkpoint.as_str() {
            "" => "an unknown model".to_owned(),
            path => format!("{} ({})", on_one_line(path), formats.join(" ")),
        };
        say(format_args!("{:>10}  {title}\n{:12}{}", DecimalBytes(bytes).to_string(), "", folder.display()))?;
    }
    let total = DecimalBytes(cache.bytes()?).to_string();
    say(format_args!(
        "{total:>10}  in all, in {}; the budget is {}",
        cache.root().display(),
        DecimalBytes(cache.budget())
    ))
}

/// Gives the bytes that it has freed.
fn remove(cache: &Cache, entry: &Path) -> Result<u64> {
    let absolute = std::path::absolute(entry)?;
    let mut models = cache.models()?;
    models.retain(|model| {
        let is_its_name = model.folder.file_name() == Some(entry.as_os_str());
        is_its_name || model.folder == absolute || Path::new(&model.checkpoint) == absolute
    });
    ensure!(!models.is_empty(), "the cache has no entry {}; `kerncast cache list` shows them", entry.display());
    models.iter().try_for_each(|model| cache.remove(model))?;
    Ok(models.iter().map(|model| model.bytes).sum())
}
