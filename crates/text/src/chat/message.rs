//! What a chat template is given.

use std::slice;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Text(String),
    /// The template writes a placeholder for it.
    Image,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub role: String,
    pub content: Vec<Part>,
    /// More fields for the template, such as `tool_calls`. Like the content, they stay text.
    pub more: Map<String, Value>,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self::with_images(role, 0, content)
    }

    /// The images come first.
    pub fn with_images(role: &str, images: usize, text: &str) -> Self {
        let content = [vec![Part::Image; images], vec![Part::Text(text.into())]].concat();
        Self { role: role.into(), content, more: Default::default() }
    }

    /// As transformers spells a message. Also gives the `path` of each of its images.
    pub fn from_json(given: &Value) -> Result<(Self, Vec<&str>)> {
        let role = given["role"].as_str().context("it has no role")?.to_owned();
        let mut content = Vec::new();
        let mut images = Vec::new();
        let parts = match &given["content"] {
            Value::Array(parts) => &parts[..],
            Value::Null => {
                content.push(Part::Text(String::new()));
                &[]
            }
            one => slice::from_ref(one),
        };
        for part in parts {
            match (part.as_str().or(part["text"].as_str()), part["path"].as_str()) {
                (Some(text), _) => content.push(Part::Text(text.to_owned())),
                (_, Some(path)) => {
                    images.push(path);
                    content.push(Part::Image);
                }
                _ => bail!("its content is neither text nor an image with a path"),
            }
        }
        Ok((Self { role, content, more: Self::more_fields(given)? }, images))
    }

    /// What a message in OpenAI's format has for [`Message::more`].
    pub fn more_fields(given: &Value) -> Result<Map<String, Value>> {
        let mut more = Map::new();
        for name in ["name", "tool_call_id", "reasoning_content"].into_iter().filter(|name| !given[name].is_null()) {
            ensure!(given[name].is_string(), "{name} must be a string");
            more.insert(name.into(), given[name].clone());
        }
        let calls: Option<Vec<Value>> = serde_json::from_value(given["tool_calls"].clone()).context("tool_calls")?;
        let mut calls = calls.unwrap_or_default();
        // The API holds arguments as a JSON string, and templates as an object.
        for call in &mut calls {
            let arguments = call.pointer_mut("/function/arguments").context("a tool call needs function.arguments")?;
            if let Some(text) = arguments.as_str() {
                *arguments = serde_json::from_str(if text.is_empty() { "{}" } else { text })
                    .map_err(|error| anyhow!("a tool call's arguments are not JSON: {error}"))?;
            }
        }
        more.extend((!calls.is_empty()).then(|| ("tool_calls".into(), calls.into())));
        Ok(more)
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        self.content.iter().filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None })
    }
}

#[derive(Clone, Debug, Default)]
pub struct ChatOptions {
    /// What `strftime_now` reports; the local time if `None`.
    pub date: Option<jiff::civil::DateTime>,
    /// More variables for the template, such as `enable_thinking` or `tools`. Like a message, they cannot write
    /// a control token.
    pub variables: Map<String, Value>,
}

impl ChatOptions {
    /// If this variable is true, the prompt ends with the text of the last message, which the model then continues.
    pub const CONTINUE: &str = "continue_final_message";
    /// The variable that turns thinking on or off.
    pub const THINKING: &str = "enable_thinking";

    pub fn is_asked_to_think(&self) -> bool {
        self.variables.get(Self::THINKING) == Some(&Value::Bool(true))
    }

    /// For an answer under a constraint, which leaves room for a thought only if one is asked for.
    pub fn think_only_if_asked(&mut self) {
        self.variables.insert(Self::THINKING.into(), self.is_asked_to_think().into());
    }
}
