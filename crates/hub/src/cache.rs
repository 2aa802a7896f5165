//! One repository's folder in the Hugging Face cache, which other programs share.
//!
//! The standard layout does not say which files a repository has, so a `.kerncast` folder beside `snapshots` keeps
//! that, and any unfinished downloads.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    name::{MAIN, Name},
    select::Listing,
};

/// As in git.
const SHORTEST_COMMIT: usize = 7;
const PREFIX: &str = "models--";
/// The note on a snapshot that was fetched as another revision than the main branch.
const NOT_MAIN: &str = "not_main";
/// Version 0.1.0 downloaded in place, and kept a marker in this folder of notes until it had checked the file.
const UNVERIFIED: &str = "unverified";

pub(crate) struct RepositoryCache {
    /// `org/repo`
    pub id: String,
    pub root: PathBuf,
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
        let Name { owner, repository, .. } = name;
        Self { id: format!("{owner}/{repository}"), root: cache.join(format!("{PREFIX}{owner}--{repository}")) }
    }

    pub fn all(cache: &Path) -> Vec<Self> {
        let named = |root: PathBuf| {
            let (owner, repository) = root.file_name()?.to_str()?.strip_prefix(PREFIX)?.split_once("--")?;
            Some(Self { id: format!("{owner}/{repository}"), root: root.clone() })
        };
        fs::read_dir(cache).into_iter().flatten().flatten().filter_map(|entry| named(entry.path())).collect()
    }

    pub fn snapshot(&self, commit: &str) -> Snapshot {
        let under = |folder: &str| self.root.join(folder).join(commit);
        Snapshot { commit: commit.to_owned(), folder: under("snapshots"), notes: under(".kerncast") }
    }

    /// The snapshot that a revision was last seen at. It may be the start of a commit that is here.
    pub fn at(&self, revision: &str) -> Option<Snapshot> {
        match fs::read_to_string(self.root.join("refs").join(revision)) {
            Ok(text) => is_commit(text.trim()).then(|| self.snapshot(text.trim())),
            Err(_) if revision.len() < SHORTEST_COMMIT => None,
            Err(_) => self.snapshots().into_iter().find(|snapshot| snapshot.commit.starts_with(revision)),
        }
    }

    /// The branches and tags that were last seen at a snapshot.
    pub fn revisions_at(&self, snapshot: &Snapshot) -> Vec<String> {
        let mut revisions = files_in(&self.root.join("refs"));
        revisions.retain(|revision| self.at(revision).is_some_and(|seen| seen.commit == snapshot.commit));
        revisions
    }

    pub fn set_revision(&self, revision: &str, snapshot: &Snapshot) -> Result<()> {
        if !snapshot.commit.starts_with(revision) {
            self.write(&self.root.join("refs").join(revision), &snapshot.commit)?;
        }
        if revision == MAIN {
            return delete(&snapshot.notes.join(NOT_MAIN));
        }
        self.write(&snapshot.notes.join(NOT_MAIN), "")
    }

    /// Where a file's contents lie, for every snapshot that has them.
    pub fn blob(&self, etag: &str) -> PathBuf {
        self.root.join("blobs").join(etag)
    }

    pub fn unfinished_downloads(&self) -> PathBuf {
        self.root.join(".kerncast/unfinished")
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

    /// Waits for other downloads from this repository, for as long as they take.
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
        Listing(files_in(&self.folder))
    }

    /// The path of `file`, if all of it is here.
    pub fn complete(&self, file: &str) -> Option<PathBuf> {
        Some(self.folder.join(file)).filter(|path| path.is_file() && !self.is_unverified(file))
    }

    pub fn is_unverified(&self, file: &str) -> bool {
        self.marker(file).exists()
    }

    fn marker(&self, file: &str) -> PathBuf {
        self.notes.join(UNVERIFIED).join(file)
    }

    pub fn may_be_of_main(&self) -> bool {
        !self.notes.join(NOT_MAIN).exists()
    }

    /// Gives it a file whose blob is whole.
    pub fn link(&self, file: &str, etag: &str) -> Result<PathBuf> {
        let link = self.folder.join(file);
        let to_root = "../".repeat(2 + file.matches('/').count());
        create_parent(&link)?;
        delete(&link)?;
        kerncast_system::link(format!("{to_root}blobs/{etag}").as_ref(), &link).with_context(|| cannot_write(&link))?;
        delete(&self.marker(file))?;
        Ok(link)
    }

    /// Leaves the blobs.
    pub fn delete(&self) -> Result<()> {
        delete(&self.folder).and_then(|()| delete(&self.notes))
    }
}

/// At any depth, each relative to `root`.
pub(crate) fn files_in(root: &Path) -> Vec<String> {
    let mut files = Vec::new();
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
            let name = format!("{folder}{}", entry.file_name().to_string_lossy());
            match entry.file_type() {
                Ok(kind) if kind.is_dir() => folders.push(name + "/"),
                _ => files.push(name),
            }
        }
    }
    files.sort();
    files
}

pub(crate) fn delete(path: &Path) -> Result<()> {
    kerncast_checkpoint::delete(path).with_context(|| format!("cannot remove {}", path.display()))
}

fn create(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::create(path).with_context(|| cannot_write(path))
}

pub(crate) fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).with_context(|| cannot_write(path))
}

pub(crate) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
