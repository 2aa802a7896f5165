//! Byte-pair encoding of one word: join the neighbours of lowest rank, leftmost first, until none can be joined.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::description::Description;
use crate::vocabulary::{Alphabet, Kind, Vocabulary, byte_symbols};

pub(crate) struct Bpe {
    vocabulary: Arc<Vocabulary>,
    /// The rank and the joined token of each pair.
    pub merges: FxHashMap<[u32; 2], (u32, u32)>,
    byte_symbols: [char; 256],
    /// The token for each single byte.
    pub byte_tokens: [Option<u32>; 256],
    pub unknown: Option<u32>,
    pub fuse_unknown: bool,
    ignore_merges: bool,
}

/// A token of the word, in a list linked by position.
struct Part {
    /// `None` once it is joined to the part before.
    id: Option<u32>,
    previous: Option<usize>,
    next: usize,
}

impl Bpe {
    pub fn new(Description { vocabulary, merges, pipeline, .. }: &Description) -> Bpe {
        let mut by_pair = FxHashMap::with_capacity_and_hasher(merges.len(), Default::default());
        // Text that was not matched as a control token must not become one.
        let merges = merges.iter().filter(|merge| !vocabulary.is_control(merge.joined));
        by_pair.extend(merges.map(|merge| (merge.pair, (merge.rank, merge.joined))));
        let byte_symbols = byte_symbols();
        let byte_tokens = std::array::from_fn(|byte| match vocabulary.alphabet {
            Alphabet::ByteLevel => vocabulary.id_of(&byte_symbols[byte].to_string()),
            _ => vocabulary.id_of(&format!("<0x{byte:02X}>")).filter(|_| pipeline.flag("byte_fallback")),
        });
        Bpe {
            vocabulary: vocabulary.clone(),
            merges: by_pair,
            byte_symbols,
            byte_tokens,
            unknown: pipeline.unknown_token().and_then(|text| vocabulary.id_of(text)),
            fuse_unknown: pipeline.flag("fuse_unk"),
            ignore_merges: pipeline.flag("ignore_merges"),
        }
    }

    pub fn append(&self, word: &str, ids: &mut Vec<u32>) {
        match self.whole(word) {
            Some(id) => ids.push(id),
            None => ids.extend(self.merge(self.atoms(word))),
        }
    }

    /// The token of a word that skips the merges.
    pub fn whole(&self, word: &str) -> Option<u32> {
        if !self.ignore_merges {
            return None;
        }
        let spelling: String = match self.vocabulary.alphabet {
            Alphabet::ByteLevel => word.bytes().map(|byte| self.byte_symbols[usize::from(byte)]).collect(),
            Alphabet::SentencePiece { .. } => word.to_owned(),
        };
        self.vocabulary.id_of(&spelling).filter(|&id| self.vocabulary.tokens[id as usize].kind == Kind::Ordinary)
    }

    /// A token for each byte or character. As in `tokenizers`, what has none is dropped if there is no unknown token.
    fn atoms(&self, word: &str) -> Vec<u32> {
        let byte_token = |byte: u8| self.byte_tokens[usize::from(byte)];
        let mut atoms = Vec::with_capacity(word.len());
        if self.vocabulary.alphabet == Alphabet::ByteLevel {
            atoms.extend(word.bytes().map(byte_token));
        } else {
            for symbol in word.split_inclusive(|_| true) {
                match self.vocabulary.id_of(symbol).filter(|&id| !self.vocabulary.is_control(id)) {
                    None if symbol.bytes().all(|byte| byte_token(byte).is_some()) => {
                        atoms.extend(symbol.bytes().map(byte_token));
                    }
                    id => atoms.push(id),
                }
            }
        }
        atoms.dedup_by(|a, b| self.fuse_unknown && a.is_none() && b.is_none());
        atoms.into_iter().filter_map(|atom| atom.or(self.unknown)).collect()
    }

    fn merge(&self, atoms: Vec<u32>) -> impl Iterator<Item = u32> {
        let part = |(at, id): (usize, u32)| Part { id: Some(id), previous: at.checked_sub(1), next: at + 1 };
        let mut parts: Vec<Part> = atoms.into_iter().enumerate().map(part).collect();
        let candidate = |parts: &[Part], at: usize| {
            let &(rank, joined) = self.merges.get(&[parts[at].id?, parts.get(parts[at].next)?.id?])?;
            Some(Reverse((rank, at, joined)))
        };
        let mut queue: BinaryHeap<_> = (0..parts.len()).filter_map(|at| candidate(&parts, at)).collect();
        while let Some(best @ Reverse((_, at, joined))) = queue.pop() {
            // An earlier merge may have used either part.
            if candidate(&parts, at) != Some(best) {
                continue;
            }
            let right = parts[at].next;
            let next = parts[right].next;
            parts[right].id = None;
            (parts[at].id, parts[at].next) = (Some(joined), next);
            if let Some(part) = parts.get_mut(next) {
                part.previous = Some(at);
            }
            queue.extend(parts[at].previous.into_iter().chain([at]).filter_map(|at| candidate(&parts, at)));
        }
        parts.into_iter().filter_map(|part| part.id)
    }
}
