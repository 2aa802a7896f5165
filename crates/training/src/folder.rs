//! A run's folder. `training.json` is the first file in it and marks it as ours; every file appears whole or not at all.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use kerncast_checkpoint::read_json;
use kerncast_system::{Claim, sync};
use serde::{Deserialize, Serialize};

use crate::Choices;

const RECORD: &str = "training.json";
const PARTIAL: &str = ".kerncast-partial";
const FORMAT: &str = "kerncast training";
/// Of the record, the checkpoint and the order of the data.
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    format: String,
    version: u32,
    /// Of the base's weights and settings.
    pub model_hash: String,
    /// Of the examples' tokens.
    pub data_hash: String,
    pub choices: Choices,
}

impl Record {
    pub fn new(model_hash: String, data_hash: String, choices: Choices) -> Self {
        Self { format: FORMAT.into(), version: VERSION, model_hash, data_hash, choices }
    }

    /// That of the run in a folder, or `None` if the folder is missing or empty.
    pub fn find(folder: &Path) -> Result<Option<Self>> {
        let (name, path) = (folder.display(), folder.join(RECORD));
        let foreign = || format!("{name} holds something other than a training run; choose another folder");
        if !path.exists() {
            let entries = folder.exists().then(|| fs::read_dir(folder)).transpose().with_context(foreign)?;
            for entry in entries.into_iter().flatten() {
                let name = entry?.file_name();
                ensure!(name == PARTIAL || name == ".DS_Store", foreign());
            }
            return Ok(None);
        }
        let json = read_json(&path).with_context(foreign)?;
        ensure!(json["format"] == FORMAT, foreign());
        ensure!(
            json["version"] == VERSION,
            "{name} is a run of version {}; this kerncast reads {VERSION}",
            json["version"]
        );
        let record: Self = serde_json::from_value(json).with_context(|| path.display().to_string())?;
        let Choices { lora, steps, accumulate, pass_groups, save_every, context, .. } = record.choices;
        let counts = [lora, steps, accumulate, pass_groups, save_every, context];
        ensure!(!counts.contains(&Some(0)), "{}: a count is 0", path.display());
        Ok(Some(record))
    }
}

pub struct Folder {
    pub path: PathBuf,
    /// Unless the file system has no locks.
    _claim: Option<Claim>,
}

impl Folder {
    /// `found` is what the folder held when the run was planned.
    pub fn claim(path: &Path, found: Option<&Record>, record: &Record) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| format!("cannot write {}", path.display()))?;
        let claim = Claim::new(path);
        let is_taken = matches!(claim, Err(fs::TryLockError::WouldBlock));
        ensure!(!is_taken && Record::find(path)?.as_ref() == found, "another run is training in {}", path.display());
        let folder = Self { path: path.to_owned(), _claim: claim.ok() };
        folder.write_json(RECORD, record).map(|()| folder)
    }

    pub fn write(&self, name: &str, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let (partial, path) = (self.path.join(PARTIAL), self.path.join(name));
        let write = || -> Result<()> {
            let mut out = BufWriter::new(File::create(&partial)?);
            fill(&mut out)?;
            out.into_inner()?.sync_all()?;
            let parent = path.parent().unwrap_or(&self.path);
            fs::create_dir_all(parent)?;
            fs::rename(&partial, &path)?;
            Ok(sync(parent)?)
        };
        let written = write().inspect_err(|_| drop(fs::remove_file(&partial)));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, |out| Ok(writeln!(out, "{}", serde_json::to_string_pretty(value)?)?))
    }
}
