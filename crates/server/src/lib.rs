//! An OpenAI-compatible server. One thread runs the model for all requests; HTTP only prepares jobs and relays events.

mod answer;
mod error;
mod grammar;
mod guard;
mod job;
mod messages;
mod metrics;
mod prefixes;
mod reply;
mod request;
mod routes;
mod scheduler;
mod tool_calls;
mod transcriptions;

use std::{
    net::TcpListener,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use kerncast_engine::Model;
use kerncast_text::Text;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{Semaphore, oneshot},
};

pub use crate::{
    answer::{Part, Splitter},
    tool_calls::ToolCall,
};
use crate::{grammar::Grammars, job::Job, metrics::Metrics, scheduler::Scheduler};

/// How long answers in progress get to finish after a signal.
const DRAIN: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Settings {
    /// What the API calls the model.
    pub name: String,
    pub threads: usize,
    /// The most tokens of one request.
    pub context: usize,
    /// How many requests share the model's steps.
    pub parallel: usize,
    /// How many more may wait.
    pub queue: usize,
    /// For the state of finished requests, which later ones may continue.
    pub prefix_cache_bytes: usize,
    pub api_key: Option<String>,
    /// Web origins that may call the API, besides the server's own.
    pub origins: Vec<String>,
}

/// What the handlers share.
struct Server {
    settings: Settings,
    on_loopback: bool,
    text: Arc<Text>,
    model: Arc<Model>,
    grammars: Grammars,
    metrics: Arc<Metrics>,
    /// One for each request that is being read, waits, or is being answered.
    places: Arc<Semaphore>,
    jobs: mpsc::Sender<Job>,
    recordings: mpsc::Sender<transcriptions::Job>,
}

/// Serves until SIGTERM or SIGINT, and then until the answers in progress are done. Calls `ready` once it can be
/// stopped that way.
pub fn serve(model: Model, text: Text, listener: TcpListener, settings: Settings, ready: impl FnOnce()) -> Result<()> {
    let is_invariant = model.compilation.lowered.is_step_invariant();
    ensure!(
        is_invariant,
        "under these numerics an answer would depend on the other requests, so they cannot be served"
    );
    ensure!(settings.parallel <= model.max_step(), "at most {} requests can share a step", model.max_step());
    model.sequence(settings.context)?;
    let (text, metrics, (jobs, queue)) = (Arc::new(text), Arc::<Metrics>::default(), mpsc::channel());
    let (model, (recordings, recording_queue)) = (Arc::new(model), mpsc::channel());
    let server = Server {
        on_loopback: listener.local_addr()?.ip().is_loopback(),
        text: text.clone(),
        model: model.clone(),
        grammars: Grammars::default(),
        metrics: metrics.clone(),
        places: Arc::new(Semaphore::new(settings.parallel + settings.queue)),
        settings: settings.clone(),
        jobs,
        recordings,
    };
    let work: Box<dyn FnOnce()> = if model.speech().is_some() {
        let transcriber = model.transcriber(settings.threads)?;
        Box::new(|| transcriptions::work(transcriber, &text, &recording_queue))
    } else {
        let scheduler = Scheduler::new(&model, &text, &settings, &metrics)?;
        Box::new(|| scheduler.run(&queue))
    };
    let http = tokio::runtime::Builder::new_current_thread().max_blocking_threads(2).enable_all().build()?;
    let signals =
        http.block_on(async { anyhow::Ok([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]) })?;
    ready();
    // The work ends when the last handler has dropped its end of the queue.
    let relay = std::thread::spawn(move || http.block_on(listen(server, listener, signals)));
    work();
    relay.join().map_err(|_| anyhow!("the HTTP thread failed"))?
}

async fn listen(server: Server, listener: TcpListener, signals: [tokio::signal::unix::Signal; 2]) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = axum::serve::ListenerExt::tap_io(tokio::net::TcpListener::from_std(listener)?, |connection| {
        connection.set_nodelay(true).ok();
    });
    let ([mut terminate, mut interrupt], (stop, stopped)) = (signals, oneshot::channel());
    let serving = axum::serve(listener, routes::router(server)).with_graceful_shutdown(async {
        stopped.await.ok();
    });
    let mut signalled = async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };
    let deadline = async {
        signalled().await;
        stop.send(()).ok();
        tokio::time::timeout(DRAIN, signalled()).await.ok();
    };
    tokio::select! {
        served = serving.into_future() => served.context("cannot serve"),
        () = deadline => Ok(()),
    }
}
