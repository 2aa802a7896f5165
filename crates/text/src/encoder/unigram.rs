//! Unigram: of all the ways to spell a word, the one whose scores have the largest sum.

use crate::vocabulary::Vocabulary;

/// How far below every token a character without one scores.
const UNKNOWN_PENALTY: f64 = 10.0;

pub(crate) struct Unigram {
    pub scores: Vec<f64>,
    pub unknown_score: f64,
    /// In bytes.
    longest: usize,
}

/// The last token of the best way to spell a word up to some byte.
#[derive(Clone, Copy)]
struct Best {
    score: f64,
    start: usize,
    id: u32,
}

impl Unigram {
    pub fn new(vocabulary: &Vocabulary, mut scores: Vec<f64>) -> Self {
        scores.resize(vocabulary.tokens.len(), 0.0);
        let pieces = || (0..).zip(&vocabulary.tokens).filter(|(id, _)| vocabulary.is_piece(*id));
        let lowest = pieces().map(|(id, _)| scores[id as usize]).fold(0.0, f64::min);
        let longest = pieces().map(|(_, token)| token.text.len()).max().unwrap_or(0);
        Self { scores, unknown_score: lowest - UNKNOWN_PENALTY, longest }
    }

    /// Of equal sums, the one with the longest last token wins. A run of unknown characters is one token.
    pub(super) fn append(&self, vocabulary: &Vocabulary, unknown: u32, word: &str, ids: &mut Vec<u32>) {
        let mut best = vec![Best { score: f64::NEG_INFINITY, start: 0, id: unknown }; word.len() + 1];
        best[0].score = 0.0;
        for (start, first) in word.char_indices() {
            let one_character = start + first.len_utf8();
            let farthest = word.len().min(start + self.longest).max(one_character);
            for end in (one_character..=farthest).filter(|&end| word.is_char_boundary(end)) {
                let (id, own) = match vocabulary.piece(&word[start..end]) {
                    Some(id) => (id, self.scores[id as usize]),
                    None if end == one_character => (unknown, self.unknown_score),
                    None => continue,
                };
                let score = own + best[start].score;
                if score > best[end].score {
                    best[end] = Best { score, start, id };
                }
            }
        }
        let earlier = ids.len();
        let mut end = word.len();
        while end > 0 {
            if best[end].id != unknown || ids[earlier..].last() != Some(&unknown) {
                ids.push(best[end].id);
            }
            end = best[end].start;
        }
        ids[earlier..].reverse();
    }
}
