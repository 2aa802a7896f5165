//! `kerncast rerank`

use anyhow::{Result, ensure};
use kerncast_engine::ranking;
use serde::Serialize;

use super::texts::TextArgs;
use crate::{model_args::positive, output::say};

#[derive(clap::Args)]
pub struct Args {
    /// What the texts are scored against
    #[arg(short, long, value_name = "TEXT")]
    query: String,
    /// Prints only the N best
    #[arg(long, value_name = "N", value_parser = positive())]
    top: Option<usize>,
    #[command(flatten)]
    input: TextArgs,
}

#[derive(Serialize)]
struct Ranked<'a> {
    index: usize,
    score: f32,
    text: &'a str,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let texts = self.input.read()?;
        let model = self.input.load()?;
        ensure!(model.scores_pairs(), "this model is no reranker: use `embed`");
        let framing = model.framing(&self.input.options())?;
        let mut embedder = model.embedder(self.input.model.threads())?;
        let inputs = texts.inputs(&mut embedder, |document| framing.pair(&self.query, document))?;
        let scores = embedder.tokens.run(&inputs)?.concat();
        for index in ranking(&scores).into_iter().take(self.top.unwrap_or(usize::MAX)) {
            say(serde_json::to_string(&Ranked { index, score: scores[index], text: &texts.texts[index] })?)?;
        }
        Ok(())
    }
}
