//! A server with OpenAI's and Anthropic's APIs. One thread runs the model for all requests; HTTP only prepares jobs and
//! relays events.

mod answer_stream;
mod api;
mod connections;
mod embeddings;
mod error;
mod gate;
mod grammar;
mod guard;
mod job;
mod lanes;
mod memory;
mod metrics;
mod page;
mod prepare;
mod reply;
mod request;
mod routes;
mod scheduler;
mod server;
mod settings;
mod thought_budget;
mod tokens;
mod transcriptions;

use std::{
    fs,
    net::TcpListener,
    path::Path,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use axum::Router;
use kerncast_engine::{Capacity, EmbeddingModel, Model, Scheduler};
use kerncast_syntax::{Description, Syntax};
use kerncast_text::Text;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use crate::{gate::Gate, grammar::Grammars, lanes::Lanes, server::Server};
pub use crate::{
    grammar::run_grammar_worker,
    memory::{context_within, default_memory_bytes},
    settings::Settings,
};

/// How long answers in progress get to finish after a signal.
const DRAIN: Duration = Duration::from_secs(30);
/// Connections beyond those that have a place in the queue. It keeps the default under the usual 1,024 descriptors.
const SPARE_CONNECTIONS: usize = 512;

/// Serves until SIGTERM or SIGINT, and then until the answers in progress are done. Calls `ready` once it can be
/// stopped that way.
pub fn serve(model: Model, text: Text, listener: TcpListener, settings: Settings, ready: impl FnOnce()) -> Result<()> {
    model.sequence(settings.context)?;
    let needed = model.state_bytes(settings.context);
    ensure!(
        needed <= settings.memory_bytes,
        "a context of {} tokens needs {} MB, and requests may take {} MB: lower --context, or raise --memory",
        settings.context,
        needed.div_ceil(1_000_000),
        settings.memory_bytes / 1_000_000
    );
    let own_syntax = settings.chat_syntax.as_deref().map(read_description).transpose()?;
    let syntax = Syntax::pick(&text, own_syntax.as_ref())?;
    let silent_tokens = Arc::new(syntax.silent_tokens(&text, model.vocabulary()));
    let text = Arc::new(text);
    let gate = Gate::new(settings.clone(), &listener)?;
    let (jobs, queue) = mpsc::channel();
    let (recordings, recording_queue) = mpsc::channel();
    let server = Server {
        gate: gate.clone(),
        text: text.clone(),
        model: model.clone(),
        syntax: Arc::new(syntax),
        silent_tokens: silent_tokens.clone(),
        grammars: Arc::new(Grammars::new(
            settings.grammar_worker.clone(),
            text.clone(),
            model.vocabulary(),
            silent_tokens,
            settings.parallel,
        )),
        decoding: Lanes::new(),
        jobs,
        recordings,
    };
    let mut session;
    let work: Box<dyn FnOnce()> = if model.speech().is_some() {
        let transcriber = model.transcriber(settings.threads)?;
        Box::new(|| transcriptions::work(transcriber, &text, &recording_queue))
    } else {
        let Settings { context, parallel, prefix_cache_bytes, .. } = settings;
        let capacity = Capacity { context, parallel, prefix_cache_bytes };
        session = model.session(settings.threads)?;
        let scheduler = Scheduler::new(&mut session, model.pool(settings.memory_bytes)?, capacity)?;
        Box::new(|| scheduler::work(scheduler, &text, settings.draft_tokens, &queue, &gate.metrics))
    };
    run(routes::router(server), listener, &settings, ready, work)
}

fn read_description(path: &Path) -> Result<Description> {
    let source = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Description::parse(&path.to_string_lossy(), &source)
}

/// Like [`serve`], for a model that embeds or reranks.
pub fn serve_embeddings(
    model: EmbeddingModel,
    listener: TcpListener,
    settings: Settings,
    ready: impl FnOnce(),
) -> Result<()> {
    let gate = Gate::new(settings.clone(), &listener)?;
    let (jobs, queue) = mpsc::channel();
    let embedder = model.embedder(settings.threads)?;
    let router = embeddings::router(gate.clone(), model, jobs)?;
    run(router, listener, &settings, ready, || embeddings::work(embedder.tokens, &queue, &gate.metrics))
}

/// Answers HTTP on another thread, and does the model's `work` on this one.
fn run(
    router: Router,
    listener: TcpListener,
    settings: &Settings,
    ready: impl FnOnce(),
    work: impl FnOnce(),
) -> Result<()> {
    let limits = connections::Limits {
        connections: settings.parallel + settings.queue + SPARE_CONNECTIONS,
        timeout: settings.timeout,
    };
    let http = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signals =
        http.block_on(async { anyhow::Ok([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]) })?;
    ready();
    // The work ends when the last handler has dropped its end of the queue.
    let relay = std::thread::spawn(move || http.block_on(listen(router, listener, limits, signals)));
    work();
    relay.join().map_err(|_| anyhow!("the HTTP thread failed"))?
}

async fn listen(
    router: Router,
    listener: TcpListener,
    limits: connections::Limits,
    signals: [tokio::signal::unix::Signal; 2],
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let [mut terminate, mut interrupt] = signals;
    let (stop, stopped) = oneshot::channel();
    let serving = connections::serve(listener, router, limits, stopped);
    let mut signalled = async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };
    let deadline = async {
        signalled().await;
        stop.send(()).ok();
        tokio::time::timeout(DRAIN, signalled()).await.ok();
    };
    tokio::select! {
        () = serving => Ok(()),
        () = deadline => Ok(()),
    }
}
