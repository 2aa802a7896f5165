//! The files that a command reads, or that are part of its model. No output may land on one.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use kerncast_checkpoint::{Checkpoint, Container, adapter, is_side_file, projector, saving::side_file_names};
use kerncast_engine::{Options, files_under};
use kerncast_system::is_same_file;

use super::paths::folder_of;

/// Names that a model's or an adapter's folder gives a meaning to, apart from those of side files.
const RESERVED: [&str; 5] =
    ["model.safetensors", "model.safetensors.index.json", adapter::CONFIG, adapter::WEIGHTS, adapter::TRAINING_RECORD];

#[derive(Default)]
pub struct Inputs {
    files: Vec<PathBuf>,
    /// Where even a new file would become part of the model, if it had such a name.
    folders: Vec<PathBuf>,
}

impl Inputs {
    /// The weights, side files, image encoder, adapter, circuit and kernels.
    pub fn of_model(checkpoint: &Checkpoint, options: &Options) -> Result<Self> {
        let mut files: Vec<PathBuf> = checkpoint.files().into_iter().map(Path::to_owned).collect();
        let mut folders: Vec<PathBuf> = checkpoint.adapter.iter().cloned().collect();
        match checkpoint.container {
            Container::Safetensors => folders.push(checkpoint.path.clone()),
            Container::Gguf => files.extend(projector::beside(&checkpoint.path)?),
        }
        for folder in &folders {
            let names = side_file_names(folder)?;
            files.extend(names.iter().map(String::as_str).chain(RESERVED).map(|name| folder.join(name)));
        }
        if let Some(circuit) = &options.circuit {
            // It can load any of its neighbours.
            let neighbours = fs::read_dir(folder_of(circuit))?.flatten().map(|entry| entry.path());
            files.extend(neighbours.filter(|path| path.extension().is_some_and(|ending| ending == "star")));
            files.push(circuit.clone());
        }
        for folder in &options.kernels {
            let is_source = |path: &PathBuf| {
                [".c", ".h", ".toml", ".trial.json"].iter().any(|end| path.to_string_lossy().ends_with(end))
            };
            files.extend(files_under(&folder.join("."))?.into_iter().filter(is_source));
        }
        Ok(Self { files, folders })
    }

    pub fn and<'a>(mut self, files: impl IntoIterator<Item = &'a Path>) -> Self {
        self.files.extend(files.into_iter().map(Path::to_owned));
        self
    }

    pub fn ensure_spared_by(&self, output: &Path) -> Result<()> {
        let is_input = self.files.iter().any(|input| is_same_file(input, output));
        ensure!(!is_input, "{} is an input of this command; choose another output", output.display());
        let name = output.file_name().unwrap_or_default().to_string_lossy();
        let is_reserved = is_side_file(&name) || RESERVED.contains(&&*name);
        ensure!(
            !is_reserved || !self.folders.iter().any(|folder| is_same_file(folder, folder_of(output))),
            "{} would be read as a part of the model; choose another output",
            output.display()
        );
        Ok(())
    }
}
