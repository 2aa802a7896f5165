//! A model's text settings, whichever container they came from.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use crate::encoder::Unigram;
use crate::frame::Separators;
use crate::pipeline::Pipeline;
use crate::sampling::Sampling;
use crate::vocabulary::{Merge, Vocabulary};

/// Chat templates by name.
pub(crate) type Templates = BTreeMap<String, String>;

pub(crate) const DEFAULT_TEMPLATE: &str = "default";

/// How a word is cut into tokens.
#[derive(Clone)]
pub(crate) enum Subwords {
    Bpe,
    WordPiece { longest_word: usize },
    Unigram(Arc<Unigram>),
}

impl Subwords {
    /// In characters.
    pub const USUAL_LONGEST_WORD: usize = 100;
}

pub(crate) struct Description {
    pub vocabulary: Arc<Vocabulary>,
    pub subwords: Subwords,
    pub merges: Vec<Merge>,
    pub pipeline: Pipeline,
    /// What a raw prompt starts with: BOS, or nothing.
    pub prompt_prefix: Vec<u32>,
    pub separators: Separators,
    /// The spelling of a BOS that every chat starts with exactly once, whatever its template writes.
    pub chat_bos: Option<String>,
    /// The spelling of `bos_token`, `eos_token` and the like.
    pub named_tokens: BTreeMap<String, String>,
    pub end_tokens: Vec<u32>,
    pub sampling: Sampling,
    /// A failure to read them is kept for the first chat, since a raw prompt needs no template.
    pub templates: Result<Templates>,
}
