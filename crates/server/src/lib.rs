//! A server with OpenAI's and Anthropic's APIs. One thread runs a model for all its requests; HTTP only prepares jobs and
//! relays events.

mod answer_stream;
mod api;
mod body;
mod catalog;
mod connections;
mod dispatch;
mod embeddings;
mod error;
mod gate;
mod grammar;
mod guard;
mod hosting;
mod job;
mod lanes;
mod listing;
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

use std::{net::TcpListener, sync::Arc, thread, time::Duration};

use anyhow::{Result, anyhow};
use axum::Router;
use kerncast_system::{Signal, on_signals};
use tokio::sync::{mpsc, oneshot};

use crate::{catalog::Catalog, gate::Gate, hosting::Hosted, listing::Listed};
pub use crate::{
    catalog::Offer,
    grammar::{Schema, run_grammar_worker},
    hosting::Servable,
    listing::Abilities,
    memory::{context_within, default_memory_bytes, default_total_bytes, share_of_total_bytes},
    settings::Settings,
};

/// How long answers in progress get to finish after a signal.
const DRAIN: Duration = Duration::from_secs(30);
/// Connections beyond those that have a place in the queue. It keeps the default under the usual 1,024 descriptors.
const SPARE_CONNECTIONS: usize = 512;

/// Serves until SIGTERM or SIGINT, and then until the answers in progress are done. Calls `ready` once it can be
/// stopped that way.
pub fn serve(model: Servable, listener: TcpListener, settings: Settings, ready: impl FnOnce()) -> Result<()> {
    let gate = Gate::new(settings.clone(), &listener)?;
    let pages = if matches!(model, Servable::Generating(..)) { page::router() } else { Router::new() };
    let abilities = Some(Abilities::of(model.compilation()));
    let listed = Listed { name: settings.name.clone(), abilities, metrics: gate.metrics.clone() };
    let Hosted { api, thread } = model.host(gate.clone())?;
    let router = gate.router(vec![listed], api, pages);
    let relay = relay(router, listener, &settings, ready)?;
    thread.join().map_err(|_| anyhow!("the model's thread failed"))?;
    relay()
}

/// Like [`serve`], for models that are loaded as requests name them, and together take at most `budget_bytes`. Of the
/// `settings`, only those for access and for the queue count.
pub fn serve_several(
    offers: Vec<Offer>,
    budget_bytes: usize,
    listener: TcpListener,
    settings: Settings,
    ready: impl FnOnce(),
) -> Result<()> {
    let gate = Gate::new(settings.clone(), &listener)?;
    let catalog = Arc::new(Catalog::new(gate.clone(), offers, budget_bytes));
    let listed =
        |(offer, metrics): (&Offer, _)| Listed { name: offer.name.clone(), abilities: offer.abilities, metrics };
    let models = catalog.offers.iter().zip(catalog.metrics.clone()).map(listed).collect();
    relay(gate.router(models, dispatch::router(catalog), page::router()), listener, &settings, ready)?()
}

/// Answers HTTP on another thread. The result waits for that to end.
fn relay(
    router: Router,
    listener: TcpListener,
    settings: &Settings,
    ready: impl FnOnce(),
) -> Result<impl FnOnce() -> Result<()>> {
    let limits = connections::Limits {
        connections: settings.parallel + settings.queue + SPARE_CONNECTIONS,
        timeout: settings.timeout,
    };
    let http = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (report, signals) = mpsc::unbounded_channel();
    on_signals(&Signal::BOTH, move |signal| report.send(signal).unwrap_or_default())?;
    ready();
    let relay = thread::spawn(move || {
        let outcome = http.block_on(listen(router, listener, limits, signals));
        // A load that is under way need not finish.
        http.shutdown_background();
        outcome
    });
    Ok(|| relay.join().map_err(|_| anyhow!("the HTTP thread failed"))?)
}

async fn listen(
    router: Router,
    listener: TcpListener,
    limits: connections::Limits,
    mut signals: mpsc::UnboundedReceiver<Signal>,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let (stop, stopped) = oneshot::channel();
    let serving = connections::serve(listener, router, limits, stopped);
    let deadline = async {
        signals.recv().await;
        stop.send(()).ok();
        tokio::time::timeout(DRAIN, signals.recv()).await.ok();
    };
    tokio::select! {
        () = serving => Ok(()),
        () = deadline => Ok(()),
    }
}
