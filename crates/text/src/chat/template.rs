//! Runs a Jinja chat template as transformers does.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow, bail, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};

use super::limits::{MAX_OUTPUT_BYTES, MAX_SOURCE_BYTES, MAX_STEPS};
use super::message::{ChatOptions, Message, Part};
use super::{nesting, python, tojson};
use crate::description::{DEFAULT_TEMPLATE, Description};

const NAME: &str = "chat template";

pub(super) struct Template<'a> {
    source: &'a str,
    bos: Option<&'a str>,
    environment: Environment<'static>,
    variables: BTreeMap<&'a str, Value>,
}

impl<'a> Template<'a> {
    pub fn new(description: &'a Description, options: &'a ChatOptions) -> Result<Template<'a>> {
        let source = source(description, options)?;
        let size = source.len();
        ensure!(size <= MAX_SOURCE_BYTES, "the chat template has {size} bytes; the limit is {MAX_SOURCE_BYTES}");
        let mut environment = environment(options.date.unwrap_or_else(|| jiff::ZonedDateTime::now().datetime()))?;
        let standard = without_generation_tags(&source.replace("\r\n", "\n").replace('\r', "\n"));
        let guarded = nesting::guarded(&standard, environment.syntax().clone())?;
        environment.add_template_owned(NAME, guarded).map_err(|error| anyhow!("invalid chat template: {error}"))?;

        let mut variables = BTreeMap::from([
            ("add_generation_prompt", Value::from(true)),
            ("tools", Value::from(())),
            ("documents", Value::from(())),
        ]);
        variables.extend(description.named_tokens.iter().map(|(name, text)| (name.as_str(), text.as_str().into())));
        variables.extend(options.variables.iter().map(|(name, value)| (name.as_str(), python::from_json(value))));
        Ok(Template { source, bos: description.chat_bos.as_deref(), environment, variables })
    }

    pub fn source(&self) -> &'a str {
        self.source
    }

    /// Some templates for images read every message as a list of parts, and would drop a string without a word.
    fn takes_only_lists(&self) -> bool {
        const PROBE: &str = "Xq7probe7qX";
        let writes =
            |lists| self.render_as(&[Message::new("user", PROBE)], lists).is_ok_and(|text| text.contains(PROBE));
        self.source.contains("image") && !writes(false) && writes(true)
    }

    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let prompt = match self.variables.get(ChatOptions::CONTINUE).is_some_and(Value::is_true) {
            true => self.render_unfinished(messages)?,
            false => self.render_as(messages, self.takes_only_lists())?,
        };
        Ok(match self.bos {
            Some(bos) => [bos, prompt.trim_start_matches(bos)].concat(),
            None => prompt,
        })
    }

    /// Cuts the prompt at a label after the last text, which also keeps a template from trimming that text's end.
    fn render_unfinished(&self, messages: &[Message]) -> Result<String> {
        const LABEL: &str = "Xq7end7qX";
        let mut messages = messages.to_vec();
        let Some(Part::Text(text)) = messages.last_mut().and_then(|message| message.content.last_mut()) else {
            bail!("a message that is to be continued must end with text")
        };
        text.push_str(LABEL);
        let mut prompt = self.render_as(&messages, self.takes_only_lists())?;
        prompt.truncate(prompt.rfind(LABEL).context("the chat template drops the message that is to be continued")?);
        Ok(prompt)
    }

    fn render_as(&self, messages: &[Message], lists: bool) -> Result<String> {
        ensure!(!messages.is_empty(), "a chat needs at least one message");
        let part = |part: &Part| match part {
            Part::Text(text) => Value::from_pairs([("type", "text"), ("text", text)]),
            Part::Image => Value::from_pairs([("type", "image")]),
        };
        let entry = |message: &Message| {
            let content = match lists || message.content.contains(&Part::Image) {
                true => message.content.iter().map(part).collect(),
                false => Value::from(Vec::from_iter(message.texts()).join("\n")),
            };
            let more = message.more.iter().map(|(name, value)| (name.as_str(), python::from_json(value)));
            let own = [("role", Value::from(&*message.role)), ("content", content)];
            Value::from_pairs(own.into_iter().chain(more))
        };
        let mut variables = self.variables.clone();
        variables.insert("messages", messages.iter().map(entry).collect());
        let template = self.environment.get_template(NAME)?;
        // MiniJinja panics on a few misuses, such as `loop.cycle()`.
        let rendered = catch_unwind(AssertUnwindSafe(|| template.render(Value::from_pairs(variables))));
        let rendered = rendered.ok().context("the chat template failed: it misuses a function or a filter")?;
        let prompt = rendered.map_err(|error| match error.kind() {
            ErrorKind::OutOfFuel => anyhow!("the chat template ran past its limit of {MAX_STEPS} steps"),
            _ => anyhow!("the chat template failed: {error}"),
        })?;
        let size = prompt.len();
        ensure!(size <= MAX_OUTPUT_BYTES, "the chat template wrote {size} bytes; the limit is {MAX_OUTPUT_BYTES}");
        Ok(prompt)
    }
}

pub(crate) fn source<'a>(description: &'a Description, options: &ChatOptions) -> Result<&'a str> {
    let templates = description.templates.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    ensure!(!templates.is_empty(), "the model has no chat template, so it takes only raw prompts");
    let has_tools = options.variables.get("tools").is_some_and(|tools| !tools.is_null());
    let chosen = templates.get("tool_use").filter(|_| has_tools).or(templates.get(DEFAULT_TEMPLATE));
    Ok(chosen.with_context(|| format!("none of the chat templates {:?} is the default", templates.keys()))?)
}

fn environment(now: jiff::civil::DateTime) -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(false);
    environment.set_fuel(Some(MAX_STEPS));
    python::install(&mut environment);
    nesting::install(&mut environment);
    environment.add_filter("tojson", tojson::filter);
    environment.add_function("raise_exception", |message: String| Err::<Value, Error>(python::error(message)));
    environment.add_function("strftime_now", move |format: &str| {
        jiff::fmt::strtime::format(format, now).map_err(|error| python::error(error.to_string()))
    });
    Ok(environment)
}

/// `{% generation %}` only marks the assistant's words for training. `with` is a block that likewise does nothing.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |piece: &str| {
        let tag = piece.split_once("%}").map(|(tag, _)| tag);
        match tag.map(|tag| tag.trim_matches(['-', '+']).trim()) {
            Some("generation" | "endgeneration") => piece.replacen("generation", "with", 1),
            _ => piece.to_owned(),
        }
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}
