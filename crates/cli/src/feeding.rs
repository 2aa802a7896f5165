//! Token ids from a file, and how they are divided among steps.

use std::path::Path;

use anyhow::{Context, Result};
use kerncast_checkpoint::read_text;
use kerncast_engine::{History, Model, Prompt};

use crate::model_args::positive;

pub fn read_tokens(path: &Path) -> Result<Vec<u32>> {
    serde_json::from_str(&read_text(path)?)
        .with_context(|| format!("{} must be a JSON array of token ids", path.display()))
}

#[derive(clap::Args)]
pub struct Feeding {
    /// Tokens fed at a time; up to 8 take the decode plan
    #[arg(long, value_name = "N", default_value = "512", value_parser = positive())]
    pub batch: usize,
    /// Feeds the first N tokens as a prompt, in the largest steps, and only the rest by --batch
    #[arg(long, value_name = "N", default_value = "0")]
    pub prefill: usize,
}

impl Feeding {
    /// The rows of each step.
    pub fn steps(&self, model: &Model, prompt: &Prompt) -> Vec<usize> {
        let (length, mut fed, mut steps) = (prompt.tokens.len(), 0, Vec::new());
        let history = History::expecting(prompt);
        while fed < length {
            let wanted = if fed < self.prefill { self.prefill - fed } else { self.batch };
            steps.push(model.whole_rows(&history, fed, wanted.min(model.max_step()).min(length - fed)));
            fed += steps[steps.len() - 1];
        }
        steps
    }
}
