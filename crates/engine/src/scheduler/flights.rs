//! Starts the step that was planned, and turns the logits of the oldest into tokens. In one process those are the same
//! step. A pipeline of ranks has one in flight for each stage, and a job that waits for logits joins no other.

use std::time::Instant;

use super::{Client, Scheduler, task::Wanted};
use crate::session::{Flight, Rows};

pub(super) struct Launched {
    number: usize,
    flight: Flight,
    started: Instant,
    /// Its jobs and its rows, unless it reads a prompt.
    decodes: Option<(usize, usize)>,
}

impl<C: Client> Scheduler<'_, C> {
    pub(super) fn run(&mut self) {
        let has_launched = self.launch();
        if !has_launched || self.flights.len() >= self.pool.model.stages() {
            self.land();
        }
        if self.running.is_empty() {
            while !self.flights.is_empty() {
                self.land();
            }
            self.session.settle();
        }
    }

    fn launch(&mut self) -> bool {
        let is_decode = !self.reads_a_prompt();
        let number = self.counts.steps;
        let mut batch = Vec::new();
        let mut first_row = 0;
        for running in self.running.iter_mut().filter(|running| !running.input.is_empty()) {
            let wanted = running.wanted_rows(first_row);
            first_row = wanted.rows().end;
            running.in_flight = Some((number, wanted)).filter(|_| !wanted.rows().is_empty());
            batch.push(Rows {
                sequence: &mut running.sequence,
                tokens: &running.input,
                paths: &running.draft.paths,
                wanted: wanted.rows().len(),
            });
        }
        if batch.is_empty() {
            return false;
        }
        self.counts.steps += 1;
        let rows: usize = batch.iter().map(|rows| rows.tokens.len()).sum();
        self.counts.rows += rows;
        let decodes = is_decode.then_some((batch.len(), rows));
        let started = Instant::now();
        // Each job checks its own rows, so that one with logits that are not finite fails alone.
        match self.session.start_rows(&mut batch, None) {
            Ok(flight) => {
                self.flights.push_back(Launched { number, flight, started, decodes });
                self.take_checkpoints();
                true
            }
            Err(error) => {
                while let Some(index) = self.running.iter().position(|running| !running.input.is_empty()) {
                    self.finish(index, Err(error.kind().error(format_args!("{error:#}"))));
                }
                false
            }
        }
    }

    fn land(&mut self) {
        let Some(Launched { number, flight, started, decodes }) = self.flights.pop_front() else { return };
        self.session.land(flight);
        let mut wanted = Vec::new();
        for running in &mut self.running {
            let own = running.in_flight.take_if(|(awaited, _)| *awaited == number).unwrap_or_default().1;
            self.session.keep_hidden(&mut running.sequence, own.rows(), running.draft.paths.len());
            wanted.push(own);
        }
        self.pick(&wanted);
        self.score(&wanted);
        if let Some((jobs, rows)) = decodes {
            self.session.costs.observe(jobs, rows, started.elapsed().as_secs_f64());
        }
        self.deliver();
    }

    /// Samples on the session's threads.
    fn pick(&mut self, wanted: &[Wanted]) {
        let mut pickers = Vec::new();
        for (running, wanted) in self.running.iter_mut().zip(wanted).filter(|(_, wanted)| wanted.picking > 0) {
            pickers.push(running.picker(wanted.first_row + wanted.scoring..wanted.rows().end));
        }
        let model = &self.pool.model;
        self.session.for_each(&mut pickers, |picker, logits, sampler| picker.run(model, logits, sampler));
    }

    fn deliver(&mut self) {
        let mut index = 0;
        while let Some(running) = self.running.get_mut(index) {
            let before = running.task.outcome.clone();
            let ending = running.deliver().transpose();
            let outcome = &running.task.outcome;
            self.counts.generated_tokens += outcome.generated - before.generated;
            self.counts.drafted_tokens += outcome.drafted - before.drafted;
            self.counts.accepted_tokens += outcome.accepted - before.accepted;
            match ending {
                Some(ending) => self.finish(index, ending),
                None => index += 1,
            }
        }
    }
}
