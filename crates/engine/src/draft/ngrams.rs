//! Which tokens follow which in ordinary answers, counted from the text in `corpus/` with the model's own tokenizer.

use kerncast_error::Result;
use kerncast_text::Text;

const CORPUS: [&str; 6] = [
    include_str!("../../corpus/advice.txt"),
    include_str!("../../corpus/code.txt"),
    include_str!("../../corpus/explanations.txt"),
    include_str!("../../corpus/json.txt"),
    include_str!("../../corpus/reasoning.txt"),
    include_str!("../../corpus/writing.txt"),
];

/// The most tokens that are kept for one context.
pub(super) const FOLLOWERS: usize = 8;
pub(super) const LONGEST_CONTEXT: usize = 4;

/// Two contexts with one hash only spoil a draft.
pub(super) fn hash(context: &[u32]) -> u32 {
    let mixed = context
        .iter()
        .fold(0, |hash: u64, &token| (hash + u64::from(token) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 1);
    (mixed >> 31) as u32
}

#[derive(Clone, Copy)]
pub(super) struct Ngram {
    context: u32,
    pub token: u32,
    pub count: u32,
    /// How often the context occurs.
    pub total: u32,
}

/// A table of n-grams for drafting. It is the same for every answer, and learns from none.
#[derive(Default)]
pub struct Ngrams {
    /// For each length of context from 1 on, in the order of the contexts' hashes.
    by_length: [Vec<Ngram>; LONGEST_CONTEXT],
}

fn count(tokens: &[u32], length: usize) -> Vec<Ngram> {
    let pairs =
        tokens.windows(length + 1).map(|ngram| u64::from(hash(&ngram[..length])) << 32 | u64::from(ngram[length]));
    let mut pairs: Vec<u64> = pairs.collect();
    pairs.sort_unstable();
    let mut table: Vec<Ngram> = Vec::new();
    for all in pairs.chunk_by(|left, right| left >> 32 == right >> 32) {
        let start = table.len();
        table.extend(all.chunk_by(PartialEq::eq).map(|same| Ngram {
            context: (same[0] >> 32) as u32,
            token: same[0] as u32,
            count: same.len() as u32,
            total: all.len() as u32,
        }));
        table[start..].sort_by_key(|ngram| std::cmp::Reverse(ngram.count));
        table.truncate(start + FOLLOWERS);
    }
    table
}

impl Ngrams {
    pub fn new(text: &Text) -> Result<Self> {
        let tokens = CORPUS.iter().map(|part| text.encode_words(part)).collect::<Result<Vec<_>>>()?.concat();
        Ok(Self { by_length: std::array::from_fn(|index| count(&tokens, index + 1)) })
    }

    /// The commonest first.
    pub(super) fn after(&self, context: &[u32]) -> &[Ngram] {
        let table = &self.by_length[context.len() - 1];
        let hash = hash(context);
        let rest = &table[table.partition_point(|ngram| ngram.context < hash)..];
        &rest[..rest.iter().take_while(|ngram| ngram.context == hash).count()]
    }
}
