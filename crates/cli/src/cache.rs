//! `kerncast cache`

use anyhow::Result;
use indicatif::DecimalBytes;
use kerncast_engine::Cache;

use crate::output::say;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Lists the packed models (the default)
    List,
    /// Deletes all that was compiled; downloads stay in the Hugging Face cache
    Clear,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let cache = Cache::standard()?;
        let (bytes, root) = (DecimalBytes(cache.bytes()?), cache.root().display());
        if let Some(Action::Clear) = self.action {
            cache.clear()?;
            return say(format_args!("Freed {bytes} in {root}"));
        }
        for model in cache.models()? {
            let (size, formats) = (DecimalBytes(model.bytes).to_string(), model.formats.join(" "));
            say(format_args!(
                "{size:>10}  {} ({formats})\n{:12}{}",
                model.checkpoint.escape_debug(),
                "",
                model.folder.display()
            ))?;
        }
        say(format_args!("{:>10}  in all, in {root}", bytes.to_string()))
    }
}
