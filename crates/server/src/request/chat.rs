//! Turns a chat into a prompt in which the template has dropped nothing.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use jiff::civil::DateTime;
use kerncast_syntax::{Reading, append_paragraph};
use kerncast_text::{ChatOptions, Message, Part};
use serde_json::{Map, Value};

use super::{Fields, ImageFile, Input, Tools};
use crate::{
    grammar::{Constraint, Format},
    server::Server,
};

/// Claude Code starts its system prompt with this, and with settings that change from one request to the next.
const STAMP: &str = "x-anthropic-billing-header:";

/// What a request says of thinking. The template decides the rest.
#[derive(Default)]
pub struct Thinking {
    pub is_wanted: Option<bool>,
    pub effort: Option<String>,
}

impl Thinking {
    /// As OpenAI has it.
    pub fn with_effort(effort: Option<String>) -> Self {
        let is_wanted = effort.as_ref().map(|effort| effort != "none");
        Self { is_wanted, effort: effort.filter(|effort| effort != "none") }
    }

    /// The variables for the template: the request's own, and those for thinking.
    pub fn variables(self, fields: &mut Fields) -> Result<Map<String, Value>> {
        let mut variables = match fields.value("chat_template_kwargs") {
            None => Map::new(),
            Some(Value::Object(variables)) => variables,
            Some(_) => bail!("chat_template_kwargs must be an object"),
        };
        for name in ["messages", ChatOptions::CONTINUE] {
            ensure!(!variables.contains_key(name), "chat_template_kwargs cannot replace {name}");
        }
        variables.extend(self.is_wanted.map(|is_wanted| (ChatOptions::THINKING.to_owned(), is_wanted.into())));
        variables.extend(self.effort.map(|effort| ("reasoning_effort".to_owned(), effort.into())));
        Ok(variables)
    }
}

pub struct Chat {
    pub messages: Vec<Message>,
    pub images: Vec<ImageFile>,
    pub tools: Tools,
    pub format: Option<Format>,
    pub variables: Map<String, Value>,
    /// Whether the answer goes on with the last message.
    pub continues: bool,
}

/// The text after a stamp, which is settings such as `a=b;`.
fn unstamped(text: &str) -> Option<&str> {
    let mut rest = text.strip_prefix(STAMP)?.trim_start();
    let is_setting = |setting: &str| setting.contains('=') && !setting.contains(char::is_whitespace);
    while let Some((_, after)) = rest.split_once(';').filter(|(setting, _)| is_setting(setting)) {
        rest = after.trim_start();
    }
    Some(rest)
}

/// A stamp means nothing to a model, and no prompt with one would ever be found in the prefix cache.
fn remove_stamps(messages: &mut Vec<Message>) {
    for message in messages.iter_mut().filter(|message| message.role == "system") {
        message.content.retain_mut(|part| {
            let Part::Text(text) = part else { return true };
            let Some(rest) = unstamped(text) else { return true };
            *text = rest.to_owned();
            !text.is_empty()
        });
    }
    messages.retain(|message| !message.content.is_empty());
}

/// The text of the message that an answer is to continue.
fn unfinished_text(messages: &[Message]) -> Result<String> {
    let last = messages.last().filter(|last| last.role == "assistant" && !last.more.contains_key("tool_calls"));
    let last = last.context("only a last message of the assistant's, with no tool calls, can be continued")?;
    let texts = last.content.iter().filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None });
    Ok(Vec::from_iter(texts).join("\n"))
}

struct Prompter<'a> {
    server: &'a Server,
    messages: Vec<Message>,
    options: ChatOptions,
}

impl Prompter<'_> {
    fn render(&self, messages: Vec<Message>) -> Result<String> {
        Ok(self.server.text.render_chat(&self.server.syntax.fit(messages), &self.options)?)
    }

    /// Gives whether the template presents them.
    fn offer(&mut self, tools: &[Value], now: DateTime) -> Result<bool> {
        let unoffered = self.server.syntax.variables(&[], now);
        let without = self.render(self.messages.clone()).ok();
        for (name, value) in self.server.syntax.variables(tools, now) {
            if unoffered.get(&name) != Some(&value) {
                let earlier = self.options.variables.insert(name.clone(), value);
                let is_free = earlier.as_ref() == unoffered.get(&name);
                ensure!(is_free, "tools and chat_template_kwargs.{name} are both given: give one");
            }
        }
        Ok(Some(self.render(self.messages.clone())?) != without)
    }

    /// For a template that presents no tools. Not every template takes a system message, so none is added.
    fn describe(&mut self, tools: &[Value]) {
        let mut paragraph = String::from("You have these functions:\n");
        for tool in tools {
            paragraph += &format!("{}\n", tool["function"]);
        }
        paragraph += r#"To call one, answer {"name": <its name>, "arguments": <its arguments>}."#;
        append_paragraph(&mut self.messages[0], &paragraph);
    }

    /// A template without a branch for system messages or for results skips them without a word.
    fn check_that_all_are_written(&self) -> Result<()> {
        const LABEL: &str = "Xq7label7qX";
        let mut labelled = self.messages.clone();
        for (index, message) in labelled.iter_mut().enumerate() {
            append_paragraph(message, &format!("{LABEL}{index}{LABEL}"));
        }
        let prompt = self.render(labelled)?;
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

impl Chat {
    pub fn into_input(self, server: &Server) -> Result<Input> {
        let Self { mut messages, images, tools, format, variables: given, continues } = self;
        remove_stamps(&mut messages);
        ensure!(!messages.is_empty(), "a chat needs at least one message");
        let is_constrained = tools.must_call || format.is_some();
        ensure!(
            !continues || !is_constrained,
            "a message that is continued can have no format, and be no demanded call"
        );
        let unfinished = continues.then(|| unfinished_text(&messages)).transpose()?;

        // One moment for all renderings, since they are compared.
        let now = jiff::ZonedDateTime::now().datetime();
        let mut variables = server.syntax.variables(&[], now);
        variables.extend(given);
        if continues {
            variables.insert(ChatOptions::CONTINUE.into(), true.into());
            variables.insert("add_generation_prompt".into(), false.into());
        }
        let mut options = ChatOptions { date: Some(now), variables };
        if is_constrained {
            options.think_only_if_asked();
        }
        let mut prompter = Prompter { server, messages, options };
        if !tools.shown.is_empty() {
            if !prompter.offer(&tools.shown, now)? {
                ensure!(
                    is_constrained,
                    "this model's chat template has no tools; only a tool_choice can make it call one"
                );
                prompter.describe(&tools.shown);
            }
            ensure!(
                is_constrained || server.syntax.calls.is_some(),
                "the syntax of this model's tool calls is unknown: demand a call with tool_choice, \
                 or describe the syntax to the server with --chat-syntax"
            );
        }
        let prompt = prompter.render(prompter.messages.clone())?;
        prompter.check_that_all_are_written()?;
        let tokens = server.text.encode_chat(&server.syntax.fit(prompter.messages), &prompter.options)?;

        let syntax = match is_constrained {
            true => Arc::new(server.syntax.constrained(prompter.options.is_asked_to_think())),
            false => server.syntax.clone(),
        };
        let begun = unfinished.unwrap_or_else(|| syntax.left_open(&prompt).into());
        let reading = Reading { syntax, tools: tools.callable.into(), begun, streams_arguments: false };
        let constraint = is_constrained.then(|| Constraint { format: format.filter(|_| !tools.must_call) });
        Ok(Input { prompts: vec![tokens], images, reading, continues, constraint })
    }
}
