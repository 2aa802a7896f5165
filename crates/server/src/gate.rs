//! What every request passes, whatever the model: the guard, the queue's places, and the paths that all servers have.

use std::{net::TcpListener, sync::Arc};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::Path,
    http::{StatusCode, header},
    middleware,
    response::Response,
    routing::{MethodRouter, get, post},
};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    Settings,
    error::{ApiError, json_response},
    guard::guard,
    lanes::Lanes,
    listing::Listed,
    metrics::{self, Metrics},
};

const MAX_BODY_BYTES: usize = 4 << 20;
/// For a model that takes images or speech, or many texts at once.
const MAX_LARGE_BODY_BYTES: usize = 32 << 20;

pub struct Gate {
    pub settings: Settings,
    pub on_loopback: bool,
    pub metrics: Arc<Metrics>,
    /// For bodies.
    pub reading: Arc<Lanes>,
    /// One for each request that is being read, waits, or is being answered.
    places: Arc<Semaphore>,
}

pub fn wrong_model(message: &str) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, "model_not_supported", message)
}

/// A path for another kind of model.
pub fn for_another_model<S: Clone + Send + Sync + 'static>(message: &'static str) -> MethodRouter<S> {
    post(async move || wrong_model(message))
}

impl Gate {
    pub fn new(settings: Settings, listener: &TcpListener) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            on_loopback: listener.local_addr()?.ip().is_loopback(),
            metrics: Arc::default(),
            reading: Arc::new(Lanes::new()),
            places: Arc::new(Semaphore::new(settings.parallel + settings.queue)),
            settings,
        }))
    }

    /// For one of several models. They share the queue's places.
    pub fn for_model(&self, settings: Settings, metrics: Arc<Metrics>) -> Arc<Self> {
        let Self { on_loopback, reading, places, .. } = self;
        Arc::new(Self {
            settings,
            metrics,
            on_loopback: *on_loopback,
            reading: reading.clone(),
            places: places.clone(),
        })
    }

    /// The `api` of the `models`, with and without `/v1`, and the `pages`.
    pub fn router(self: &Arc<Self>, models: Vec<Listed>, api: Router, pages: Router) -> Router {
        let listed: Vec<Value> = models.iter().map(Listed::describe).collect();
        let fixed = |body: Value| get(async move || json_response(&body));
        let refuse =
            |status: StatusCode, message: &'static str| async move || ApiError::new(status, "unknown_url", message);
        let list = fixed(json!({"object": "list", "data": listed}));
        let one = async move |Path(name): Path<String>| {
            let found = listed.iter().find(|model| listed.len() == 1 || model["id"] == name);
            found
                .map(json_response)
                .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, "model_not_found", "no such model"))
        };
        let api = api.route("/models", list).route("/models/{*name}", get(one));
        let gate = self.clone();
        let models = Vec::from_iter(models.into_iter().map(|model| (model.name, model.metrics)));
        let metrics = async move || {
            let open = gate.settings.parallel + gate.settings.queue - gate.places.available_permits();
            ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics::render(&models, open))
        };
        pages
            .route("/health", fixed(json!({"status": "ok"})))
            .route("/metrics", get(metrics))
            .nest("/v1", api.clone())
            .merge(api)
            .fallback(refuse(StatusCode::NOT_FOUND, "there is no such path"))
            .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method"))
            .layer(middleware::from_fn_with_state(self.clone(), guard))
    }

    pub async fn counted(
        &self,
        response: impl Future<Output = Result<Response, ApiError>>,
    ) -> Result<Response, ApiError> {
        self.metrics.requests.add(1);
        response.await.inspect_err(|_| self.metrics.refused.add(1))
    }

    /// Takes a place in the queue, and then the body.
    pub async fn receive(&self, body: Body, may_be_large: bool) -> Result<(OwnedSemaphorePermit, Bytes), ApiError> {
        let timeout = self.settings.timeout;
        let (limit, time) = if may_be_large { (MAX_LARGE_BODY_BYTES, 4 * timeout) } else { (MAX_BODY_BYTES, timeout) };
        let busy = |_| ApiError::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", "the queue is full; try again soon");
        let place = self.places.clone().try_acquire_owned().map_err(busy)?;
        let slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body came too slowly");
        let large = |_| {
            let message = format!("the body is cut short, or over the limit of {limit} bytes");
            ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message)
        };
        Ok((place, tokio::time::timeout(time, to_bytes(body, limit)).await.map_err(slow)?.map_err(large)?))
    }
}
