//! Tells hub names from paths that do not exist.

use std::path::Path;

use anyhow::{Result, bail};

const SCHEME: &str = "hf://";

pub(crate) struct Name<'a> {
    pub owner: &'a str,
    pub repository: &'a str,
    pub choice: Choice<'a>,
}

/// Which of a repository's models is meant.
#[derive(Clone, Copy)]
pub(crate) enum Choice<'a> {
    Default,
    File(&'a str),
    Quantization(&'a str),
}

impl<'a> Name<'a> {
    /// Reads `model`, which is not a local file. Anything that looks like a mistyped path is reported as one.
    pub fn of(model: &'a Path) -> Result<Self> {
        let text = model.to_str().unwrap_or_default();
        if let Some(rest) = text.strip_prefix(SCHEME) {
            let Some(name) = Self::parse(rest) else {
                bail!("{text}: a hub name is org/repo, org/repo/file.gguf or org/repo:Q4_K_M")
            };
            return Ok(name);
        }
        let is_file_name = |name: &str| [".gguf", ".safetensors", ".bin"].iter().any(|end| name.ends_with(end));
        match Self::parse(text).filter(|name| !is_file_name(name.repository)) {
            Some(name) if Path::new(name.owner).is_dir() => {
                bail!("{text}: no such file or folder; for the hub's model of that name, write {SCHEME}{text}")
            }
            Some(name) => Ok(name),
            None => bail!("{}: no such file or folder", model.display()),
        }
    }

    fn parse(text: &'a str) -> Option<Self> {
        let (owner, rest) = text.split_once('/')?;
        let (repository, choice) = match (rest.split_once('/'), rest.split_once(':')) {
            (Some((repository, file)), _) => (repository, Choice::File(file)),
            (None, Some((repository, tag))) => (repository, Choice::Quantization(tag)),
            (None, None) => (rest, Choice::Default),
        };
        let choice_is_valid = match choice {
            Choice::Default => true,
            Choice::File(file) => file.ends_with(".gguf") && stays_inside(file),
            Choice::Quantization(tag) => is_word(tag),
        };
        (is_word(owner) && is_word(repository) && choice_is_valid).then_some(Self { owner, repository, choice })
    }
}

fn is_word(text: &str) -> bool {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    !text.is_empty() && !text.starts_with(['.', '-']) && text.chars().all(allowed)
}

/// Whether a file name, joined to a folder, names something in that folder.
pub(crate) fn stays_inside(file: &str) -> bool {
    file.split('/').all(|step| !matches!(step, "" | "." | "..")) && !file.contains(char::is_control)
}
