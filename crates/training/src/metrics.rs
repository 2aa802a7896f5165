//! `metrics.jsonl`, with a line for each step and for each validation, and the plot of it.

use std::{
    fs::{self, File},
    io::Write,
};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{folder::Folder, plot};

const FILE: &str = "metrics.jsonl";

pub struct Metrics {
    file: File,
    /// Steps and their losses, in training and in validation.
    curves: [Vec<(f64, f64)>; 2],
}

impl Metrics {
    /// Keeps the lines up to a checkpoint's step. The later steps will be made again.
    pub fn open(folder: &Folder, kept_steps: Option<usize>) -> Result<Self> {
        let path = folder.path.join(FILE);
        let old = if path.exists() { fs::read(&path)? } else { Vec::new() };
        let lines = old.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Value>(line).ok());
        let is_kept =
            |line: &Value| line["step"].as_u64().zip(kept_steps).is_some_and(|(own, most)| own <= most as u64);
        let kept: Vec<Value> = lines.filter(is_kept).collect();
        folder.write(FILE, |out| Ok(kept.iter().try_for_each(|line| writeln!(out, "{line}"))?))?;
        let mut metrics = Self { file: File::options().append(true).open(path)?, curves: Default::default() };
        kept.iter().for_each(|line| metrics.note(line));
        Ok(metrics)
    }

    fn note(&mut self, line: &Value) {
        for (curve, key) in self.curves.iter_mut().zip(["loss", "validation_loss"]) {
            curve.extend(line["step"].as_f64().zip(line[key].as_f64()));
        }
    }

    pub fn add(&mut self, line: Value) -> Result<()> {
        self.note(&line);
        self.file.write_all(format!("{line}\n").as_bytes()).with_context(|| format!("cannot write {FILE}"))
    }

    pub fn save(&self, folder: &Folder) -> Result<()> {
        self.file.sync_all()?;
        folder.write("loss.svg", |out| Ok(out.write_all(plot::losses(&self.curves).as_bytes())?))
    }
}
