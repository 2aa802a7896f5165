//! A hub on the loopback interface, with one repository: `org/repo`.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    thread,
};

use kerncast_hub::{Hub, Need};
use tempfile::TempDir;

#[derive(Clone, Copy)]
pub enum Fault {
    /// The connection drops halfway through the file, wherever a range starts.
    Cut,
    /// The file is announced, but an error page comes instead.
    ErrorPage,
    Gated,
}

#[derive(Default)]
pub struct State {
    pub commit: String,
    pub files: BTreeMap<String, String>,
    pub faults: BTreeMap<&'static str, Fault>,
    /// Hangs up on every request.
    pub down: bool,
    /// The commits of other revisions than the main branch.
    pub revisions: BTreeMap<&'static str, String>,
    /// The files that it redirects to a store of another host name, each with the SHA-256 that it states.
    pub in_store: BTreeMap<&'static str, &'static str>,
    pub store_got_token: bool,
    /// As some mirrors do.
    pub ignores_ranges: bool,
    pub range_starts: Vec<usize>,
    pub requests: usize,
    pub downloads: Vec<String>,
}

pub struct Mock {
    pub hub: Hub,
    state: Arc<Mutex<State>>,
    _cache: TempDir,
}

impl Mock {
    pub fn new(files: &[&str]) -> Self {
        let files = files.iter().map(|&name| (name.to_owned(), contents(name))).collect();
        let state = Arc::new(Mutex::new(State { commit: "a".repeat(40), files, ..State::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let shared = state.clone();
        thread::spawn(move || listener.incoming().for_each(|stream| serve(stream.unwrap(), &shared)));
        let cache = TempDir::new().unwrap();
        // A token of its own keeps the developer's real one out of the tests.
        let hub = Hub { cache: cache.path().to_owned(), endpoint, token: Some("test".to_owned()), offline: false };
        Self { hub, state, _cache: cache }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn locate(&self, model: &str, need: Need) -> PathBuf {
        self.hub.locate(Path::new(model), need).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, model: &str, cause: &str) {
        let message = format!("{:#}", self.hub.locate(Path::new(model), Need::Weights).unwrap_err());
        assert!(message.starts_with(model) && message.contains(cause), "{message}");
    }

    /// The files sent to their end since the last call, sorted.
    pub fn take_downloads(&self) -> Vec<String> {
        let mut downloads = std::mem::take(&mut self.state().downloads);
        downloads.sort();
        downloads
    }

    pub fn repository_folder(&self) -> PathBuf {
        self.hub.cache.join("models--org--repo")
    }
}

pub fn contents(name: &str) -> String {
    format!("all the bytes of {name}")
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) {
    let head: Vec<String> = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|l| !l.is_empty()).collect();
    let mut state = state.lock().unwrap();
    state.requests += 1;
    if !state.down {
        stream.write_all(answer(&mut state, &head, stream.local_addr().unwrap().port()).as_bytes()).unwrap();
    }
}

fn answer(state: &mut State, head: &[String], port: u16) -> String {
    let [method, path, _] = head[0].split(' ').collect::<Vec<_>>()[..] else { panic!("{head:?}") };
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let reply = |status: &str, headers: &str, announced: &str, sent: &str| {
        let sent = if method == "HEAD" { "" } else { sent };
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n{sent}", announced.len())
    };
    if let Some(revision) = path.strip_prefix("/api/models/org/repo") {
        let commit = match revision.strip_prefix("/revision/") {
            Some(revision) => state.revisions.get(revision),
            None => Some(&state.commit),
        };
        let Some(commit) = commit else { return reply("404 Not Found", "x-error-code: RevisionNotFound\r\n", "", "") };
        let files: Vec<String> = state.files.keys().map(|name| format!(r#"{{"rfilename":"{name}"}}"#)).collect();
        let body = format!(r#"{{"id":"org/repo","sha":"{commit}","siblings":[{}]}}"#, files.join(","));
        return reply("200 OK", "", &body, &body);
    }

    let on_hub = path.strip_prefix("/org/repo/resolve/").and_then(|rest| Some(rest.split_once('/')?.1));
    let name = on_hub.or(path.strip_prefix("/store/")).unwrap_or_default().replace("%20", " ");
    let Some(body) = state.files.get(&name) else { return reply("404 Not Found", "", "", "") };
    state.store_got_token |= on_hub.is_none() && header("authorization:").is_some();
    if let Some(sha256) = state.in_store.get(&*name).filter(|_| on_hub.is_some()) {
        let linked = format!("x-linked-etag: \"{sha256}\"\r\nx-linked-size: {}\r\n", body.len());
        return reply("302 Found", &format!("location: http://localhost:{port}/store/{name}\r\n{linked}"), "", "");
    }

    let range_start = header("range: bytes=").map(|range| range.split_once('-').unwrap().0.parse().unwrap());
    state.range_starts.extend(range_start);
    let start = range_start.filter(|_| !state.ignores_ranges).unwrap_or(0);
    let mut etag = DefaultHasher::new();
    body.hash(&mut etag);
    let mut headers = format!("etag: \"{:x}\"\r\n", etag.finish());
    if start > 0 {
        headers += &format!("content-range: bytes {start}-{}/{}\r\n", body.len() - 1, body.len());
    }
    let status = if start > 0 { "206 Partial Content" } else { "200 OK" };
    match (state.faults.get(&*name), method) {
        (Some(Fault::Gated), _) => reply("403 Forbidden", "", "", ""),
        (_, "HEAD") => reply(status, &headers, body, ""),
        (Some(Fault::Cut), _) => reply(status, &headers, &body[start..], &body[start..body.len() / 2]),
        (Some(Fault::ErrorPage), _) => reply("410 Gone", "", "expired", "expired"),
        (None, _) => {
            // A range from 0 is a look at a file's start.
            if range_start != Some(0) {
                state.downloads.push(name);
            }
            reply(status, &headers, &body[start..], &body[start..])
        }
    }
}
