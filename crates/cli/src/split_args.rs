//! The options of a model that ranks share.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use kerncast_compiler::{Share, Split};
use kerncast_engine::{Options, World, dismiss_followers};

use crate::{model_args::ModelArgs, ranks};

#[derive(clap::Args)]
#[command(next_help_heading = "Under mpirun (the result stays the same)")]
pub struct SplitArgs {
    /// Gives each rank some of every matrix; or, for slow links, some of the layers
    #[arg(long, value_name = "tensor|layers", default_value_t)]
    split: Split,
    /// How much of the model each rank takes, such as 2,1 [default: as much as the others]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000))]
    shares: Vec<usize>,
}

impl SplitArgs {
    /// Runs the command on rank 0. Any other rank works on its share of the model, which `locate` must give as the
    /// command loads it.
    pub fn run(
        &self,
        model: &ModelArgs,
        locate: impl FnOnce() -> Result<(PathBuf, Options)>,
        command: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let ranks = World::launched_size().unwrap_or(1);
        let portions = if self.shares.is_empty() { vec![1; ranks] } else { self.shares.clone() };
        ensure!(
            portions.len() == ranks,
            "--shares has {} numbers, and needs one for each rank: {ranks}",
            portions.len()
        );
        ranks::together(|| {
            let Some(world) = World::joined() else { return command() };
            model.share.get_or_init(|| Share { split: self.split, rank: world.rank(), portions });
            if world.rank() == 0 {
                return command().and_then(|()| dismiss_followers());
            }
            let (path, options) = locate()?;
            Ok(kerncast::follow(&path, &options, model.threads())?)
        })
    }
}
