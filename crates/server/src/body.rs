//! Opens a request's body as JSON or as a form.

use std::convert::Infallible;

use axum::{
    body::Bytes,
    http::{HeaderMap, header},
};
use multer::Multipart;

/// JSON may start with a byte-order mark.
pub fn parse_json<T: serde::de::DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
}

/// `None` unless the headers call it `multipart/form-data`.
pub fn form_fields(headers: &HeaderMap, body: Bytes) -> Option<Multipart<'static>> {
    let boundary = multer::parse_boundary(headers.get(header::CONTENT_TYPE)?.to_str().ok()?).ok()?;
    Some(Multipart::new(futures_util::stream::iter([Ok::<_, Infallible>(body)]), boundary))
}
