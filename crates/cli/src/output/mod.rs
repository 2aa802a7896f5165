//! Writes results: whole or not at all, and never over what they are made from.

mod inputs;
mod npy;
mod partial;
mod paths;

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
pub use inputs::Inputs;
use kerncast_engine::{NamedWriter, files_under};
pub use npy::npy_header;
use partial::Partial;
pub use paths::folder_of;

/// Like `println!`, but a closed pipe is an error and not a panic.
pub fn say(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Where a path leads, if it exists.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}

/// Has `fill` write to the file. Its errors call the file `name`.
fn fill_file(file: &File, name: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::new(NamedWriter::new(file, cannot_write(name)));
    fill(&mut out)?;
    Ok(out.flush()?)
}

/// Writes or replaces a file. One that is replaced keeps its mode.
pub fn write_file(path: &Path, inputs: &Inputs, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let cannot = || cannot_write(path);
    if path.exists() && !path.is_file() {
        // A pipe or a device cannot be replaced.
        return fill_file(&File::create(path).with_context(cannot)?, path, fill);
    }
    inputs.ensure_spared_by(path)?;
    let target = resolved(path).with_context(cannot)?;
    let (handle, partial) = Partial::file(folder_of(&target), &target).with_context(cannot)?;
    if let Ok(old) = fs::metadata(&target) {
        handle.set_permissions(old.permissions()).with_context(cannot)?;
    }
    fill_file(&handle, path, fill)?;
    handle.sync_all().with_context(cannot)?;
    partial.finish(|whole| fs::rename(whole, &target)).with_context(cannot)
}

/// A folder that is being filled.
pub struct NewFolder<'a> {
    /// Where the files are for now.
    partial: &'a Path,
    name: &'a Path,
}

impl NewFolder<'_> {
    pub fn write(&self, file: &str, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let path = self.partial.join(file);
        let name = self.name.join(file);
        let created = fs::create_dir_all(folder_of(&path)).and_then(|()| File::create(&path));
        fill_file(&created.with_context(|| cannot_write(&name))?, &name, fill)
    }
}

/// Writes a folder, and never over one that holds anything.
pub fn write_folder(path: &Path, fill: impl FnOnce(&NewFolder) -> Result<()>) -> Result<()> {
    let cannot = || cannot_write(path);
    let target = resolved(path).with_context(cannot)?;
    // A folder that exists stays itself: it may be a mount, or a shell's working directory.
    let exists = target.exists();
    let home = if exists { &target } else { folder_of(&target) };
    fs::create_dir_all(home).with_context(cannot)?;
    let partial = Partial::folder(home, &target).with_context(cannot)?;
    // The partial folder is the one entry that may be there.
    let is_free = !exists || fs::read_dir(&target).with_context(cannot)?.count() == 1;
    ensure!(is_free, "{} is not empty; choose another folder, or remove that one", path.display());

    fill(&NewFolder { partial: &partial.path, name: path })?;
    for file in files_under(&partial.path).with_context(cannot)? {
        kerncast_system::sync(&file).with_context(cannot)?;
    }
    let move_in = |whole: &Path| {
        if !exists {
            return fs::rename(whole, &target);
        }
        fs::read_dir(whole)?
            .try_for_each(|entry| entry.and_then(|entry| fs::rename(entry.path(), target.join(entry.file_name()))))
    };
    partial.finish(move_in).with_context(cannot)
}
