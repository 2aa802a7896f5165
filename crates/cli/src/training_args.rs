//! The options that have `explain` and `xray` take the graphs of training.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use kerncast_checkpoint::{Checkpoint, adapter::MAX_RANK};
use kerncast_engine::{Compilation, Options, Sources, training::Trainee};
use kerncast_training::Choices;

#[derive(clap::Args)]
#[command(next_help_heading = "Training")]
pub struct TrainingArgs {
    /// Takes what `train` compiles, for passes of --context tokens [default: 512]
    #[arg(long)]
    pub train: bool,
    /// With an adapter of this rank
    #[arg(long, value_name = "RANK", requires = "train", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_RANK as u64))]
    lora: Option<usize>,
    /// The modules to adapt, such as q_proj,v_proj [default: every matrix in the layers]
    #[arg(long, value_name = "NAMES", requires = "lora", value_delimiter = ',')]
    lora_targets: Vec<String>,
    /// Computes each layer twice to save memory [default: if activations would pass 1 GiB]
    #[arg(long, value_name = "on|off", requires = "train", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    recompute: Option<bool>,
}

impl TrainingArgs {
    pub fn trainee(&self, path: &Path, options: &Options) -> Result<Trainee> {
        ensure!(options.adapter.is_none(), "training cannot start from an adapter; give its base, with --lora");
        let mut choices = Choices { lora: self.lora, lora_targets: self.lora_targets.clone(), ..Choices::default() };
        Trainee::new(Checkpoint::open(path)?, options, choices.adapter().as_ref())
    }

    /// For passes of `context` tokens, or of as many as `train` takes by default.
    pub fn compile(&self, trainee: Trainee, options: &Options, context: Option<usize>) -> Result<Compilation> {
        let rows = context.unwrap_or(Trainee::USUAL_ROWS.min(trainee.max_rows()));
        trainee.ensure_takes(rows)?;
        trainee.compile(Sources::load(&options.kernels)?, rows, self.recompute)
    }
}
