//! Splits a chat answer, as it streams, into reasoning, content and tool calls.

use serde_json::Value;

use crate::tool_calls::{self, ToolCall};

/// What opens and closes each.
const THOUGHTS: [(&str, &str); 2] = [("<think>", "</think>"), ("<|channel>thought", "<channel|>")];
const CALLS: [(&str, &str); 3] =
    [("<tool_call>", "</tool_call>"), ("<|tool_call>", "<tool_call|>"), ("<TOOLCALL>", "</TOOLCALL>")];

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Reasoning(String),
    Content(String),
    Call(ToolCall),
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Nothing but white space yet.
    Start,
    Thought(&'static str),
    /// The same, after a thought.
    Resumed,
    Content,
    Call(&'static str, &'static str),
    /// The answer starts like JSON, and may be a call with no marks around it.
    Bare,
    /// Everything is content.
    Plain,
}

pub struct Splitter {
    place: Place,
    tools: Vec<Value>,
    /// What may yet turn out to be something else.
    held: String,
    /// White space is dropped until the next other character.
    trims: bool,
}

/// Where the end of `text` starts that is white space, then perhaps the start of a mark.
fn uncertain_from(text: &str, marks: &[&str]) -> usize {
    let begun = marks.iter().flat_map(|mark| (1..mark.len()).filter(|&length| text.ends_with(&mark[..length])));
    text[..text.len() - begun.max().unwrap_or(0)].trim_end().len()
}

impl Splitter {
    /// A `prompt` may have opened a thought already.
    pub fn new(prompt: &str, tools: Vec<Value>) -> Self {
        let open = THOUGHTS.iter().find(|(opening, _)| prompt.trim_end().ends_with(opening));
        let place = open.map_or(Place::Start, |(_, closing)| Place::Thought(closing));
        Self { place, tools, held: String::new(), trims: open.is_some() }
    }

    pub fn plain() -> Self {
        Self { place: Place::Plain, ..Self::new("", Vec::new()) }
    }

    pub fn push(&mut self, text: &str) -> Vec<Part> {
        self.held.push_str(text);
        let mut parts = Vec::new();
        while self.advance(&mut parts) {}
        parts.retain(|part| !matches!(part, Part::Content(text) | Part::Reasoning(text) if text.is_empty()));
        parts
    }

    /// What was held back. A call that cannot be read is content, so nothing is lost.
    pub fn finish(&mut self) -> Vec<Part> {
        let rest = std::mem::take(&mut self.held);
        match self.place {
            Place::Bare => self.calls_or_content(&rest, "", ""),
            Place::Call(opening, _) => self.calls_or_content(&rest, opening, ""),
            _ if rest.is_empty() => Vec::new(),
            Place::Thought(_) => vec![Part::Reasoning(rest)],
            _ => vec![Part::Content(rest)],
        }
    }

    fn calls_or_content(&self, body: &str, opening: &str, closing: &str) -> Vec<Part> {
        let calls = tool_calls::parse(body, &self.tools).map(|calls| calls.into_iter().map(Part::Call).collect());
        calls.unwrap_or_else(|| vec![Part::Content([opening, body, closing].concat())])
    }

    fn take(&mut self, bytes: usize) -> String {
        self.held.drain(..bytes).collect()
    }

    /// Gives the text before `mark`, and moves past both, if it has come.
    fn up_to(&mut self, mark: &str, next: Place) -> Option<String> {
        let before = self.take(self.held.find(mark)?);
        self.take(mark.len());
        (self.place, self.trims) = (next, !matches!(next, Place::Call(..)));
        Some(before)
    }

    /// Whether it has moved to another place.
    fn advance(&mut self, parts: &mut Vec<Part>) -> bool {
        if self.trims {
            self.take(self.held.len() - self.held.trim_start().len());
            self.trims = self.held.is_empty();
        }
        let before = self.place;
        match self.place {
            Place::Start | Place::Resumed => self.begin(),
            Place::Thought(closing) => {
                let whole = self.up_to(closing, Place::Resumed).map(|thought| thought.trim_end().to_owned());
                parts.push(Part::Reasoning(whole.unwrap_or_else(|| self.take(uncertain_from(&self.held, &[closing])))));
            }
            Place::Content => {
                let openings =
                    CALLS.iter().filter_map(|&(opening, closing)| Some((self.held.find(opening)?, opening, closing)));
                let whole =
                    openings.min().and_then(|(_, opening, closing)| self.up_to(opening, Place::Call(opening, closing)));
                let marks = CALLS.map(|(opening, _)| opening);
                let whole = whole.map(|content| content.trim_end().to_owned());
                parts.push(Part::Content(whole.unwrap_or_else(|| self.take(uncertain_from(&self.held, &marks)))));
            }
            Place::Call(opening, closing) => {
                let body = self.up_to(closing, Place::Content);
                parts.extend(body.into_iter().flat_map(|body| self.calls_or_content(&body, opening, closing)));
            }
            Place::Plain => parts.push(Part::Content(std::mem::take(&mut self.held))),
            Place::Bare => {}
        }
        self.place != before
    }

    fn begin(&mut self) {
        let (start, thoughts) = (self.held.trim_start(), if self.place == Place::Start { &THOUGHTS[..] } else { &[] });
        if let Some((opening, closing)) = thoughts.iter().find(|(opening, _)| start.starts_with(opening)) {
            self.up_to(opening, Place::Thought(closing));
        } else if !start.is_empty() && !thoughts.iter().any(|(opening, _)| opening.starts_with(start)) {
            self.place = match (self.tools.is_empty(), start.starts_with(['{', '['])) {
                (true, _) => Place::Plain,
                (_, true) => Place::Bare,
                _ => Place::Content,
            };
        }
    }
}
