//! Files and folders.

pub use std::os::unix::fs::FileExt;
use std::{
    fs::{self, File, Metadata, Permissions, TryLockError},
    io,
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, PermissionsExt, symlink},
    },
    path::Path,
};

use crate::{Stamp, Time};

/// Whether a file that is loaded, mapped or open can always be deleted.
pub const DELETES_FILES_IN_USE: bool = true;
/// Whether what [`link`] makes needs its target to stay.
pub const LINKS_ARE_SYMBOLIC: bool = true;

fn stamp(status: Metadata) -> Stamp {
    Stamp {
        device: status.dev(),
        inode: status.ino(),
        size: status.len(),
        written: Time { seconds: status.mtime(), nanoseconds: status.mtime_nsec() },
        changed: Time { seconds: status.ctime(), nanoseconds: status.ctime_nsec() },
    }
}

pub fn stamp_of(file: &File) -> io::Result<Stamp> {
    file.metadata().map(stamp)
}

/// Of a file or a folder.
pub fn stamp_at(path: &Path) -> io::Result<Stamp> {
    fs::metadata(path).map(stamp)
}

/// So that one that was redirected can be sought.
pub fn stdin_as_file() -> io::Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from)
}

/// Without the holes of a sparse file.
pub fn bytes_on_disk(path: &Path) -> io::Result<u64> {
    const BLOCK_BYTES: u64 = 512;
    Ok(fs::metadata(path)?.blocks() * BLOCK_BYTES)
}

/// Lets the parts that are never written take no room, where the file system can.
pub fn allow_holes(_: &File) {}

/// Waits until the contents of a file, or the names in a folder, are on the disk.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Like [`File::lock_shared`], and the file can still be written.
pub fn lock_shared(file: &File) -> io::Result<()> {
    file.lock_shared()
}

/// `target` is relative to the link's folder.
pub fn link(target: &Path, link: &Path) -> io::Result<()> {
    symlink(target, link)
}

/// Gives what it builds the permissions of any new file or folder, and not those of a private one.
pub fn with_usual_permissions(builder: &mut tempfile::Builder, is_folder: bool) {
    builder.permissions(Permissions::from_mode(if is_folder { 0o777 } else { 0o666 }));
}

/// A process's hold on a file or a folder, which ends with the process.
pub struct Claim {
    _locked: File,
}

impl Claim {
    /// It gives `WouldBlock` if another has it.
    pub fn new(path: &Path) -> Result<Self, TryLockError> {
        let file = File::open(path).map_err(TryLockError::Error)?;
        file.try_lock().map(|()| Self { _locked: file })
    }
}
