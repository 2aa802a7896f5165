//! Who may call: the API key, and which web pages.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::{api::Api, error::ApiError, gate::Gate};

const NEEDS_NO_KEY: [&str; 2] = ["/", "/health"];

/// A hash of the keys that a request came with, whether or not the server asks for one.
#[derive(Clone, Copy)]
pub struct Client(pub blake3::Hash);

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// A bearer token and `X-Api-Key`, as far as they are there and differ.
fn keys(headers: &HeaderMap) -> Vec<&str> {
    let authorization = text(headers, header::AUTHORIZATION).split_once(' ');
    let bearer = authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer")).map(|(_, key)| key.trim());
    let mut keys = vec![bearer.unwrap_or_default(), text(headers, HeaderName::from_static("x-api-key"))];
    keys.retain(|key| !key.is_empty());
    keys.dedup();
    keys
}

fn name_in(authority: &str) -> Option<String> {
    Some(authority.parse::<Authority>().ok()?.host().to_ascii_lowercase())
}

/// A page can point a name of its own at loopback and so count as the same origin, but it cannot change the name.
fn is_trusted_host(host: &str, origins: &[String]) -> bool {
    let Some(name) = name_in(host) else { return false };
    let has_name = |origin: &String| origin.split_once("://").and_then(|(_, rest)| name_in(rest)) == Some(name.clone());
    let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    name == "localhost" || is_address || origins.iter().any(has_name)
}

fn admit(gate: &Gate, request: &Request, is_listed: bool) -> Result<(), ApiError> {
    let (headers, key) = (request.headers(), gate.settings.api_key.as_ref());
    let forbidden = |message| Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", message));
    let (host, origin) = (text(headers, header::HOST), text(headers, header::ORIGIN));
    if gate.on_loopback && key.is_none() && !is_trusted_host(host, &gate.settings.origins) {
        return forbidden(
            "without --api-key, this server answers only to localhost, an IP address or an allowed origin",
        );
    }
    let is_own = origin.split_once("://").is_some_and(|(_, authority)| authority == host);
    if headers.contains_key(header::ORIGIN) && !is_own && !is_listed {
        return forbidden("pages from other origins need --allow-origin");
    }
    let path = request.uri().path();
    let is_open = request.method() == Method::OPTIONS || NEEDS_NO_KEY.contains(&path) || crate::page::is_asset(path);
    // Hashes compare in constant time.
    let is_given =
        |key: &String| keys(headers).iter().any(|given| blake3::hash(given.as_bytes()) == blake3::hash(key.as_bytes()));
    if !is_open && !key.is_none_or(is_given) {
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", "the API key is missing or wrong"));
    }
    Ok(())
}

pub async fn guard(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    let origin = request.headers().get(header::ORIGIN).cloned();
    let listed = origin.filter(|origin| gate.settings.origins.iter().any(|listed| listed == "*" || origin == listed));
    let asked = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let client = Client(blake3::hash(keys(request.headers()).join("\n").as_bytes()));
    request.extensions_mut().insert(client);
    let mut response = match admit(&gate, &request, listed.is_some()) {
        Err(refusal) if request.uri().path().contains(Api::Messages.path()) => Api::Messages.refusal(refusal),
        Err(refusal) => refusal.into_response(),
        Ok(()) if request.method() == Method::OPTIONS => StatusCode::NO_CONTENT.into_response(),
        Ok(()) => next.run(request).await,
    };
    if let Some(origin) = listed {
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::VARY, HeaderValue::from_static("Origin"));
        headers.extend(asked.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked)));
    }
    response
}
