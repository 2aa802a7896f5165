//! Reads a request's JSON, and refuses what it cannot honour. Fields that do not bear on the answer are ignored.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    ops::RangeInclusive,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::StatusCode;
use kerncast_engine::Prompt;
use kerncast_text::{ChatOptions, Sampling};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    Server,
    answer::Splitter,
    error::ApiError,
    job::{Event, Job, Picking, Usage},
    messages::message,
};

const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 1024;
const MAX_ALTERNATIVES: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    Chat,
    Completion,
}

pub struct Prepared {
    pub job: Job,
    pub splitter: Splitter,
    pub streams: bool,
    pub streams_usage: bool,
}

pub struct Fields<'a>(pub &'a Value);

impl Fields<'_> {
    /// Null is as good as absent.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        serde_json::from_value(self.0[name].clone()).map_err(|error| anyhow!("{name}: {error}"))
    }

    fn number(&self, name: &str, range: RangeInclusive<f32>, default: f32) -> Result<f32> {
        let number = self.get(name)?.unwrap_or(default);
        ensure!(range.contains(&number), "{name} must be from {} to {}", range.start(), range.end());
        Ok(number)
    }

    fn only(&self, name: &str, implemented: Value) -> Result<()> {
        ensure!(self.0[name].is_null() || self.0[name] == implemented, "{name} can only be {implemented}");
        Ok(())
    }

    fn stops(&self) -> Result<Vec<String>> {
        let mut stops: Vec<String> = self.0["stop"]
            .as_str()
            .map_or_else(|| self.get("stop").map(Option::unwrap_or_default), |stop| Ok(vec![stop.into()]))?;
        stops.retain(|stop| !stop.is_empty());
        let fits = stops.len() <= MAX_STOPS && stops.iter().all(|stop| stop.len() <= MAX_STOP_BYTES);
        ensure!(fits, "stop holds at most {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes");
        Ok(stops)
    }

    fn picking(&self, server: &Server, endpoint: Endpoint, schema: Option<Value>) -> Result<Picking> {
        let own = server.text.sampling();
        let sampling = Sampling {
            temperature: self.number("temperature", 0.0..=100.0, own.temperature)?,
            top_k: self.get::<i32>("top_k")?.map_or(own.top_k, |top_k| top_k.max(0) as u32),
            top_p: self.number("top_p", 0.0..=1.0, own.top_p)?,
            min_p: self.number("min_p", 0.0..=1.0, own.min_p)?,
            repetition_penalty: self.number("repetition_penalty", 0.01..=100.0, own.repetition_penalty)?,
        };
        let bias = Vec::from_iter(self.get::<BTreeMap<u32, f32>>("logit_bias")?.unwrap_or_default());
        let fits =
            bias.iter().all(|&(token, bias)| (token as usize) < server.model.vocabulary() && bias.abs() <= 100.0);
        ensure!(fits, "logit_bias takes tokens below {} and biases from -100 to 100", server.model.vocabulary());
        let logprobs = match endpoint {
            Endpoint::Completion => self.get("logprobs")?,
            Endpoint::Chat => self.get("top_logprobs")?.or(Some(0)).filter(|_| self.0["logprobs"] == true),
        };
        ensure!(logprobs <= Some(MAX_ALTERNATIVES), "at most {MAX_ALTERNATIVES} log probabilities can be listed");
        let seed = self.0["seed"]
            .as_u64()
            .map_or_else(|| self.get::<i64>("seed").map(|seed| seed.map(i64::cast_unsigned)), |seed| Ok(Some(seed)))?;
        Ok(Picking {
            sampling,
            seed: seed.unwrap_or_else(|| RandomState::new().hash_one(())),
            presence_penalty: self.number("presence_penalty", -2.0..=2.0, 0.0)?,
            frequency_penalty: self.number("frequency_penalty", -2.0..=2.0, 0.0)?,
            bias,
            grammar: schema
                .map(|schema| server.grammars.matcher(&server.text, server.model.vocabulary(), schema))
                .transpose()?,
            logprobs,
        })
    }

    fn response_schema(&self) -> Result<Option<Value>> {
        let format = &self.0["response_format"];
        Ok(match format["type"].as_str() {
            None if format.is_null() => None,
            Some("text") => None,
            Some("json_object") => Some(json!({"type": "object"})),
            Some("json_schema") => Some(format["json_schema"]["schema"].clone()),
            _ => bail!("response_format must have the type text, json_object or json_schema"),
        })
    }

    /// The tools on offer, and the schema of a call if one is demanded.
    fn tools(&self) -> Result<(Vec<Value>, Option<Value>)> {
        let tools: Vec<Value> = self.get("tools")?.unwrap_or_default();
        ensure!(tools.iter().all(|tool| tool["function"]["name"].is_string()), "each of tools needs function.name");
        let choice = &self.0["tool_choice"];
        let demanded: Vec<&Value> = match choice.as_str() {
            Some("none") => return Ok((Vec::new(), None)),
            _ if choice.is_null() || choice == "auto" => return Ok((tools, None)),
            Some("required") => tools.iter().collect(),
            _ => tools.iter().filter(|tool| tool["function"]["name"] == choice["function"]["name"]).collect(),
        };
        ensure!(!demanded.is_empty(), "tool_choice names none of the tools");
        let schema = json!({"anyOf": Vec::from_iter(demanded.into_iter().enumerate().map(call_schema))});
        Ok((tools, Some(schema)))
    }
}

fn call_schema((index, tool): (usize, &Value)) -> Value {
    let mut arguments =
        Some(tool["function"]["parameters"].clone()).filter(Value::is_object).unwrap_or(json!({"type": "object"}));
    // So that its own references still start from it.
    arguments["$id"] = format!("urn:tool:{index}").into();
    let properties = json!({"name": {"const": tool["function"]["name"]}, "arguments": arguments});
    json!({"type": "object", "properties": properties, "required": ["name", "arguments"], "additionalProperties": false})
}

/// The prompt, how to read the answer, and any schema for it.
fn chat(server: &Server, fields: &Fields) -> Result<(Prompt, Splitter, Option<Value>)> {
    let messages: Vec<Value> = fields.get("messages")?.context("messages is missing")?;
    let mut images = Vec::new();
    let messages = messages.iter().map(|each| message(server, each, &mut images)).collect::<Result<Vec<_>>>()?;
    let ((tools, call), format) = (fields.tools()?, fields.response_schema()?);
    ensure!(
        format.is_none() || tools.is_empty() || call.is_some(),
        "response_format would leave no way to call a tool"
    );
    let mut options = ChatOptions { date: None, variables: fields.get("chat_template_kwargs")?.unwrap_or_default() };
    // A schema holds from the first token, which leaves no room for a thought.
    let effort = fields.get::<String>("reasoning_effort")?.map(|effort| effort != "none");
    if let Some(thinks) = if call.is_some() || format.is_some() { Some(false) } else { effort } {
        options.variables.insert("enable_thinking".into(), thinks.into());
    }
    if !tools.is_empty() {
        let without = server.text.render_chat(&messages, &options).ok();
        options.variables.insert("tools".into(), tools.clone().into());
        let is_told = Some(server.text.render_chat(&messages, &options)?) != without;
        ensure!(
            is_told || call.is_some(),
            "this model's chat template has no tools; only a tool_choice can make it call one"
        );
    }
    let splitter = match (&call, &format) {
        (Some(_), _) => Splitter::new("", tools),
        (_, Some(_)) => Splitter::plain(),
        _ => Splitter::new(&server.text.render_chat(&messages, &options)?, tools),
    };
    let tokens = server.text.encode_chat(&messages, &options)?;
    Ok((server.model.prompt(&server.text, &tokens, &images)?, splitter, call.or(format)))
}

fn completion(server: &Server, fields: &Fields) -> Result<(Prompt, Splitter, Option<Value>)> {
    [("echo", json!(false)), ("best_of", json!(1)), ("suffix", json!(""))]
        .into_iter()
        .try_for_each(|(name, only)| fields.only(name, only))?;
    let prompt = match fields.0["prompt"].as_array().map(Vec::as_slice) {
        Some([only]) if !only.is_number() => only,
        _ => &fields.0["prompt"],
    };
    let tokens: Vec<u32> = match prompt.as_str() {
        Some(text) => server.text.encode_prompt(text)?,
        None => {
            serde_json::from_value(prompt.clone()).ok().context("prompt must be one string, or one list of tokens")?
        }
    };
    Ok((tokens.into(), Splitter::plain(), fields.response_schema()?))
}

pub fn prepare(
    server: &Server,
    endpoint: Endpoint,
    body: &[u8],
    events: UnboundedSender<Event>,
) -> Result<Prepared, ApiError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let body =
        Value::Object(serde_json::from_slice(body).map_err(|error| anyhow!("the body is not a JSON object: {error}"))?);
    let fields = Fields(&body);
    fields.only("n", json!(1))?;
    let (given, splitter, schema) =
        if endpoint == Endpoint::Chat { chat(server, &fields)? } else { completion(server, &fields)? };
    let (tokens, prompt, context) = (&given.tokens, given.tokens.len(), server.settings.context);
    if prompt > context {
        let message = format!("the prompt has {prompt} tokens, and the context holds {context}");
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "context_length_exceeded", message));
    }
    let limit = fields.get::<usize>("max_completion_tokens")?.or(fields.get("max_tokens")?).unwrap_or(usize::MAX);
    let outside = tokens.iter().find(|&&token| token as usize >= server.model.vocabulary());
    let problem = match (prompt, limit, outside) {
        (0, ..) => Some(anyhow!("the prompt is empty")),
        (_, 0, _) => Some(anyhow!("max_tokens must be at least 1")),
        (.., token) => {
            token.map(|token| anyhow!("token {token} is outside the vocabulary of {}", server.model.vocabulary()))
        }
    };
    problem.map_or(Ok(()), Err)?;
    let job = Job {
        stream: Some(server.text.stream(if endpoint == Endpoint::Chat { &[] } else { tokens }, &fields.stops()?)),
        usage: Usage { prompt, ..Usage::default() },
        max_tokens: limit.min(context + 1 - prompt),
        picking: fields.picking(server, endpoint, schema)?,
        prompt: given,
        events,
    };
    let streams_usage = body["stream_options"]["include_usage"] == true;
    Ok(Prepared { job, splitter, streams: fields.get("stream")?.unwrap_or(false), streams_usage })
}
