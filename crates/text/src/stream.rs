//! Ids to text, one token at a time.

use std::sync::Arc;

use kerncast_error::Result;

use crate::stops::Stops;
use crate::vocabulary::Vocabulary;

/// Decodes an answer as it is generated. The pieces join to the same text however it was cut into tokens.
pub struct TextStream {
    vocabulary: Arc<Vocabulary>,
    /// The start of a character whose other bytes are still to come.
    unfinished: Vec<u8>,
    /// Nothing has been printed yet, and a space here would be the tokenizer's own prefix.
    drop_space: bool,
    stops: Stops,
}

impl TextStream {
    pub(crate) fn new(vocabulary: Arc<Vocabulary>, context: &[u32], stops: &[String]) -> TextStream {
        let prints = |&id: &u32| {
            let mut bytes = Vec::new();
            vocabulary.print(id, &mut bytes);
            !bytes.is_empty()
        };
        let drop_space = vocabulary.alphabet.adds_space() && !context.iter().any(prints);
        TextStream { vocabulary, unfinished: Vec::new(), drop_space, stops: Stops::new(stops) }
    }

    /// Takes the next token and returns the text that is now safe to print: nothing, once stopped.
    pub fn push(&mut self, id: u32) -> Result<String> {
        self.vocabulary.print(id, &mut self.unfinished);
        if self.drop_space && !self.unfinished.is_empty() {
            self.drop_space = false;
            if self.unfinished[0] == b' ' {
                self.unfinished.remove(0);
            }
        }
        let whole = self.unfinished.len() - unfinished_length(&self.unfinished);
        let text = self.stops.push(&String::from_utf8_lossy(&self.unfinished[..whole]));
        self.unfinished.drain(..whole);
        Ok(text)
    }

    /// Whether a stop string has appeared.
    pub fn stopped(&self) -> bool {
        self.stops.stopped()
    }

    /// Returns the text that was held back. A character that was cut short becomes U+FFFD.
    pub fn finish(mut self) -> Result<String> {
        Ok(self.flush())
    }

    /// Like [`TextStream::finish`], for an owner that cannot give the stream up.
    pub fn flush(&mut self) -> String {
        let text = self.stops.push(&String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)));
        text + &self.stops.flush()
    }
}

/// How many of the last bytes could still become a character.
fn unfinished_length(bytes: &[u8]) -> usize {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    if str::from_utf8(tail).is_err_and(|error| error.error_len().is_none()) { tail.len() } else { 0 }
}
