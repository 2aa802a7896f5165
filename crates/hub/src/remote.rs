//! The requests to the hub, and what their failures mean to a user.

use std::{error::Error as StdError, fmt, io::Read, ops::Range, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::{
    Agent, Body, RequestBuilder,
    config::RedirectAuthHeaders,
    http::{Response, StatusCode},
    tls::{RootCerts, TlsConfig},
    typestate::WithoutBody,
};

use crate::{
    cache::is_commit,
    name::{MAIN, Name, stays_inside},
    select::Listing,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A mirror may stay silent while it fetches a large file for itself.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_REDIRECTS: usize = 10;
const MAX_LISTING_BYTES: u64 = 64 << 20;
/// Writers put the architecture first in a GGUF file, or after a few short keys.
const START_BYTES: u64 = 1 << 16;

const ESCAPED_IN_WORD: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_WORD.remove(b'/');

/// The hub gave no answer, as opposed to a refusal.
#[derive(Debug)]
pub(crate) struct Unreachable(pub String);

impl fmt::Display for Unreachable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl StdError for Unreachable {}

#[derive(Deserialize)]
struct Info {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

/// A file of one commit.
pub(crate) struct RemoteFile {
    url: String,
    /// Names its contents.
    pub etag: String,
    pub size: u64,
    /// In hexadecimal. The hub states it for large files.
    pub sha256: Option<String>,
}

pub(crate) struct Remote {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    /// `org/repo`
    id: String,
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn etag_in(response: &Response<Body>, name: &str) -> Option<String> {
    Some(header(response, name)?.trim_start_matches("W/").trim_matches('"').to_owned())
}

/// The scheme, host and port.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(at, _)| &url[..at])
}

impl Remote {
    pub fn new(endpoint: &str, token: Option<String>, name: &Name) -> Self {
        #[expect(deprecated, reason = "it lacks only post-quantum key exchange, and builds far faster than aws-lc")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("kerncast/", env!("CARGO_PKG_VERSION")))
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(READ_TIMEOUT))
            .http_status_as_error(false);
        let endpoint = endpoint.trim_end_matches('/').to_owned();
        Self { agent: config.build().new_agent(), endpoint, token, id: format!("{}/{}", name.owner, name.repository) }
    }

    fn is_on_the_hub(&self, url: &str) -> bool {
        origin(url) == origin(&self.endpoint)
    }

    /// The token goes to the hub alone, and not to the stores that it redirects to.
    fn request(
        &self,
        url: &str,
        start: fn(&Agent, String) -> RequestBuilder<WithoutBody>,
    ) -> RequestBuilder<WithoutBody> {
        let request = start(&self.agent, url.to_owned()).header("accept-encoding", "identity");
        match self.token.as_ref().filter(|_| self.is_on_the_hub(url)) {
            Some(token) => request.header("authorization", format!("Bearer {token}")),
            None => request,
        }
    }

    /// The commit of a revision, and its files.
    pub fn list(&self, revision: &str) -> Result<(String, Listing)> {
        let mut url = format!("{}/api/models/{}", self.endpoint, self.id);
        if revision != MAIN {
            url += &format!("/revision/{}", utf8_percent_encode(revision, ESCAPED_IN_WORD));
        }
        let unreachable = |error: ureq::Error| match error {
            ureq::Error::Http(_) | ureq::Error::BadUri(_) => anyhow!("{error}; check HF_ENDPOINT and HF_TOKEN"),
            error => Unreachable(format!("the hub cannot be reached: {error}")).into(),
        };
        let mut response = self.request(&url, Agent::get).call().map_err(unreachable)?;
        match response.status() {
            StatusCode::OK => {}
            _ if header(&response, "x-error-code") == Some("RevisionNotFound") => {
                bail!("the repository has no revision {revision:?}")
            }
            // The hub answers alike for a repository that is missing and one that is private.
            StatusCode::NOT_FOUND | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => bail!(
                "no such file or folder, and the hub shows no such repository; if it is private or gated, set HF_TOKEN"
            ),
            StatusCode::TOO_MANY_REQUESTS => bail!(Unreachable("the hub is limiting requests; try again later".into())),
            status if status.is_server_error() => bail!(Unreachable(format!("the hub is out of service: {status}"))),
            status => bail!("the hub did not list the repository: {status}"),
        }
        let body = response.body_mut().with_config().limit(MAX_LISTING_BYTES).read_to_vec().map_err(unreachable)?;
        let Info { sha, siblings } = serde_json::from_slice(&body).context("the hub did not list the repository")?;
        ensure!(is_commit(&sha), "the hub named no commit for the repository");
        let files = siblings.into_iter().map(|file| file.rfilename);
        Ok((sha, Listing(files.filter(|file| stays_inside(file)).collect())))
    }

    fn url_of(&self, commit: &str, file: &str) -> String {
        format!("{}/{}/resolve/{commit}/{}", self.endpoint, self.id, utf8_percent_encode(file, ESCAPED_IN_PATH))
    }

    /// A redirect to a store says what the file is, which the store's own headers do not.
    pub fn describe(&self, commit: &str, file: &str) -> Result<RemoteFile> {
        let url = self.url_of(commit, file);
        let mut place = url.clone();
        let mut linked_etag = None;
        for _ in 0..MAX_REDIRECTS {
            let response = self.request(&place, Agent::head).config().max_redirects(0).build().call()?;
            let target = header(&response, "location").filter(|_| response.status().is_redirection());
            ensure_granted(response.status())?;
            linked_etag = linked_etag.or(etag_in(&response, "x-linked-etag"));
            let own_size = header(&response, "content-length").filter(|_| target.is_none());
            let size = header(&response, "x-linked-size").or(own_size).and_then(|size| size.parse().ok());
            if let Some(target) = target.filter(|_| size.is_none() || linked_etag.is_none()) {
                place = format!("{}{target}", if target.starts_with('/') { origin(&place) } else { "" });
                continue;
            }
            let is_the_hubs = linked_etag.is_some() || self.is_on_the_hub(&place);
            let is_file_name = |etag: &String| stays_inside(etag) && !etag.contains('/');
            let etag = linked_etag.or(etag_in(&response, "etag")).filter(is_file_name);
            let etag = etag.context("the hub stated no ETag")?;
            let is_sha256 = is_the_hubs && etag.len() == 64 && etag.bytes().all(|digit| digit.is_ascii_hexdigit());
            let size = size.context("the hub stated no size")?;
            return Ok(RemoteFile { url, sha256: is_sha256.then(|| etag.to_lowercase()), etag, size });
        }
        bail!("the hub redirects without end")
    }

    /// Gives where the bytes start, which is 0 from a mirror that ignores ranges.
    pub fn read(&self, file: &RemoteFile, range: Range<u64>) -> Result<(u64, impl Read + use<>)> {
        let mut request = self.request(&file.url, Agent::get);
        if range != (0..file.size) {
            request = request.header("range", format!("bytes={}-{}", range.start, range.end - 1));
        }
        let response = request.call()?;
        ensure_granted(response.status())?;
        let start = match header(&response, "content-range").filter(|_| response.status() != StatusCode::OK) {
            Some(sent) if sent.starts_with(&format!("bytes {}-", range.start)) => range.start,
            Some(sent) => bail!("the hub sent {sent} in place of the bytes from {} on", range.start),
            None => 0,
        };
        Ok((start, response.into_body().into_reader()))
    }

    /// The first bytes of a file. Failures are for the download to report.
    pub fn start_of(&self, commit: &str, file: &str) -> Option<Vec<u8>> {
        let unmeasured = RemoteFile { url: self.url_of(commit, file), etag: String::new(), size: 0, sha256: None };
        let (_, bytes) = self.read(&unmeasured, 0..START_BYTES).ok()?;
        let mut start = Vec::new();
        bytes.take(START_BYTES).read_to_end(&mut start).ok()?;
        Some(start)
    }
}

fn ensure_granted(status: StatusCode) -> Result<()> {
    ensure!(
        !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN),
        "the repository is gated; accept its terms on its page, and set HF_TOKEN to a token of that account"
    );
    ensure!(status.is_success() || status.is_redirection(), "the hub answered {status}");
    Ok(())
}
