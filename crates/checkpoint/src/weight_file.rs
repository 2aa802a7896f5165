//! An open file of weights, and what it looked like when it was opened.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use kerncast_system::{FileExt, Stamp, Time, stamp_at, stamp_of};

/// File times advance in ticks: the kernel's, or on a file system that keeps no fractions, up to two seconds.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);
const HASHED_AT_ONCE: u64 = 1 << 18;

#[derive(Debug)]
pub struct WeightFile {
    pub path: PathBuf,
    pub length: u64,
    stamp: Stamp,
    file: File,
}

impl WeightFile {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, status) = open_regular(path).with_context(|| path.display().to_string())?;
        let stamp = stamp_of(&file).with_context(|| path.display().to_string())?;
        Ok(Self { path: path.to_owned(), length: status.len(), stamp, file })
    }

    /// The context for errors about this file.
    pub(crate) fn name(&self) -> String {
        self.path.display().to_string()
    }

    /// Enough of the first bytes to tell the file's format.
    pub(crate) fn start(&self) -> Result<Vec<u8>> {
        self.read(0, self.length.min(64) as usize)
    }

    pub(crate) fn read(&self, offset: u64, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        match self.file.read_exact_at(&mut bytes, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                anyhow::bail!("the file was truncated while it was being read")
            }
            result => Ok(result.map(|()| bytes)?),
        }
    }

    /// Reads from the start, with a position of its own.
    pub(crate) fn stream(&self) -> impl Read + '_ {
        Stream { file: &self.file, position: 0 }
    }

    pub fn ensure_unchanged(&self) -> Result<()> {
        let stamp = stamp_at(&self.path).with_context(|| self.name())?;
        ensure!(stamp == self.stamp, "{}: the file changed while it was being read", self.name());
        Ok(())
    }

    /// A write in the same tick as the last one would leave the file's times, and so its [`identity`], as they are.
    pub fn wait_until_a_change_would_show(&self) {
        let Time { seconds, nanoseconds } = self.stamp.changed;
        let tick = if nanoseconds == 0 { COARSE_TICK } else { FINE_TICK };
        let changed = UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        let age = SystemTime::now().duration_since(changed).unwrap_or_default();
        thread::sleep(tick.saturating_sub(age));
    }
}

/// A hash of each file's device, inode, size and times as they were when it was opened. It costs no reading.
pub fn identity(files: &[WeightFile]) -> String {
    let stamps: Vec<&Stamp> = files.iter().map(|file| &file.stamp).collect();
    blake3::hash(format!("{stamps:?}").as_bytes()).to_string()
}

/// The BLAKE3 hash of the files, one after another. `progress` is told the size of each piece that has been read.
pub fn content_hash(files: &[WeightFile], progress: &dyn Fn(u64)) -> Result<String> {
    let mut hasher = blake3::Hasher::new();
    for file in files {
        for offset in (0..file.length).step_by(HASHED_AT_ONCE as usize) {
            let count = HASHED_AT_ONCE.min(file.length - offset);
            hasher.update(&file.read(offset, count as usize).with_context(|| file.name())?);
            progress(count);
        }
        file.ensure_unchanged()?;
    }
    Ok(hasher.finalize().to_string())
}

/// Looks before opening, because opening a named pipe would wait for a writer.
pub(crate) fn open_regular(path: &Path) -> Result<(File, fs::Metadata)> {
    ensure!(fs::metadata(path)?.is_file(), "this is not a regular file");
    let file = File::open(path)?;
    let status = file.metadata()?;
    Ok((file, status))
}

struct Stream<'a> {
    file: &'a File,
    position: u64,
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}
