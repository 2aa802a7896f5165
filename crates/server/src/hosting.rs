//! Gives a loaded model its paths, and the thread that runs it.

use std::{
    path::Path,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
};

use anyhow::{Result, anyhow, ensure};
use axum::Router;
use kerncast_engine::{Capacity, Compilation, EmbeddingModel, Model, Scheduler};
use kerncast_syntax::{Description, Syntax};
use kerncast_text::Text;

use crate::{
    Settings, embeddings, gate::Gate, grammar::Grammars, lanes::Lanes, routes, scheduler, server::Server,
    transcriptions,
};

/// As a main thread has.
const STACK_BYTES: usize = 8 << 20;

pub enum Servable {
    /// A model that writes text, from text, images or speech.
    Generating(Model, Arc<Text>),
    Embedding(EmbeddingModel),
}

pub struct Hosted {
    pub api: Router,
    /// It ends once every clone of `api` is dropped, and the answers in progress are done.
    pub thread: JoinHandle<()>,
}

/// Runs `work` on a new thread, and waits until it has failed or has called its argument.
fn spawn(work: impl FnOnce(&dyn Fn()) -> Result<()> + Send + 'static) -> Result<JoinHandle<()>> {
    let (report, reported) = mpsc::channel();
    let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let outcome = work(&|| drop(report.send(Ok(()))));
        report.send(outcome).ok();
    })?;
    reported.recv().map_err(|_| anyhow!("the model's thread failed"))?.map(|()| thread)
}

fn read_description(path: &Path) -> Result<Description> {
    let source = kerncast_checkpoint::read_text(path)?;
    Description::parse(&path.to_string_lossy(), &source)
}

fn host_generating(model: Model, text: Arc<Text>, gate: Arc<Gate>) -> Result<Hosted> {
    let Settings { context, parallel, memory_bytes, prefix_cache_bytes, threads, draft_tokens, .. } = gate.settings;
    model.sequence(context)?;
    let needed = model.state_bytes(context);
    ensure!(
        needed <= memory_bytes,
        "a context of {context} tokens needs {} MB, and requests may take {} MB: lower --context, or raise --memory",
        needed.div_ceil(1_000_000),
        memory_bytes / 1_000_000
    );
    let own_syntax = gate.settings.chat_syntax.as_deref().map(read_description).transpose()?;
    let syntax = Syntax::pick(&text, own_syntax.as_ref())?;
    let silent_tokens = Arc::new(syntax.silent_tokens(&text, model.vocabulary()));
    let worker = gate.settings.grammar_worker.clone();
    let grammars = Grammars::new(worker, text.clone(), model.vocabulary(), silent_tokens.clone(), parallel);
    let (jobs, queue) = mpsc::channel();
    let (recordings, recording_queue) = mpsc::channel();
    let metrics = gate.metrics.clone();
    let api = routes::router(Server {
        gate,
        text: text.clone(),
        model: model.clone(),
        syntax: Arc::new(syntax),
        silent_tokens,
        grammars: Arc::new(grammars),
        decoding: Lanes::new(),
        jobs,
        recordings,
    });
    let thread = spawn(move |started| {
        if model.speech().is_some() {
            let transcriber = model.transcriber(threads)?;
            started();
            transcriptions::work(transcriber, &text, &recording_queue);
            return Ok(());
        }
        let mut session = model.session(threads)?;
        let capacity = Capacity { context, parallel, prefix_cache_bytes };
        let scheduler = Scheduler::new(&mut session, model.pool(memory_bytes)?, capacity)?;
        started();
        scheduler::work(scheduler, &text, draft_tokens, &queue, &metrics);
        Ok(())
    })?;
    Ok(Hosted { api, thread })
}

fn host_embedding(model: EmbeddingModel, gate: Arc<Gate>) -> Result<Hosted> {
    let (jobs, queue) = mpsc::channel();
    let embedder = model.embedder(gate.settings.threads)?;
    let metrics = gate.metrics.clone();
    let api = embeddings::router(gate, model, jobs)?;
    let thread = spawn(move |started| {
        started();
        embeddings::work(embedder.tokens, &queue, &metrics);
        Ok(())
    })?;
    Ok(Hosted { api, thread })
}

impl Servable {
    pub fn compilation(&self) -> &Compilation {
        match self {
            Self::Generating(model, _) => &model.compilation,
            Self::Embedding(model) => &model.compilation,
        }
    }

    pub(crate) fn host(self, gate: Arc<Gate>) -> Result<Hosted> {
        match self {
            Self::Generating(model, text) => host_generating(model, text, gate),
            Self::Embedding(model) => host_embedding(model, gate),
        }
    }
}
