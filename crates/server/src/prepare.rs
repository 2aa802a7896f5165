//! Makes a job of a request's body. A client that hangs up ends this after the piece of work in hand.

use std::sync::Arc;

use axum::http::StatusCode;
use kerncast_engine::Image;
use kerncast_media::Pixels;
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    error::ApiError,
    grammar::Matcher,
    guard::Client,
    job::{Event, Submission},
    request::{self, Endpoint, ImageFile},
    server::Server,
};

const LARGE_BODY_BYTES: usize = 128 << 10;
/// A little more than a phone's photograph has.
const LARGE_IMAGE_PIXELS: u64 = 1 << 24;

pub struct Prepared {
    pub job: Submission,
    pub streams: bool,
    pub streams_usage: bool,
}

fn check_length(server: &Server, tokens: usize) -> Result<(), ApiError> {
    let context = server.gate.settings.context;
    if tokens > context {
        let message = format!("the prompt has {tokens} tokens, and the context holds {context}");
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "context_length_exceeded", message));
    }
    Ok(())
}

async fn decode(server: &Server, files: Vec<ImageFile>) -> Result<Vec<Image>, ApiError> {
    let mut images = Vec::new();
    for file in files {
        let model = server.model.clone();
        let is_large = file.pixels.is_none_or(|pixels| pixels > LARGE_IMAGE_PIXELS);
        images.push(server.decoding.run(is_large, move || Ok(model.image(&Pixels::decode(&file.bytes)?)?)).await?);
        // Before the next one takes memory.
        check_length(server, images.iter().map(Image::rows).sum())?;
    }
    Ok(images)
}

pub async fn prepare(
    server: &Arc<Server>,
    endpoint: Endpoint,
    client: Client,
    body: Vec<u8>,
    events: UnboundedSender<Event>,
) -> Result<Prepared, ApiError> {
    let shared = server.clone();
    let is_large = body.len() > LARGE_BODY_BYTES;
    let request = server.gate.reading.run(is_large, move || request::read(&shared, endpoint, client, body)).await?;
    check_length(server, request.tokens.len())?;
    let images = decode(server, request.images).await?;
    let prompt = server.model.prompt(&server.text, &request.tokens, &images)?;
    let length = prompt.tokens.len();
    check_length(server, length)?;
    let matcher = match request.grammar {
        Some(grammar) => Some(Matcher::compile(server.grammars.clone(), grammar).await?),
        None => None,
    };
    let job = Submission {
        prompt,
        max_tokens: request.max_tokens.min(server.gate.settings.context + 1 - length),
        drawing: request.drawing,
        matcher,
        answer: request.answer,
        scope: request.scope,
        events,
    };
    Ok(Prepared { job, streams: request.streams, streams_usage: request.streams_usage })
}
