//! The tokens by id, and the bytes that each one prints.

use std::hash::BuildHasher;

use anyhow::{Context, Result, bail, ensure};
use hashbrown::hash_table::{Entry, HashTable};
use rustc_hash::FxBuildHasher;

/// Eight times the largest vocabulary in use.
pub(crate) const MAX_TOKENS: usize = 1 << 21;

/// What SentencePiece writes for a space.
pub(crate) const SPACE_MARK: &str = "\u{2581}";

/// What WordPiece writes before a token that does not start a word.
pub(crate) const CONTINUATION: &str = "##";

/// Two neighbouring tokens that BPE joins.
pub(crate) struct Merge {
    pub pair: [u32; 2],
    pub joined: u32,
    /// The lowest goes first.
    pub rank: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// A piece of a word.
    Ordinary,
    /// Matched whole before words are cut, and printed.
    Added,
    /// Matched whole before words are cut, and never printed.
    Control,
    /// Fills a row of the embedding.
    Unused,
}

/// How an added or control token is found in text, in the terms of tokenizer.json.
#[derive(Clone, Copy, Default)]
pub(crate) struct Matching {
    pub single_word: bool,
    pub lstrip: bool,
    pub rstrip: bool,
    pub normalized: bool,
}

#[derive(Clone)]
pub(crate) struct Token {
    pub text: Box<str>,
    pub kind: Kind,
    pub matching: Matching,
}

impl Token {
    pub fn new(text: impl Into<Box<str>>, kind: Kind) -> Token {
        Token { text: text.into(), kind, matching: Matching::default() }
    }

    pub fn padding(id: usize) -> Token {
        Token::new(format!("[PAD{id}]"), Kind::Unused)
    }

    /// The byte that a SentencePiece token such as `<0x0A>` stands for.
    pub fn fallback_byte(&self) -> Option<u8> {
        let digits = self.text.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
        u8::from_str_radix(digits, 16).ok()
    }
}

/// How tokens spell their bytes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Alphabet {
    /// One visible character for each byte.
    ByteLevel,
    /// Text with [`SPACE_MARK`] for spaces. With `space_prefix`, the first space is the tokenizer's and not the text's.
    SentencePiece { space_prefix: bool },
    /// Text with no spaces. A token starts a word unless it has [`CONTINUATION`].
    WordPiece,
}

impl Alphabet {
    /// Whether the first token of a text prints a space that the text does not have.
    pub fn adds_space(self) -> bool {
        matches!(self, Self::SentencePiece { space_prefix: true } | Self::WordPiece)
    }
}

pub(crate) struct Vocabulary {
    pub tokens: Vec<Token>,
    pub alphabet: Alphabet,
    /// Ids, hashed by their token's text.
    ids: HashTable<u32>,
}

impl Vocabulary {
    pub fn new(tokens: Vec<Token>, alphabet: Alphabet) -> Result<Vocabulary> {
        ensure!(!tokens.is_empty(), "the vocabulary is empty");
        ensure!(tokens.len() <= MAX_TOKENS, "the vocabulary has {} tokens; the limit is {MAX_TOKENS}", tokens.len());
        let text = |&id: &u32| &*tokens[id as usize].text;
        let hash = |id: &u32| FxBuildHasher.hash_one(text(id));
        let mut ids = HashTable::with_capacity(tokens.len());
        for id in 0..tokens.len() as u32 {
            match ids.entry(hash(&id), |other| text(other) == text(&id), hash) {
                Entry::Occupied(earlier) => bail!("tokens {} and {id} are both {:?}", earlier.get(), text(&id)),
                Entry::Vacant(entry) => entry.insert(id),
            };
        }
        Ok(Vocabulary { tokens, alphabet, ids })
    }

    /// Appends the bytes that `id` prints.
    pub fn print(&self, id: u32, out: &mut Vec<u8>) {
        let Some(token) = self.tokens.get(id as usize) else { return };
        match (token.kind, self.alphabet) {
            (Kind::Control | Kind::Unused, _) => {}
            (Kind::Added, Alphabet::ByteLevel) => out.extend(token.text.bytes()),
            (Kind::Ordinary, Alphabet::ByteLevel) => {
                match token.text.chars().map(byte_of).collect::<Option<Vec<_>>>() {
                    Some(bytes) => out.extend(bytes),
                    None => out.extend(token.text.bytes()),
                }
            }
            (_, Alphabet::WordPiece) => match token.text.strip_prefix(CONTINUATION) {
                Some(rest) => out.extend(rest.bytes()),
                None => out.extend(" ".bytes().chain(token.text.bytes())),
            },
            (_, Alphabet::SentencePiece { .. }) => match token.fallback_byte() {
                Some(byte) => out.push(byte),
                None => out.extend(token.text.replace(SPACE_MARK, " ").bytes()),
            },
        }
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.tokens.get(id as usize).is_some_and(|token| token.kind == Kind::Control)
    }

    pub fn id_of(&self, text: &str) -> Option<u32> {
        self.ids.find(FxBuildHasher.hash_one(text), |&id| *self.tokens[id as usize].text == *text).copied()
    }

    /// Whether WordPiece and Unigram may make it of a word.
    pub fn is_piece(&self, id: u32) -> bool {
        matches!(self.tokens[id as usize].kind, Kind::Ordinary | Kind::Added)
    }

    pub fn piece(&self, text: &str) -> Option<u32> {
        self.id_of(text).filter(|&id| self.is_piece(id))
    }

    /// Looks up merges that are listed in order of rank.
    pub fn merges<'a>(&self, listed: impl ExactSizeIterator<Item = Result<(&'a str, &'a str)>>) -> Result<Vec<Merge>> {
        let id = |text: &str| self.id_of(text).with_context(|| format!("a merge needs {text:?}, which is not a token"));
        let mut merges = Vec::with_capacity(listed.len());
        let mut joined = String::new();
        for (rank, halves) in (0..).zip(listed) {
            let (left, right) = halves?;
            joined.clear();
            joined.extend([left, right]);
            merges.push(Merge { pair: [id(left)?, id(right)?], joined: id(&joined)?, rank });
        }
        Ok(merges)
    }

    /// Converters pad a vocabulary or cut its last control tokens to fit the embedding, and respell added spaces.
    pub fn agrees_with(&self, other: &Vocabulary) -> bool {
        let shared = self.tokens.len().min(other.tokens.len());
        let same = |(a, b): (&Token, &Token)| {
            a.text == b.text
                || (a.kind == Kind::Unused && b.kind == Kind::Unused)
                || a.text.replace(SPACE_MARK, " ") == b.text.replace(SPACE_MARK, " ")
        };
        let mut rest = self.tokens[shared..].iter().chain(&other.tokens[shared..]);
        self.tokens.iter().zip(&other.tokens).all(same)
            && rest.all(|token| matches!(token.kind, Kind::Control | Kind::Unused))
    }
}

/// The byte-level alphabet keeps visible Latin-1 as it is, and numbers the other bytes from U+0100.
fn byte_of(symbol: char) -> Option<u8> {
    match u32::from(symbol) {
        code @ (0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7F) as u8),
        0x143 => Some(0xAD),
        _ => None,
    }
}

/// The character that spells each byte in the byte-level alphabet.
pub(crate) fn byte_symbols() -> [char; 256] {
    let mut symbols = ['\0'; 256];
    for symbol in '!'..='\u{143}' {
        if let Some(byte) = byte_of(symbol) {
            symbols[usize::from(byte)] = symbol;
        }
    }
    symbols
}

/// The halves of a merge that is written as `"a b"`.
pub(crate) fn halves(merge: &str) -> Result<(&str, &str)> {
    merge.split_once(' ').with_context(|| format!("the merge {merge:?} is not a pair"))
}
