//! The tables of WordPiece and Unigram. What happens to each character is asked of the tokenizer's own library.

use std::fmt::Write;

use anyhow::{Result, ensure};

use crate::Text;
use crate::encoder::Words;

const KEPT: u32 = 0;
const REPLACED: u32 = 1;
const SET_APART: u32 = 2;

/// An extended grapheme cluster, but that it ends at a joiner or a virama. Only clusters under 6 bytes need be right.
pub(super) const GRAPHEME: &str = concat!(
    r"\r\n|[\r\n\p{gcb=Control}]|\p{gcb=Prepend}*(?:",
    r"\p{gcb=L}*(?:\p{gcb=V}+|\p{gcb=LV}\p{gcb=V}*|\p{gcb=LVT})\p{gcb=T}*|\p{gcb=L}+|\p{gcb=T}+|[^\r\n\p{gcb=Control}]",
    r")[\p{gcb=Extend}\p{gcb=ZWJ}\p{gcb=SpacingMark}]*",
);

/// A row wherever the treatment of characters changes. Replacements go to the end of `spellings`.
pub(super) fn respellings(words: &Words, spellings: &mut Vec<u8>) -> Result<Vec<[u32; 4]>> {
    let mut rows: Vec<[u32; 4]> = Vec::new();
    for character in char::MIN..=char::MAX {
        let own = character.to_string();
        let normalized = words.normalize(&own)?;
        let how = match normalized.strip_prefix(' ').and_then(|rest| rest.strip_suffix(' ')) {
            _ if normalized == own => [KEPT, 0, 0],
            _ if normalized.is_empty() => [REPLACED, 0, 0],
            Some(inner) if inner == own => [SET_APART, 0, 0],
            _ => {
                spellings.extend(normalized.bytes());
                [REPLACED, (spellings.len() - normalized.len()) as u32, normalized.len() as u32]
            }
        };
        if rows.last().is_none_or(|last| last[1..] != how) {
            rows.push([character.into(), how[0], how[1], how[2]]);
        }
    }
    Ok(rows)
}

impl Text {
    /// Matches white space, and each character that is a word of its own.
    pub(super) fn word_breaks(&self) -> Result<String> {
        let steps = self.description.pipeline.steps_before_words();
        let is_usual = steps.iter().map(|step| &step["type"]).eq(["BertNormalizer", "BertPreTokenizer"]);
        ensure!(is_usual, "WordPiece needs BertNormalizer and BertPreTokenizer");
        let all: String = (char::MIN..=char::MAX).flat_map(|character| [' ', 'a', character]).collect();
        let mut pattern = String::from(r"\s+|[");
        self.encoder.words.for_each(&all, false, |word| {
            if let Some(alone) = word.parse::<char>().ok().filter(|&alone| alone != 'a') {
                write!(pattern, r"\u{{{:x}}}", u32::from(alone)).expect("strings grow");
            }
        })?;
        Ok(pattern + "]")
    }
}
