//! Turns tokens into the parts of an answer, and says when that has ended.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use kerncast_syntax::{Part, Reader, Thought};
use kerncast_text::{Stops, TextStream};

/// The control tokens that the reader of an answer is given the text of.
pub type SilentTokens = Arc<BTreeMap<u32, String>>;

pub struct AnswerStream {
    text: TextStream,
    reader: Reader,
    silent_tokens: SilentTokens,
    /// They match in content only.
    pub stops: Stops,
    pub ends_at_a_call: bool,
    has_called: bool,
}

impl AnswerStream {
    pub fn new(text: TextStream, reader: Reader, silent_tokens: SilentTokens) -> Self {
        Self { text, reader, silent_tokens, stops: Stops::new(&[]), ends_at_a_call: false, has_called: false }
    }

    pub fn has_stopped(&self) -> bool {
        self.stops.stopped() || (self.ends_at_a_call && self.has_called)
    }

    pub fn has_called(&self) -> bool {
        self.has_called
    }

    pub fn open_thought(&self) -> Option<&Thought> {
        self.reader.open_thought()
    }

    pub fn push(&mut self, token: u32) -> Result<Vec<Part>> {
        let mut text = self.text.push(token)?;
        text.extend(self.silent_tokens.get(&token).map(String::as_str));
        let parts = self.reader.push(&text);
        Ok(self.until_stopped(parts))
    }

    /// What was held back. `is_cut` says that the model had more to say.
    pub fn finish(&mut self, is_cut: bool) -> Vec<Part> {
        let mut parts = self.reader.push(&self.text.flush());
        parts.extend(self.reader.finish(is_cut));
        let mut parts = self.until_stopped(parts);
        parts.extend(content(self.stops.flush()));
        parts
    }

    fn until_stopped(&mut self, parts: Vec<Part>) -> Vec<Part> {
        let mut passed = Vec::new();
        for part in parts {
            match part {
                _ if self.has_stopped() => break,
                Part::Content(text) => passed.extend(content(self.stops.push(&text))),
                _ => {
                    passed.extend(content(self.stops.flush()));
                    self.has_called |= part == Part::CallEnd;
                    passed.push(part);
                }
            }
        }
        passed
    }
}

fn content(text: String) -> Option<Part> {
    (!text.is_empty()).then_some(Part::Content(text))
}
