//! Normalizes text and splits it into the words that no token reaches across.

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail};
use serde_json::json;
use tokenizers::Tokenizer;
use tokenizers::pipeline::{Normalize, PreTokenize, PreTokenizerScratch};

use crate::pipeline::Pipeline;
use crate::vocabulary::SPACE_MARK;

pub(crate) struct Words {
    /// Has the model's normalizers and pre-tokenizer, and a vocabulary only because it must.
    steps: Tokenizer,
    pub spaces: Spaces,
}

/// What happens to the spaces of each stretch between added tokens.
pub(crate) enum Spaces {
    Unchanged,
    /// One is put in front, unless there is one.
    Prefixed,
    /// They become [`SPACE_MARK`], and one may be put in front unless there is one.
    Marked {
        prefix_first: bool,
        prefix_others: bool,
    },
    /// All white space is dropped, and each word starts with [`SPACE_MARK`].
    MarkedWords,
}

impl Words {
    pub fn new(pipeline: &Pipeline) -> Result<Words> {
        let spaces = match pipeline.stage("piece_normalizer")[..] {
            [] => Spaces::Unchanged,
            [step] if step["type"] == "PrefixSpace" => Spaces::Prefixed,
            [step] if step["replacement"] == SPACE_MARK && step["whitespace_match"] == "only_space" => {
                Spaces::Marked { prefix_first: step["prepend"] != "never", prefix_others: step["prepend"] == "always" }
            }
            [step] if step["replacement"] == SPACE_MARK && step["prepend"] == "always" => Spaces::MarkedWords,
            ref steps => bail!("the pre-tokenizer step {} is not supported", json!(steps)),
        };
        let description = json!({
            "version": "2.0",
            "normalizer": pipeline.steps.get("normalizer"),
            "pre_tokenizer": pipeline.steps.get("pre_tokenizer"),
            "model": {"type": "BPE", "byte_level": false, "vocab": {"a": 0}, "merges": []},
        });
        let steps = tokenizers::from_json(&description.to_string());
        Ok(Words { steps: steps.map_err(|error| anyhow!("invalid tokenizer: {error}"))?, spaces })
    }

    pub fn normalize(&self, text: &str) -> Result<String> {
        self.steps.get_normalizers().iter().try_fold(text.to_owned(), |text, normalizer| {
            Ok(normalizer.normalize(&text).map_err(|error| anyhow!("cannot normalize the text: {error}"))?.into_owned())
        })
    }

    pub fn for_each(&self, text: &str, is_start: bool, mut visit: impl FnMut(&str)) -> Result<()> {
        let text = match self.spaces {
            Spaces::Prefixed if !text.starts_with(' ') => Cow::Owned(format!(" {text}")),
            Spaces::Unchanged | Spaces::Prefixed => Cow::Borrowed(text),
            Spaces::Marked { prefix_first, prefix_others } => {
                let marked = text.replace(' ', SPACE_MARK);
                let prefix = if is_start { prefix_first } else { prefix_others } && !marked.starts_with(SPACE_MARK);
                Cow::Owned(if prefix { SPACE_MARK.to_owned() + &marked } else { marked })
            }
            Spaces::MarkedWords => {
                let marked =
                    text.split_whitespace().map(|word| [SPACE_MARK, word.strip_prefix(SPACE_MARK).unwrap_or(word)]);
                Cow::Owned(marked.flatten().collect())
            }
        };
        if u32::try_from(text.len()).is_err() {
            bail!("the text has {} bytes; the limit is {}", text.len(), u32::MAX);
        }
        let mut spans = Vec::new();
        let outcome =
            self.steps.get_pre_tokenizer().pre_tokenize(&text, &mut PreTokenizerScratch::default(), &mut spans);
        outcome.map_err(|error| anyhow!("cannot split the text: {error}"))?;
        spans.iter().for_each(|span| visit(&text[span.range()]));
        Ok(())
    }
}
