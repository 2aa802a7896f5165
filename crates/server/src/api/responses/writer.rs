//! Writes an answer as one of OpenAI's responses, or as the events that build it.

use axum::response::sse;
use serde_json::{Map, Value, json};

use super::tools::InNamespaces;
use crate::{
    api::{
        Identity, Writer,
        blocks::{Block, Blocks, Change, Kind, State},
        typed_event,
    },
    error::ApiError,
    job::{Finish, Usage},
    reply::Progress,
    server::Server,
};

pub struct ResponseWriter {
    identity: Identity,
    /// Fields of the request.
    repeated: Map<String, Value>,
    in_namespaces: InNamespaces,
    blocks: Blocks,
    events_written: usize,
}

fn counts(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.generated,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.generated,
    })
}

/// The one part of a message or of a thought.
fn part(kind: &Kind, text: &str) -> Option<Value> {
    match kind {
        Kind::Thought => Some(json!({"type": "reasoning_text", "text": text})),
        Kind::Text => Some(json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})),
        Kind::Call(_) => None,
    }
}

impl ResponseWriter {
    pub fn new(server: &Server, repeated: Map<String, Value>, in_namespaces: InNamespaces) -> Self {
        Self { identity: Identity::new(server), repeated, in_namespaces, blocks: Blocks::default(), events_written: 0 }
    }

    fn item_id(&self, index: usize) -> String {
        let prefix = match self.blocks.all[index].kind {
            Kind::Thought => "rs_",
            Kind::Text => "msg_",
            Kind::Call(_) => "fc_",
        };
        format!("{}{index:04x}", self.identity.id(prefix))
    }

    /// As it is now, or else as it was when it was added.
    fn item(&self, index: usize, is_current: bool) -> Value {
        let Block { kind, text, state } = &self.blocks.all[index];
        let content = Value::from_iter(part(kind, text).filter(|_| is_current));
        let mut item = match kind {
            Kind::Thought => json!({"type": "reasoning", "summary": [], "content": content}),
            Kind::Text => json!({"type": "message", "role": "assistant", "content": content}),
            Kind::Call(name) => {
                let arguments = if is_current { text.as_str() } else { "" };
                let call_id = self.identity.call_id(index);
                let mut call =
                    json!({"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments});
                if let Some((namespace, own_name)) = self.in_namespaces.get(name) {
                    call["namespace"] = namespace.as_str().into();
                    call["name"] = own_name.as_str().into();
                }
                call
            }
        };
        item["id"] = self.item_id(index).into();
        item["status"] = match state {
            State::Whole if is_current => "completed",
            State::Unfinished if is_current => "incomplete",
            _ => "in_progress",
        }
        .into();
        item
    }

    fn status(&self) -> &'static str {
        match self.blocks.finish {
            None => "in_progress",
            Some(Finish::Length) => "incomplete",
            Some(_) => "completed",
        }
    }

    fn response(&self, usage: Option<Usage>) -> Value {
        let is_cut = self.blocks.finish == Some(Finish::Length);
        let mut response = json!({
            "id": self.identity.id("resp_"),
            "object": "response",
            "created_at": self.identity.created,
            "model": self.identity.model,
            "status": self.status(),
            "error": null,
            "incomplete_details": is_cut.then(|| json!({"reason": "max_output_tokens"})),
            "output": Value::from_iter((0..self.blocks.all.len()).map(|index| self.item(index, true))),
            "usage": usage.map(counts),
            "store": false,
            "truncation": "disabled",
        });
        for (name, value) in &self.repeated {
            response[name] = value.clone();
        }
        response
    }

    fn event(&mut self, name: &str, mut body: Value) -> sse::Event {
        body["type"] = format!("response.{name}").into();
        body["sequence_number"] = self.events_written.into();
        self.events_written += 1;
        typed_event(&body)
    }

    /// An event about the text or the arguments of an item. `stage` is `delta` or `done`.
    fn text_event(&mut self, index: usize, stage: &str, text: &str) -> sse::Event {
        let (name, whole_field, mut body) = match self.blocks.all[index].kind {
            Kind::Thought => ("reasoning_text", "text", json!({"content_index": 0})),
            Kind::Text => ("output_text", "text", json!({"content_index": 0, "logprobs": []})),
            Kind::Call(_) => ("function_call_arguments", "arguments", json!({"name": self.item(index, false)["name"]})),
        };
        body[if stage == "done" { whole_field } else { "delta" }] = text.into();
        body["item_id"] = self.item_id(index).into();
        body["output_index"] = index.into();
        self.event(&format!("{name}.{stage}"), body)
    }

    fn part_event(&mut self, index: usize, name: &str, text: &str) -> Option<sse::Event> {
        let part = part(&self.blocks.all[index].kind, text)?;
        let body = json!({"item_id": self.item_id(index), "output_index": index, "content_index": 0, "part": part});
        Some(self.event(name, body))
    }
}

impl Writer for ResponseWriter {
    fn whole(&mut self, answers: Vec<Progress>, usage: Usage) -> String {
        answers.into_iter().for_each(|answer| drop(self.blocks.add(answer)));
        self.response(Some(usage)).to_string()
    }

    fn opening(&mut self, _: Usage) -> Vec<sse::Event> {
        vec![self.event("created", json!({"response": self.response(None)})), self.keep_alive()]
    }

    fn progress(&mut self, _: usize, progress: Progress) -> Vec<sse::Event> {
        let mut events = Vec::new();
        for change in self.blocks.add(progress) {
            match change {
                Change::Opened(index) => {
                    let body = json!({"output_index": index, "item": self.item(index, false)});
                    events.push(self.event("output_item.added", body));
                    events.extend(self.part_event(index, "content_part.added", ""));
                }
                Change::Grew(index, text) => events.push(self.text_event(index, "delta", &text)),
                Change::Closed(index) => {
                    let text = self.blocks.all[index].text.clone();
                    events.push(self.text_event(index, "done", &text));
                    events.extend(self.part_event(index, "content_part.done", &text));
                    let body = json!({"output_index": index, "item": self.item(index, true)});
                    events.push(self.event("output_item.done", body));
                }
            }
        }
        events
    }

    fn closing(&mut self, usage: Usage) -> Vec<sse::Event> {
        vec![self.event(self.status(), json!({"response": self.response(Some(usage))}))]
    }

    fn failure(&mut self, error: &ApiError) -> sse::Event {
        let mut response = self.response(None);
        let code = if error.status.is_server_error() { "server_error" } else { "invalid_prompt" };
        response["status"] = "failed".into();
        response["error"] = json!({"code": code, "message": error.message});
        self.event("failed", json!({"response": response}))
    }

    /// Some clients time out unless they get events, and a comment is none.
    fn keep_alive(&mut self) -> sse::Event {
        self.event("in_progress", json!({"response": self.response(None)}))
    }
}
