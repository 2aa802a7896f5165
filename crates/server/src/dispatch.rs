//! Hands each request to the model that it names.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::{Request, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde::Deserialize;

use crate::{
    api::Api,
    body::{form_fields, parse_json},
    catalog::Catalog,
    error::ApiError,
    prepare::LARGE_BODY_BYTES,
    routes,
};

#[derive(Deserialize)]
struct Naming {
    model: Option<String>,
}

pub fn router(catalog: Arc<Catalog>) -> Router {
    let handler = async |State(catalog): State<Arc<Catalog>>, request: Request| {
        let is_anthropics = request.uri().path().starts_with(Api::Messages.path());
        let refusal =
            |error: ApiError| if is_anthropics { Api::Messages.refusal(error) } else { error.into_response() };
        dispatch(&catalog, request).await.unwrap_or_else(refusal)
    };
    routes::all_paths().fold(Router::new(), |router, path| router.route(path, post(handler))).with_state(catalog)
}

fn named_in_json(body: &[u8]) -> Result<Option<String>> {
    let Naming { model } =
        parse_json(body).map_err(|error| anyhow!("the body is not a JSON object that names a model: {error}"))?;
    Ok(model)
}

async fn named_in_form(mut fields: multer::Multipart<'_>) -> Result<Option<String>, multer::Error> {
    while let Some(field) = fields.next_field().await? {
        if field.name() == Some("model") {
            return Ok(Some(field.text().await?.trim().to_owned()));
        }
    }
    Ok(None)
}

async fn named_in(catalog: &Catalog, headers: &HeaderMap, body: Bytes) -> Result<Option<String>, ApiError> {
    match form_fields(headers, body.clone()) {
        Some(fields) => Ok(named_in_form(fields).await.context("the form cannot be read")?),
        None => catalog.gate.reading.run(body.len() > LARGE_BODY_BYTES, move || named_in_json(&body)).await,
    }
}

async fn dispatch(catalog: &Arc<Catalog>, request: Request) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let (place, body) = catalog.gate.receive(body, true).await?;
    let index = match named_in(catalog, &head.headers, body.clone()).await?.filter(|name| !name.is_empty()) {
        None => 0,
        Some(name) => catalog.find(&name).ok_or_else(|| {
            let names = Vec::from_iter(catalog.offers.iter().map(|offer| offer.name.as_str())).join(", ");
            let message = format!("the models are {names}; there is no {name:?}");
            ApiError::new(StatusCode::NOT_FOUND, "model_not_found", message)
        })?,
    };
    let api = TowerToHyperService::new(catalog.api_of(index).await?);
    // The model's own handler takes it again.
    drop(place);
    let Ok(response) = api.call(Request::from_parts(head, Body::from(body))).await;
    Ok(response)
}
