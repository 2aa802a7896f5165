//! What OpenAI's completions and chat completions share: their limits, and a reply that is a list of choices.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, ensure};
use axum::response::sse;
use kerncast_syntax::Part;
use kerncast_text::Text;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Identity, Writer, logprobs::Listing};
use crate::{
    error::ApiError,
    job::{Finish, Usage},
    reply::Progress,
    request::{self, Fields, Wishes},
    server::Server,
    tokens::spelling,
};

const MAX_CHOICES: usize = 128;

/// An answer may be limited to `fewest_tokens`.
pub fn wishes(fields: &mut Fields, fewest_tokens: i64) -> Result<Wishes> {
    let choices = fields.get("n")?.or(fields.get("n_cmpl")?);
    ensure!(choices.is_none_or(|count| (1..=MAX_CHOICES).contains(&count)), "n must be from 1 to {MAX_CHOICES}");
    // The best n of n are all of them.
    if choices.is_some_and(|count| *fields.peek("best_of") == count) {
        fields.value("best_of");
    }
    Ok(Wishes {
        choices,
        max_tokens: request::limit(fields, &["max_completion_tokens", "max_tokens", "n_predict"], fewest_tokens)?,
        stops: request::stops(fields, "stop")?,
        ends_at_a_call: fields.get("parallel_tool_calls")? == Some(false),
        ..Wishes::default()
    })
}

/// A prompt that its answers start with.
pub struct Echo {
    pub text: String,
    /// If log probabilities are wanted.
    pub first_token: Option<u32>,
}

pub enum Shape {
    Chat,
    /// With an echo for each prompt, or none.
    Completion {
        echoes: Vec<Echo>,
        choices: usize,
    },
}

/// What earlier chunks had of an answer.
#[derive(Default)]
struct Written {
    calls: usize,
    characters: usize,
}

pub struct ChoiceWriter {
    identity: Identity,
    text: Arc<Text>,
    shape: Shape,
    streams_usage: bool,
    written: BTreeMap<usize, Written>,
    /// In all answers.
    calls: usize,
}

#[derive(Serialize)]
struct Choice<'a> {
    index: usize,
    logprobs: Listing<'a>,
    finish_reason: Option<&'static str>,
    /// `text`, `message` or `delta`.
    #[serde(flatten)]
    said: Map<String, Value>,
}

#[derive(Serialize)]
struct Envelope<'a> {
    id: String,
    object: &'static str,
    created: u64,
    model: &'a str,
    choices: &'a [Choice<'a>],
    usage: Option<Value>,
}

fn characters(bytes: &[u8]) -> usize {
    let continues_one = |byte: u8| byte & 0xC0 == 0x80;
    bytes.iter().filter(|&&byte| !continues_one(byte)).count()
}

/// Gives where each piece starts, and moves `next` past them.
fn offsets(next: &mut usize, lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    lengths.map(|length| std::mem::replace(next, *next + length)).collect()
}

fn data(text: String) -> sse::Event {
    sse::Event::default().data(text)
}

impl ChoiceWriter {
    pub fn new(server: &Server, fields: &mut Fields, shape: Shape) -> Result<Box<Self>> {
        let mut streams_usage = false;
        if let Some(mut options) = fields.object("stream_options")? {
            streams_usage = options.get("include_usage")?.unwrap_or(false);
            options.finish("stream_options")?;
        }
        let identity = Identity::new(server);
        Ok(Box::new(Self {
            identity,
            text: server.text.clone(),
            shape,
            streams_usage,
            written: BTreeMap::new(),
            calls: 0,
        }))
    }

    fn envelope(&self, choices: &[Choice], usage: Option<Usage>, is_chunk: bool) -> String {
        let (prefix, object) = match (&self.shape, is_chunk) {
            (Shape::Completion { .. }, _) => ("cmpl-", "text_completion"),
            (Shape::Chat, true) => ("chatcmpl-", "chat.completion.chunk"),
            (Shape::Chat, false) => ("chatcmpl-", "chat.completion"),
        };
        let usage = usage.map(|usage| {
            json!({
                "prompt_tokens": usage.prompt,
                "completion_tokens": usage.generated,
                "total_tokens": usage.prompt + usage.generated,
                "prompt_tokens_details": {"cached_tokens": usage.cached},
                "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
            })
        });
        let Identity { created, model, .. } = &self.identity;
        let envelope = Envelope { id: self.identity.id(prefix), object, created: *created, model, choices, usage };
        serde_json::to_string(&envelope).expect("every key is a string")
    }

    fn choice<'t>(&mut self, text: &'t Text, index: usize, progress: Progress, is_chunk: bool) -> Choice<'t> {
        let finish_reason = progress.finish.map(|finish| match finish {
            Finish::Length => "length",
            Finish::Calls => "tool_calls",
            Finish::End | Finish::StopString(_) => "stop",
        });
        let is_first = !self.written.contains_key(&index);
        let mut logprobs = Listing { text, first: None, rest: progress.prompt_logprobs, offsets: None };
        let (name, said) = if let Shape::Completion { echoes, choices } = &self.shape {
            let next = &mut self.written.entry(index).or_default().characters;
            let mut said = String::new();
            let mut starts = Vec::new();
            if let Some(echo) = echoes.get(index / choices).filter(|_| is_first) {
                said += &echo.text;
                logprobs.first = echo.first_token;
                let tokens = echo.first_token.into_iter().chain(logprobs.rest.iter().map(|each| each.chosen.0));
                starts = offsets(next, tokens.map(|token| characters(&spelling(text, token))));
                // The tokenizer may have put a BOS or a space before the text.
                let length = echo.text.chars().count();
                let added = std::mem::replace(next, length).saturating_sub(length);
                starts.iter_mut().for_each(|start| *start = start.saturating_sub(added));
            }
            starts
                .extend(offsets(next, progress.logprobs.iter().map(|each| characters(&text.bytes_of(each.chosen.0)))));
            logprobs.offsets = Some(starts);
            said.extend(progress.parts.iter().map(|part| if let Part::Content(text) = part { &**text } else { "" }));
            ("text", said.into())
        } else {
            (if is_chunk { "delta" } else { "message" }, self.message(index, progress.parts, is_first, is_chunk))
        };
        logprobs.rest.extend(progress.logprobs);
        Choice { index, logprobs, finish_reason, said: Map::from_iter([(name.to_owned(), said)]) }
    }

    fn message(&mut self, index: usize, parts: Vec<Part>, is_first: bool, is_chunk: bool) -> Value {
        let written = self.written.entry(index).or_default();
        let mut content = String::new();
        let mut reasoning = String::new();
        let mut calls = Vec::new();
        for part in parts {
            match part {
                Part::Content(text) => content.push_str(&text),
                Part::Reasoning(text) => reasoning.push_str(&text),
                Part::CallStart(name) => {
                    let id = self.identity.call_id(self.calls);
                    let function = json!({"name": name, "arguments": ""});
                    calls.push(json!({"index": written.calls, "id": id, "type": "function", "function": function}));
                    written.calls += 1;
                    self.calls += 1;
                }
                // Pieces that follow each other have been joined.
                Part::Arguments(text) => match calls.last_mut() {
                    Some(call) => call["function"]["arguments"] = text.into(),
                    None => calls.push(json!({"index": written.calls - 1, "function": {"arguments": text}})),
                },
                Part::CallEnd => {}
            }
        }
        let has_content = !content.is_empty() || (!is_chunk && calls.is_empty());
        let fields = [
            (is_first, "role", "assistant".into()),
            (has_content || !is_chunk, "content", has_content.then_some(content).into()),
            (!reasoning.is_empty(), "reasoning_content", reasoning.into()),
            (!calls.is_empty(), "tool_calls", Value::from(calls)),
        ];
        fields.into_iter().filter(|(present, ..)| *present).map(|(_, name, value)| (name, value)).collect()
    }
}

impl Writer for ChoiceWriter {
    fn whole(&mut self, answers: Vec<Progress>, usage: Usage) -> String {
        let text = self.text.clone();
        let choices = answers.into_iter().enumerate().map(|(index, answer)| self.choice(&text, index, answer, false));
        let choices = Vec::from_iter(choices);
        self.envelope(&choices, Some(usage), false)
    }

    fn opening(&mut self, _: Usage) -> Vec<sse::Event> {
        Vec::new()
    }

    fn progress(&mut self, index: usize, progress: Progress) -> Vec<sse::Event> {
        let text = self.text.clone();
        let choice = self.choice(&text, index, progress, true);
        vec![data(self.envelope(&[choice], None, true))]
    }

    fn closing(&mut self, usage: Usage) -> Vec<sse::Event> {
        let usage = self.streams_usage.then(|| self.envelope(&[], Some(usage), true));
        usage.into_iter().chain(["[DONE]".into()]).map(data).collect()
    }

    fn failure(&mut self, error: &ApiError) -> sse::Event {
        data(error.body().to_string())
    }

    fn keep_alive(&mut self) -> sse::Event {
        sse::Event::default().comment("")
    }
}
