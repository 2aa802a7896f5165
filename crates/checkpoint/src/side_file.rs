//! The text files beside the weights: settings, tokenizer, chat template.

use std::{borrow::Cow, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{diagnose, limits::MAX_SIDE_FILE_BYTES, modules, weight_file::open_regular};

const SIDE_FILES: [&str; 10] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "processor_config.json",
];

/// Older forms of what `tokenizer.json` holds.
pub const OLD_TOKENIZER_FILES: [&str; 3] = ["tokenizer.model", "vocab.json", "merges.txt"];

/// `name` is relative to the model's folder.
pub fn is_side_file(name: &str) -> bool {
    let is_template = name.starts_with("additional_chat_templates/") && name.ends_with(".jinja");
    let is_for_embedding = modules::FILES.contains(&name) || modules::is_module_file(name);
    SIDE_FILES.contains(&name) || OLD_TOKENIZER_FILES.contains(&name) || is_template || is_for_embedding
}

/// Reads UTF-8 text, without its byte-order mark if it has one.
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    read_utf8(path).with_context(|| path.display().to_string())
}

/// Reads JSON. The bare `Infinity`, `-Infinity` and `NaN` that Python writes become strings with that spelling.
pub fn read_json(path: impl AsRef<Path>) -> Result<Value> {
    let path = path.as_ref();
    serde_json::from_str(&quote_non_finite(&read_text(path)?)).map_err(|error| {
        let fault = if error.is_eof() { "the file is truncated" } else { "this is not valid JSON" };
        anyhow::anyhow!("{}: {fault}: {error}", path.display())
    })
}

fn read_utf8(path: &Path) -> Result<String> {
    let (file, status) = open_regular(path)?;
    let length = status.len();
    ensure!(length <= MAX_SIDE_FILE_BYTES, "the file has {length} bytes; the limit is {MAX_SIDE_FILE_BYTES}");
    read_text_from(file)
}

/// Like [`read_text`], from a pipe or any other reader.
pub fn read_text_from(reader: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    reader.take(MAX_SIDE_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_SIDE_FILE_BYTES, "it has more than the limit of {MAX_SIDE_FILE_BYTES} bytes");
    ensure!(!diagnose::is_lfs_pointer(&bytes), diagnose::LFS_POINTER);
    let mut text = String::from_utf8(bytes).context("this is not UTF-8 text")?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

fn quote_non_finite(json: &str) -> Cow<'_, str> {
    let bytes = json.as_bytes();
    let mut quoted = String::new();
    let (mut at, mut copied, mut in_string) = (0, 0, false);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => at += 1,
            b'I' | b'N' | b'-' if !in_string => {
                if let Some(word) = ["Infinity", "-Infinity", "NaN"].iter().find(|word| json[at..].starts_with(*word)) {
                    quoted.extend([&json[copied..at], "\"", word, "\""]);
                    copied = at + word.len();
                    at = copied - 1;
                }
            }
            _ => {}
        }
        at += 1;
    }
    if copied == 0 { Cow::Borrowed(json) } else { Cow::Owned(quoted + &json[copied..]) }
}
