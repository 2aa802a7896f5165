//! The paths of a model that generates text.

use std::sync::Arc;

use axum::{
    Extension, Router,
    body::{Body, Bytes},
    extract::State,
    http::HeaderMap,
    response::Response,
    routing::post,
};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::{
    api::Api,
    error::{ApiError, json_response, written_json_response},
    gate::{for_another_model, wrong_model},
    guard::Client,
    prepare::{self, LARGE_BODY_BYTES},
    server::Server,
    tokens,
    transcriptions::{self, Form},
};

type Shared = State<Arc<Server>>;
type Conversion = fn(&Server, Vec<u8>) -> anyhow::Result<String>;

pub fn router(server: Server) -> Router {
    let gate = server.gate.clone();
    let counting = |api: Api| {
        post(async move |State(server): Shared, Extension(client), body| {
            count(&server, api, client, body).await.unwrap_or_else(|error| api.refusal(error))
        })
    };
    let converting =
        |convert: Conversion| post(async move |State(server): Shared, body| run(server, convert, body).await);
    let transcribing = |translates: bool| {
        post(async move |State(server): Shared, headers, body| {
            server.gate.counted(transcribe(&server, translates, headers, body)).await
        })
    };
    let answering = Api::ALL.into_iter().fold(Router::new(), |router, api| {
        let handler = async move |State(server): Shared, Extension(client), body| {
            server.gate.counted(answer(&server, api, client, body)).await.unwrap_or_else(|error| api.refusal(error))
        };
        router.route(api.path(), post(handler))
    });
    let api = answering
        .route("/chat/completions/input_tokens", counting(Api::ChatCompletions))
        .route("/responses/input_tokens", counting(Api::Responses))
        .route("/messages/count_tokens", counting(Api::Messages))
        .route("/tokenize", converting(tokens::tokenize))
        .route("/detokenize", converting(tokens::detokenize))
        .route("/audio/transcriptions", transcribing(false))
        .route("/audio/translations", transcribing(true))
        .route("/embeddings", for_another_model("this model generates text: serve an embedding model"))
        .route("/rerank", for_another_model("this model generates text: serve a reranker"));
    gate.router(api.with_state(Arc::new(server)), crate::page::router())
}

async fn receive(server: &Server, body: Body) -> Result<(OwnedSemaphorePermit, Bytes), ApiError> {
    server.gate.receive(body, server.model.vision().is_some() || server.model.speech().is_some()).await
}

async fn transcribe(server: &Server, translates: bool, headers: HeaderMap, body: Body) -> Result<Response, ApiError> {
    let (place, body) = receive(server, body).await?;
    let speech = server.model.speech().ok_or_else(|| wrong_model("this model does not transcribe speech"))?;
    let form = Form::read(&headers, body, translates).await?;
    form.wanted.check(speech)?;
    let ((reply, transcript), format) = (oneshot::channel(), form.format);
    server.recordings.send(transcriptions::Job { form, reply, _place: place }).ok();
    let transcript = transcript.await.map_err(|_| ApiError::internal("the model has stopped"))??;
    Ok(transcriptions::response(&transcript, format))
}

async fn answer(server: &Arc<Server>, api: Api, client: Client, body: Body) -> Result<Response, ApiError> {
    let (place, body) = receive(server, body).await?;
    if server.model.speech().is_some() {
        return Err(wrong_model("this model transcribes speech: use /v1/audio/transcriptions"));
    }
    prepare::start(server, api, client, body.into(), place).await?.respond().await
}

async fn count(server: &Arc<Server>, api: Api, client: Client, body: Body) -> Result<Response, ApiError> {
    let (_place, body) = receive(server, body).await?;
    let tokens = prepare::count(server, api, client, body.into()).await?;
    Ok(json_response(&match api {
        Api::Messages => json!({"input_tokens": tokens}),
        _ => json!({"object": "response.input_tokens", "input_tokens": tokens}),
    }))
}

async fn run(server: Arc<Server>, convert: Conversion, body: Body) -> Result<Response, ApiError> {
    let (_place, body) = server.gate.receive(body, false).await?;
    let shared = server.clone();
    let converting = server.gate.reading.run(body.len() > LARGE_BODY_BYTES, move || convert(&shared, body.into()));
    converting.await.map(written_json_response)
}
