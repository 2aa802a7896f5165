//! Turns a chat into a prompt in which the template has dropped nothing.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use kerncast_text::{ChatOptions, Message, Part, Text};
use serde_json::{Map, Value};

use super::{endpoint::Input, fields::Fields, json::JsonReader, messages::MessageReader, tools::Tools};
use crate::{
    answer::Splitter,
    grammar::{Constraint, Format, Thought},
    marks,
    server::Server,
};

const THINKING: &str = "enable_thinking";
/// The names under which templates look for tools.
const TOOL_VARIABLES: [&str; 2] = ["tools", "xml_tools"];

struct Chat<'a> {
    text: &'a Text,
    messages: Vec<Message>,
    options: ChatOptions,
}

/// Adds a paragraph to the last text of a message.
fn append(message: &mut Message, paragraph: &str) {
    match message.content.last_mut() {
        Some(Part::Text(text)) if text.is_empty() => text.push_str(paragraph),
        Some(Part::Text(text)) => text.extend(["\n\n", paragraph]),
        _ => message.content.push(Part::Text(paragraph.into())),
    }
}

impl Chat<'_> {
    fn render(&self) -> Result<String> {
        Ok(self.text.render_chat(&self.messages, &self.options)?)
    }

    /// Gives whether the template presents them.
    fn offer(&mut self, tools: &[Value]) -> Result<bool> {
        let without = self.render().ok();
        for name in TOOL_VARIABLES {
            let earlier = self.options.variables.insert(name.into(), tools.into());
            ensure!(earlier.is_none(), "tools and chat_template_kwargs.{name} are both given: give one");
            if Some(self.render()?) != without {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For a template that presents no tools. Not every template takes a system message, so none is added.
    fn describe(&mut self, tools: &[Value]) {
        let mut paragraph = String::from("You have these functions:\n");
        for tool in tools {
            paragraph += &format!("{}\n", tool["function"]);
        }
        paragraph += r#"To call one, answer {"name": <its name>, "arguments": <its arguments>}."#;
        append(&mut self.messages[0], &paragraph);
    }

    /// Some templates teach calls, but expect to find earlier ones in the content, as the model wrote them.
    fn spell_out_unwritten_calls(&mut self) -> Result<()> {
        if !self.messages.iter().any(|message| message.more.contains_key("tool_calls")) {
            return Ok(());
        }
        let prompt = self.render()?;
        let mut messages = self.messages.clone();
        let calls: Vec<_> = messages.iter_mut().map(|message| message.more.shift_remove("tool_calls")).collect();
        if self.text.render_chat(&messages, &self.options).ok().as_ref() != Some(&prompt) {
            return Ok(());
        }
        let taught = marks::CALLS.iter().find(|marks| marks.holds_json && prompt.contains(marks.opening));
        let spelled = |call: &Value| {
            let function = &call["function"];
            let json = format!(r#"{{"name": {}, "arguments": {}}}"#, function["name"], function["arguments"]);
            match taught {
                Some(marks) => format!("{}\n{json}\n{}", marks.opening, marks.closing.unwrap_or_default()),
                None => json,
            }
        };
        for (message, calls) in messages.iter_mut().zip(calls) {
            if let Some(Value::Array(calls)) = calls {
                append(message, &Vec::from_iter(calls.iter().map(spelled)).join("\n"));
            }
        }
        self.messages = messages;
        Ok(())
    }

    /// A template without a branch for system messages or for results skips them without a word.
    fn check_that_all_are_written(&self) -> Result<()> {
        const LABEL: &str = "Xq7label7qX";
        let mut labelled = self.messages.clone();
        for (index, message) in labelled.iter_mut().enumerate() {
            append(message, &format!("{LABEL}{index}{LABEL}"));
        }
        let prompt = self.text.render_chat(&labelled, &self.options)?;
        let written: BTreeSet<usize> = prompt.split(LABEL).filter_map(|piece| piece.parse().ok()).collect();
        let is_dropped = |(index, message): &(usize, &Message)| {
            matches!(message.role.as_str(), "system" | "tool") && !written.contains(index)
        };
        // If none is found, the template respells its text.
        if let Some((index, Message { role, .. })) = self.messages.iter().enumerate().find(is_dropped)
            && !written.is_empty()
        {
            bail!("this model's chat template would drop messages[{index}]: it takes no {role} message there");
        }
        Ok(())
    }
}

fn variables(fields: &mut Fields) -> Result<Map<String, Value>> {
    let mut variables = match fields.value("chat_template_kwargs") {
        None => Map::new(),
        Some(Value::Object(variables)) => variables,
        Some(_) => bail!("chat_template_kwargs must be an object"),
    };
    ensure!(!variables.contains_key("messages"), "chat_template_kwargs cannot replace messages");
    if let Some(effort) = fields.get::<String>("reasoning_effort")? {
        variables.insert(THINKING.into(), (effort != "none").into());
        if effort != "none" {
            variables.insert("reasoning_effort".into(), effort.into());
        }
    }
    Ok(variables)
}

pub fn read(server: &Server, fields: &mut Fields, json: &mut JsonReader, format: Option<Format>) -> Result<Input> {
    let image_obstacle = server.model.compilation.lowered.model.image_obstacle.as_deref();
    let mut reader =
        MessageReader { json, takes_images: server.model.vision().is_some(), image_obstacle, images: Vec::new() };
    let messages = fields.list("messages")?.into_iter().map(|(path, message)| reader.message(&path, message));
    let messages = messages.collect::<Result<Vec<_>>>()?;
    ensure!(!messages.is_empty(), "messages needs at least one message");
    let tools = Tools::read(fields)?;
    let mut variables = variables(fields)?;

    let is_constrained = tools.must_call || format.is_some();
    let is_asked_to_think = variables.get(THINKING) == Some(&Value::Bool(true));
    if is_constrained && !is_asked_to_think {
        variables.insert(THINKING.into(), false.into());
    }
    // One moment for all renderings, since they are compared.
    let date = Some(jiff::ZonedDateTime::now().datetime());
    let mut chat = Chat { text: &server.text, messages, options: ChatOptions { date, variables } };
    if !tools.shown.is_empty() && !chat.offer(&tools.shown)? {
        ensure!(is_constrained, "this model's chat template has no tools; only a tool_choice can make it call one");
        chat.describe(&tools.shown);
    }
    chat.spell_out_unwritten_calls()?;
    let prompt = chat.render()?;
    chat.check_that_all_are_written()?;

    let mut constraint = None;
    let splitter = if is_constrained {
        let thought = match marks::open_thought(&prompt) {
            _ if !is_asked_to_think => Thought::None,
            Some(marks) => Thought::Open(marks),
            None => Thought::Optional,
        };
        let format = format.filter(|_| !tools.must_call);
        constraint = Some(Constraint { thought, format, tools: tools.callable.clone() });
        Splitter::constrained(thought, tools.callable)
    } else {
        Splitter::new(&prompt, tools.callable)
    };
    let tokens = server.text.encode_chat(&chat.messages, &chat.options)?;
    Ok(Input { tokens, images: reader.images, splitter, constraint })
}
