//! WordPiece: the longest token that fits, from the start of a word on.

use crate::vocabulary::{CONTINUATION, Vocabulary};

/// A word that cannot be spelled, or has over `longest_word` characters, is one `unknown` token.
pub(super) fn append(vocabulary: &Vocabulary, unknown: u32, longest_word: usize, word: &str, ids: &mut Vec<u32>) {
    let earlier = ids.len();
    let mut rest = word;
    let mut spelling = String::new();
    let is_short = word.chars().nth(longest_word).is_none();
    while is_short && !rest.is_empty() {
        spelling.push_str(rest);
        let prefix = spelling.len() - rest.len();
        let mut ends = (1..=rest.len()).rev().filter(|&end| rest.is_char_boundary(end));
        let token_to = |end: usize| Some((vocabulary.piece(&spelling[..prefix + end])?, end));
        let Some((id, end)) = ends.find_map(token_to) else { break };
        ids.push(id);
        rest = &rest[end..];
        CONTINUATION.clone_into(&mut spelling);
    }
    if !rest.is_empty() {
        ids.truncate(earlier);
        ids.push(unknown);
    }
}
