//! Reads a request's JSON, and refuses what it cannot honour.

mod chat;
mod endpoint;
mod fields;
mod format;
mod json;
mod messages;
mod picking;
mod tools;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kerncast_engine::Scope;
use serde_json::Value;

use self::endpoint::Input;
pub use self::{endpoint::Endpoint, fields::Fields, json::JsonReader, messages::ImageFile};
use crate::{
    answer::Splitter,
    answer_stream::AnswerStream,
    grammar::{Constraint, Format, Thought},
    guard::Client,
    job::Drawing,
    server::Server,
};

const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 1024;

pub struct Request {
    /// With one placeholder for each image.
    pub tokens: Vec<u32>,
    pub images: Vec<ImageFile>,
    pub grammar: Option<String>,
    pub drawing: Drawing,
    pub answer: AnswerStream,
    pub max_tokens: usize,
    pub scope: Option<Scope>,
    pub streams: bool,
    pub streams_usage: bool,
}

fn completion(server: &Server, fields: &mut Fields, format: Option<Format>) -> Result<Input> {
    let prompt = match fields.value("prompt").context("prompt is missing")? {
        Value::Array(mut prompts) if prompts.len() == 1 && !prompts[0].is_number() => prompts.remove(0),
        prompt => prompt,
    };
    let tokens = match prompt {
        Value::String(text) => server.text.encode_prompt(&text)?,
        list => serde_json::from_value(list).ok().context("prompt must be one string, or one list of tokens")?,
    };
    let constraint = format.map(|format| Constraint { thought: Thought::None, format: Some(format), tools: vec![] });
    Ok(Input { tokens, images: Vec::new(), splitter: Splitter::plain(), constraint })
}

fn stops(fields: &mut Fields) -> Result<Vec<String>> {
    let mut stops: Vec<String> = match fields.value("stop") {
        None => Vec::new(),
        Some(Value::String(stop)) => vec![stop],
        Some(list) => serde_json::from_value(list).ok().context("stop must be a string or a list of strings")?,
    };
    stops.retain(|stop| !stop.is_empty());
    let fits = stops.len() <= MAX_STOPS && stops.iter().all(|stop| stop.len() <= MAX_STOP_BYTES);
    ensure!(fits, "stop holds at most {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes");
    Ok(stops)
}

/// Every limit that is given holds.
fn max_tokens(fields: &mut Fields) -> Result<usize> {
    let mut least = usize::MAX;
    for name in ["max_completion_tokens", "max_tokens", "n_predict"] {
        match fields.get::<i64>(name)? {
            None | Some(-1) => {}
            Some(limit @ 1..) => least = least.min(limit as usize),
            Some(_) => bail!("{name} must be at least 1, or -1 for no limit"),
        }
    }
    Ok(least)
}

fn scope(fields: &mut Fields, client: Client) -> Result<Option<Scope>> {
    let salt: String = fields.get("cache_salt")?.unwrap_or_default();
    Ok(fields
        .get("cache_prompt")?
        .unwrap_or(true)
        .then(|| Scope(blake3::keyed_hash(client.0.as_bytes(), salt.as_bytes()).into())))
}

fn streams_usage(fields: &mut Fields) -> Result<bool> {
    let Some(mut options) = fields.object("stream_options")? else { return Ok(false) };
    let is_wanted = options.get("include_usage")?.unwrap_or(false);
    options.finish("stream_options")?;
    Ok(is_wanted)
}

pub fn read(server: &Server, endpoint: Endpoint, client: Client, body: Vec<u8>) -> Result<Request> {
    let mut json = JsonReader::new(if endpoint == Endpoint::Completion { server.gate.settings.context } else { 0 });
    let body = json.parse(body)?.map_err(|error| anyhow!("the body is not a JSON object: {error}"))?;
    let mut fields = Fields::of_request(body)?;
    let format = format::read(&mut fields, &mut json)?;
    let Input { tokens, images, splitter, constraint } = match endpoint {
        Endpoint::Chat => chat::read(server, &mut fields, &mut json, format)?,
        Endpoint::Completion => completion(server, &mut fields, format)?,
    };
    ensure!(!tokens.is_empty(), "the prompt is empty");
    let vocabulary = server.model.vocabulary();
    if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
        bail!("token {token} is outside the vocabulary of {vocabulary}");
    }
    let drawing = picking::read(server, &mut fields, endpoint)?;
    ensure!(
        !drawing.picking.forbids_end || constraint.is_none(),
        "ignore_eos would keep a constrained answer from ending"
    );

    let continued = if endpoint == Endpoint::Completion { tokens.as_slice() } else { &[] };
    let mut answer = AnswerStream::new(server.text.stream(continued, &[]), splitter, &stops(&mut fields)?);
    answer.ends_at_a_call = fields.get("parallel_tool_calls")? == Some(false);
    if endpoint == Endpoint::Chat || constraint.is_some() {
        answer.silent_marks = server.silent_marks.clone();
    }
    let request = Request {
        tokens,
        images,
        grammar: constraint.map(Constraint::grammar).transpose()?,
        drawing,
        answer,
        max_tokens: max_tokens(&mut fields)?,
        scope: scope(&mut fields, client)?,
        streams: fields.get("stream")?.unwrap_or(false),
        streams_usage: streams_usage(&mut fields)?,
    };
    fields.finish("request")?;
    Ok(request)
}
