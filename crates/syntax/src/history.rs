//! Gives a template the tools, and earlier thoughts and calls, in the form that it takes.

use jiff::civil::DateTime;
use kerncast_text::{Message, Part};
use serde_json::{Map, Value};

use crate::{
    Syntax,
    constrained::object_form,
    description::{Form, Variable},
    pattern::{self, Piece},
};

const CALLS: &str = "tool_calls";
const THOUGHT: &str = "reasoning_content";

/// What a template needs before it writes earlier calls. Trying it out tells.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Habits {
    /// It writes none, or fails on them. They go into the content, as the model wrote them.
    pub skips_calls: bool,
    pub arguments_as_text: bool,
    /// It writes the calls only of a message whose content is null.
    pub null_content: bool,
    /// It writes one call of a message, or fails on more.
    pub single_calls: bool,
}

/// Adds a paragraph to the last text of a message.
pub fn append_paragraph(message: &mut Message, paragraph: &str) {
    match message.content.last_mut() {
        Some(Part::Text(text)) if text.is_empty() => text.push_str(paragraph),
        Some(Part::Text(text)) => text.extend(["\n\n", paragraph]),
        _ => message.content.push(Part::Text(paragraph.into())),
    }
}

fn write_arguments(form: &Form, arguments: &Value) -> String {
    let (Some(pattern), Value::Object(arguments)) = (form.argument.last(), arguments) else {
        return arguments.to_string();
    };
    let write = |(key, value): (&String, &Value)| {
        pattern::write(&pattern.pieces, |piece| match (piece, value) {
            (Piece::Key, _) => key.clone(),
            (Piece::Text | Piece::String, Value::String(text)) => text.clone(),
            _ => value.to_string(),
        })
    };
    Vec::from_iter(arguments.iter().map(write)).join(&form.argument_separator)
}

fn write_calls(form: &Form, calls: &[Value]) -> String {
    let write = |call: &Value| {
        let (name, arguments) = (&call["function"]["name"], &call["function"]["arguments"]);
        pattern::write(&form.call.pieces, |piece| match piece {
            Piece::Name => name.as_str().unwrap_or_default().into(),
            Piece::Object => format!(r#"{{"name": {name}, "arguments": {arguments}}}"#),
            _ => write_arguments(form, arguments),
        })
    };
    format!("{}{}{}", form.opening, Vec::from_iter(calls.iter().map(write)).join(&form.separator), form.closing)
}

/// Gives each call a message of its own, just before its result.
fn with_single_calls(messages: Vec<Message>) -> Vec<Message> {
    let alone = |call: Value| Message {
        more: Map::from_iter([(CALLS.to_owned(), Value::Array(vec![call]))]),
        ..Message::new("assistant", "")
    };
    let mut split = Vec::new();
    let mut messages = messages.into_iter().peekable();
    while let Some(mut message) = messages.next() {
        let Some(Value::Array(calls)) = message.more.get_mut(CALLS) else {
            split.push(message);
            continue;
        };
        let mut unanswered = std::mem::take(calls);
        let mut turns = Vec::new();
        while let Some(result) = messages.next_if(|next| next.role == "tool" && !unanswered.is_empty()) {
            let index = unanswered.iter().position(|call| call.get("id") == result.more.get("tool_call_id"));
            turns.extend([alone(unanswered.remove(index.unwrap_or(0))), result]);
        }
        turns.extend(unanswered.into_iter().map(alone));
        // The first keeps the thought and the content.
        if let Some(first) = turns.first_mut() {
            message.more.append(&mut first.more);
            *first = message;
        }
        split.extend(turns);
    }
    split
}

impl Syntax {
    /// The variables for the template. With no tools, there is no `tools`.
    pub fn variables(&self, tools: &[Value], now: DateTime) -> Map<String, Value> {
        let mut variables = Map::new();
        for (name, variable) in self.variables.iter().chain([(&"tools".to_owned(), &Variable::Tools)]) {
            let value = match variable {
                Variable::Tools if tools.is_empty() => continue,
                Variable::Tools => tools.into(),
                Variable::ToolsAsText => format!("{:#}", Value::from(tools)).into(),
                Variable::Date => now.strftime("%b %d %Y").to_string().into(),
            };
            variables.insert(name.clone(), value);
        }
        variables
    }

    /// The messages are as OpenAI has them, but with each call's arguments as an object.
    pub fn fit(&self, mut messages: Vec<Message>) -> Vec<Message> {
        if self.habits.single_calls {
            messages = with_single_calls(messages);
        }
        for message in &mut messages {
            self.fit_thought(message);
            self.fit_calls(message);
        }
        messages
    }

    /// A template with a field of its own takes only one text beside a call.
    fn fit_thought(&self, message: &mut Message) {
        let (Some(field), Some(Value::String(thought))) = (&self.thought_field, message.more.get(THOUGHT)) else {
            return;
        };
        let mut thought = thought.clone();
        if message.more.contains_key(CALLS) {
            for part in &mut message.content {
                if let Part::Text(text) = part
                    && !text.is_empty()
                {
                    thought.extend(["\n\n", &std::mem::take(text)]);
                }
            }
        }
        message.more.insert(field.clone(), thought.into());
    }

    fn fit_calls(&self, message: &mut Message) {
        let Some(Value::Array(calls)) = message.more.get_mut(CALLS) else { return };
        if self.habits.skips_calls {
            let written = write_calls(self.forms.first().unwrap_or(&object_form("")), calls);
            message.more.shift_remove(CALLS);
            return append_paragraph(message, &written);
        }
        if self.habits.arguments_as_text {
            for arguments in calls.iter_mut().filter_map(|call| call.pointer_mut("/function/arguments")) {
                *arguments = arguments.to_string().into();
            }
        }
        if self.habits.null_content {
            message.more.insert("content".into(), Value::Null);
        }
    }
}
