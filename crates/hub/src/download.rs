//! Downloads one file into the cache. It goes on from where an earlier attempt stopped, and appears only once it is checked.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use kerncast_system::LINKS_ARE_SYMBOLIC;
use ring::digest;

use crate::{
    cache::{RepositoryCache, Snapshot, cannot_write, create_parent, delete},
    remote::{Remote, RemoteFile},
};

/// Smaller files arrive too quickly to be worth a line in a log.
const NOTABLE_BYTES: u64 = 16 << 20;
/// The hub does not send a file of over 50 GB in one answer.
const BYTES_A_REQUEST: u64 = 4 << 30;
const BUFFER_BYTES: usize = 1 << 20;
/// After each attempt in a row that brings nothing new.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];

/// The caller holds the repository's lock.
pub fn download(remote: &Remote, cache: &RepositoryCache, snapshot: &Snapshot, name: &str) -> Result<PathBuf> {
    let fetch = || {
        let file = retrying(|| remote.describe(&snapshot.commit, name))?;
        let blob = cache.blob(&file.etag);
        let is_new = snapshot.is_unverified(name) || !blob.metadata().is_ok_and(|status| status.len() == file.size);
        if is_new {
            let unfinished = cache.unfinished_downloads().join(&file.etag);
            fill(remote, &file, name, &unfinished)?;
            create_parent(&blob)?;
            fs::rename(&unfinished, &blob).with_context(|| cannot_write(&blob))?;
        }
        let link = snapshot.link(name, &file.etag)?;
        if is_new && !LINKS_ARE_SYMBOLIC {
            // As Hugging Face's client leaves it there: the snapshot has the only copy.
            delete(&blob)?;
        }
        anyhow::Ok(link)
    };
    fetch().with_context(|| format!("the download of {name} failed"))
}

fn retrying<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for pause in PAUSES {
        match attempt() {
            Ok(result) => return Ok(result),
            Err(_) => thread::sleep(pause),
        }
    }
    attempt()
}

fn progress_bar(name: &str, size: u64, held: u64) -> ProgressBar {
    let template = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(size).with_style(style).with_message(name.to_owned()).with_position(held);
    if bar.is_hidden() && size >= NOTABLE_BYTES {
        eprintln!("downloading {name} ({} to go)", HumanBytes(size.saturating_sub(held)));
    }
    bar.reset_eta();
    bar.with_finish(ProgressFinish::AndClear)
}

fn fill(remote: &Remote, file: &RemoteFile, name: &str, path: &Path) -> Result<()> {
    create_parent(path)?;
    let out =
        File::options().write(true).create(true).truncate(false).open(path).with_context(|| cannot_write(path))?;
    let held = || Ok::<_, io::Error>(out.metadata()?.len());
    let bar = progress_bar(name, file.size, held()?);
    while held()? < file.size {
        let before = held()?;
        retrying(|| {
            let outcome = receive(remote, file, before, (&out, path), &bar);
            if held()? > before {
                return Ok(());
            }
            outcome?;
            bail!("the hub sent {before} bytes of {}", file.size)
        })?;
    }
    out.sync_all().with_context(|| cannot_write(path))?;

    bar.set_message(format!("checking {name}"));
    let is_right = |sha256: &String| sha256_of(path, &bar).map(|own| own == *sha256);
    if held()? != file.size || !file.sha256.as_ref().map_or(Ok(true), is_right)? {
        delete(path)?;
        bail!("it is not the file that the hub announced; try again");
    }
    Ok(())
}

/// Makes one request for what follows the first `held` bytes.
fn receive(
    remote: &Remote,
    file: &RemoteFile,
    held: u64,
    (mut out, path): (&File, &Path),
    bar: &ProgressBar,
) -> Result<()> {
    let (start, bytes) = remote.read(file, held..file.size.min(held + BYTES_A_REQUEST))?;
    out.seek(SeekFrom::Start(start))?;
    bar.set_position(start);
    // One more than is due shows a file that is too long.
    let bytes = bar.wrap_read(bytes.take(file.size - start + 1));
    for_each_piece(bytes, |piece| out.write_all(piece).with_context(|| cannot_write(path)))
}

fn for_each_piece(mut bytes: impl Read, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match bytes.read(&mut buffer)? {
            0 => return Ok(()),
            count => take(&buffer[..count])?,
        }
    }
}

fn sha256_of(path: &Path, bar: &ProgressBar) -> Result<String> {
    let mut hash = digest::Context::new(&digest::SHA256);
    bar.reset();
    for_each_piece(bar.wrap_read(File::open(path)?), |piece| {
        hash.update(piece);
        Ok(())
    })?;
    Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
