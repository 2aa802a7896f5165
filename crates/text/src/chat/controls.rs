//! Finds control tokens in a rendered chat.

use std::hash::{BuildHasher, RandomState};

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::Result;

use crate::vocabulary::{Kind, Vocabulary};

pub(super) struct Controls {
    pub spellings: Vec<String>,
    ids: Vec<u32>,
    finder: AhoCorasick,
    /// Makes aliases that no message can spell. It never affects the ids.
    secret: u64,
}

impl Controls {
    pub fn new(vocabulary: &Vocabulary) -> Result<Controls> {
        let controls = (0..).zip(&vocabulary.tokens).filter(|(_, token)| token.kind == Kind::Control);
        let (ids, spellings): (Vec<u32>, Vec<String>) =
            controls.map(|(id, token)| (id, token.text.to_string())).unzip();
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&spellings)?;
        Ok(Controls { spellings, ids, finder, secret: RandomState::new().hash_one(()) })
    }

    pub fn spelled_in(&self, text: &str) -> Vec<u32> {
        self.finder.find_iter(text).map(|found| self.ids[found.pattern()]).collect()
    }

    pub fn alias(&self, id: u32) -> String {
        format!("\0{:016x}:{id}\0", self.secret)
    }

    pub fn replace_with_aliases(&self, text: &str) -> String {
        let mut replaced = String::new();
        self.finder.replace_all_with(text, &mut replaced, |found, _, out| {
            out.push_str(&self.alias(self.ids[found.pattern()]));
            true
        });
        replaced
    }
}
