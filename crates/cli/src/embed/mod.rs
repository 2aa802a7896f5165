//! `kerncast embed`

pub mod rerank;
mod texts;

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use kerncast::EmbedOptions;

use self::texts::TextArgs;
use crate::{
    model_args::positive,
    output::{npy_header, write_file},
};

/// So many vectors are held before they are written.
const TEXTS_AT_ONCE: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    /// A .npy file with a row for each text; any other gets a JSON array on each line, as standard output does
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keeps the first N numbers of each vector, before any normalizing
    #[arg(long, value_name = "N", value_parser = positive())]
    dimensions: Option<usize>,
    /// Whether to scale each vector to a length of 1 [default: as the model says]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    normalize: Option<bool>,
    #[command(flatten)]
    input: TextArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let texts = self.input.read()?;
        let model = self.input.load()?;
        ensure!(!model.scores_pairs(), "this model is a reranker: use `rerank`");
        let options = EmbedOptions { dimensions: self.dimensions, normalizes: self.normalize, ..self.input.options() };
        let framing = model.framing(&options)?;
        let mut embedder = model.embedder(self.input.model.threads())?;
        let inputs = texts.inputs(&mut embedder, |text| framing.text(text))?;

        let ending = self.output.as_ref().and_then(|path| path.extension());
        let is_npy = ending.is_some_and(|ending| ending.eq_ignore_ascii_case("npy"));
        let bar = if self.output.is_some() { ProgressBar::new(inputs.len() as u64) } else { ProgressBar::hidden() };
        let mut write = |out: &mut dyn Write| {
            if is_npy {
                out.write_all(&npy_header(inputs.len(), framing.dimensions))?;
            }
            for some in inputs.chunks(TEXTS_AT_ONCE) {
                for vector in embedder.tokens.run(some)? {
                    match is_npy {
                        true => out.write_all(bytemuck::cast_slice(&vector))?,
                        false => writeln!(out, "{}", serde_json::to_string(&vector)?)?,
                    }
                }
                bar.inc(some.len() as u64);
            }
            Ok(out.flush()?)
        };
        let Some(path) = &self.output else { return write(&mut BufWriter::new(io::stdout())) };
        let spared = self.input.model.inputs(&model.compilation.checkpoint)?.and(self.input.file.as_deref());
        write_file(path, &spared, write)
    }
}
