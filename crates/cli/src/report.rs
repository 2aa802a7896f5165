//! `kerncast report`

use std::path::PathBuf;

use anyhow::Result;
use kerncast_inspect::report::Report;

use crate::{bench::Workout, model_args::ModelArgs, output::write_file};

#[derive(clap::Args)]
pub struct Args {
    /// The HTML file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    workout: Workout,
    #[command(flatten)]
    model: ModelArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (model, measured) = self.workout.run(&self.model, true)?;
        // Only the last part of the path, as a report is made to be passed on.
        let title = self.model.model.file_name().unwrap_or(self.model.model.as_os_str()).to_string_lossy();
        let compilation = &model.compilation;
        let report = Report { title: &title, options: &self.model.options(), compilation, speed: &measured.speed() };
        write_file(&self.output, &self.model.inputs(&compilation.checkpoint)?, |out| Ok(write!(out, "{report}")?))
    }
}
