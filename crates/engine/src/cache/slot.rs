//! The place of one entry, and the locks that let processes share it.
//!
//! `KEY.lock` is locked shared by each process that uses the entry, and exclusively by one that removes it. Its date is
//! that of the last use, and its text is a note. `KEY.build` is locked by the one process that builds the entry.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use kerncast_checkpoint::delete;
use kerncast_system::{FileExt, lock_shared, stamp_at, stamp_of};

pub(super) struct Slot {
    pub folder: PathBuf,
    lock: File,
}

/// What a removal does about an entry that is in use.
#[derive(Clone, Copy)]
pub(super) enum InUse {
    Wait,
    Skip,
}

pub(super) fn lock_path(folder: &Path) -> PathBuf {
    folder.with_extension("lock")
}

pub(super) fn partial_path(folder: &Path) -> PathBuf {
    folder.with_extension("partial")
}

fn build_path(folder: &Path) -> PathBuf {
    folder.with_extension("build")
}

pub(super) fn note(folder: &Path) -> String {
    fs::read_to_string(lock_path(folder)).unwrap_or_default()
}

/// A cache that cannot be written still gives the entries that it has.
fn open_lock(path: &Path) -> io::Result<File> {
    let created = fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| File::options().read(true).write(true).create(true).truncate(false).open(path));
    created.or_else(|error| File::open(path).map_err(|_| error))
}

impl Slot {
    /// Keeps the entry from being removed, and counts as a use of it.
    pub fn pin(folder: &Path) -> io::Result<Self> {
        loop {
            let slot = Self { folder: folder.to_owned(), lock: open_lock(&lock_path(folder))? };
            lock_shared(&slot.lock)?;
            if slot.is_current()? {
                // A cache that cannot be written evicts nothing, so it needs no dates.
                slot.lock.set_modified(SystemTime::now()).ok();
                return Ok(slot);
            }
        }
    }

    /// Removes the entry with its locks, and says whether it is gone.
    pub fn remove(folder: &Path, in_use: InUse) -> io::Result<bool> {
        let slot = Self { folder: folder.to_owned(), lock: open_lock(&lock_path(folder))? };
        match (slot.lock.try_lock(), in_use) {
            (Ok(()), _) => {}
            (Err(TryLockError::WouldBlock), InUse::Wait) => slot.lock.lock()?,
            (Err(TryLockError::WouldBlock), InUse::Skip) => return Ok(false),
            (Err(TryLockError::Error(error)), _) => return Err(error),
        }
        if slot.is_current()? {
            slot.empty()?;
            delete(&build_path(folder))?;
            delete(&lock_path(folder))?;
        }
        Ok(true)
    }

    /// A removal deletes the lock file, so one that was waited for may no longer be the one that others open.
    fn is_current(&self) -> io::Result<bool> {
        let held = stamp_of(&self.lock)?;
        Ok(stamp_at(&lock_path(&self.folder)).is_ok_and(|named| named.is_of_same_file(&held)))
    }

    /// No other process builds the entry until the result is dropped.
    pub fn wait_to_build(&self) -> io::Result<File> {
        let turn = File::create(build_path(&self.folder))?;
        turn.lock()?;
        Ok(turn)
    }

    /// Where the entry is built.
    pub fn partial(&self) -> PathBuf {
        partial_path(&self.folder)
    }

    /// Deletes the entry, and whatever a killed build left.
    pub fn empty(&self) -> io::Result<()> {
        delete(&self.folder)?;
        delete(&self.partial())
    }

    /// Nothing depends on a note being there, so a failure to write one is no error.
    pub fn set_note(&self, text: &str) {
        if note(&self.folder) != text {
            self.lock.write_all_at(text.as_bytes(), 0).and_then(|()| self.lock.set_len(text.len() as u64)).ok();
        }
    }
}
