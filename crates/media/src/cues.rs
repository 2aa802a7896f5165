//! Cuts a segment into subtitles that can be read at a glance.

use crate::{Segment, Word, words::is_unspaced};

/// Broadcasters' usual limits.
const LINE_WIDTH: usize = 42;
const MAX_SECONDS: f64 = 7.0;
/// A cue would rather end at punctuation than be this many characters more even.
const WORTH_OF_PUNCTUATION: usize = 24;

pub(crate) struct Cue {
    pub start: f64,
    pub end: f64,
    /// None is blank, so that no text can end the cue or start another.
    pub lines: Vec<String>,
}

fn spelled(words: &[Word]) -> String {
    Vec::from_iter(String::from_iter(words.iter().map(|word| &*word.text)).split_whitespace()).join(" ")
}

/// Kana and Han take two columns.
fn width(words: &[Word]) -> usize {
    spelled(words).chars().map(|letter| 1 + usize::from(letter > '\u{3000}' && is_unspaced(letter))).sum()
}

/// The place that makes two even parts, among those that are `allowed`, or a place after punctuation near it.
fn best_cut(words: &[Word], allowed: impl Fn(&[Word], &[Word]) -> bool) -> Option<usize> {
    let cost = |&at: &usize| {
        let follows_punctuation = words[at - 1].text.ends_with(|last: char| !last.is_alphanumeric());
        width(&words[..at]).abs_diff(width(&words[at..])) + if follows_punctuation { 0 } else { WORTH_OF_PUNCTUATION }
    };
    (1..words.len()).filter(|&at| allowed(&words[..at], &words[at..])).min_by_key(cost)
}

/// If they fit in two.
fn lines(words: &[Word]) -> Option<Vec<String>> {
    if words.len() == 1 || width(words) <= LINE_WIDTH {
        return Some(vec![spelled(words)]);
    }
    let at = best_cut(words, |first, second| width(first).max(width(second)) <= LINE_WIDTH)?;
    Some(vec![spelled(&words[..at]), spelled(&words[at..])])
}

/// Each cue stays until the next word starts.
fn cut(words: &[Word], start: f64, end: f64) -> Vec<Cue> {
    if let Some(lines) = lines(words).filter(|_| words[words.len() - 1].end - start <= MAX_SECONDS || words.len() == 1)
    {
        return vec![Cue { start, end: end.min(words[words.len() - 1].end.max(start + MAX_SECONDS)), lines }];
    }
    let (first, second) = words.split_at(best_cut(words, |_, _| true).expect("one word always fits"));
    cut(first, start, second[0].start).into_iter().chain(cut(second, second[0].start, end)).collect()
}

impl Segment {
    /// With no times for its words, it is one cue.
    pub(crate) fn cues(&self) -> Vec<Cue> {
        let Self { start, end, .. } = *self;
        if self.words.is_empty() {
            return vec![Cue { start, end, lines: vec![spelled(&[Word { text: self.text.clone(), start, end }])] }];
        }
        cut(&self.words, start, end)
    }
}
