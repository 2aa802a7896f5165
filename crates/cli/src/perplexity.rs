//! `kerncast perplexity`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish};
use kerncast_checkpoint::read_text;
use kerncast_engine::{Logits, Model, softmax_terms};
use kerncast_text::Text;
use kerncast_training::{Example, JSON_ENDINGS, examples_to_score};
use serde_json::json;

use crate::{model_args::ModelArgs, output::say, split_args::SplitArgs};

const DEFAULT_WINDOW: usize = 2048;
/// Rows of logits held at once.
const BATCH: usize = 128;

/// The text is cut into windows of --context tokens (2048 by default). Each starts afresh, from the BOS token if the
/// model has one, so every token but the first is scored once. In a file of chats, the answers are scored.
#[derive(clap::Args)]
pub struct Args {
    /// UTF-8 text; or a .jsonl or .json file, as `train` takes it
    #[arg(short, long)]
    file: PathBuf,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    split: SplitArgs,
}

/// Minus the natural logarithm of a token's probability.
fn surprise(logits: &[f32], token: u32) -> f64 {
    let (largest, log_total) = softmax_terms(logits);
    log_total + f64::from(largest) - f64::from(logits[token as usize])
}

/// Each goes on from the last token of the one before.
fn windows(tokens: &[u32], bos: &[u32], window: usize) -> Vec<Example> {
    let mut examples = Vec::new();
    let mut next = 1;
    while next < tokens.len() {
        let opening = if next > 1 { bos } else { &[] };
        let end = tokens.len().min(next + window - opening.len());
        let own = [opening, &tokens[next - 1..end]].concat();
        examples.push(Example::continuing(&own[..=opening.len()], own.clone()));
        next = end;
    }
    examples
}

/// The sum over the tokens that the examples mark.
fn total_surprise(model: &Model, examples: &[Example], threads: usize, window: usize) -> Result<f64> {
    let mut session = model.session(threads)?;
    let mut sequence = model.sequence(window)?;
    let bar = ProgressBar::new(examples.iter().map(|example| example.rows() as u64).sum());
    let bar = bar.with_finish(ProgressFinish::AndClear);
    let mut total = 0.0;
    for Example { tokens, is_trained } in examples {
        sequence.truncate(0)?;
        let mut start = 0;
        for marks in is_trained[1..].chunk_by(|left, right| left == right).flat_map(|run| run.chunks(BATCH)) {
            let inputs = &tokens[start..][..marks.len()];
            let wanted = if marks[0] { Logits::All } else { Logits::None };
            let rows = session.step(&mut [(&mut sequence, inputs, wanted)])?.chunks(model.vocabulary());
            for (logits, &target) in rows.zip(&tokens[start + 1..]) {
                ensure!(
                    (target as usize) < logits.len(),
                    "token {target} is outside the vocabulary of {}",
                    logits.len()
                );
                total += surprise(logits, target);
            }
            start += inputs.len();
            bar.inc(inputs.len() as u64);
        }
    }
    Ok(total)
}

impl Args {
    fn examples(&self, text: &Text, model: &Model, window: usize) -> Result<Vec<Example>> {
        let bos = text.encode_prompt("")?;
        ensure!(window > bos.len(), "a context of {window} holds nothing but the BOS token");
        let ending = self.file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if JSON_ENDINGS.contains(&&*ending) {
            return examples_to_score(&self.file, text, model.vocabulary(), window);
        }
        let tokens = text.encode_prompt(&read_text(&self.file)?)?;
        ensure!(tokens.len() > 1, "{} has {} tokens, and scoring needs 2", self.file.display(), tokens.len());
        Ok(windows(&tokens, &bos, window))
    }

    pub fn run(self) -> Result<()> {
        self.split.run(&self.model, || Ok(self.model.generating(self.model.locate()?)), || self.score())
    }

    fn score(&self) -> Result<()> {
        // A mistyped file should cost no download.
        self.file.metadata().with_context(|| self.file.display().to_string())?;
        let path = self.model.locate()?;
        let text = Text::load_with_adapter(&path, self.model.options().adapter.as_deref())?;
        let model = self.model.load(&path)?;
        let window = self.model.context.unwrap_or(DEFAULT_WINDOW.min(model.max_context()));
        let examples = self.examples(&text, &model, window)?;
        let scored: usize = examples.iter().map(Example::trained_tokens).sum();
        ensure!(scored > 0, "{} has no token to score", self.file.display());
        let perplexity = libm::exp(total_surprise(&model, &examples, self.model.threads(), window)? / scored as f64);
        match self.json {
            true => say(json!({"perplexity": perplexity, "tokens": scored, "window": window})),
            false => say(format_args!("perplexity {perplexity:.4} over {scored} tokens, in windows of {window}")),
        }
    }
}
