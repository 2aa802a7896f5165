//! GGUF calls each kind of tokenizer after a model that had it. `kinds.json` has those names.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum TokenizerKind {
    ByteLevel,
    /// SentencePiece, with a score for each piece.
    ScoredPieces,
    /// SentencePiece's alphabet, with a list of merges.
    MergedPieces,
    WordPiece,
    Unigram,
}

fn table() -> BTreeMap<&'static str, TokenizerKind> {
    serde_json::from_str(include_str!("kinds.json")).expect("the table is well formed")
}

impl TokenizerKind {
    pub fn named(name: &str) -> Result<Self> {
        let known = || Vec::from_iter(table().into_keys()).join(", ");
        table()
            .remove(name)
            .with_context(|| format!("unknown tokenizer model {name:?}; the known ones are {}", known()))
    }

    pub fn name(self) -> &'static str {
        table().into_iter().find(|(_, kind)| *kind == self).expect("the table has every kind").0
    }
}
