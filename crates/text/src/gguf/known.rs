//! The keys about text that a GGUF file may have.

use anyhow::Result;
use kerncast_checkpoint::gguf::{Metadata, SUPPRESSED_TOKENS};
use kerncast_checkpoint::settings::refuse_unknown;

use super::{is_about_text, key, kinds::TokenizerKind, stripping};

/// Any value of these is read or has no effect. Some are large, so they are left out before the rest is looked at.
const TABLES: [&str; 7] = [
    key::CHARACTER_MAP,
    key::TOKENS,
    key::TYPES,
    key::SCORES,
    key::MERGES,
    SUPPRESSED_TOKENS,
    "tokenizer.huggingface.json",
];

const READ: [&str; 14] = [
    stripping::LEFT,
    stripping::RIGHT,
    key::ADD_EOS,
    key::ADD_SEP,
    key::TOKEN_TYPES,
    key::MODEL,
    key::PRE,
    key::ADD_BOS,
    key::ADD_SPACE_PREFIX,
    key::PREPEND_SCHEME,
    key::ALL_EOS,
    key::NFC,
    "*_token_id",
    "tokenizer.chat_template*",
];

/// An answer is printed as its tokens spell it.
const WITHOUT_EFFECT: [&str; 4] = [
    "tokenizer.ggml.clean_spaces",
    "general.sampling.mirostat_tau",
    "general.sampling.mirostat_eta",
    "general.sampling.xtc_threshold",
];

const TURNED_OFF: [&str; 4] = [
    "tokenizer.ggml.*=false",
    "general.sampling.mirostat=0",
    "general.sampling.xtc_probability=0",
    "general.sampling.penalty_last_n=-1",
];

pub(super) fn check(metadata: &Metadata, kind: TokenizerKind) -> Result<()> {
    let own: &[&str] = match kind {
        TokenizerKind::WordPiece => &[key::LOWERCASE, key::STRIP_ACCENTS],
        TokenizerKind::Unigram => &[key::REMOVE_EXTRA_SPACES],
        _ => &[],
    };
    let stated = metadata.iter().filter(|(key, _)| is_about_text(key) && !TABLES.contains(&key.as_str()));
    let stated = stated.map(|(key, value)| (key.clone(), value.to_json())).collect();
    refuse_unknown(&stated, &[own, &READ, &key::SAMPLING, &WITHOUT_EFFECT, &TURNED_OFF].concat())
}
