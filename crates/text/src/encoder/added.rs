//! Finds the tokens that are matched whole, before BPE.

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::Result;

use crate::vocabulary::{Matching, Token, Vocabulary};

pub(crate) enum Segment<'a> {
    /// Never empty.
    Text(&'a str),
    Token(u32),
}

pub(crate) struct Finder {
    automaton: AhoCorasick,
    tokens: Vec<(u32, Matching)>,
}

impl Finder {
    /// Looks for the `wanted` tokens, each as `respell` writes it.
    pub fn new(
        vocabulary: &Vocabulary,
        wanted: impl Fn(&Token) -> bool,
        respell: impl Fn(String) -> Result<String>,
    ) -> Result<Finder> {
        let (mut spellings, mut tokens) = (Vec::new(), Vec::new());
        for (id, token) in (0..).zip(&vocabulary.tokens).filter(|(_, token)| wanted(token)) {
            let spelling = respell(token.text.to_string())?;
            if !spelling.is_empty() {
                spellings.push(spelling);
                tokens.push((id, token.matching));
            }
        }
        Ok(Finder {
            automaton: AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings)?,
            tokens,
        })
    }

    pub fn spelled_in(&self, text: &str) -> Vec<u32> {
        self.automaton.find_iter(text).map(|found| self.tokens[found.pattern().as_usize()].0).collect()
    }

    pub fn split<'a>(&self, text: &'a str, accept: &dyn Fn(u32) -> bool) -> Vec<Segment<'a>> {
        let is_word = |symbol: char| symbol.is_alphanumeric() || symbol == '_';
        let mut segments = Vec::new();
        let mut done = 0;
        for found in self.automaton.find_iter(text) {
            let (id, matching) = self.tokens[found.pattern().as_usize()];
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            let inside_word = matching.single_word && (before.ends_with(is_word) || after.starts_with(is_word));
            if found.start() < done || inside_word || !accept(id) {
                continue;
            }
            let between = if matching.lstrip { before[done..].trim_end() } else { &before[done..] };
            segments.extend([Segment::Text(between), Segment::Token(id)]);
            done = text.len() - if matching.rstrip { after.trim_start() } else { after }.len();
        }
        segments.push(Segment::Text(&text[done..]));
        segments.retain(|segment| !matches!(segment, Segment::Text("")));
        segments
    }
}
