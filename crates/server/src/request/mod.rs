//! The one kind of request that every API is translated to. What cannot be honoured is refused.

mod chat;
mod content;
mod conversation;
mod fields;
pub mod format;
mod json;
mod picking;
mod tools;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kerncast_engine::Scope;
use kerncast_syntax::Reading;
use serde_json::Value;

pub use self::{
    chat::{Chat, Thinking},
    content::{ContentReader, ImageFile, call},
    conversation::Conversation,
    fields::Fields,
    json::JsonReader,
    tools::{Tools, function},
};
use crate::{
    api::{Api, Writer},
    grammar::Constraint,
    guard::Client,
    job::Drawing,
    server::Server,
};

const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 1024;
/// For all the prompts of a request together.
const MAX_ANSWERS: usize = 1024;
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// What the model is given, and how to read what it says.
#[derive(Default)]
pub struct Input {
    /// With one placeholder for each image.
    pub prompts: Vec<Vec<u32>>,
    pub images: Vec<ImageFile>,
    pub reading: Reading,
    /// Whether an answer goes on with the text of its prompt.
    pub continues: bool,
    pub constraint: Option<Constraint>,
}

/// What each API spells in a way of its own.
#[derive(Default)]
pub struct Wishes {
    /// How many answers each prompt gets; one by default.
    pub choices: Option<usize>,
    pub max_tokens: Option<usize>,
    pub max_thought_tokens: Option<usize>,
    pub stops: Vec<String>,
    pub ends_at_a_call: bool,
    /// How many alternatives to list, if log probabilities are wanted.
    pub logprobs: Option<usize>,
    /// Whether they are wanted for the prompt too.
    pub scores_prompt: bool,
}

/// What an API makes of a body.
pub struct Translation {
    pub input: Input,
    pub wishes: Wishes,
    pub writer: Box<dyn Writer>,
}

pub struct Request {
    pub translation: Translation,
    pub grammar: Option<String>,
    pub drawing: Drawing,
    pub scope: Option<Scope>,
    pub streams: bool,
    /// How long a stream may be silent.
    pub keep_alive: Option<Duration>,
}

pub fn stops(fields: &mut Fields, name: &str) -> Result<Vec<String>> {
    let mut stops: Vec<String> = match fields.value(name) {
        None => Vec::new(),
        Some(Value::String(stop)) => vec![stop],
        Some(list) => serde_json::from_value(list)
            .ok()
            .with_context(|| format!("{name} must be a string or a list of strings"))?,
    };
    stops.retain(|stop| !stop.is_empty());
    let fits = stops.len() <= MAX_STOPS && stops.iter().all(|stop| stop.len() <= MAX_STOP_BYTES);
    ensure!(fits, "{name} holds at most {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes");
    Ok(stops)
}

/// Every limit that is given holds. None may be below `lowest`.
pub fn limit(fields: &mut Fields, names: &[&str], lowest: i64) -> Result<Option<usize>> {
    let mut limits = Vec::new();
    for name in names {
        match fields.get::<i64>(name)? {
            None | Some(-1) => {}
            Some(limit) if limit >= lowest => limits.push(limit as usize),
            Some(_) => bail!("{} must be at least {lowest}, or -1 for no limit", fields.path(name)),
        }
    }
    Ok(limits.into_iter().min())
}

fn scope(fields: &mut Fields, client: Client) -> Result<Option<Scope>> {
    let salt: String = fields.get("cache_salt")?.unwrap_or_default();
    Ok(fields
        .get("cache_prompt")?
        .unwrap_or(true)
        .then(|| Scope(blake3::keyed_hash(client.0.as_bytes(), salt.as_bytes()).into())))
}

fn keep_alive(fields: &mut Fields) -> Result<Option<Duration>> {
    let Some(seconds) = fields.number("sse_ping_interval", -1.0..=86400.0)? else { return Ok(Some(KEEP_ALIVE)) };
    Ok((seconds > 0.0).then(|| Duration::from_secs_f32(seconds.max(0.01))))
}

pub fn check_vocabulary(server: &Server, tokens: &[u32]) -> Result<()> {
    let vocabulary = server.model.vocabulary();
    match tokens.iter().find(|&&token| token as usize >= vocabulary) {
        Some(token) => bail!("token {token} is outside the vocabulary of {vocabulary}"),
        None => Ok(()),
    }
}

pub fn parse(json: &mut JsonReader, body: Vec<u8>) -> Result<Fields> {
    Fields::of_request(json.parse(body)?.map_err(|error| anyhow!("the body is not a JSON object: {error}"))?)
}

pub fn read(server: &Server, api: Api, client: Client, body: Vec<u8>) -> Result<Request> {
    let mut json = JsonReader::new(if api == Api::Completions { server.gate.settings.context } else { 0 });
    let mut fields = parse(&mut json, body)?;
    let mut translation = api.translate(server, &mut fields, &mut json)?;
    let Translation { input, wishes, .. } = &mut translation;
    for prompt in &input.prompts {
        ensure!(!prompt.is_empty(), "the prompt is empty");
        check_vocabulary(server, prompt)?;
    }
    let answers = input.prompts.len().saturating_mul(wishes.choices.unwrap_or(1));
    ensure!(answers <= MAX_ANSWERS, "a request gets at most {MAX_ANSWERS} answers: n for each of its prompts");
    let drawing = picking::read(server, &mut fields, wishes.logprobs)?;
    ensure!(
        !drawing.picking.forbids_end || input.constraint.is_none(),
        "ignore_eos would keep a constrained answer from ending"
    );
    let streams = fields.get("stream")?.unwrap_or(false);
    input.reading.streams_arguments = streams;
    let grammar = input.constraint.take().map(|constraint| constraint.grammar(&input.reading)).transpose()?;
    let scope = scope(&mut fields, client)?;
    let keep_alive = keep_alive(&mut fields)?;
    fields.finish(api.kind_of_request())?;
    Ok(Request { translation, grammar, drawing, scope, streams, keep_alive })
}
