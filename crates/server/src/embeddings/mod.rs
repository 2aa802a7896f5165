//! The paths of a model that embeds or reranks: OpenAI's for embeddings, and for rankings that of Cohere and Jina.

mod batching;
mod request;

use std::sync::{Arc, mpsc::Sender};

use anyhow::Result;
use axum::{Router, body::Body, extract::State, response::Response, routing::post};
use base64::{Engine, engine::general_purpose::STANDARD};
use kerncast_engine::{EmbedOptions, EmbeddingModel, ranking};
use serde_json::json;
use tokio::sync::oneshot;

pub use self::batching::work;
use self::{
    batching::{Job, Vectors},
    request::{Form, Request},
};
use crate::{
    error::{ApiError, written_json_response},
    gate::{Gate, for_another_model},
    lanes::blocking,
    routes::{EMBEDDINGS, RERANK, all_paths},
};

/// A body over this many bytes waits for other large ones.
const LARGE_BODY_BYTES: usize = 64 << 10;

struct Server {
    gate: Arc<Gate>,
    model: EmbeddingModel,
    jobs: Sender<Job>,
}

pub fn router(gate: Arc<Gate>, model: EmbeddingModel, jobs: Sender<Job>) -> Result<Router> {
    model.framing(&EmbedOptions { max_tokens: Some(gate.settings.context), ..EmbedOptions::default() })?;
    let (own, message) = match model.scores_pairs() {
        true => (RERANK, "this model is a reranker: use /v1/rerank"),
        false => (EMBEDDINGS, "this model embeds texts: use /v1/embeddings"),
    };
    let answering =
        post(async |State(server): State<Arc<Server>>, body| server.gate.counted(answer(server.clone(), body)).await);
    let mut api = Router::new().route(own, answering);
    for path in all_paths().filter(|path| *path != own) {
        api = api.route(path, for_another_model(message));
    }
    Ok(api.with_state(Arc::new(Server { gate, model, jobs })))
}

async fn answer(server: Arc<Server>, body: Body) -> Result<Response, ApiError> {
    let (place, body) = server.gate.receive(body, true).await?;
    let (model, context) = (server.model.clone(), server.gate.settings.context);
    let reading =
        server.gate.reading.run(body.len() > LARGE_BODY_BYTES, move || request::read(&model, context, body.into()));
    let Request { inputs, form } = reading.await?;
    let tokens = inputs.iter().map(|input| input.tokens.len()).sum();
    let (reply, vectors) = oneshot::channel();
    server.jobs.send(Job { inputs: inputs.into_iter(), vectors: Vec::new(), reply, _place: place }).ok();
    let vectors = vectors.await.map_err(|_| ApiError::internal("the model has stopped"))??;
    blocking(move || Ok(written_json_response(written(&server.gate.settings.name, &vectors, &form, tokens)?))).await
}

/// Numbers are written straight from FP32, in the fewest digits that give the same bits.
fn written(model: &str, vectors: &Vectors, form: &Form, tokens: usize) -> Result<String> {
    let mut items = Vec::new();
    let list = match form {
        Form::Vectors { in_base64 } => {
            for (index, vector) in vectors.iter().enumerate() {
                let embedding = match in_base64 {
                    true => {
                        format!("\"{}\"", STANDARD.encode(Vec::from_iter(vector.iter().flat_map(|x| x.to_le_bytes()))))
                    }
                    false => serde_json::to_string(vector)?,
                };
                items.push(format!(r#"{{"object":"embedding","index":{index},"embedding":{embedding}}}"#));
            }
            "data"
        }
        Form::Ranking { top, documents } => {
            let scores = vectors.concat();
            for index in ranking(&scores).into_iter().take(*top) {
                let score = serde_json::to_string(&scores[index])?;
                let document =
                    documents.as_ref().map(|texts| format!(r#","document":{}"#, json!({"text": texts[index]})));
                items.push(format!(r#"{{"index":{index},"relevance_score":{score}{}}}"#, document.unwrap_or_default()));
            }
            "results"
        }
    };
    let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    Ok(format!(r#"{{"object":"list","model":{},"{list}":[{}],"usage":{usage}}}"#, json!(model), items.join(",")))
}
