//! Writes an answer as one of Anthropic's messages, or as the events that build it.

use axum::{http::StatusCode, response::sse};
use serde_json::{Value, json};

use crate::{
    api::{
        Identity, Writer,
        blocks::{Blocks, Change, Kind},
        typed_event,
    },
    error::ApiError,
    job::{Finish, Usage},
    reply::Progress,
    server::Server,
};

pub fn error_body(error: &ApiError) -> Value {
    let kind = match error.status {
        StatusCode::UNAUTHORIZED => "authentication_error",
        StatusCode::FORBIDDEN => "permission_error",
        StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
        status if status.is_server_error() => "api_error",
        _ => "invalid_request_error",
    };
    json!({"type": "error", "error": {"type": kind, "message": error.message}})
}

/// In this API the cached tokens are no part of the input's.
fn counts(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.prompt - usage.cached,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached,
        "output_tokens": usage.generated,
    })
}

pub struct MessageWriter {
    identity: Identity,
    blocks: Blocks,
}

impl MessageWriter {
    pub fn new(server: &Server) -> Self {
        Self { identity: Identity::new(server), blocks: Blocks::default() }
    }

    /// Some clients drop a thought that has none. It is never checked.
    fn signature(&self) -> String {
        self.identity.id("")
    }

    fn block(&self, index: usize, text: &str) -> Value {
        match &self.blocks.all[index].kind {
            Kind::Thought => {
                let signature = if text.is_empty() { String::new() } else { self.signature() };
                json!({"type": "thinking", "thinking": text, "signature": signature})
            }
            Kind::Text => json!({"type": "text", "text": text}),
            Kind::Call(name) => {
                let input = serde_json::from_str(text).unwrap_or(json!({}));
                json!({"type": "tool_use", "id": self.identity.call_id(index), "name": name, "input": input})
            }
        }
    }

    /// The reason, and the stop sequence.
    fn stop(&self) -> (Option<&str>, Option<&str>) {
        match &self.blocks.finish {
            None => (None, None),
            Some(Finish::End) => (Some("end_turn"), None),
            Some(Finish::Calls) => (Some("tool_use"), None),
            Some(Finish::Length) => (Some("max_tokens"), None),
            Some(Finish::StopString(stop)) => (Some("stop_sequence"), Some(stop)),
        }
    }

    fn message(&self, usage: Usage) -> Value {
        let content = self.blocks.all.iter().enumerate().map(|(index, block)| self.block(index, &block.text));
        let (reason, sequence) = self.stop();
        json!({
            "id": self.identity.id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": self.identity.model,
            "content": Value::from_iter(content),
            "stop_reason": reason,
            "stop_sequence": sequence,
            "usage": counts(usage),
        })
    }

    fn events(&self, change: Change) -> Vec<Value> {
        let delta = |index: usize, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
        match change {
            Change::Opened(index) => {
                vec![json!({"type": "content_block_start", "index": index, "content_block": self.block(index, "")})]
            }
            Change::Grew(index, text) => {
                let piece = match self.blocks.all[index].kind {
                    Kind::Thought => json!({"type": "thinking_delta", "thinking": text}),
                    Kind::Text => json!({"type": "text_delta", "text": text}),
                    Kind::Call(_) => json!({"type": "input_json_delta", "partial_json": text}),
                };
                vec![delta(index, piece)]
            }
            Change::Closed(index) => {
                let mut events = Vec::new();
                if self.blocks.all[index].kind == Kind::Thought {
                    events.push(delta(index, json!({"type": "signature_delta", "signature": self.signature()})));
                }
                events.push(json!({"type": "content_block_stop", "index": index}));
                events
            }
        }
    }
}

impl Writer for MessageWriter {
    fn whole(&mut self, answers: Vec<Progress>, usage: Usage) -> String {
        answers.into_iter().for_each(|answer| drop(self.blocks.add(answer)));
        self.message(usage).to_string()
    }

    fn opening(&mut self, usage: Usage) -> Vec<sse::Event> {
        vec![typed_event(&json!({"type": "message_start", "message": self.message(usage)}))]
    }

    fn progress(&mut self, _: usize, progress: Progress) -> Vec<sse::Event> {
        let changes = self.blocks.add(progress);
        changes.into_iter().flat_map(|change| self.events(change)).map(|event| typed_event(&event)).collect()
    }

    fn closing(&mut self, usage: Usage) -> Vec<sse::Event> {
        let (reason, sequence) = self.stop();
        let delta = json!({"stop_reason": reason, "stop_sequence": sequence});
        vec![
            typed_event(&json!({"type": "message_delta", "delta": delta, "usage": counts(usage)})),
            typed_event(&json!({"type": "message_stop"})),
        ]
    }

    fn failure(&mut self, error: &ApiError) -> sse::Event {
        typed_event(&error_body(error))
    }

    fn keep_alive(&mut self) -> sse::Event {
        typed_event(&json!({"type": "ping"}))
    }
}
