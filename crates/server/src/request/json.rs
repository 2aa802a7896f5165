//! Parses a request's JSON, and the JSON that its strings hold, within one bound on memory.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::body::parse_json;

/// A value may take two bytes to write, and takes a hundred once parsed.
const MAX_VALUES: usize = 1 << 17;

pub struct JsonReader {
    limit: usize,
    values: usize,
}

/// The code unit of a `\uXXXX` at the start of `text`.
fn escaped_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// Gives the length of the escape at the start of `text`. Half a surrogate pair, which JavaScript leaves where it cuts
/// a string, becomes U+FFFD.
fn repair_escape(text: &mut [u8]) -> usize {
    match escaped_unit(text) {
        Some(0xD800..=0xDBFF) if matches!(escaped_unit(&text[6..]), Some(0xDC00..=0xDFFF)) => 12,
        Some(0xD800..=0xDFFF) => {
            text[..6].copy_from_slice(b"\\ufffd");
            6
        }
        _ => 2,
    }
}

impl JsonReader {
    /// With room for a list of this many tokens besides.
    pub fn new(tokens: usize) -> Self {
        Self { limit: MAX_VALUES + tokens, values: 0 }
    }

    /// The outer error is the limit, and the inner one says that `text` is not JSON.
    pub fn parse(&mut self, mut text: Vec<u8>) -> Result<serde_json::Result<Value>> {
        let mut in_string = false;
        let mut at = 0;
        while let Some(&byte) = text.get(at) {
            match byte {
                b'"' => in_string = !in_string,
                b',' | b'[' | b'{' if !in_string => self.values += 1,
                _ => {}
            }
            at += if byte == b'\\' { repair_escape(&mut text[at..]) } else { 1 };
        }
        ensure!(self.values <= self.limit, "the request has over {} JSON values, which is the limit", self.limit);
        Ok(parse_json(&text))
    }
}
