//! Text to ids, by the rules of tokenizer.json: cut out added tokens, normalize, split into words, cut into tokens.
//!
//! The `tokenizers` library normalizes and splits. Its own BPE is tuned for whole corpora and takes several times as
//! long to set up as the rest of loading, which every start would pay.

mod added;
mod bpe;
mod unigram;
mod word_piece;
mod words;

use std::sync::Arc;

use anyhow::{Context, Result};

pub(crate) use self::added::{Finder, Segment};
use self::bpe::Bpe;
pub(crate) use self::unigram::Unigram;
pub(crate) use self::words::{Spaces, Words};
use crate::description::{Description, Subwords};
use crate::vocabulary::{Kind, Token, Vocabulary};

pub(crate) struct Encoder {
    vocabulary: Arc<Vocabulary>,
    before_normalizing: Finder,
    after_normalizing: Finder,
    pub words: Words,
    pub bpe: Bpe,
    subwords: Subwords,
}

impl Encoder {
    pub fn new(description: &Description) -> Result<Encoder> {
        let vocabulary = &description.vocabulary;
        let words = Words::new(&description.pipeline)?;
        let added = |token: &Token| matches!(token.kind, Kind::Added | Kind::Control);
        let before_normalizing = Finder::new(vocabulary, |token| added(token) && !token.matching.normalized, Ok)?;
        let after_normalizing =
            Finder::new(vocabulary, |token| added(token) && token.matching.normalized, |text| words.normalize(&text))?;
        let bpe = Bpe::new(description);
        let subwords = description.subwords.clone();
        if !matches!(subwords, Subwords::Bpe) {
            bpe.unknown.context("the tokenizer has no token for unknown text")?;
        }
        Ok(Encoder { vocabulary: vocabulary.clone(), before_normalizing, after_normalizing, words, bpe, subwords })
    }

    fn append_word(&self, word: &str, ids: &mut Vec<u32>) {
        let unknown = self.bpe.unknown.unwrap_or_default();
        match &self.subwords {
            Subwords::Bpe => self.bpe.append(word, ids),
            Subwords::WordPiece { longest_word } => {
                word_piece::append(&self.vocabulary, unknown, *longest_word, word, ids)
            }
            Subwords::Unigram(unigram) => unigram.append(&self.vocabulary, unknown, word, ids),
        }
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        self.append(text, true, &|_| true, &mut ids)?;
        Ok(ids)
    }

    /// Takes control tokens only from `masked`. What `unmask` makes of the text between them stays text.
    pub fn encode_masked(&self, masked: &str, controls: &Finder, unmask: impl Fn(&str) -> String) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for (position, segment) in controls.split(masked, &|_| true).into_iter().enumerate() {
            match segment {
                Segment::Token(id) => ids.push(id),
                Segment::Text(text) => {
                    self.append(&unmask(text), position == 0, &|id| !self.vocabulary.is_control(id), &mut ids)?;
                }
            }
        }
        Ok(ids)
    }

    pub fn append(&self, text: &str, is_start: bool, accept: &dyn Fn(u32) -> bool, ids: &mut Vec<u32>) -> Result<()> {
        let earlier = ids.len();
        for segment in self.before_normalizing.split(text, accept) {
            let normalized = match segment {
                Segment::Token(id) => {
                    ids.push(id);
                    continue;
                }
                Segment::Text(text) => self.words.normalize(text)?,
            };
            for segment in self.after_normalizing.split(&normalized, accept) {
                let is_start = is_start && ids.len() == earlier;
                match segment {
                    Segment::Token(id) => ids.push(id),
                    Segment::Text(text) => self.words.for_each(text, is_start, |word| self.append_word(word, ids))?,
                }
            }
        }
        Ok(())
    }
}
