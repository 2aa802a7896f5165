//! The steps around the cutting of words: a tokenizer.json without its tokens and merges.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};

use crate::frame::{PairSeparators, Separators};
use crate::vocabulary::{Alphabet, SPACE_MARK};

/// Held in the library's current format, so each step has one spelling.
pub(crate) struct Pipeline {
    pub steps: Map<String, Value>,
    bpe: Map<String, Value>,
}

impl Pipeline {
    pub fn new(description: &Value) -> Result<Pipeline> {
        let upgraded = tokenizers::canonicalize_str(&description.to_string())?;
        let mut steps: Map<String, Value> = serde_json::from_str(&upgraded)?;
        let bpe = serde_json::from_value(steps.remove("model").unwrap_or_default())?;
        Ok(Pipeline { steps, bpe })
    }

    pub fn flag(&self, name: &str) -> bool {
        self.bpe.get(name) == Some(&Value::Bool(true))
    }

    pub fn unknown_token(&self) -> Option<&str> {
        self.bpe.get("unk_token")?.as_str()
    }

    /// The steps of `stage` in order, whether it has none, one or a sequence.
    pub fn stage(&self, stage: &str) -> Vec<&Value> {
        self.steps.get(stage).map(flatten).unwrap_or_default()
    }

    pub fn steps_before_words(&self) -> Vec<&Value> {
        ["normalizer", "piece_normalizer", "pre_tokenizer"].map(|stage| self.stage(stage)).concat()
    }

    /// The runs of tokens that the post-processor puts before, between and after the texts of a `single` or a `pair`.
    fn runs(&self, form: &str) -> Vec<Vec<u32>> {
        let pieces = self.stage("post_processor").into_iter().find_map(|step| step[form].as_array());
        let runs = pieces.map_or(&[][..], Vec::as_slice).split(|piece| piece.get("seq").is_some());
        let ids_of = |run: &[Value]| {
            let ids = run.iter().filter_map(|piece| piece["ids"].as_array()).flatten();
            ids.filter_map(|id| id.as_u64()?.try_into().ok()).collect()
        };
        runs.map(ids_of).collect()
    }

    pub fn prompt_prefix(&self) -> Vec<u32> {
        self.runs("single").swap_remove(0)
    }

    pub fn separators(&self) -> Separators {
        let pieces = self.stage("post_processor").into_iter().filter_map(|step| step["pair"].as_array()).flatten();
        let has_types = pieces.filter(|piece| piece["seq"] == "B").any(|piece| piece["type_id"] == 1);
        let pair = <[Vec<u32>; 3]>::try_from(self.runs("pair")).ok();
        Separators {
            after: self.runs("single").into_iter().nth(1).unwrap_or_default(),
            pair: pair.map(|[before, between, after]| PairSeparators { before, between, after, has_types }),
        }
    }

    pub fn lowercases(&self) -> bool {
        self.stage("normalizer").iter().any(|step| step["type"] == "Lowercase" || step["lowercase"] == true)
    }

    /// What the decoder amounts to. Streaming needs each token's bytes to be independent of its neighbours.
    pub fn alphabet(&self) -> Result<Alphabet> {
        for affix in ["continuing_subword_prefix", "end_of_word_suffix"] {
            let unset = self.bpe.get(affix).and_then(Value::as_str).is_none_or(str::is_empty);
            ensure!(unset, "BPE with {affix} is not supported");
        }
        if self.flag("byte_level") {
            return Ok(Alphabet::ByteLevel);
        }
        let (mut restores_spaces, mut space_prefix) = (false, false);
        for step in self.stage("decoder") {
            match step["type"].as_str() {
                Some("ByteFallback" | "Fuse") => {}
                Some("Replace") if replaces(step, SPACE_MARK, " ") => restores_spaces = true,
                Some("Strip") if step["content"] == " " && step["start"] == 1 && step["stop"] == 0 => {
                    space_prefix = true;
                }
                Some("Metaspace") if step["replacement"] == SPACE_MARK => {
                    (restores_spaces, space_prefix) = (true, step["prepend_scheme"] != "never");
                }
                _ => bail!("the decoder step {step} is not supported"),
            }
        }
        ensure!(restores_spaces, "the tokenizer is neither byte-level, SentencePiece nor WordPiece");
        Ok(Alphabet::SentencePiece { space_prefix })
    }
}

pub(crate) fn replaces(step: &Value, from: &str, to: &str) -> bool {
    step["type"] == "Replace" && step["pattern"] == json!({"String": from}) && step["content"] == to
}

fn flatten(step: &Value) -> Vec<&Value> {
    match ["normalizers", "pretokenizers", "decoders"].iter().find_map(|key| step[key].as_array()) {
        Some(steps) => steps.iter().flat_map(flatten).collect(),
        None if step.is_null() => Vec::new(),
        None => vec![step],
    }
}
