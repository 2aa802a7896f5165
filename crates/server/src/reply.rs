//! Writes a job's events as OpenAI's objects: chunk by chunk, or all at once.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use kerncast_engine::Logprobs;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedReceiver};

use crate::{
    answer::Part,
    error::ApiError,
    job::{Event, Finish, Usage},
    logprobs::Listing,
    request::Endpoint,
    server::Server,
};

pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

/// Some of an answer.
#[derive(Default)]
struct Progress {
    parts: Vec<Part>,
    logprobs: Vec<Logprobs>,
    end: Option<(Finish, Usage)>,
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

/// Dropping it tells the model's thread that the client has gone, and frees the request's place.
pub struct Reply {
    server: Arc<Server>,
    endpoint: Endpoint,
    events: UnboundedReceiver<Event>,
    id: u64,
    created: u64,
    calls: usize,
    characters: usize,
    has_begun: bool,
    _place: OwnedSemaphorePermit,
}

fn usage(usage: Usage) -> Value {
    json!({
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.generated,
        "total_tokens": usage.prompt + usage.generated,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
    })
}

impl Reply {
    pub fn new(
        server: Arc<Server>,
        endpoint: Endpoint,
        events: UnboundedReceiver<Event>,
        place: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            server,
            endpoint,
            events,
            id: RandomState::new().hash_one(()),
            created: now(),
            calls: 0,
            characters: 0,
            has_begun: false,
            _place: place,
        }
    }

    async fn wait(&mut self, progress: &mut Progress) -> Result<(), ApiError> {
        match self.events.recv().await.ok_or_else(|| ApiError::internal("the model has stopped"))? {
            Event::Parts(parts, logprobs) => {
                progress.parts.extend(parts);
                progress.logprobs.extend(logprobs);
            }
            Event::Done(finish, usage) => progress.end = Some((finish, usage)),
            Event::Failed(error) => return Err(error),
        }
        Ok(())
    }

    pub async fn whole(mut self) -> Result<String, ApiError> {
        let mut progress = Progress::default();
        while progress.end.is_none() {
            self.wait(&mut progress).await?;
        }
        Ok(self.write(&progress, false))
    }

    /// The next events of a stream, and whether more follow.
    pub async fn chunks(&mut self, with_usage: bool) -> (Vec<String>, bool) {
        let mut progress = Progress::default();
        while progress.parts.is_empty() && progress.end.is_none() {
            if let Err(error) = self.wait(&mut progress).await {
                return (vec![error.body().to_string()], false);
            }
        }
        let mut chunks = vec![self.write(&progress, true)];
        if let Some((_, counts)) = progress.end {
            chunks.extend(with_usage.then(|| self.envelope(&[], Some(counts), true)));
            chunks.push("[DONE]".into());
        }
        (chunks, progress.end.is_none())
    }

    fn envelope(&self, choices: &[Choice], counts: Option<Usage>, is_chunk: bool) -> String {
        let (prefix, object) = match (self.endpoint, is_chunk) {
            (Endpoint::Completion, _) => ("cmpl", "text_completion"),
            (Endpoint::Chat, true) => ("chatcmpl", "chat.completion.chunk"),
            (Endpoint::Chat, false) => ("chatcmpl", "chat.completion"),
        };
        let envelope = Envelope {
            id: format!("{prefix}-{:016x}", self.id),
            object,
            created: self.created,
            model: &self.server.gate.settings.name,
            choices,
            usage: counts.map(usage),
        };
        serde_json::to_string(&envelope).expect("every key is a string")
    }

    fn write(&mut self, progress: &Progress, is_chunk: bool) -> String {
        let (name, said) = self.said(&progress.parts, is_chunk);
        let finish_reason = progress.end.map(|(finish, _)| match finish {
            Finish::Length => "length",
            Finish::Stop if self.calls > 0 => "tool_calls",
            Finish::Stop => "stop",
        });
        let logprobs = Listing {
            text: &self.server.text,
            endpoint: self.endpoint,
            all: &progress.logprobs,
            offset: self.characters,
        };
        self.characters += logprobs.characters();
        let choice = Choice { index: 0, logprobs, finish_reason, said: Map::from_iter([(name.to_owned(), said)]) };
        let counts = progress.end.filter(|_| !is_chunk).map(|(_, counts)| counts);
        self.envelope(&[choice], counts, is_chunk)
    }

    /// The field of a choice that holds these parts, by its name.
    fn said(&mut self, parts: &[Part], is_chunk: bool) -> (&'static str, Value) {
        let mut content = String::new();
        let mut reasoning = String::new();
        let mut calls = Vec::new();
        for part in parts {
            match part {
                Part::Content(text) => content.push_str(text),
                Part::Reasoning(text) => reasoning.push_str(text),
                Part::Call(call) => {
                    // Some templates insist on nine letters or digits.
                    let id = format!("{:09x}", self.id.wrapping_add(self.calls as u64) % (1 << 36));
                    let function = json!({"name": call.name, "arguments": call.arguments.to_string()});
                    calls.push(json!({"index": self.calls, "id": id, "type": "function", "function": function}));
                    self.calls += 1;
                }
            }
        }
        if self.endpoint == Endpoint::Completion {
            return ("text", content.into());
        }
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let has_content = !content.is_empty() || (!is_chunk && calls.is_empty());
        let fields = [
            (is_first, "role", "assistant".into()),
            (has_content || !is_chunk, "content", has_content.then_some(content).into()),
            (!reasoning.is_empty(), "reasoning_content", reasoning.into()),
            (!calls.is_empty(), "tool_calls", Value::from(calls)),
        ];
        let fields = fields.into_iter().filter(|(present, ..)| *present).map(|(_, name, value)| (name, value));
        (if is_chunk { "delta" } else { "message" }, fields.collect())
    }
}
