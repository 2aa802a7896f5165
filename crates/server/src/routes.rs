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

const COUNTING: [(&str, Api); 3] = [
    ("/chat/completions/input_tokens", Api::ChatCompletions),
    ("/responses/input_tokens", Api::Responses),
    ("/messages/count_tokens", Api::Messages),
];
const CONVERTING: [(&str, Conversion); 2] = [("/tokenize", tokens::tokenize), ("/detokenize", tokens::detokenize)];
/// Each with whether it translates.
const TRANSCRIBING: [(&str, bool); 2] = [("/audio/transcriptions", false), ("/audio/translations", true)];
pub const EMBEDDINGS: &str = "/embeddings";
pub const RERANK: &str = "/rerank";

/// Those of every kind of model.
pub fn all_paths() -> impl Iterator<Item = &'static str> {
    let answering = Api::ALL.map(Api::path).into_iter().chain([EMBEDDINGS, RERANK]);
    let others = COUNTING.map(|(path, _)| path).into_iter().chain(CONVERTING.map(|(path, _)| path));
    answering.chain(others).chain(TRANSCRIBING.map(|(path, _)| path))
}

pub fn router(server: Server) -> Router {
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
    let answering = |api: Api| {
        post(async move |State(server): Shared, Extension(client), body| {
            server.gate.counted(answer(&server, api, client, body)).await.unwrap_or_else(|error| api.refusal(error))
        })
    };
    let routes = Api::ALL.map(|api| (api.path(), answering(api))).into_iter();
    let routes = routes
        .chain(COUNTING.map(|(path, api)| (path, counting(api))))
        .chain(CONVERTING.map(|(path, convert)| (path, converting(convert))))
        .chain(TRANSCRIBING.map(|(path, translates)| (path, transcribing(translates))))
        .chain([
            (EMBEDDINGS, for_another_model("this model generates text: use an embedding model")),
            (RERANK, for_another_model("this model generates text: use a reranker")),
        ]);
    routes.fold(Router::new(), |router, (path, route)| router.route(path, route)).with_state(Arc::new(server))
}

async fn receive(server: &Server, body: Body) -> Result<(OwnedSemaphorePermit, Bytes), ApiError> {
    server.gate.receive(body, server.model.vision().is_some() || server.model.speech().is_some()).await
}

async fn transcribe(server: &Server, translates: bool, headers: HeaderMap, body: Body) -> Result<Response, ApiError> {
    let (place, body) = receive(server, body).await?;
    let speech = server.model.speech().ok_or_else(|| wrong_model("this model does not transcribe speech"))?;
    let form = Form::read(&headers, body, translates, speech).await?;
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
