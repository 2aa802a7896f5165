//! WordPiece in GGUF, which marks the tokens that start a word instead of those that continue one.

use anyhow::{Result, bail};
use serde_json::json;

use crate::pipeline::Pipeline;
use crate::vocabulary::{CONTINUATION, Kind, SPACE_MARK, Token};

fn keeps_spelling(token: &Token) -> bool {
    matches!(token.kind, Kind::Control | Kind::Unused)
}

pub(super) fn respell_from_gguf(token: &mut Token) {
    token.text = match token.text.strip_prefix(SPACE_MARK) {
        Some(start) if !start.is_empty() => start.into(),
        _ if keeps_spelling(token) => return,
        _ => format!("{CONTINUATION}{}", token.text).into(),
    };
}

pub(super) fn respell_for_gguf(token: &mut Token) {
    token.text = match token.text.strip_prefix(CONTINUATION) {
        _ if keeps_spelling(token) => return,
        Some(rest) => rest.into(),
        None => format!("{SPACE_MARK}{}", token.text).into(),
    };
}

pub(super) struct Casing {
    pub lowercase: bool,
    pub strip_accents: bool,
}

impl Casing {
    pub fn pipeline(&self, unknown_token: Option<&str>) -> Result<Pipeline> {
        Pipeline::new(&json!({
            "normalizer": {
                "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
                "strip_accents": self.strip_accents, "lowercase": self.lowercase
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": {"type": "BPE", "unk_token": unknown_token},
        }))
    }

    pub fn recognise(pipeline: &Pipeline) -> Result<Self> {
        match pipeline.steps_before_words()[..] {
            [step, split]
                if step["clean_text"] == true
                    && step["handle_chinese_chars"] == true
                    && split["type"] == "BertPreTokenizer" =>
            {
                let lowercase = step["lowercase"] == true;
                Ok(Self { lowercase, strip_accents: step["strip_accents"].as_bool().unwrap_or(lowercase) })
            }
            ref steps => bail!("GGUF has no name for WordPiece after {}", json!(steps)),
        }
    }
}
