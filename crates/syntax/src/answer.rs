//! Reads a whole answer: its thoughts, its content and its runs of calls.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    Part, Reading, Syntax, Thought,
    calls::{CallReader, eat_mark},
    cursor::Cursor,
    description::Form,
    literal::Sink,
};

#[derive(PartialEq)]
struct Call {
    name: String,
    arguments: String,
}

pub struct Answer<'a> {
    cursor: Cursor,
    syntax: &'a Syntax,
    tools: Arc<[Value]>,
    streams_arguments: bool,
    /// The text before this place has been given out or dropped, or was in the prompt.
    settled: usize,
    /// Where the latest call that could not be read gave out. Nothing before that is tried again.
    broken_until: usize,
    /// The calls that ended a thought. A model that repeats one after it still means one call.
    early_calls: Vec<Call>,
}

impl<'a> Answer<'a> {
    pub fn new(cursor: Cursor, reading: &'a Reading) -> Self {
        Self {
            settled: cursor.text.len(),
            cursor,
            syntax: &reading.syntax,
            tools: reading.tools.clone(),
            streams_arguments: reading.streams_arguments,
            broken_until: 0,
            early_calls: Vec::new(),
        }
    }

    /// Gives out the text up to the cursor.
    fn emit(&mut self, part: fn(String) -> Part) {
        if self.settled < self.cursor.at {
            self.cursor.channel.emit(part(self.cursor.text[self.settled..self.cursor.at].into()));
            self.settled = self.cursor.at;
        }
    }

    /// Drops the text up to the cursor, and the white space after it.
    async fn drop_marks(&mut self) {
        self.cursor.skip_space().await;
        self.settled = self.settled.max(self.cursor.at);
    }

    fn emit_call(&self, call: &Call) {
        let parts = [Part::CallStart(call.name.clone()), Part::Arguments(call.arguments.clone()), Part::CallEnd];
        parts.into_iter().for_each(|part| self.cursor.channel.emit(part));
    }

    pub async fn read(mut self) {
        let syntax = self.syntax;
        let may_call = !self.tools.is_empty() && syntax.forms.iter().any(|form| !form.only_first);
        let has_inner_marks =
            may_call || !syntax.ignored.is_empty() || syntax.thoughts.iter().any(|thought| thought.anywhere);
        let mut is_first = true;
        let mut may_think = true;
        loop {
            // White space is held while a mark may follow it.
            if has_inner_marks || is_first && !syntax.is_plain() {
                self.cursor.skip_space().await;
            }
            if let Some(index) = self.opens_thought(may_think).await {
                self.cursor.channel.lock().thought = Some(index);
                self.think(&syntax.thoughts[index]).await;
                self.cursor.channel.lock().thought = None;
                self.drop_marks().await;
                may_think = false;
            } else if self.calls(is_first, None).await || self.ignored().await {
                self.drop_marks().await;
            } else {
                let has_more = self.cursor.next().await.is_some();
                self.emit(Part::Content);
                if !has_more {
                    return;
                }
                is_first = false;
                may_think = false;
            }
        }
    }

    async fn opens_thought(&mut self, is_start: bool) -> Option<usize> {
        for (index, thought) in self.syntax.thoughts.iter().enumerate() {
            if (is_start || thought.anywhere) && self.cursor.eat(&thought.opening).await {
                return Some(index);
            }
        }
        None
    }

    async fn ignored(&mut self) -> bool {
        let start = self.cursor.at;
        'patterns: for pattern in &self.syntax.ignored {
            for index in 0..pattern.pieces.len() {
                if eat_mark(&mut self.cursor, pattern, index).await.is_none() {
                    self.cursor.at = start;
                    continue 'patterns;
                }
            }
            return true;
        }
        false
    }

    /// Takes a run of calls, if one starts here. They go to `held` if there is that, and else are given out.
    async fn calls(&mut self, is_first: bool, mut held: Option<&mut Vec<Call>>) -> bool {
        if self.tools.is_empty() || self.cursor.at < self.broken_until {
            return false;
        }
        for form in self.syntax.forms.iter().filter(|form| is_first || !form.only_first) {
            let mut resumption = self.cursor.at;
            if !self.cursor.eat_words(&form.opening).await {
                continue;
            }
            let mut has_called = false;
            while self.call(form, held.as_deref_mut()).await {
                has_called = true;
                self.cursor.eat_words(&form.separator).await;
                resumption = self.cursor.at;
            }
            self.cursor.at = resumption;
            if has_called {
                self.cursor.eat_optional(&form.closing).await;
                return true;
            }
            if self.cursor.at < self.broken_until {
                break;
            }
        }
        false
    }

    async fn call(&mut self, form: &Form, held: Option<&mut Vec<Call>>) -> bool {
        let streams = self.streams_arguments && held.is_none() && self.early_calls.is_empty();
        let mut sink = Sink::streaming_to(streams.then(|| self.cursor.channel.clone()));
        let mut reader = CallReader { cursor: &mut self.cursor, form, tools: &self.tools, sink: &mut sink };
        if reader.read().await.is_none() {
            if sink.json.len() > 1 {
                self.broken_until = self.cursor.at;
            }
            // The client has what there is of a call that met the limit. Any other follows as content.
            if sink.has_sent() && self.cursor.peek().await.is_none() && self.cursor.is_cut() {
                self.settled = self.cursor.at;
            }
            return false;
        }
        let has_sent = sink.has_sent();
        let call = Call { name: sink.name.unwrap_or_default(), arguments: sink.json };
        match (held, self.early_calls.iter().position(|early| *early == call)) {
            (Some(held), _) => held.push(call),
            (None, Some(repeated)) => drop(self.early_calls.remove(repeated)),
            (None, None) if has_sent => self.cursor.channel.emit(Part::CallEnd),
            (None, None) => self.emit_call(&call),
        }
        self.cursor.eat_optional(form.call.literal(form.call.pieces.len() - 1)).await;
        true
    }

    /// Models forget to close a thought before a call, but they also draft calls in it. So a call counts only if the
    /// thought ends with it, or is never closed.
    async fn think(&mut self, thought: &Thought) {
        self.cursor.fence = Some(thought.closing.clone());
        self.drop_marks().await;
        let mut thought_end = None;
        loop {
            self.cursor.skip_space().await;
            let mut calls = Vec::new();
            while self.calls(false, Some(&mut calls)).await {
                self.cursor.skip_space().await;
            }
            if calls.is_empty() {
                if self.cursor.next().await.is_none() {
                    break;
                }
            } else if self.do_calls_count(thought, &mut thought_end).await {
                calls.iter().for_each(|call| self.emit_call(call));
                self.early_calls = calls;
                break;
            } else {
                self.cursor.at = self.cursor.text[..self.cursor.at].trim_end().len();
            }
            self.emit(Part::Reasoning);
        }
        self.cursor.fence = None;
        self.cursor.eat(&thought.closing).await;
    }

    /// For calls that end at the cursor. `end` remembers where the thought ends, and whether with its mark.
    async fn do_calls_count(&mut self, thought: &Thought, end: &mut Option<(usize, bool)>) -> bool {
        let here = self.cursor.at;
        if end.is_none() {
            while self.cursor.next().await.is_some() {}
            *end = Some((self.cursor.at, self.cursor.sees(&thought.closing).await));
            self.cursor.at = here;
        }
        match *end {
            Some((closed_at, true)) => closed_at == here,
            _ => !self.cursor.is_cut(),
        }
    }
}
