//! `kerncast pull`, `list` and `rm`

use std::path::Path;

use anyhow::Result;
use indicatif::DecimalBytes;
use kerncast_engine::{Cache, Options, ensure_supported};
use kerncast_hub::{Hub, Need, Stored};
use serde_json::{Value, json};

use crate::output::say;

#[derive(clap::Args)]
pub struct Names {
    /// org/repo, org/repo/file.gguf or org/repo:Q4_K_M; @REVISION may follow repo
    #[arg(required = true, value_name = "MODEL")]
    names: Vec<String>,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Prints JSON
    #[arg(long)]
    json: bool,
}

impl Names {
    pub fn pull(self) -> Result<()> {
        let hub = Hub::from_environment();
        let screen = |architecture: &str| ensure_supported(architecture, &Options::default());
        for name in &self.names {
            let path = hub.pull(name, Some(&screen))?;
            // An adapter is of no use without its base.
            hub.locate_adapted(&path, None, Need::WeightsAndProjector, Some(&screen))?;
            say(path.display())?;
        }
        Ok(())
    }

    pub fn remove(self) -> Result<()> {
        let hub = Hub::from_environment();
        let cache = Cache::standard()?;
        for name in &self.names {
            for model in hub.remove(name)? {
                let path = std::path::absolute(&model.path)?;
                let mut packed = cache.models()?;
                packed.retain(|entry| Path::new(&entry.checkpoint) == path);
                packed.iter().try_for_each(|entry| cache.remove(entry))?;
                say(format_args!("Removed {}", title(&model)))?;
            }
        }
        Ok(())
    }
}

fn title(model: &Stored) -> String {
    let name = model.name.escape_debug();
    if model.is_finished() { name.to_string() } else { format!("{name} (an unfinished download)") }
}

fn date_of(model: &Stored) -> Result<String> {
    let time = jiff::Timestamp::try_from(model.downloaded)?.to_zoned_datetime(jiff::tz::TimeZone::system());
    Ok(time.date().to_string())
}

fn as_json(model: &Stored) -> Result<Value> {
    Ok(json!({
        "name": model.name,
        "path": model.path.to_string_lossy(),
        "bytes": model.bytes,
        "downloaded": date_of(model)?,
        "finished": model.is_finished(),
    }))
}

impl ListArgs {
    pub fn run(self) -> Result<()> {
        let hub = Hub::from_environment();
        let models = hub.stored();
        if self.json {
            return say(Value::Array(models.iter().map(as_json).collect::<Result<_>>()?));
        }
        if models.is_empty() {
            eprintln!("{} holds no model; `kerncast pull` downloads one.", hub.cache.display());
        }
        for model in &models {
            say(format_args!("{:>10}  {}  {}", DecimalBytes(model.bytes).to_string(), date_of(model)?, title(model)))?;
        }
        Ok(())
    }
}
