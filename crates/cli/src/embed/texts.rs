//! The texts of `embed` and `rerank`, and the options that both have.

use std::{
    fs::File,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use kerncast::{EmbedOptions, Embedder, EmbeddingInput, EmbeddingModel, ErrorKind};
use kerncast_checkpoint::read_text_from;
use kerncast_training::JSON_ENDINGS;
use serde_json::Value;

use crate::model_args::ModelArgs;

#[derive(clap::Args)]
pub struct TextArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The texts [default: the lines of standard input]
    #[arg(conflicts_with = "file")]
    texts: Vec<String>,
    /// A text on each line; in a .jsonl or .json file, strings or objects with "text"
    #[arg(short, long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// One of the model's own prompts, such as query [default: the model's]
    #[arg(long, value_name = "NAME", conflicts_with = "prompt")]
    prompt_name: Option<String>,
    /// Goes before each text, such as "query: "; for a reranker with a template, its instruction
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Cuts a text that is too long, which is otherwise an error
    #[arg(long)]
    truncate: bool,
}

pub struct Texts {
    pub texts: Vec<String>,
    /// What an error calls one of them.
    noun: String,
}

/// Blank lines between others stay, so that each result has the number of its line.
fn lines(content: &str) -> Vec<String> {
    let mut lines: Vec<String> = content.replace("\r\n", "\n").split(['\n', '\r']).map(String::from).collect();
    while lines.pop_if(|line| line.trim().is_empty()).is_some() {}
    lines
}

/// Values one after another, or one list of them.
fn json_texts(content: &str) -> Result<Vec<String>> {
    let mut values: Vec<Value> = serde_json::Deserializer::from_str(content).into_iter().collect::<Result<_, _>>()?;
    if let [Value::Array(items)] = &mut values[..] {
        values = std::mem::take(items);
    }
    let text_of = |(number, value): (usize, Value)| match value.as_str().or(value["text"].as_str()) {
        Some(text) => Ok(text.to_owned()),
        None => bail!("item {number} is neither a string nor an object with a string \"text\""),
    };
    (1..).zip(values).map(text_of).collect()
}

fn read_file(path: &Path) -> Result<Texts> {
    let content = read_text_from(File::open(path)?)?;
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let (texts, noun) = match JSON_ENDINGS.contains(&&*ending) {
        true => (json_texts(&content)?, "item"),
        false => (lines(&content), "line"),
    };
    Ok(Texts { texts, noun: format!("{}: {noun}", path.display()) })
}

impl TextArgs {
    pub fn read(&self) -> Result<Texts> {
        let texts = match self.file.as_ref().filter(|path| *path != "-") {
            Some(path) => read_file(path).with_context(|| path.display().to_string())?,
            None if !self.texts.is_empty() => Texts { texts: self.texts.clone(), noun: "text".into() },
            None => {
                ensure!(
                    self.file.is_some() || !io::stdin().is_terminal(),
                    "give some texts, or a file of them with -f"
                );
                Texts { texts: lines(&read_text_from(io::stdin()).context("standard input")?), noun: "line".into() }
            }
        };
        ensure!(!texts.texts.is_empty(), "there is no text");
        Ok(texts)
    }

    pub fn options(&self) -> EmbedOptions {
        EmbedOptions {
            prompt_name: self.prompt_name.clone(),
            prompt: self.prompt.clone(),
            truncates: self.truncate,
            max_tokens: self.model.context,
            ..EmbedOptions::default()
        }
    }

    pub fn load(&self) -> Result<EmbeddingModel> {
        Ok(kerncast::load_embedding_model(self.model.locate()?, &self.model.options())?)
    }
}

impl Texts {
    pub fn inputs(
        &self,
        embedder: &mut Embedder,
        make: impl Fn(&str) -> kerncast::Result<EmbeddingInput> + Sync,
    ) -> Result<Vec<EmbeddingInput>> {
        match embedder.inputs(&self.texts, &self.noun, make) {
            Err(error) if error.kind() == ErrorKind::ContextFull => bail!("{error:#}; --truncate cuts it"),
            inputs => Ok(inputs?),
        }
    }
}
