//! An open file of weights, and what it looked like when it was opened.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

/// Device, inode, size, and the times of the last write and the last change in nanoseconds. A copy can keep the
/// first of those times, but nothing can set the second.
pub(crate) type Stamp = [i128; 5];

#[derive(Debug)]
pub(crate) struct WeightFile {
    pub path: PathBuf,
    pub length: u64,
    pub stamp: Stamp,
    file: File,
}

impl WeightFile {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, status) = open_regular(path).with_context(|| path.display().to_string())?;
        Ok(Self { path: path.to_owned(), length: status.len(), stamp: stamp(&status), file })
    }

    /// The context for errors about this file.
    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    /// Enough of the first bytes to tell the file's format.
    pub fn start(&self) -> Result<Vec<u8>> {
        self.read(0, self.length.min(64) as usize)
    }

    pub fn read(&self, offset: u64, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        match self.file.read_exact_at(&mut bytes, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                anyhow::bail!("the file was truncated while it was being read")
            }
            result => Ok(result.map(|()| bytes)?),
        }
    }

    /// Reads from the start, with a position of its own.
    pub fn stream(&self) -> impl Read + '_ {
        Stream { file: &self.file, position: 0 }
    }

    pub fn ensure_unchanged(&self) -> Result<()> {
        let status = fs::metadata(&self.path).with_context(|| self.name())?;
        ensure!(stamp(&status) == self.stamp, "{}: the file changed while it was being read", self.name());
        Ok(())
    }
}

/// Looks before opening, because opening a named pipe would wait for a writer.
pub(crate) fn open_regular(path: &Path) -> Result<(File, fs::Metadata)> {
    ensure!(fs::metadata(path)?.is_file(), "this is not a regular file");
    let file = File::open(path)?;
    let status = file.metadata()?;
    Ok((file, status))
}

fn stamp(status: &fs::Metadata) -> Stamp {
    let time = |seconds: i64, nanoseconds: i64| i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds);
    [
        status.dev().into(),
        status.ino().into(),
        status.len().into(),
        time(status.mtime(), status.mtime_nsec()),
        time(status.ctime(), status.ctime_nsec()),
    ]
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
