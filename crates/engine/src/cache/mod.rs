//! The cache of built things. An entry is a folder, named by a hash of all that went into it.
//!
//! It is synced and sealed with a hash of its files before it appears, and built again if it no longer matches the seal.

mod digest;
mod slot;
mod upkeep;

use std::{
    env, fs, io,
    ops::Deref,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use kerncast_checkpoint::WeightFile;
use slot::Slot;
pub use upkeep::CachedModel;
pub(crate) use upkeep::Label;

const KEY_DIGITS: usize = 32;
const KINDS: [&str; 6] = ["weights", "programs", "objects", "sources", "checks", "digests"];
const SEAL: &str = ".seal";
const GIGABYTE: u64 = 1_000_000_000;
const DEFAULT_BUDGET: u64 = 50 * GIGABYTE;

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
    budget: u64,
}

/// A path that the cache will not remove while this is held.
pub struct Pinned {
    path: PathBuf,
    slot: Option<Slot>,
}

impl Pinned {
    pub(crate) fn into_file(self, name: &str) -> Self {
        Self { path: self.path.join(name), ..self }
    }
}

/// For a file that lies outside the cache.
impl From<PathBuf> for Pinned {
    fn from(path: PathBuf) -> Self {
        Self { path, slot: None }
    }
}

impl Deref for Pinned {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl Cache {
    /// `KERNCAST_CACHE`, or else the user's cache folder, with the budget of `KERNCAST_CACHE_GB`.
    pub fn standard() -> Result<Self> {
        let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty());
        let root = variable("KERNCAST_CACHE").map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("kerncast")));
        let mut cache = Self::at(&root.context("there is no home folder for the cache; set KERNCAST_CACHE")?)?;
        if let Some(text) = variable("KERNCAST_CACHE_GB") {
            let gigabytes = text.to_string_lossy().trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
            let gigabytes =
                gigabytes.with_context(|| format!("KERNCAST_CACHE_GB is {text:?}, not a number such as 20 or 0.5"))?;
            cache.budget = (gigabytes * GIGABYTE as f64) as u64;
        }
        Ok(cache)
    }

    pub fn at(root: &Path) -> Result<Self> {
        Ok(Self { root: std::path::absolute(root)?, budget: DEFAULT_BUDGET })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// In bytes.
    pub fn budget(&self) -> u64 {
        self.budget
    }

    fn folder(&self, kind: &str, key: &Key) -> PathBuf {
        self.root.join(kind).join(key.name())
    }

    /// The entry's folder. If it is missing or damaged, `fill` writes its files into a folder that then takes its place.
    pub(crate) fn entry(&self, kind: &str, key: &Key, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Pinned> {
        let folder = self.folder(kind, key);
        let slot = Slot::pin(&folder).with_context(|| cannot_write(&folder))?;
        if !self.is_intact(&folder) {
            let _turn = slot.wait_to_build().with_context(|| cannot_write(&folder))?;
            // Another process may have built it meanwhile.
            if !self.is_intact(&folder) {
                self.build(&slot, fill)?;
            }
        }
        Ok(Pinned { path: folder, slot: Some(slot) })
    }

    fn build(&self, slot: &Slot, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        if slot.folder.exists() {
            eprintln!("Rebuilding {}, which is damaged.", slot.folder.display());
        }
        let partial = slot.partial();
        slot.empty().and_then(|()| fs::create_dir(&partial)).with_context(|| cannot_write(&partial))?;
        let built = fill(&partial).and_then(|()| {
            write(&partial.join(SEAL), self.seal_of(&partial)?)?;
            for file in files_under(&partial)? {
                kerncast_system::sync(&file).with_context(|| cannot_write(&file))?;
            }
            fs::rename(&partial, &slot.folder).with_context(|| cannot_write(&slot.folder))
        });
        // The first error is the one to report, and what cannot be removed now is removed when room is next made.
        built.inspect_err(|_| drop(slot.empty()))
    }

    /// Whatever keeps an entry from being read, it is built again.
    fn is_intact(&self, folder: &Path) -> bool {
        let Ok(recorded) = fs::read_to_string(folder.join(SEAL)) else { return false };
        self.seal_of(folder).is_ok_and(|seal| seal == recorded)
    }

    /// A hash of the names and contents of the files. Hidden ones are the seal itself, or a file manager's.
    fn seal_of(&self, folder: &Path) -> Result<String> {
        let mut seal = Key::default();
        for path in files_under(folder)? {
            let name = path.strip_prefix(folder)?.to_string_lossy();
            if !name.starts_with('.') {
                seal = seal.with(&*name).with(self.digest(&[WeightFile::open(&path)?])?);
            }
        }
        Ok(seal.name())
    }
}

/// The context of an error about a file of the cache.
pub(crate) fn cannot_write(path: &Path) -> String {
    format!("cannot write {} (KERNCAST_CACHE moves the cache)", path.display())
}

/// Writes a file of an entry that is being filled.
pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).and_then(|()| fs::write(path, contents)).with_context(|| cannot_write(path))
}

/// Every file at or below a path, sorted.
pub fn files_under(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.symlink_metadata()?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        files.extend(files_under(&entry?.path())?);
    }
    files.sort();
    Ok(files)
}
