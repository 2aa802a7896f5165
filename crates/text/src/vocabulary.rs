//! The tokens by id, and the bytes that each one prints.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

/// Eight times the largest vocabulary in use.
pub(crate) const MAX_TOKENS: usize = 1 << 21;

/// What SentencePiece writes for a space.
pub(crate) const SPACE_MARK: &str = "\u{2581}";

/// The ids of two neighbours that BPE joins.
pub(crate) type Merge = [u32; 2];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Made by BPE.
    Ordinary,
    /// Matched whole before BPE, and printed.
    Added,
    /// Matched whole before BPE, and never printed.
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
}

pub(crate) struct Vocabulary {
    pub tokens: Vec<Token>,
    pub alphabet: Alphabet,
}

impl Vocabulary {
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
        self.tokens.iter().position(|token| *token.text == *text).map(|id| id as u32)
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

/// Ids by spelling.
pub(crate) struct Index<'a>(HashMap<&'a str, u32>);

impl<'a> Index<'a> {
    pub fn new(tokens: &'a [Token]) -> Result<Index<'a>> {
        ensure!(!tokens.is_empty(), "the vocabulary is empty");
        ensure!(tokens.len() <= MAX_TOKENS, "the vocabulary has {} tokens; the limit is {MAX_TOKENS}", tokens.len());
        let mut ids = HashMap::with_capacity(tokens.len());
        for (id, token) in (0..).zip(tokens) {
            if let Some(earlier) = ids.insert(&*token.text, id) {
                bail!("tokens {earlier} and {id} are both {:?}", token.text);
            }
        }
        Ok(Index(ids))
    }

    pub fn get(&self, text: &str) -> Option<u32> {
        self.0.get(text).copied()
    }

    pub fn merge(&self, left: &str, right: &str) -> Result<Merge> {
        let id = |text| self.get(text).with_context(|| format!("a merge uses {text:?}, which is not a token"));
        Ok([id(left)?, id(right)?])
    }
}
