//! Who may call: the API key, and which web pages.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use crate::{Server, error::ApiError};

const NEEDS_NO_KEY: [&str; 2] = ["/", "/health"];

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// A page can point a name of its own at loopback and so count as the same origin, but it cannot change the name.
fn is_local_name(host: &str) -> bool {
    let is_local = |name: &str| name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    host.parse::<Authority>().is_ok_and(|authority| is_local(authority.host()))
}

fn admit(server: &Server, request: &Request, is_listed: bool) -> Result<(), ApiError> {
    let (headers, key) = (request.headers(), server.settings.api_key.as_ref());
    let forbidden = |message| Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", message));
    let (host, origin) = (text(headers, header::HOST), text(headers, header::ORIGIN));
    if server.on_loopback && key.is_none() && !is_local_name(host) {
        return forbidden("without --api-key, this server answers only to localhost or an IP address");
    }
    let is_own = origin.split_once("://").is_some_and(|(_, authority)| authority == host);
    if headers.contains_key(header::ORIGIN) && !is_own && !is_listed {
        return forbidden("pages from other origins need --allow-origin");
    }
    let is_open = request.method() == Method::OPTIONS || NEEDS_NO_KEY.contains(&request.uri().path());
    let given = text(headers, header::AUTHORIZATION).strip_prefix("Bearer ").unwrap_or_default();
    // Hashes compare in constant time.
    if key.is_some_and(|key| !is_open && blake3::hash(key.as_bytes()) != blake3::hash(given.as_bytes())) {
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", "the API key is missing or wrong"));
    }
    Ok(())
}

pub async fn guard(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let origin = request.headers().get(header::ORIGIN).cloned();
    let listed = origin.filter(|origin| server.settings.origins.iter().any(|listed| listed == "*" || origin == listed));
    let asked = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
    let mut response = match admit(&server, &request, listed.is_some()) {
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
