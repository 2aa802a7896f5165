//! Hashes of the contents of files. A large file is read again only once the file system says that it has changed.

use anyhow::Result;
use kerncast_checkpoint::{WeightFile, content_hash, identity};

use super::{
    Cache, Key,
    slot::{self, Slot},
};
use crate::compilation::progress_bar;

/// Up to this size, hashing takes a few milliseconds and is done every time.
const ALWAYS_READ_BYTES: u64 = 16 << 20;

impl Cache {
    /// The BLAKE3 hash of the files, one after another.
    pub(crate) fn digest(&self, files: &[WeightFile]) -> Result<String> {
        let bytes: u64 = files.iter().map(|file| file.length).sum();
        if bytes <= ALWAYS_READ_BYTES {
            return content_hash(files, &|_| {});
        }
        let key = Key::default().with(identity(files));
        let folder = self.folder("digests", &key);
        // Without its slot, as in a cache that cannot be written, the hash is just not kept.
        let slot = Slot::pin(&folder).ok();
        // The second word proves that the first is whole.
        let note_of = |digest: &str| format!("{digest} {}", key.with(digest).name());
        let note = slot::note(&folder);
        if let Some((digest, _)) = note.split_once(' ').filter(|(digest, _)| note_of(digest) == note) {
            return Ok(digest.to_owned());
        }

        files.iter().for_each(WeightFile::wait_until_a_change_would_show);
        let bar = progress_bar("Checking weights", bytes as usize, "{bytes} of {total_bytes}");
        let digest = content_hash(files, &|read| bar.inc(read))?;
        if let Some(slot) = slot {
            slot.set_note(&note_of(&digest));
        }
        Ok(digest)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use kerncast_system::FileExt;

    use super::*;

    #[test]
    fn a_large_file_is_read_again_only_after_a_change() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path()).unwrap();
        let path = folder.path().join("large");
        let mut bytes = vec![7; ALWAYS_READ_BYTES as usize + 1];
        fs::write(&path, &bytes).unwrap();
        let opened = [WeightFile::open(&path).unwrap()];
        let first = blake3::hash(&bytes).to_string();
        assert_eq!(cache.digest(&opened).unwrap(), first);

        // The write follows at once, and keeps the size and the date.
        let file = fs::File::options().write(true).open(&path).unwrap();
        let date = file.metadata().unwrap().modified().unwrap();
        bytes[1 << 20] = 8;
        file.write_all_at(&[8], 1 << 20).unwrap();
        file.set_modified(date).unwrap();
        let second = blake3::hash(&bytes).to_string();
        let digest_now = || cache.digest(&[WeightFile::open(&path).unwrap()]).unwrap();
        assert_eq!(digest_now(), second);
        // Reading could no longer give this.
        assert_eq!(cache.digest(&opened).unwrap(), first);

        for note in fs::read_dir(folder.path().join("digests")).unwrap().map(|entry| entry.unwrap().path()) {
            fs::write(&note, fs::read_to_string(&note).unwrap().replace(&second, &first)).unwrap();
        }
        assert_eq!(digest_now(), second, "a damaged note is not believed");
    }
}
