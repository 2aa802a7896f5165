//! An output that is not whole yet. An error, Ctrl-C or SIGTERM removes it; after a kill, the next attempt does.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use kerncast_system::{Claim, Signal, die_of, on_signals, with_usual_permissions};

struct Unfinished {
    paths: Vec<PathBuf>,
    is_watched: bool,
}

/// Held while an output is made, moved into place or removed, so that a signal comes before or after each.
fn unfinished() -> MutexGuard<'static, Unfinished> {
    static UNFINISHED: Mutex<Unfinished> = Mutex::new(Unfinished { paths: Vec::new(), is_watched: false });
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watch_for_signals() -> io::Result<()> {
    on_signals(&Signal::BOTH, |signal| {
        let unfinished = unfinished();
        unfinished.paths.iter().for_each(|path| delete(path));
        die_of(signal)
    })
}

/// What cannot be deleted now is left for the next attempt.
fn delete(path: &Path) {
    if !path.is_dir() {
        fs::remove_file(path).ok();
        return;
    }
    // On a signal, another thread may still be adding files.
    while fs::remove_dir_all(path).is_err_and(|error| error.kind() == io::ErrorKind::DirectoryNotEmpty) {}
}

/// Deletes the partial outputs with this prefix that no process has claimed.
fn delete_abandoned(home: &Path, prefix: &str) {
    for entry in fs::read_dir(home).into_iter().flatten().flatten() {
        let is_partial = entry.file_name().to_string_lossy().starts_with(prefix);
        if is_partial && Claim::new(&entry.path()).is_ok() {
            delete(&entry.path());
        }
    }
}

pub struct Partial {
    pub path: PathBuf,
    /// A file system without locks still takes the output; only a killed attempt's leftovers then stay.
    _claim: Option<Claim>,
}

impl Partial {
    /// A hidden file in the folder `home`, which is to become `target`.
    pub fn file(home: &Path, target: &Path) -> io::Result<(File, Self)> {
        Self::create(home, target, |builder| {
            with_usual_permissions(builder, false);
            Ok(builder.tempfile_in(home)?.keep()?)
        })
    }

    pub fn folder(home: &Path, target: &Path) -> io::Result<Self> {
        let created = Self::create(home, target, |builder| {
            with_usual_permissions(builder, true);
            Ok(((), builder.tempdir_in(home)?.keep()))
        });
        created.map(|((), partial)| partial)
    }

    fn create<T>(
        home: &Path,
        target: &Path,
        make: impl FnOnce(&mut tempfile::Builder) -> io::Result<(T, PathBuf)>,
    ) -> io::Result<(T, Self)> {
        // The target's own name may be too long to add to.
        let mut hasher = DefaultHasher::new();
        target.file_name().hash(&mut hasher);
        let prefix = format!(".kerncast-{:016x}-", hasher.finish());
        delete_abandoned(home, &prefix);

        let mut unfinished = unfinished();
        if !unfinished.is_watched {
            watch_for_signals()?;
            unfinished.is_watched = true;
        }
        let (handle, path) = make(tempfile::Builder::new().prefix(&prefix))?;
        unfinished.paths.push(path.clone());
        Ok((handle, Self { _claim: Claim::new(&path).ok(), path }))
    }

    /// `move_in` is given the whole output, and puts it in its place.
    pub fn finish(self, move_in: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let _no_signal = unfinished();
        move_in(&self.path)
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let mut unfinished = unfinished();
        delete(&self.path);
        unfinished.paths.retain(|path| *path != self.path);
    }
}
