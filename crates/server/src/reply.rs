//! Writes a job's events as OpenAI's objects: chunk by chunk, or all at once.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedReceiver};

use crate::{
    Server,
    answer::{Part, Splitter},
    error::ApiError,
    job::{Event, Finish, Logprobs, Usage},
    request::Endpoint,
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

/// Dropping it tells the model's thread that the client has gone, and frees the request's place.
pub struct Reply {
    server: Arc<Server>,
    endpoint: Endpoint,
    events: UnboundedReceiver<Event>,
    splitter: Splitter,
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
        splitter: Splitter,
        place: OwnedSemaphorePermit,
    ) -> Self {
        let (id, created) = (RandomState::new().hash_one(()), now());
        Self {
            server,
            endpoint,
            events,
            splitter,
            id,
            created,
            calls: 0,
            characters: 0,
            has_begun: false,
            _place: place,
        }
    }

    async fn wait(&mut self, progress: &mut Progress) -> Result<(), ApiError> {
        match self.events.recv().await.ok_or_else(|| ApiError::internal("the model has stopped"))? {
            Event::Text(text, logprobs) => {
                progress.parts.extend(self.splitter.push(&text));
                progress.logprobs.extend(logprobs);
            }
            Event::Done(finish, usage) => {
                progress.parts.extend(self.splitter.finish());
                progress.end = Some((finish, usage));
            }
            Event::Failed(message) => return Err(ApiError::internal(message)),
        }
        Ok(())
    }

    pub async fn whole(mut self) -> Result<Value, ApiError> {
        let mut progress = Progress::default();
        while progress.end.is_none() {
            self.wait(&mut progress).await?;
        }
        let choice = self.choice(&progress, false);
        Ok(self.envelope(json!([choice]), progress.end.map(|(_, counts)| counts), false))
    }

    /// The next events of a stream, and whether more follow.
    pub async fn chunks(&mut self, with_usage: bool) -> (Vec<String>, bool) {
        let mut progress = Progress::default();
        while progress.parts.is_empty() && progress.end.is_none() {
            if let Err(error) = self.wait(&mut progress).await {
                return (vec![error.body().to_string()], false);
            }
        }
        let choice = self.choice(&progress, true);
        let mut chunks = vec![self.envelope(json!([choice]), None, true).to_string()];
        if let Some((_, counts)) = progress.end {
            chunks.extend(with_usage.then(|| self.envelope(json!([]), Some(counts), true).to_string()));
            chunks.push("[DONE]".into());
        }
        (chunks, progress.end.is_none())
    }

    fn envelope(&self, choices: Value, counts: Option<Usage>, is_chunk: bool) -> Value {
        let (prefix, object) = match (self.endpoint, is_chunk) {
            (Endpoint::Completion, _) => ("cmpl", "text_completion"),
            (Endpoint::Chat, true) => ("chatcmpl", "chat.completion.chunk"),
            (Endpoint::Chat, false) => ("chatcmpl", "chat.completion"),
        };
        json!({
            "id": format!("{prefix}-{:016x}", self.id),
            "object": object,
            "created": self.created,
            "model": self.server.settings.name,
            "choices": choices,
            "usage": counts.map(usage),
        })
    }

    fn choice(&mut self, progress: &Progress, is_chunk: bool) -> Value {
        let (mut content, mut reasoning, mut calls) = (String::new(), String::new(), Vec::new());
        for part in &progress.parts {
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
        let finish = progress.end.map(|(finish, _)| match finish {
            Finish::Length => "length",
            Finish::Stop if self.calls > 0 => "tool_calls",
            Finish::Stop => "stop",
        });
        let mut choice = json!({"index": 0, "logprobs": self.logprobs(&progress.logprobs), "finish_reason": finish});
        if self.endpoint == Endpoint::Completion {
            choice["text"] = content.into();
            return choice;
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
        choice[if is_chunk { "delta" } else { "message" }] = fields.collect();
        choice
    }

    fn logprobs(&mut self, all: &[Logprobs]) -> Value {
        let text = &self.server.text;
        let spelled = |token: u32| String::from_utf8_lossy(&text.bytes_of(token)).into_owned();
        if all.is_empty() {
            return Value::Null;
        } else if self.endpoint == Endpoint::Chat {
            let entry = |&(token, logprob): &(u32, f32)| json!({"token": spelled(token), "logprob": logprob, "bytes": text.bytes_of(token)});
            let entries = all.iter().map(|each| {
                let mut chosen = entry(&each.chosen);
                chosen["top_logprobs"] = each.top.iter().map(entry).collect();
                chosen
            });
            return json!({"content": Value::from_iter(entries)});
        }
        let tokens: Vec<String> = all.iter().map(|each| spelled(each.chosen.0)).collect();
        let offsets = tokens.iter().map(|token| {
            self.characters += token.chars().count();
            self.characters - token.chars().count()
        });
        // Of two tokens with one spelling, the likelier is written last and so stays.
        let top = |each: &Logprobs| {
            Value::from_iter(each.top.iter().rev().map(|&(token, logprob)| (spelled(token), logprob)))
        };
        json!({
            "text_offset": Value::from_iter(offsets),
            "token_logprobs": Value::from_iter(all.iter().map(|each| each.chosen.1)),
            "top_logprobs": Value::from_iter(all.iter().map(top)),
            "tokens": tokens,
        })
    }
}
