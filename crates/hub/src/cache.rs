//! One repository's folder in the Hugging Face cache, which other programs share.
//!
//! The standard layout says neither which files a repository has nor whether a download was checked, so a
//! `.kerncast` folder beside `snapshots` keeps both.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{name::Name, select::Listing};

pub(crate) struct RepositoryCache {
    root: PathBuf,
}

/// The cached files of one commit.
pub(crate) struct Snapshot {
    pub commit: String,
    pub folder: PathBuf,
    notes: PathBuf,
}

pub(crate) fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl RepositoryCache {
    pub fn new(cache: &Path, name: &Name) -> Self {
        Self { root: cache.join(format!("models--{}--{}", name.owner, name.repository)) }
    }

    pub fn snapshot(&self, commit: &str) -> Snapshot {
        let under = |folder: &str| self.root.join(folder).join(commit);
        Snapshot { commit: commit.to_owned(), folder: under("snapshots"), notes: under(".kerncast") }
    }

    /// The snapshot that the main branch was last seen at.
    pub fn main(&self) -> Option<Snapshot> {
        let text = fs::read_to_string(self.root.join("refs/main")).ok()?;
        is_commit(text.trim()).then(|| self.snapshot(text.trim()))
    }

    pub fn set_main(&self, snapshot: &Snapshot) -> Result<()> {
        self.write(&self.root.join("refs/main"), &snapshot.commit)
    }

    pub fn save_listing(&self, snapshot: &Snapshot, listing: &Listing) -> Result<()> {
        self.write(&snapshot.notes.join("files"), &listing.0.join("\n"))
    }

    /// Every snapshot, the one changed last first.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        let mut entries: Vec<_> = fs::read_dir(self.root.join("snapshots")).into_iter().flatten().flatten().collect();
        entries.sort_by_cached_key(|entry| entry.metadata().and_then(|status| status.modified()).ok());
        entries.iter().rev().map(|entry| self.snapshot(&entry.file_name().to_string_lossy())).collect()
    }

    /// Waits for other downloads from this repository, for as long as they take: `hf-hub` gives up after ten seconds.
    pub fn lock(&self) -> Result<File> {
        let path = self.root.join(".kerncast/lock");
        let file = create(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(()),
            Err(TryLockError::Error(error)) => Err(error),
            Err(TryLockError::WouldBlock) => {
                eprintln!("waiting for another download of this model");
                file.lock()
            }
        }
        .with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(file)
    }

    /// Writes a file whole or not at all. The caller holds the lock.
    fn write(&self, path: &Path, text: &str) -> Result<()> {
        let draft = self.root.join(".kerncast/draft");
        create_parent(path)?;
        fs::write(&draft, text).and_then(|()| fs::rename(&draft, path)).with_context(|| cannot_write(path))
    }
}

impl Snapshot {
    /// What the repository had at this commit, if kerncast has asked.
    pub fn listing(&self) -> Option<Listing> {
        let text = fs::read_to_string(self.notes.join("files")).ok()?;
        Some(Listing(text.lines().map(str::to_owned).collect()))
    }

    /// What is here, which may be only some of what the repository had.
    pub fn contents(&self) -> Listing {
        let (mut files, mut folders) = (Vec::new(), vec![String::new()]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(self.folder.join(&folder)).into_iter().flatten().flatten() {
                let name = format!("{folder}{}", entry.file_name().to_string_lossy());
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => folders.push(name + "/"),
                    _ => files.push(name),
                }
            }
        }
        Listing(files)
    }

    /// The path of `file`, if all of it is here.
    pub fn complete(&self, file: &str) -> Option<PathBuf> {
        Some(self.folder.join(file)).filter(|path| path.is_file() && !self.is_unverified(file))
    }

    pub fn is_unverified(&self, file: &str) -> bool {
        self.marker(file).exists()
    }

    /// Distrusts `file` from now until [`Snapshot::mark_verified`], even if this process dies.
    pub fn mark_unverified(&self, file: &str) -> Result<()> {
        create(&self.marker(file)).map(drop)
    }

    pub fn mark_verified(&self, file: &str) -> Result<()> {
        let marker = self.marker(file);
        fs::remove_file(&marker).with_context(|| cannot_write(&marker))
    }

    /// Removes a bad file and the blob that it links to, which other programs would trust.
    pub fn discard(&self, file: &str) -> Result<()> {
        let link = self.folder.join(file);
        let removed = fs::canonicalize(&link).and_then(fs::remove_file).and_then(|()| fs::remove_file(&link));
        removed.with_context(|| cannot_write(&link))
    }

    fn marker(&self, file: &str) -> PathBuf {
        self.notes.join("unverified").join(file)
    }
}

fn create(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::create(path).with_context(|| cannot_write(path))
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
