//! Byte-pair encoding of one word: join the neighbours of lowest rank, leftmost first, until none can be joined.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::description::Description;
use crate::vocabulary::{Alphabet, Kind, Vocabulary, byte_symbols};

/// A longer word is merged this many atoms at a time. For SentencePiece, a whole document is one word.
const WINDOW: usize = 1024;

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

/// A token that merging made, and the index of the atom after it.
#[derive(Clone, Copy, PartialEq)]
struct Merged {
    id: u32,
    end: u32,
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
            None => ids.extend(self.merge_in_windows(&self.atoms(word), WINDOW).iter().map(|token| token.id)),
        }
    }

    /// The token of a word that skips the merges.
    pub fn whole(&self, word: &str) -> Option<u32> {
        if !self.ignore_merges {
            return None;
        }
        let spelling: String = match self.vocabulary.alphabet {
            Alphabet::ByteLevel => word.bytes().map(|byte| self.byte_symbols[usize::from(byte)]).collect(),
            Alphabet::SentencePiece { .. } | Alphabet::WordPiece => word.to_owned(),
        };
        self.vocabulary.id_of(&spelling).filter(|&id| self.vocabulary.tokens[id as usize].kind == Kind::Ordinary)
    }

    /// A token for each byte or character. As in `tokenizers`, what has none is dropped if there is no unknown token.
    fn atoms(&self, word: &str) -> Vec<u32> {
        let byte_token = |byte: u8| self.byte_tokens[usize::from(byte)];
        let mut atoms = Vec::with_capacity(word.len());
        let mut follows_unknown = false;
        let mut push = |atom: Option<u32>| {
            if atom.is_some() || !(self.fuse_unknown && follows_unknown) {
                atoms.extend(atom.or(self.unknown));
            }
            follows_unknown = atom.is_none();
        };
        if self.vocabulary.alphabet == Alphabet::ByteLevel {
            word.bytes().map(byte_token).for_each(push);
        } else {
            for symbol in word.split_inclusive(|_| true) {
                match self.vocabulary.id_of(symbol).filter(|&id| !self.vocabulary.is_control(id)) {
                    None if symbol.bytes().all(|byte| byte_token(byte).is_some()) => {
                        symbol.bytes().map(byte_token).for_each(&mut push);
                    }
                    id => push(id),
                }
            }
        }
        atoms
    }

    /// Gives the tokens of merging all atoms at once, for any size of window.
    ///
    /// Whether a merge crosses the place between two tokens depends on those two alone. So a window is merged together
    /// with the last tokens before it, and if the first of those comes out unchanged, all earlier ones would too.
    fn merge_in_windows(&self, atoms: &[u32], window: usize) -> Vec<Merged> {
        let mut tokens: Vec<Merged> = Vec::new();
        for first in (0..atoms.len()).step_by(window) {
            let end = atoms.len().min(first + window);
            let mut overlap = 4;
            loop {
                let kept = tokens.len().saturating_sub(overlap);
                let start = tokens[..kept].last().map_or(0, |token| token.end as usize);
                let mut again = self.merge(&atoms[start..end], start).peekable();
                if kept == 0 || again.peek() == tokens.get(kept) {
                    tokens.truncate(kept);
                    tokens.extend(again);
                    break;
                }
                overlap *= 2;
            }
        }
        tokens
    }

    /// `offset` is the index in their word of the first of the `atoms`.
    fn merge(&self, atoms: &[u32], offset: usize) -> impl Iterator<Item = Merged> + use<> {
        let part = |(at, &id): (usize, &u32)| Part { id: Some(id), previous: at.checked_sub(1), next: at + 1 };
        let mut parts: Vec<Part> = atoms.iter().enumerate().map(part).collect();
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
        parts.into_iter().filter_map(move |part| Some(Merged { id: part.id?, end: (offset + part.next) as u32 }))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::vocabulary::Token;

    /// Merges among few tokens, with ranks in no order and with ties, so that a change reaches far back.
    fn random_bpe(random: &mut StdRng) -> Bpe {
        let mut merges = FxHashMap::default();
        for joined in 2..40 {
            let pair = [(); 2].map(|()| random.random_range(0..joined.min(8)));
            merges.entry(pair).or_insert((random.random_range(0..12), joined));
        }
        Bpe {
            vocabulary: Arc::new(Vocabulary::new(vec![Token::padding(0)], Alphabet::ByteLevel).unwrap()),
            merges,
            byte_symbols: byte_symbols(),
            byte_tokens: [None; 256],
            unknown: None,
            fuse_unknown: false,
            ignore_merges: false,
        }
    }

    fn ids(bpe: &Bpe, atoms: &[u32], window: usize) -> Vec<u32> {
        bpe.merge_in_windows(atoms, window).iter().map(|token| token.id).collect()
    }

    fn by_definition(bpe: &Bpe, mut tokens: Vec<u32>) -> Vec<u32> {
        loop {
            let pairs = tokens.array_windows::<2>().enumerate();
            let merges = pairs.filter_map(|(at, pair)| bpe.merges.get(pair).map(|&(rank, joined)| (rank, at, joined)));
            let Some((_, at, joined)) = merges.min() else { return tokens };
            tokens.splice(at..at + 2, [joined]);
        }
    }

    #[test]
    fn any_window_gives_the_tokens_of_the_definition() {
        let mut random = StdRng::seed_from_u64(5);
        for _ in 0..500 {
            let bpe = random_bpe(&mut random);
            let atoms: Vec<u32> = (0..200).map(|_| random.random_range(0..3)).collect();
            let expected = by_definition(&bpe, atoms.clone());
            for window in [1, 2, 7, 64, WINDOW] {
                assert_eq!(ids(&bpe, &atoms, window), expected);
            }
        }
    }

    #[test]
    fn the_last_atom_can_change_every_token_before_it() {
        // Each pair goes before the one to its left, so the tokens pair off from the end.
        let merges = (0..99).map(|left| ([left, left + 1], (99 - left, 100 + left))).collect();
        let bpe = Bpe { merges, ..random_bpe(&mut StdRng::seed_from_u64(0)) };
        let atoms: Vec<u32> = (0..100).collect();
        assert_eq!(ids(&bpe, &atoms, 33), by_definition(&bpe, atoms));
    }
}
