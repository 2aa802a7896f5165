//! Tells hub names from paths that do not exist.

use std::path::Path;

use anyhow::{Result, bail};

const SCHEME: &str = "hf://";
pub(crate) const MAIN: &str = "main";

pub(crate) struct Name<'a> {
    pub owner: &'a str,
    pub repository: &'a str,
    /// A branch, a tag or a commit, if one is named.
    pub revision: Option<&'a str>,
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
        if text.starts_with(SCHEME) {
            return Self::on_the_hub(text);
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

    /// Reads what can only be a hub name, whatever local files there are.
    pub fn on_the_hub(text: &'a str) -> Result<Self> {
        let Some(name) = Self::parse(text.strip_prefix(SCHEME).unwrap_or(text)) else {
            bail!(
                "{text}: a hub name is org/repo, org/repo/file.gguf or org/repo:Q4_K_M, with any @REVISION after repo"
            )
        };
        Ok(name)
    }

    pub fn revision_or_main(&self) -> &'a str {
        self.revision.unwrap_or(MAIN)
    }

    fn parse(text: &'a str) -> Option<Self> {
        let (owner, rest) = text.split_once('/')?;
        let (repository, rest) = rest.split_at(rest.find(['@', '/', ':']).unwrap_or(rest.len()));
        let (revision, rest) = match rest.strip_prefix('@').map(split_revision) {
            Some((revision, rest)) => (Some(revision), rest),
            None => (None, rest),
        };
        let choice = match (rest.strip_prefix('/'), rest.strip_prefix(':')) {
            (Some(file), _) => Choice::File(file),
            (_, Some(tag)) => Choice::Quantization(tag),
            _ => Choice::Default,
        };
        let choice_is_valid = match choice {
            Choice::Default => true,
            Choice::File(file) => file.ends_with(".gguf") && stays_inside(file),
            Choice::Quantization(tag) => is_word(tag),
        };
        let is_valid = is_word(owner) && is_word(repository) && revision.is_none_or(is_revision) && choice_is_valid;
        is_valid.then_some(Self { owner, repository, revision, choice })
    }
}

/// A revision may have slashes. If a file follows, only those of `refs/pr/1` are its own.
fn split_revision(text: &str) -> (&str, &str) {
    let own_slashes = if text.starts_with("refs/") { 2 } else { 0 };
    let file = text.match_indices('/').nth(own_slashes).filter(|_| text.ends_with(".gguf"));
    text.split_at(file.map(|(at, _)| at).or(text.find(':')).unwrap_or(text.len()))
}

/// A hub name without its revision, and that, as PEFT records them.
pub fn split_off_revision(text: &str) -> Result<(String, Option<String>)> {
    let Some(revision) = Name::on_the_hub(text)?.revision else { return Ok((text.to_owned(), None)) };
    Ok((text.replacen(&format!("@{revision}"), "", 1), Some(revision.to_owned())))
}

pub(crate) fn is_revision(text: &str) -> bool {
    text.split('/').all(is_word)
}

fn is_word(text: &str) -> bool {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    !text.is_empty() && !text.starts_with(['.', '-']) && text.chars().all(allowed)
}

/// Whether a file name, joined to a folder, names something in that folder.
pub(crate) fn stays_inside(file: &str) -> bool {
    // On Windows these two would lead to another folder or drive.
    let is_special = |next: char| next.is_control() || (cfg!(windows) && matches!(next, '\\' | ':'));
    file.split('/').all(|step| !matches!(step, "" | "." | "..")) && !file.contains(is_special)
}
