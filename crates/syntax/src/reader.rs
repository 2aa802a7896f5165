//! Splits an answer, as it streams, into reasoning, content and tool calls.

use std::{pin::Pin, sync::Arc};

use serde_json::Value;

use crate::{
    Part, Syntax, Thought,
    answer::Answer,
    cursor::{Channel, Cursor, End, advance},
};

/// How to read the answers to one prompt. By default everything is content.
#[derive(Clone, Default)]
pub struct Reading {
    pub syntax: Arc<Syntax>,
    /// Those that may be called, in OpenAI's format.
    pub tools: Arc<[Value]>,
    /// What the prompt has of the answer: see [`Syntax::left_open`]. It is read, and not given out.
    pub begun: String,
    /// Whether a call is given out while it is written. If not, one that cannot be read is only content.
    pub streams_arguments: bool,
}

pub struct Reader {
    syntax: Arc<Syntax>,
    channel: Channel,
    /// `None` once it has read everything.
    parser: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Reader {
    pub fn new(reading: Reading) -> Self {
        let channel = Channel::default();
        let cursor = Cursor::new(channel.clone(), reading.begun.clone());
        let syntax = reading.syntax.clone();
        let parser = Box::pin(async move { Answer::new(cursor, &reading).read().await });
        let mut reader = Self { syntax, channel, parser: Some(parser) };
        reader.run();
        reader
    }

    fn run(&mut self) {
        self.parser.take_if(|parser| advance(parser).is_some());
    }

    /// Gives the parts that are now certain. They do not depend on how the text is cut into pieces.
    pub fn push(&mut self, text: &str) -> Vec<Part> {
        self.channel.lock().incoming.push_str(text);
        self.run();
        std::mem::take(&mut self.channel.lock().parts)
    }

    /// What was held back. `is_cut` says that the model had more to say.
    pub fn finish(&mut self, is_cut: bool) -> Vec<Part> {
        self.channel.lock().end = Some(if is_cut { End::Cut } else { End::Whole });
        self.push("")
    }

    /// The thought that the text so far has opened and not closed.
    pub fn open_thought(&self) -> Option<&Thought> {
        self.channel.lock().thought.map(|index| &self.syntax.thoughts[index])
    }
}
