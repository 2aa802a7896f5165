//! `kerncast logits`

use std::path::PathBuf;

use anyhow::{Context, Result};
use kerncast_engine::Logits;

use crate::{
    feeding::{Feeding, read_tokens},
    media_args::MediaArgs,
    model_args::ModelArgs,
    output::{npy_header, write_file},
    split_args::SplitArgs,
};

#[derive(clap::Args)]
pub struct Args {
    /// A JSON array of token ids
    #[arg(long, value_name = "FILE")]
    tokens: PathBuf,
    /// The .npy file to write, with a row for each token
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    media: MediaArgs,
    #[command(flatten)]
    feeding: Feeding,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    split: SplitArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.split.run(&self.model, || Ok(self.model.generating(self.media.locate(&self.model)?)), || self.write())
    }

    fn write(&self) -> Result<()> {
        let tokens = read_tokens(&self.tokens)?;
        let model = self.model.load(&self.media.locate(&self.model)?)?;
        let prompt = self.media.prompt(&model, &tokens)?;
        let (mut session, mut sequence) =
            (model.session(self.model.threads())?, model.sequence(self.model.context(&model))?);
        let mut tokens = sequence.rewind_to(&prompt);
        model.check(&sequence, tokens).with_context(|| self.tokens.display().to_string())?;
        let inputs = self.model.inputs(&model.compilation.checkpoint)?.and([&*self.tokens]).and(self.media.files());
        write_file(&self.output, &inputs, |out| {
            out.write_all(&npy_header(tokens.len(), model.vocabulary()))?;
            for rows in self.feeding.steps(&model, &prompt) {
                let batch = tokens.split_off(..rows).unwrap_or_default();
                let logits = session.step(&mut [(&mut sequence, batch, Logits::All)])?;
                out.write_all(bytemuck::cast_slice(logits))?;
            }
            Ok(())
        })
    }
}
