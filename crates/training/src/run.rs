//! The steps of a run.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering},
    time::Instant,
};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kerncast_engine::training::{Batch, Division, Native, Trainer};
use serde_json::{Value, json};

use crate::{
    choices::Schedule,
    folder::Folder,
    metrics::Metrics,
    order::Data,
    ranks,
    result::Output,
    state::{self, Progress},
};

/// Where there is no terminal for a bar.
const SECONDS_BETWEEN_LINES: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    /// After this step, and with everything saved.
    Interrupted(usize),
}

/// On rank 0, writes a line to stderr if that is still open: the signal that ends a run also ends the `tee` behind it.
pub fn note(line: &str) {
    if ranks::is_first() {
        writeln!(io::stderr(), "{line}").ok();
    }
}

pub(crate) struct Files {
    pub folder: Folder,
    pub metrics: Metrics,
    pub output: Output,
}

pub(crate) struct Run<'a> {
    pub trainer: Trainer<'a, Native>,
    pub division: Division,
    pub data: Data,
    pub schedule: Schedule,
    /// On rank 0.
    pub files: Option<Files>,
    pub progress: Progress,
    /// The step of the checkpoint in the folder.
    pub saved: Option<usize>,
}

impl Run<'_> {
    /// Weights are saved only once the next step's loss and gradient have shown them to be sound.
    pub fn finish(&mut self, interrupted: &AtomicBool) -> Result<Ending> {
        let Schedule { steps, accumulate, save_every, .. } = self.schedule;
        let style = ProgressStyle::with_template("[{bar:24}] {msg}")?.progress_chars("=> ");
        let bar = if ranks::is_first() { ProgressBar::new(steps as u64) } else { ProgressBar::hidden() };
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        let (first, began, mut last_line) = (self.progress.step, Instant::now(), Instant::now());
        loop {
            let (Progress { step, mut cursor }, clock) = (self.progress, Instant::now());
            let batches: Vec<Batch> = (0..accumulate).map(|_| self.data.next(&mut cursor)).collect();
            let is_last = step == steps || ranks::any(interrupted.load(Ordering::Relaxed))?;
            let (loss, norm) = if is_last {
                (self.division.loss(&mut self.trainer, &batches[..1])?, 0.0)
            } else {
                self.division.differentiate(&mut self.trainer, &batches)?
            };
            let mut seconds = clock.elapsed().as_secs_f64();
            self.ensure_finite(loss + norm)?;
            if (is_last || step % save_every == 0) && self.saved != Some(step) {
                self.validate_and_save(&bar, is_last)?;
            }
            if is_last {
                if let Some(Files { folder, output, .. }) = &self.files {
                    output.write(folder, &mut self.trainer)?;
                }
                return Ok(if step == steps { Ending::Finished } else { Ending::Interrupted(step) });
            }

            let (update, clock) = (self.schedule.update(step), Instant::now());
            self.trainer.update(update, norm)?;
            seconds += clock.elapsed().as_secs_f64();
            self.progress = Progress { step: step + 1, cursor };
            let [tokens, trained] =
                [Batch::rows, Batch::trained_tokens].map(|count| batches.iter().map(count).sum::<usize>());
            self.record(json!({
                "step": step + 1, "loss": loss, "gradient_norm": norm, "learning_rate": update.learning_rate,
                "tokens": tokens, "trained_tokens": trained, "seconds": seconds,
            }))?;
            let left = began.elapsed().mul_f64((steps - step - 1) as f64 / (step + 1 - first) as f64).as_secs();
            let status = format!(
                "step {} of {steps}, loss {loss:.4}, {:.0} tokens/s, {}:{:02}:{:02} left",
                step + 1,
                tokens as f64 / seconds,
                left / 3600,
                left / 60 % 60,
                left % 60
            );
            let is_due = step == first || last_line.elapsed().as_secs() >= SECONDS_BETWEEN_LINES;
            if step + 1 == steps || bar.is_hidden() && is_due {
                bar.suspend(|| note(&status));
                last_line = Instant::now();
            }
            bar.set_message(status);
            bar.set_position(step as u64 + 1);
        }
    }

    fn record(&mut self, line: Value) -> Result<()> {
        self.files.as_mut().map_or(Ok(()), |files| files.metrics.add(line))
    }

    fn ensure_finite(&self, value: f64) -> Result<()> {
        if value.is_finite() {
            return Ok(());
        }
        if let Some(Files { folder, metrics, .. }) = &self.files {
            metrics.save(folder)?;
        }
        let advice = match (self.progress.step, self.saved) {
            (0, _) => "the model's own weights give that".into(),
            (_, Some(step)) => {
                format!("the checkpoint of step {step} is kept; try --resume with a lower --learning-rate")
            }
            _ => "there is no checkpoint yet; try --resume with a lower --learning-rate".to_owned(),
        };
        bail!("the loss or its gradient is not finite after step {}: {advice}", self.progress.step)
    }

    fn validate_and_save(&mut self, bar: &ProgressBar, is_last: bool) -> Result<()> {
        let step = self.progress.step;
        if !self.data.held_out.is_empty() {
            let loss = self.division.loss(&mut self.trainer, &self.data.validation())?;
            self.ensure_finite(loss)?;
            self.record(json!({"step": step, "validation_loss": loss}))?;
            bar.suspend(|| note(&format!("step {step}: validation loss {loss:.4}")));
        }
        if step > 0 || is_last {
            if let Some(Files { folder, metrics, .. }) = &self.files {
                metrics.save(folder)?;
                state::save(folder, &mut self.trainer, self.progress)?;
            }
            self.saved = Some(step);
        }
        Ok(())
    }
}
