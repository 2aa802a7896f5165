//! Says what a file is when it is not what was expected.

use anyhow::{Error, anyhow};

pub(crate) const LFS_POINTER: &str =
    "this is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository";
pub(crate) const PICKLE: &str =
    "this is a PyTorch pickle, which can hold code and is not read; convert the model to safetensors";

pub(crate) fn is_lfs_pointer(start: &[u8]) -> bool {
    start.starts_with(b"version https://git-lfs")
}

pub(crate) fn is_gguf(start: &[u8]) -> bool {
    start.starts_with(b"GGUF")
}

/// The format has no magic number: a length, which is far below 2^32, is followed by a JSON object.
pub(crate) fn is_safetensors(start: &[u8]) -> bool {
    matches!(start, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

/// The error for a file that begins with `start`, and so is not in the `expected` format.
pub(crate) fn wrong_format(start: &[u8], expected: &str) -> Error {
    let text = start.trim_ascii_start().to_ascii_lowercase();
    match start {
        [] => anyhow!("the file is empty; it may be a truncated download"),
        _ if is_lfs_pointer(start) => anyhow!(LFS_POINTER),
        _ if is_gguf(start) => anyhow!("this is a GGUF file, not {expected}"),
        _ if is_safetensors(start) => anyhow!("this is a safetensors file; its name must end in .safetensors"),
        _ if start.len() <= 8 => anyhow!("the file is truncated: it has only {} bytes", start.len()),
        [b'F', b'U', b'G', b'G', ..] => big_endian(),
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => anyhow!(PICKLE),
        [b'l' | b'f', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            anyhow!("this is a GGML file, the format that GGUF replaced; get the model as GGUF or safetensors")
        }
        _ if text.starts_with(b"<!doctype html") || text.starts_with(b"<html") => {
            anyhow!("this is a web page, not a model; download the file itself, not the page about it")
        }
        _ => anyhow!("this is not {expected}"),
    }
}

pub(crate) fn big_endian() -> Error {
    anyhow!("this is a big-endian GGUF file; only little-endian files are read")
}

pub(crate) fn truncated(length: u64, needed: u64, what: &str) -> Error {
    anyhow!("the file is truncated: it has {length} bytes, but {what} needs {needed}; download it again")
}
