//! Writes results.

use std::{
    fmt::Display,
    fs::{self, File, Permissions},
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};

/// Like `println!`, but a closed pipe is an error and not a panic.
pub fn say(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Writes a file whole or not at all, and never over one of the `inputs` that it is made from.
pub fn write_file(path: &Path, inputs: &[&Path], fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let cannot = || format!("cannot write {}", path.display());
    let real = fs::canonicalize(path).unwrap_or(path.to_owned());
    let is_input = inputs.iter().any(|input| fs::canonicalize(input).is_ok_and(|input| input == real));
    ensure!(!is_input, "{} is an input of this command; choose another output", path.display());
    let buffered = |file: &File| {
        let mut out = BufWriter::new(file);
        fill(&mut out).and_then(|()| out.flush().with_context(cannot))
    };
    if path.exists() && !path.is_file() {
        return buffered(&File::create(path).with_context(cannot)?); // a pipe or a device cannot be replaced
    }
    let folder = real.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let partial =
        tempfile::Builder::new().prefix(".kerncast-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
    let partial = partial.with_context(cannot)?;
    buffered(partial.as_file())?;
    partial.as_file().sync_all().with_context(cannot)?;
    partial.persist(&real).map(drop).with_context(cannot)
}

/// Writes a folder whole or not at all, and never over one that holds anything.
pub fn write_folder(path: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let cannot = || format!("cannot write {}", path.display());
    let is_free = !path.exists() || fs::read_dir(path).with_context(cannot)?.next().is_none();
    ensure!(is_free, "{} is not empty; choose another folder, or remove that one", path.display());
    let real = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let parent = real.parent().with_context(cannot)?;
    fs::create_dir_all(parent).with_context(cannot)?;
    // A folder that exists stays itself: it may be a mount, or a shell's working directory.
    let home = if real.exists() { &real } else { parent };
    let partial = tempfile::Builder::new().prefix(".kerncast-").tempdir_in(home).with_context(cannot)?;
    fill(partial.path())?;
    fs::create_dir_all(&real).with_context(cannot)?;
    fs::read_dir(partial.path())?
        .try_for_each(|entry| entry.and_then(|entry| fs::rename(entry.path(), real.join(entry.file_name()))))
        .with_context(cannot)
}
