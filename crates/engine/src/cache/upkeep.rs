//! Lists the cache's entries, removes them, and keeps them within the budget.

use std::{
    cmp::Reverse,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use kerncast_system::bytes_on_disk;
use serde::{Deserialize, Serialize};

use super::{
    Cache, KEY_DIGITS, KINDS, Pinned, files_under,
    slot::{self, InUse, Slot},
};

/// What packed weights were last loaded from.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Label {
    pub checkpoint: String,
    pub formats: Vec<String>,
}

impl Pinned {
    pub(crate) fn set_label(&self, label: &Label) {
        if let Some(slot) = &self.slot {
            slot.set_note(&serde_json::to_string(label).expect("a label is only text"));
        }
    }
}

/// One set of packed weights: a model's, or an adapter's.
#[derive(Debug)]
pub struct CachedModel {
    /// Empty if that is not known.
    pub checkpoint: String,
    pub formats: Vec<String>,
    pub folder: PathBuf,
    pub bytes: u64,
}

struct Entry {
    folder: PathBuf,
    last_used: SystemTime,
    bytes: u64,
}

impl Cache {
    /// The most recently used first. Only what has a lock named by a key counts: the cache may have been pointed at a
    /// folder that holds other things.
    fn entries(&self, kinds: &[&str]) -> Result<Vec<Entry>> {
        let cannot = || format!("cannot read the cache {}", self.root.display());
        let mut entries = Vec::new();
        for kind in kinds {
            let listing = match fs::read_dir(self.root.join(kind)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                listing => listing.with_context(cannot)?,
            };
            for file in listing {
                entries.extend(Entry::of_lock(&file.with_context(cannot)?.path()));
            }
        }
        entries.sort_by_key(|entry| Reverse(entry.last_used));
        Ok(entries)
    }

    /// The most recently used first.
    pub fn models(&self) -> Result<Vec<CachedModel>> {
        let whole = self.entries(&["weights"])?.into_iter().filter(|entry| entry.folder.exists());
        let models = whole.map(|Entry { folder, bytes, .. }| {
            let Label { checkpoint, formats } = serde_json::from_str(&slot::note(&folder)).unwrap_or_default();
            CachedModel { checkpoint, formats, folder, bytes }
        });
        Ok(models.collect())
    }

    pub fn bytes(&self) -> Result<u64> {
        Ok(self.entries(&KINDS)?.iter().map(|entry| entry.bytes).sum())
    }

    /// Waits for the loads that need it. A model that is running keeps its files until it ends.
    pub fn remove(&self, model: &CachedModel) -> Result<()> {
        remove(&model.folder, InUse::Wait).map(drop)
    }

    /// Removes every entry, as [`Cache::remove`] does one.
    pub fn clear(&self) -> Result<()> {
        self.entries(&KINDS)?.iter().try_for_each(|entry| remove(&entry.folder, InUse::Wait).map(drop))
    }

    /// Removes what killed builds left, and then the least recently used entries until `incoming` more bytes fit the
    /// budget. Entries that a load needs stay, even beyond the budget.
    pub(crate) fn make_room(&self, incoming: u64) -> Result<()> {
        let entries = self.entries(&KINDS)?;
        let mut total = incoming + entries.iter().map(|entry| entry.bytes).sum::<u64>();
        let (unfinished, whole): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| slot::partial_path(&entry.folder).exists());
        for entry in unfinished {
            if remove(&entry.folder, InUse::Skip)? {
                total -= entry.bytes;
            }
        }
        for entry in whole.into_iter().rev() {
            if total > self.budget && remove(&entry.folder, InUse::Skip)? {
                total -= entry.bytes;
            }
        }
        Ok(())
    }
}

impl Entry {
    /// Other processes add and remove files meanwhile, so one that has gone is no error.
    fn of_lock(lock: &Path) -> Option<Self> {
        let key = lock.file_name()?.to_str()?.strip_suffix(".lock")?;
        if key.len() != KEY_DIGITS || !key.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        let folder = lock.with_file_name(key);
        let last_used = lock.metadata().ok()?.modified().ok()?;
        let paths = [folder.clone(), slot::partial_path(&folder), lock.to_owned()];
        let files = paths.iter().flat_map(|path| files_under(path).unwrap_or_default());
        let bytes = files.filter_map(|file| bytes_on_disk(&file).ok()).sum();
        Some(Self { folder, last_used, bytes })
    }
}

fn remove(folder: &Path, in_use: InUse) -> Result<bool> {
    Slot::remove(folder, in_use).with_context(|| format!("cannot remove {}", folder.display()))
}
