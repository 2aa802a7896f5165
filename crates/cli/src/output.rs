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
