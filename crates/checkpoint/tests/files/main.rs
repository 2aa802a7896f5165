//! Opens checkpoints that the tests write themselves, sound and damaged.

mod gguf_files;
mod properties;
mod safetensors_files;
mod side_files;
mod stale;

use std::{
    fmt::Debug,
    fs,
    path::{Path, PathBuf},
};

use kerncast_checkpoint::gguf::{self, Metadata, TensorInfo, Value};
use kerncast_quant::Format;
use tempfile::TempDir;

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 269060552\n";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with_config() -> Self {
        let folder = Self::new();
        folder.put("config.json", r#"{"model_type": "toy"}"#);
        folder
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, bytes).unwrap();
        path
    }
}

#[track_caller]
fn assert_refused(result: anyhow::Result<impl Debug>, file: &str, cause: &str) {
    let message = format!("{:#}", result.unwrap_err());
    assert!(message.contains(file) && message.contains(cause), "wanted {file:?} and {cause:?} in: {message}");
}

fn metadata<const N: usize>(entries: [(&str, Value); N]) -> Metadata {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

fn info(name: &str, format: Format, shape: &[usize]) -> TensorInfo {
    TensorInfo { name: name.to_owned(), format, shape: shape.to_vec() }
}

/// Bytes that differ from tensor to tensor and from place to place.
fn data_of(tensor: &TensorInfo) -> Vec<u8> {
    let seed: usize = tensor.name.bytes().map(usize::from).sum();
    (0..tensor.format.bytes(tensor.shape.iter().product())).map(|at| (seed + at * 7) as u8).collect()
}

fn gguf_bytes(metadata: &Metadata, tensors: &[TensorInfo]) -> Vec<u8> {
    let mut bytes = Vec::new();
    gguf::write(&mut bytes, metadata, tensors, |index, out| Ok(out.write_all(&data_of(&tensors[index]))?)).unwrap();
    bytes
}

fn safetensors_bytes(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}
