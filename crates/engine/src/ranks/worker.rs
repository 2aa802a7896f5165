//! A rank's own part of every order.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};

use super::{
    link::Link,
    order::{Order, Upkeep},
};
use crate::{
    Compilation, World,
    native::{Session, Store},
};

pub(super) struct Worker {
    pub link: Link,
    compilation: Arc<Compilation>,
    stores: HashMap<usize, Store>,
}

impl Worker {
    pub fn new(world: &'static World, compilation: Arc<Compilation>) -> Self {
        let channels = compilation.split.iter().flat_map(|split| split.channels.clone()).collect();
        Self { link: Link::new(world, channels), compilation, stores: HashMap::new() }
    }

    /// Gives the outputs that its share has.
    pub fn obey(&mut self, session: &mut Session, order: Order) -> Result<Vec<Vec<f32>>> {
        let lowered = &self.compilation.lowered;
        for upkeep in order.upkeep {
            match upkeep {
                Upkeep::Open { pool, page_count } => {
                    drop(self.stores.insert(pool, Store::new(&lowered.model, page_count)?))
                }
                Upkeep::Change(pool, change) => self.stores.get_mut(&pool).context("no such pool")?.apply(change)?,
                Upkeep::Close(pool) => drop(self.stores.remove(&pool)),
            }
        }
        session.run_share(lowered, &order.step, &mut self.stores, &|channel, value| self.link.exchange(channel, value))
    }
}
