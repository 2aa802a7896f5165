//! `kerncast logits`

use std::path::PathBuf;

use anyhow::{Context, Result};
use kerncast_checkpoint::read_text;
use kerncast_engine::Logits;

use crate::{
    model_args::{ModelArgs, positive},
    output::write_file,
};

#[derive(clap::Args)]
pub struct Args {
    /// A JSON array of token ids
    #[arg(long, value_name = "FILE")]
    tokens: PathBuf,
    /// The .npy file to write, with a row for each token
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Tokens fed at a time; up to 8 take the decode plan
    #[arg(long, value_name = "N", default_value = "512", value_parser = positive())]
    batch: usize,
    #[command(flatten)]
    model: ModelArgs,
}

/// Version 1.0 of NumPy's format, padded so that the data is aligned.
fn npy_header(rows: usize, columns: usize) -> Vec<u8> {
    let fields = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {columns}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{fields:117}\n").as_bytes()].concat()
}

impl Args {
    pub fn run(self) -> Result<()> {
        let tokens: Vec<u32> = serde_json::from_str(&read_text(&self.tokens)?)
            .with_context(|| format!("{} must be a JSON array of token ids", self.tokens.display()))?;
        let model = self.model.load(&self.model.locate()?)?;
        let (mut session, mut sequence) =
            (model.session(self.model.threads())?, model.sequence(self.model.context(&model))?);
        model.check(&sequence, &tokens).with_context(|| self.tokens.display().to_string())?;
        let inputs = [model.compilation.checkpoint.files(), vec![&self.tokens]].concat();
        write_file(&self.output, &inputs, |out| {
            out.write_all(&npy_header(tokens.len(), model.vocabulary()))?;
            for batch in tokens.chunks(self.batch.min(model.max_step())) {
                let logits = session.step(&mut [(&mut sequence, batch, Logits::All)])?;
                out.write_all(bytemuck::cast_slice(logits))
                    .with_context(|| format!("cannot write {}", self.output.display()))?;
            }
            Ok(())
        })
    }
}
