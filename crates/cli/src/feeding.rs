//! Token ids from a file, and how they are divided among steps.

use std::path::Path;

use anyhow::{Context, Result};
use kerncast_checkpoint::read_text;
use kerncast_engine::Model;

use crate::model_args::positive;

pub fn read_tokens(path: &Path) -> Result<Vec<u32>> {
    serde_json::from_str(&read_text(path)?)
        .with_context(|| format!("{} must be a JSON array of token ids", path.display()))
}

#[derive(clap::Args)]
pub struct Feeding {
    /// Tokens fed at a time; up to 8 take the decode plan
    #[arg(long, value_name = "N", default_value = "512", value_parser = positive())]
    batch: usize,
    /// Feeds the first N tokens as a prompt, in the largest steps, and only the rest by --batch
    #[arg(long, value_name = "N", default_value = "0")]
    prefill: usize,
}

impl Feeding {
    pub fn steps<'a>(&self, model: &Model, tokens: &'a [u32]) -> impl Iterator<Item = &'a [u32]> {
        let (prompt, rest) = tokens.split_at(self.prefill.min(tokens.len()));
        prompt.chunks(model.max_step()).chain(rest.chunks(self.batch.min(model.max_step())))
    }
}
