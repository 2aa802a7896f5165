//! Continuous batching. Each step has a token of every answer in progress, and a chunk of the waiting prompts.

use std::sync::mpsc::Receiver;

use anyhow::{Result, anyhow};
use kerncast_engine::{Logits, Model, Sampler, Session};
use kerncast_text::Text;

use crate::{
    Settings,
    job::{Finish, Job},
    metrics::Metrics,
    prefixes::{Held, Prefixes},
};

/// The prompt tokens in a step that answers are waiting on: enough to use the matrix kernels well.
const CHUNK: usize = 128;

struct Running<'a> {
    job: Job,
    held: Held<'a>,
    /// How many tokens it has in this step.
    rows: usize,
}

impl Running<'_> {
    fn fed(&self) -> usize {
        self.held.sequence.tokens().len()
    }
}

pub struct Scheduler<'a> {
    model: &'a Model,
    session: Session<'a>,
    sampler: Sampler<'a>,
    prefixes: Prefixes<'a>,
    running: Vec<Running<'a>>,
    end_tokens: &'a [u32],
    settings: &'a Settings,
    metrics: &'a Metrics,
}

impl<'a> Scheduler<'a> {
    pub fn new(model: &'a Model, text: &'a Text, settings: &'a Settings, metrics: &'a Metrics) -> Result<Self> {
        Ok(Self {
            model,
            session: model.session(settings.threads)?,
            sampler: model.sampler()?,
            prefixes: Prefixes::new(model, settings.context, settings.prefix_cache_bytes),
            running: Vec::new(),
            end_tokens: text.end_tokens(),
            settings,
            metrics,
        })
    }

    /// Returns once nothing runs and no more jobs can come.
    pub fn run(mut self, queue: &Receiver<Job>) {
        loop {
            for gone in self.running.extract_if(.., |running| running.job.events.is_closed()) {
                self.metrics.abandoned.add(1);
                self.prefixes.keep(gone.held);
            }
            self.metrics.running.set(self.running.len());
            self.metrics.prefix_cache_bytes.set(self.prefixes.bytes());
            if self.running.is_empty() {
                let Ok(job) = queue.recv() else { return };
                self.admit(job);
            }
            while self.running.len() < self.settings.parallel
                && let Ok(job) = queue.try_recv()
            {
                self.admit(job);
            }
            if !self.running.is_empty() {
                self.plan();
                self.step();
            }
        }
    }

    fn admit(&mut self, mut job: Job) {
        if job.events.is_closed() {
            return self.metrics.abandoned.add(1);
        }
        match self.prefixes.take(&job.prompt) {
            Ok(held) => {
                job.usage.cached = held.sequence.tokens().len();
                self.metrics.prompt_tokens.add(job.usage.prompt);
                self.metrics.cached_tokens.add(job.usage.cached);
                self.running.push(Running { job, held, rows: 0 });
            }
            Err(error) => job.end(Err(error)),
        }
    }

    /// Shares out the rows of the next step, oldest prompt first.
    fn plan(&mut self) {
        let answering = self.running.iter().filter(|running| running.job.usage.generated > 0).count();
        let mut free = self.model.max_step() - answering;
        let mut room = free.min(if answering > 0 { CHUNK } else { usize::MAX });
        for running in &mut self.running {
            running.rows = 1;
            if running.fed() < running.job.usage.prompt {
                // An image that must be read at once may take more than the chunk.
                running.rows =
                    Some(running.held.sequence.next_prompt_rows(room)).filter(|&rows| rows <= free).unwrap_or(0);
                (free, room) = (free - running.rows, room.saturating_sub(running.rows));
            }
        }
    }

    fn step(&mut self) {
        let stepping = self.running.iter_mut().filter(|running| running.rows > 0);
        let mut batch = Vec::from_iter(stepping.map(|running| {
            let (fed, tokens) = (running.fed(), &running.job.prompt.tokens);
            let wanted = if fed + running.rows == tokens.len() { Logits::Last } else { Logits::None };
            (&mut running.held.sequence, &tokens[fed..fed + running.rows], wanted)
        }));
        self.metrics.steps.add(1);
        // Each job checks its own row, so that one with logits that are not finite fails alone.
        let mut rows = match self.session.observed_step(&mut batch, None) {
            Ok(logits) => logits.chunks(self.model.vocabulary()),
            Err(error) => return self.running.drain(..).for_each(|mut each| each.job.end(Err(anyhow!("{error}")))),
        };
        for mut running in std::mem::take(&mut self.running) {
            let (job, generated) = (&running.job, running.job.usage.generated);
            let outcome: Result<Option<Finish>> =
                match (running.fed() == job.prompt.tokens.len()).then(|| rows.next()).flatten() {
                    Some(logits) => running.job.advance(&mut self.sampler, logits, self.end_tokens),
                    None => Ok(None),
                };
            self.metrics.generated_tokens.add(running.job.usage.generated - generated);
            let Some(outcome) = outcome.transpose() else {
                self.running.push(running);
                continue;
            };
            if outcome.is_ok() {
                self.prefixes.keep(running.held);
            }
            running.job.end(outcome);
        }
    }
}
