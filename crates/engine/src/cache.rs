//! The cache of built things. An entry is named by a hash of all that went into it, and appears by atomic rename.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Deserialize;

const KEY_DIGITS: usize = 32;
const KINDS: [&str; 5] = ["weights", "programs", "objects", "sources", "checks"];

#[derive(Clone, Default)]
pub(crate) struct Key([u8; 32]);

impl Key {
    pub fn with(&self, part: impl AsRef<[u8]>) -> Self {
        Self(blake3::keyed_hash(&self.0, part.as_ref()).into())
    }

    pub fn name(&self) -> String {
        blake3::Hash::from(self.0).to_hex()[..KEY_DIGITS].to_owned()
    }
}

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

/// One set of packed weights.
#[derive(Debug)]
pub struct CachedModel {
    pub checkpoint: String,
    pub formats: Vec<String>,
    pub folder: PathBuf,
    pub bytes: u64,
}

impl Cache {
    /// `KERNCAST_CACHE`, or else the user's cache folder.
    pub fn standard() -> Result<Self> {
        let chosen = std::env::var_os("KERNCAST_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
        let root = chosen.or_else(|| Some(dirs::cache_dir()?.join("kerncast")));
        Self::at(&root.context("there is no home folder for the cache; set KERNCAST_CACHE")?)
    }

    pub fn at(root: &Path) -> Result<Self> {
        Ok(Self { root: std::path::absolute(root)? })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Shared while building, exclusive while clearing.
    fn guard(&self) -> Result<File> {
        let opened = fs::create_dir_all(&self.root).and_then(|()| File::create(self.root.join("kerncast.lock")));
        opened.with_context(|| format!("cannot write to the cache {}; KERNCAST_CACHE moves it", self.root.display()))
    }

    /// The entry's folder. If it is missing, `fill` writes its files into a folder that then takes its place.
    pub(crate) fn entry(&self, kind: &str, key: &Key, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let entry = self.root.join(kind).join(key.name());
        if entry.exists() {
            return Ok(entry);
        }
        let guard = self.guard()?;
        guard.lock_shared()?;
        let in_cache = || format!("cannot write to the cache {}", self.root.display());
        fs::create_dir_all(self.root.join(kind)).with_context(in_cache)?;
        let lock = File::create(entry.with_extension("lock")).with_context(in_cache)?;
        lock.lock()?;
        if entry.exists() {
            return Ok(entry);
        }
        // With the lock held, a partial entry can only be what a killed build left.
        let partial = entry.with_extension("partial");
        remove(&partial)?;
        fs::create_dir(&partial).with_context(in_cache)?;
        let filled = fill(&partial).and_then(|()| {
            each_file(&partial, &mut |file| File::open(file)?.sync_all())
                .and_then(|()| fs::rename(&partial, &entry))
                .with_context(in_cache)
        });
        remove(&partial)?;
        filled.map(|()| entry)
    }

    /// Only what is named like an entry: the cache may have been pointed at a folder that holds other things.
    fn entries(&self, kind: &str) -> Result<Vec<PathBuf>> {
        let listing = match fs::read_dir(self.root.join(kind)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing.with_context(|| format!("cannot read the cache {}", self.root.display()))?,
        };
        let mut paths: Vec<PathBuf> = listing.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        let is_key = |stem: &str| stem.len() == KEY_DIGITS && stem.bytes().all(|digit| digit.is_ascii_hexdigit());
        paths.retain(|path| path.file_stem().and_then(|stem| stem.to_str()).is_some_and(is_key));
        paths.retain(|path| path.with_extension("lock").exists());
        paths.sort();
        Ok(paths)
    }

    pub fn models(&self) -> Result<Vec<CachedModel>> {
        #[derive(Deserialize)]
        struct Summary {
            checkpoint: String,
            quantization: std::collections::BTreeMap<String, serde::de::IgnoredAny>,
        }
        let whole = self.entries("weights")?.into_iter().filter(|folder| folder.extension().is_none());
        whole
            .map(|folder| {
                let manifest = folder.join("manifest.json");
                let summary: Summary = serde_json::from_str(&kerncast_checkpoint::read_text(&manifest)?)
                    .with_context(|| manifest.display().to_string())?;
                let formats = summary.quantization.into_keys().collect();
                Ok(CachedModel { checkpoint: summary.checkpoint, formats, bytes: size(&folder)?, folder })
            })
            .collect()
    }

    pub fn bytes(&self) -> Result<u64> {
        KINDS.iter().map(|kind| self.entries(kind)?.iter().map(|entry| size(entry)).sum::<Result<u64>>()).sum()
    }

    /// Waits for builds in progress. Models that are running keep their files until they end.
    pub fn clear(&self) -> Result<()> {
        let guard = self.guard()?;
        guard.lock()?;
        for kind in KINDS {
            let (locks, folders): (Vec<_>, Vec<_>) = self.entries(kind)?.into_iter().partition(|path| path.is_file());
            for folder in folders.into_iter().rev() {
                // Renamed first, so that an interrupted clearing leaves nothing that looks whole.
                let doomed = folder.with_extension("partial");
                fs::rename(&folder, &doomed).with_context(|| format!("cannot remove {}", folder.display()))?;
                remove(&doomed)?;
            }
            locks.iter().try_for_each(fs::remove_file)?;
        }
        Ok(())
    }
}

fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", folder.display()))
        }
        _ => Ok(()),
    }
}

fn each_file(path: &Path, visit: &mut dyn FnMut(&Path) -> std::io::Result<()>) -> std::io::Result<()> {
    if path.is_dir() { fs::read_dir(path)?.try_for_each(|entry| each_file(&entry?.path(), visit)) } else { visit(path) }
}

fn size(path: &Path) -> Result<u64> {
    let mut bytes = 0;
    each_file(path, &mut |file| file.metadata().map(|metadata| bytes += metadata.len()))?;
    Ok(bytes)
}
