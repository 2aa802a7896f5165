//! `kerncast convert`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kerncast_checkpoint::projector;
use kerncast_engine::Conversion;

use crate::{model_args::ModelArgs, output::write_file};

#[derive(clap::Args)]
pub struct Args {
    /// The GGUF file to write; an image encoder goes beside it, with mmproj- before the name
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let conversion = Conversion::new(&self.model.locate()?, &self.model.options())?;
        let (inputs, projector) = (conversion.checkpoint.files(), projector::path_for(&self.output));
        let is_stream = self.output.exists() && !self.output.is_file();
        ensure!(
            !is_stream || !conversion.has_projector(),
            "the image encoder needs a second file; --image-tokens 0 leaves it out"
        );
        // Neither replaces an older file until both are whole.
        write_file(&self.output, &inputs, |out| {
            conversion.write_model(out)?;
            if conversion.has_projector() {
                write_file(&projector, &inputs, |out| conversion.write_projector(out))?;
                eprintln!("Wrote the image encoder to {}.", projector.display());
            }
            Ok(())
        })
    }
}
