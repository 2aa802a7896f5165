//! The paths of a model that generates text.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Extension, Router,
    body::{Body, Bytes},
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response, Sse, sse},
    routing::post,
};
use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::{
    error::{ApiError, written_json_response},
    gate::{for_another_model, wrong_model},
    guard::Client,
    prepare::{Prepared, prepare},
    reply::Reply,
    request::Endpoint,
    server::Server,
    transcriptions::{self, Form},
};

type Shared = State<Arc<Server>>;

pub fn router(server: Server) -> Router {
    let gate = server.gate.clone();
    let completing = |endpoint: Endpoint| {
        post(async move |State(server): Shared, Extension(client), body| {
            server.gate.counted(answer(server.clone(), endpoint, client, body)).await
        })
    };
    let transcribing = |translates: bool| {
        post(async move |State(server): Shared, headers, body| {
            server.gate.counted(transcribe(&server, translates, headers, body)).await
        })
    };
    let api = Router::new()
        .route("/chat/completions", completing(Endpoint::Chat))
        .route("/completions", completing(Endpoint::Completion))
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

async fn answer(server: Arc<Server>, endpoint: Endpoint, client: Client, body: Body) -> Result<Response, ApiError> {
    let (place, body) = receive(&server, body).await?;
    if server.model.speech().is_some() {
        return Err(wrong_model("this model transcribes speech: use /v1/audio/transcriptions"));
    }
    let (sender, events) = tokio::sync::mpsc::unbounded_channel();
    let Prepared { job, streams, streams_usage } = prepare(&server, endpoint, client, body.into(), sender).await?;
    server.jobs.send(job).map_err(|_| ApiError::internal("the model has stopped"))?;

    let reply = Reply::new(server, endpoint, events, place);
    if !streams {
        return Ok(written_json_response(reply.whole().await?));
    }
    let chunks = stream::unfold(Some(reply), move |reply| async move {
        let mut reply = reply?;
        let (chunks, goes_on) = reply.chunks(streams_usage).await;
        Some((stream::iter(chunks), goes_on.then_some(reply)))
    });
    let events = chunks.flatten().map(|chunk| Ok::<_, Infallible>(sse::Event::default().data(chunk)));
    Ok(Sse::new(events).keep_alive(sse::KeepAlive::default()).into_response())
}
