//! The interpreter's results hold for every target and compiler, so the checks on several share them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::Result;

use crate::{Recording, leaf};

/// They are large: keep them for one provider at a time.
#[derive(Default)]
pub struct References {
    /// By provider.
    pub(crate) leaf: Memo<leaf::Reference>,
    /// By trial.
    pub(crate) trials: Memo<Recording>,
}

pub(crate) struct Memo<T>(Mutex<BTreeMap<String, Arc<T>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Memo<T> {
    /// Other threads wait while one makes it.
    pub fn get(&self, name: &str, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut made = self.0.lock().expect("no audit panics");
        if !made.contains_key(name) {
            made.insert(name.to_owned(), Arc::new(make()?));
        }
        Ok(made[name].clone())
    }
}
