//! The steps before Unigram: SentencePiece's map of characters, and what it does to spaces.

use anyhow::{Result, bail};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::pipeline::Pipeline;
use crate::vocabulary::SPACE_MARK;

#[derive(Default)]
pub(crate) struct UnigramSteps {
    /// A trie and its replacements, or nothing.
    pub character_map: Vec<u8>,
    pub strips_end: bool,
    /// A run of spaces becomes one.
    pub joins_spaces: bool,
    /// As with both of those, and white space of any kind counts.
    pub splits_at_spaces: bool,
    pub prefixes: bool,
}

impl UnigramSteps {
    pub(super) fn pipeline(&self, unknown_token: Option<&str>) -> Result<Pipeline> {
        let map = json!({"type": "Precompiled", "precompiled_charsmap": STANDARD.encode(&self.character_map)});
        let scheme = if self.prefixes { "always" } else { "never" };
        let mark = json!({"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": scheme, "split": true});
        let split = self.splits_at_spaces.then(|| json!({"type": "WhitespaceSplit"}));
        Pipeline::new(&json!({
            "normalizer": (!self.character_map.is_empty()).then_some(map),
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": Vec::from_iter(split.into_iter().chain([mark]))},
            "model": {"type": "BPE", "unk_token": unknown_token},
        }))
    }

    pub fn recognise(pipeline: &Pipeline) -> Result<Self> {
        let mut own = Self::default();
        let mut steps = pipeline.steps_before_words().into_iter().peekable();
        if let Some(map) = steps.next_if(|step| step["type"] == "Precompiled") {
            own.character_map = STANDARD.decode(map["precompiled_charsmap"].as_str().unwrap_or_default())?;
        }
        let strips_end =
            |step: &&Value| step["type"] == "Strip" && step["strip_left"] == false && step["strip_right"] == true;
        own.strips_end = steps.next_if(strips_end).is_some();
        let joins_spaces = |step: &&Value| {
            step["pattern"]["Regex"]["pattern"] == " {2,}" && (step["content"] == " " || step["content"] == SPACE_MARK)
        };
        own.joins_spaces = steps.next_if(joins_spaces).is_some();
        match Vec::from_iter(steps)[..] {
            [mark, split] if mark["replacement"] == SPACE_MARK && split["pattern"]["String"] == SPACE_MARK => {
                own.splits_at_spaces = mark["whitespace_match"] != "only_space";
                own.prefixes = mark["prepend"] != "never";
                Ok(own)
            }
            ref steps => bail!("Unigram after {} is not supported here", json!(steps)),
        }
    }
}
