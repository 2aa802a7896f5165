//! The options of speculative decoding.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use kerncast_engine::{Options, is_assistant};
use kerncast_hub::Need;
use kerncast_ir::State;

#[derive(clap::Args)]
#[command(next_help_heading = "Speculative decoding (the answer stays the same)")]
pub struct DraftArgs {
    /// Drafts with the model's assistant; or, in run, with a smaller model of the same vocabulary
    #[arg(long, value_name = "MODEL")]
    draft: Option<PathBuf>,
    /// Checks this many draft tokens in each step [default: as many as repay their time]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=State::MAX_DRAFT as u64))]
    pub draft_tokens: Option<usize>,
    /// Drafts nothing, unless --draft is given
    #[arg(long)]
    no_lookup: bool,
}

impl DraftArgs {
    /// The model's options with any assistant, and any other model that drafts.
    pub fn settle(&self, options: Options) -> Result<(Options, Option<PathBuf>)> {
        let Some(draft) = &self.draft else {
            anyhow::ensure!(
                !self.no_lookup || self.draft_tokens.is_none(),
                "--draft-tokens with --no-lookup needs --draft"
            );
            return Ok((Options { speculates: !self.no_lookup, ..options }, None));
        };
        let located = kerncast::locate(draft, &Options::default(), Need::Weights)?;
        Ok(match is_assistant(&located.model)? {
            true => (Options { assistant: Some(located.model), ..options }, None),
            false => (Options { speculates: false, ..options }, Some(draft.clone())),
        })
    }
}
