//! `kerncast convert`

use std::path::PathBuf;

use anyhow::Result;
use kerncast_checkpoint::Checkpoint;

use crate::{model_args::ModelArgs, output::write_file};

#[derive(clap::Args)]
pub struct Args {
    /// The GGUF file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let checkpoint = Checkpoint::open(&self.model.locate()?)?;
        write_file(&self.output, &checkpoint.files(), |out| {
            kerncast_engine::convert(&checkpoint, &self.model.options(), out)
        })
    }
}
