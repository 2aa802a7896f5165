//! Gathers the items or blocks of an API into the messages that a chat template takes.

use kerncast_text::{Message, Part};
use serde_json::{Map, Value};

/// What one side says in a row is one message, since many templates insist that the sides take turns.
#[derive(Default)]
pub struct Conversation {
    messages: Vec<Message>,
}

impl Conversation {
    fn turn(&mut self, role: &str) -> &mut Message {
        if self.messages.last().is_none_or(|last| last.role != role) {
            self.messages.push(Message { role: role.into(), content: Vec::new(), more: Map::new() });
        }
        self.messages.last_mut().expect("there is one")
    }

    /// A system message after the start becomes the user's. Templates refuse it there, or move it to the start, where
    /// it would defeat the prefix cache.
    pub fn say(&mut self, role: &str, part: Part) {
        let has_begun = self.messages.last().is_some_and(|last| last.role != "system");
        if part != Part::Text(String::new()) {
            self.turn(if role == "system" && has_begun { "user" } else { role }).content.push(part);
        }
    }

    pub fn think(&mut self, thought: &str) {
        match self.turn("assistant").more.entry("reasoning_content").or_insert(Value::Null) {
            Value::String(earlier) => earlier.extend(["\n", thought]),
            none => *none = thought.into(),
        }
    }

    pub fn call(&mut self, call: Value) {
        match self.turn("assistant").more.entry("tool_calls").or_insert(Value::Null) {
            Value::Array(calls) => calls.push(call),
            none => *none = vec![call].into(),
        }
    }

    pub fn result(&mut self, call_id: String, content: Vec<Part>) {
        let more = Map::from_iter([("tool_call_id".to_owned(), call_id.into())]);
        self.messages.push(Message { role: "tool".into(), content, more });
    }

    pub fn into_messages(mut self) -> Vec<Message> {
        for message in self.messages.iter_mut().filter(|message| message.content.is_empty()) {
            message.content.push(Part::Text(String::new()));
        }
        self.messages
    }
}
