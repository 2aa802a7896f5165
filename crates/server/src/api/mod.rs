//! The APIs that generate text. Each translates a body to the one kind of request, and writes the answers in its shape.

mod blocks;
mod chat_completions;
mod choices;
mod completions;
mod logprobs;
mod messages;
mod responses;

use std::{
    hash::{BuildHasher, RandomState},
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use axum::response::{IntoResponse, Response, sse};
use serde_json::Value;

pub use self::logprobs::Lazy;
use crate::{
    error::{ApiError, json_response},
    job::Usage,
    reply::Progress,
    request::{Fields, JsonReader, Translation},
    server::Server,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Completions,
    ChatCompletions,
    Responses,
    /// Anthropic's.
    Messages,
}

impl Api {
    pub const ALL: [Self; 4] = [Self::Completions, Self::ChatCompletions, Self::Responses, Self::Messages];

    pub fn path(self) -> &'static str {
        match self {
            Self::Completions => "/completions",
            Self::ChatCompletions => "/chat/completions",
            Self::Responses => "/responses",
            Self::Messages => "/messages",
        }
    }

    /// Its entry in `fields.json`.
    pub fn kind_of_request(self) -> &'static str {
        match self {
            Self::Completions | Self::ChatCompletions => "request",
            Self::Responses => "responses_request",
            Self::Messages => "messages_request",
        }
    }

    pub fn translate(self, server: &Server, fields: &mut Fields, json: &mut JsonReader) -> Result<Translation> {
        match self {
            Self::Completions => completions::translate(server, fields, json),
            Self::ChatCompletions => chat_completions::translate(server, fields, json),
            Self::Responses => responses::translate(server, fields, json),
            Self::Messages => messages::translate(server, fields, json),
        }
    }

    pub fn refusal(self, error: ApiError) -> Response {
        match self {
            Self::Messages => (error.status, json_response(&messages::error_body(&error))).into_response(),
            _ => error.into_response(),
        }
    }
}

/// Writes the answers of one request, either whole or as the events of a stream.
pub trait Writer: Send {
    fn whole(&mut self, answers: Vec<Progress>, usage: Usage) -> String;

    /// Only the prompt's length is known yet.
    fn opening(&mut self, usage: Usage) -> Vec<sse::Event>;
    fn progress(&mut self, index: usize, progress: Progress) -> Vec<sse::Event>;
    fn closing(&mut self, usage: Usage) -> Vec<sse::Event>;
    fn failure(&mut self, error: &ApiError) -> sse::Event;
    /// Shows a client that the request is still in hand, as during a long prefill.
    fn keep_alive(&mut self) -> sse::Event;
}

pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

/// What tells one reply from another.
struct Identity {
    number: u64,
    created: u64,
    model: String,
}

impl Identity {
    fn new(server: &Server) -> Self {
        Self { number: RandomState::new().hash_one(()), created: now(), model: server.gate.settings.name.clone() }
    }

    fn id(&self, prefix: &str) -> String {
        format!("{prefix}{:016x}", self.number)
    }

    /// Some templates insist on nine letters or digits.
    fn call_id(&self, index: usize) -> String {
        format!("{:09x}", self.number.wrapping_add(index as u64) % (1 << 36))
    }
}

/// An event that has the name of its `type`.
fn typed_event(body: &Value) -> sse::Event {
    sse::Event::default().event(body["type"].as_str().unwrap_or_default()).data(body.to_string())
}
