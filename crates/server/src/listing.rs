//! What `/v1/models` says of a model.

use std::sync::Arc;

use kerncast_engine::Compilation;
use serde_json::{Value, json};

use crate::{api::now, metrics::Metrics};

#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    kind: &'static str,
    inputs: &'static [&'static str],
}

impl Abilities {
    pub fn of(compilation: &Compilation) -> Self {
        let model = &compilation.lowered.model;
        match &model.embedding {
            Some(embedding) if embedding.scores_pairs => Self { kind: "reranking", inputs: &["text"] },
            Some(_) => Self { kind: "embedding", inputs: &["text"] },
            None if model.speech.is_some() => Self { kind: "transcription", inputs: &["audio"] },
            None if model.vision.is_some() => Self { kind: "generation", inputs: &["text", "image"] },
            None => Self { kind: "generation", inputs: &["text"] },
        }
    }
}

pub struct Listed {
    pub name: String,
    pub abilities: Option<Abilities>,
    pub metrics: Arc<Metrics>,
}

impl Listed {
    pub fn describe(&self) -> Value {
        json!({
            "id": self.name,
            "object": "model",
            "created": now(),
            "owned_by": "kerncast",
            "kind": self.abilities.map(|abilities| abilities.kind),
            "input_modalities": self.abilities.map(|abilities| abilities.inputs),
        })
    }
}
