//! Several models, each loaded when a request names it, and unloaded when another needs its memory.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use anyhow::Result;
use axum::Router;

use crate::{
    Servable, Settings, error::ApiError, gate::Gate, hosting::Hosted, lanes::blocking, listing::Abilities,
    memory::model_bytes, metrics::Metrics,
};

/// Gives a model, with its own settings.
pub type Loader = Box<dyn Fn() -> Result<(Servable, Settings)> + Send + Sync>;

pub struct Offer {
    /// What the API calls it.
    pub name: String,
    /// Another name that finds it, such as that on the hub.
    pub alias: String,
    /// `None` if they could not be found out.
    pub abilities: Option<Abilities>,
    pub load: Loader,
}

/// The most memory that a loaded model takes.
struct Footprint {
    /// Adapters of one base have the same.
    base: (PathBuf, [u8; 32]),
    base_bytes: usize,
    own_bytes: usize,
}

impl Footprint {
    fn of(servable: &Servable, settings: &Settings) -> Self {
        let compilation = servable.compilation();
        let weights = &compilation.lowered.weights;
        Self {
            base: (compilation.checkpoint.path.clone(), weights.base.layout_id),
            base_bytes: weights.base.bytes,
            own_bytes: model_bytes(compilation) - weights.base.bytes + settings.memory_bytes,
        }
    }
}

fn total_bytes<'a>(footprints: impl Iterator<Item = &'a Footprint> + Clone) -> usize {
    let bases: BTreeMap<_, usize> = footprints.clone().map(|each| (&each.base, each.base_bytes)).collect();
    bases.values().sum::<usize>() + footprints.map(|each| each.own_bytes).sum::<usize>()
}

struct Loaded {
    hosted: Hosted,
    footprint: Footprint,
    last_used: Instant,
}

pub struct Catalog {
    pub gate: Arc<Gate>,
    pub offers: Vec<Offer>,
    /// One for each offer.
    pub metrics: Vec<Arc<Metrics>>,
    budget_bytes: usize,
    /// By the index of their offers.
    loaded: Mutex<BTreeMap<usize, Loaded>>,
    /// Loads take turns in the order of their requests, so no model is kept out for ever.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Catalog {
    pub fn new(gate: Arc<Gate>, offers: Vec<Offer>, budget_bytes: usize) -> Self {
        let metrics = offers.iter().map(|_| Arc::default()).collect();
        Self { gate, offers, metrics, budget_bytes, loaded: Mutex::default(), turn: Arc::default() }
    }

    fn loaded(&self) -> MutexGuard<'_, BTreeMap<usize, Loaded>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let by_alias = || self.offers.iter().position(|offer| offer.alias == name);
        self.offers.iter().position(|offer| offer.name == name).or_else(by_alias)
    }

    fn use_loaded(&self, index: usize) -> Option<Router> {
        let mut loaded = self.loaded();
        loaded.retain(|_, model| !model.hosted.thread.is_finished());
        let model = loaded.get_mut(&index)?;
        model.last_used = Instant::now();
        Some(model.hosted.api.clone())
    }

    /// The paths of a model, which keep it running for as long as they are held.
    pub async fn api_of(self: &Arc<Self>, index: usize) -> Result<Router, ApiError> {
        if let Some(api) = self.use_loaded(index) {
            return Ok(api);
        }
        let turn = self.turn.clone().lock_owned().await;
        let catalog = self.clone();
        blocking(move || {
            let _turn = turn;
            catalog.use_loaded(index).map_or_else(|| catalog.load(index), Ok).map_err(|error| {
                // The cause may name the server's files.
                let name = &catalog.offers[index].name;
                eprintln!("error: cannot load {name}: {error:#}");
                ApiError::internal(format!("{name} could not be loaded; the server has printed why"))
            })
        })
        .await
    }

    /// Weights are only mapped until the model runs, so it can be measured before there is room for it.
    fn load(&self, index: usize) -> Result<Router> {
        let (servable, settings) = (self.offers[index].load)()?;
        let footprint = Footprint::of(&servable, &settings);
        let hosted = servable.host(self.gate.for_model(settings, self.metrics[index].clone()))?;
        while let Some((unloaded, Hosted { api, thread })) = self.take_one_in_the_way(&footprint) {
            drop(api);
            thread.join().ok();
            self.metrics[unloaded].unload();
            eprintln!("Unloaded {}", self.offers[unloaded].name);
        }
        let api = hosted.api.clone();
        self.loaded().insert(index, Loaded { hosted, footprint, last_used: Instant::now() });
        eprintln!("Loaded {}", self.offers[index].name);
        Ok(api)
    }

    /// One that is idle if there is any, and the least recently used.
    fn take_one_in_the_way(&self, newcomer: &Footprint) -> Option<(usize, Hosted)> {
        let mut loaded = self.loaded();
        if total_bytes(loaded.values().map(|model| &model.footprint).chain([newcomer])) <= self.budget_bytes {
            return None;
        }
        let (&index, _) =
            loaded.iter().min_by_key(|(index, model)| (self.metrics[**index].is_busy(), model.last_used))?;
        Some((index, loaded.remove(&index)?.hosted))
    }
}
