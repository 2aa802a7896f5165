//! Text with placeholders, as descriptions write it.

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    /// Its white space is written as it is, and matches any white space or none.
    Literal(String),
    /// A short text that means nothing, such as an id, with what to write for it.
    Any(String),
    Name,
    Arguments,
    /// A JSON object with the name and the arguments.
    Object,
    Key,
    /// An argument's value, in JSON or Python.
    Value,
    /// An argument's value with no quotes. The tool's schema tells its type.
    Text,
    /// An argument's value with no quotes, which is a string.
    String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    pub pieces: Vec<Piece>,
}

/// The placeholder that `text` starts with, and the text after it. Other braces are literal.
fn placeholder(text: &str) -> Option<(Piece, &str)> {
    let (word, rest) = text.strip_prefix('{')?.split_once('}')?;
    let piece = match word {
        "any" => Piece::Any(String::new()),
        "name" => Piece::Name,
        "arguments" => Piece::Arguments,
        "object" => Piece::Object,
        "key" => Piece::Key,
        "value" => Piece::Value,
        "text" => Piece::Text,
        "string" => Piece::String,
        _ => Piece::Any(word.strip_prefix("any=")?.into()),
    };
    Some((piece, rest))
}

impl From<String> for Pattern {
    fn from(source: String) -> Self {
        let mut pieces = Vec::new();
        let mut rest = source.as_str();
        while let Some(symbol) = rest.chars().next() {
            if let Some((piece, after)) = placeholder(rest) {
                pieces.push(piece);
                rest = after;
                continue;
            }
            match pieces.last_mut() {
                Some(Piece::Literal(literal)) => literal.push(symbol),
                _ => pieces.push(Piece::Literal(symbol.into())),
            }
            rest = &rest[symbol.len_utf8()..];
        }
        Self { pieces }
    }
}

impl Pattern {
    /// The literal text at an index, or none.
    pub fn literal(&self, index: usize) -> &str {
        match self.pieces.get(index) {
            Some(Piece::Literal(text)) => text,
            _ => "",
        }
    }

    /// The first word of that.
    pub fn word(&self, index: usize) -> Option<&str> {
        self.literal(index).split_whitespace().next()
    }

    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Literal(text) | Piece::Any(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// The placeholders that stand for something, in their order.
    pub fn placeholders(&self) -> Vec<&Piece> {
        self.pieces.iter().filter(|piece| !matches!(piece, Piece::Literal(_) | Piece::Any(_))).collect()
    }
}

/// `fill` gives the text for each placeholder.
pub fn write(pieces: &[Piece], fill: impl Fn(&Piece) -> String) -> String {
    let spelled = pieces.iter().map(|piece| match piece {
        Piece::Literal(text) | Piece::Any(text) => text.clone(),
        placeholder => fill(placeholder),
    });
    spelled.collect()
}
