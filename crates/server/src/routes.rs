//! The paths.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::State,
    http::{StatusCode, header},
    middleware,
    response::{Html, IntoResponse, Response, Sse, sse},
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    Server,
    error::{ApiError, json_response},
    guard::guard,
    reply::{Reply, now},
    request::{self, Endpoint},
};

const MAX_BODY_BYTES: usize = 4 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);
const PAGE_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
                           connect-src 'self'; img-src data:; frame-ancestors 'none'";

type Shared = State<Arc<Server>>;

pub fn router(server: Server) -> Router {
    let (server, started) = (Arc::new(server), now());
    let model = json!({"id": server.settings.name, "object": "model", "created": started, "owned_by": "kerncast"});
    let fixed = |body: Value| get(async move || json_response(&body));
    let refuse =
        |status: StatusCode, message: &'static str| async move || ApiError::new(status, "unknown_url", message);
    Router::new()
        .route("/", get(([(header::CONTENT_SECURITY_POLICY, PAGE_POLICY)], Html(include_str!("chat.html")))))
        .route("/health", fixed(json!({"status": "ok"})))
        .route("/metrics", get(metrics))
        .route("/v1/models", fixed(json!({"object": "list", "data": [model]})))
        .route("/v1/models/{*name}", fixed(model))
        .route("/v1/chat/completions", post(async |server, body| complete(server, Endpoint::Chat, body).await))
        .route("/v1/completions", post(async |server, body| complete(server, Endpoint::Completion, body).await))
        .fallback(refuse(StatusCode::NOT_FOUND, "there is no such path"))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method"))
        .layer(middleware::from_fn_with_state(server.clone(), guard))
        .with_state(server)
}

async fn metrics(State(server): Shared) -> impl IntoResponse {
    let open = server.settings.parallel + server.settings.queue - server.places.available_permits();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], server.metrics.render(open))
}

async fn complete(State(server): Shared, endpoint: Endpoint, body: Body) -> Result<Response, ApiError> {
    server.metrics.requests.add(1);
    answer(server.clone(), endpoint, body).await.inspect_err(|_| server.metrics.refused.add(1))
}

async fn answer(server: Arc<Server>, endpoint: Endpoint, body: Body) -> Result<Response, ApiError> {
    let busy = |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", "the queue is full; try again soon");
    let place = server.places.clone().try_acquire_owned().map_err(busy)?;
    let slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body came too slowly");
    let large = |_| {
        let message = format!("the body is cut short, or over the limit of {MAX_BODY_BYTES} bytes");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message)
    };
    let body = tokio::time::timeout(BODY_TIME, to_bytes(body, MAX_BODY_BYTES)).await.map_err(slow)?.map_err(large)?;

    // The place goes along, so that work for a client that has hung up still counts against the queue.
    let ((sender, events), shared) = (tokio::sync::mpsc::unbounded_channel(), server.clone());
    let preparing = tokio::task::spawn_blocking(move || (request::prepare(&shared, endpoint, &body, sender), place));
    let (prepared, place) = preparing.await.map_err(|_| ApiError::internal("the request could not be read"))?;
    let request::Prepared { job, splitter, streams, streams_usage } = prepared?;
    server.jobs.send(job).map_err(|_| ApiError::internal("the model has stopped"))?;

    let reply = Reply::new(server, endpoint, events, splitter, place);
    if !streams {
        return Ok(json_response(&reply.whole().await?));
    }
    let chunks = stream::unfold(Some(reply), move |reply| async move {
        let mut reply = reply?;
        let (chunks, goes_on) = reply.chunks(streams_usage).await;
        Some((stream::iter(chunks), goes_on.then_some(reply)))
    });
    let events = chunks.flatten().map(|chunk| Ok::<_, Infallible>(sse::Event::default().data(chunk)));
    Ok(Sse::new(events).keep_alive(sse::KeepAlive::default()).into_response())
}
