//! One step: a token of every answer in progress, and either a chunk of the waiting prompts or the answers' drafts.

use std::time::Instant;

use super::{
    job::Client,
    queues::{Finished, Scheduler},
    scoring::SCORING_ROWS,
    task::{Running, Task, Wanted},
};
use crate::{Finish, draft::Layout, session::Rows};

/// The prompt tokens in a step that others are waiting on: enough to use the matrix kernels well.
const CHUNK: usize = 128;

impl<'a, C: Client> Scheduler<'a, C> {
    /// Takes one step of the model, and gives the jobs that have ended.
    pub fn step(&mut self) -> Vec<Finished<'a, C>> {
        self.drop_cancelled();
        while let Some(task) = self.next_admissible() {
            if !self.admit(task) {
                break;
            }
        }
        self.share_prefixes();
        self.fork();
        let reads_long = self.plan();
        if !self.reads_a_prompt() {
            self.draft();
        }
        self.reserve();
        let started = Instant::now();
        self.run();
        self.owed = if reads_long { started.elapsed() } else { self.owed.saturating_sub(started.elapsed()) };
        if self.running.iter().any(|running| running.follows) {
            // Before the checkpoint that they wait for can be evicted.
            self.share_prefixes();
        }
        self.trim_prefix_cache();
        std::mem::take(&mut self.finished)
    }

    fn drop_cancelled(&mut self) {
        for task in std::mem::take(&mut self.waiting) {
            match task.is_cancelled() {
                true => self.finished.push(task.end(Ok(Finish::Cancelled))),
                false => self.waiting.push_back(task),
            }
        }
        while let Some(index) = self.running.iter().position(|running| running.task.is_cancelled()) {
            self.finish(index, Ok(Finish::Cancelled));
        }
    }

    /// Gives false if the task has to wait after all.
    fn admit(&mut self, mut task: Task<'a, C>) -> bool {
        let sequence = if let Some(mut own) = task.job.sequence.take() {
            if !task.unscored().is_empty() {
                own.rewind(0);
            }
            task.outcome.prefilled = own.rewind_to(&task.job.prompt).len();
            own
        } else {
            match self.evicting(|scheduler| scheduler.pool.sequence(task.context)) {
                Ok(mut fresh) => {
                    fresh.resume(&task.job.prompt, 0, Vec::new(), None);
                    fresh
                }
                Err(error) if self.running.is_empty() => {
                    self.finished.push(task.end(Err(error)));
                    return true;
                }
                Err(_) => {
                    self.waiting.push_front(task);
                    return false;
                }
            }
        };
        if !task.was_preempted {
            self.counts.prompt_tokens += task.prompt_length;
        }
        let mut running = Running::new(task, sequence);
        self.choose_stops(&mut running);
        self.running.push(running);
        true
    }

    /// Shares out the rows of the next step, and gives whether a long prompt has some.
    fn plan(&mut self) -> bool {
        let max_step = self.pool.model.max_step();
        let mut free = max_step;
        for running in &mut self.running {
            running.input.clear();
            running.draft = Layout::default();
            running.is_long = running.last_turn.is_some()
                || running.to_read.saturating_sub(running.fed()) > max_step
                || running.rows_through_next_view().is_some();
            if !running.is_reading() {
                running.input.extend(running.task.job.prompt.tokens.last());
                free -= 1;
            }
        }
        let mut room = if free < max_step { CHUNK } else { free };
        let reads = |running: &&mut Running<C>| running.is_reading() && !running.follows && !running.awaits_fork;
        let mut scoring_room = SCORING_ROWS;
        for short in self.running.iter_mut().filter(reads).filter(|running| !running.is_long) {
            short.take_prompt_rows(short.task.within_scoring_room(room, scoring_room), &mut free);
            scoring_room = scoring_room.saturating_sub(short.scoring_rows());
            room = room.saturating_sub(short.input.len());
        }
        let others_wait = free < max_step;
        if others_wait && !self.owed.is_zero() {
            return false;
        }
        let long = self.running.iter_mut().filter(reads).filter(|running| running.is_long);
        let Some(long) = long.min_by_key(|running| running.last_turn) else { return false };
        let chunk = long.task.within_scoring_room(if others_wait { CHUNK } else { free }, SCORING_ROWS);
        // A step encodes one view at most, since a new job waits for all of it.
        let view_rows = long.rows_through_next_view().filter(|_| self.capacity.parallel > 1);
        long.take_prompt_rows(view_rows.map_or(chunk, |rows| rows.min(chunk)), &mut free);
        long.last_turn = Some(Instant::now());
        !long.input.is_empty()
    }

    fn reads_a_prompt(&self) -> bool {
        self.running.iter().any(|running| running.is_reading() && !running.input.is_empty())
    }

    fn run(&mut self) {
        let is_decode = !self.reads_a_prompt();
        let wanted: Vec<Wanted> = self.running.iter().map(Running::wanted_rows).collect();
        let stepping = self.running.iter_mut().zip(&wanted).filter(|(running, _)| !running.input.is_empty());
        let mut batch = Vec::from_iter(stepping.map(|(running, wanted)| Rows {
            sequence: &mut running.sequence,
            tokens: &running.input,
            paths: &running.draft.paths,
            wanted: wanted.total(),
        }));
        if batch.is_empty() {
            return;
        }
        self.counts.steps += 1;
        let rows: usize = batch.iter().map(|rows| rows.tokens.len()).sum();
        self.counts.rows += rows;
        let jobs = batch.len();
        let started = Instant::now();
        // Each job checks its own rows, so that one with logits that are not finite fails alone.
        if let Err(error) = self.session.step_rows(&mut batch, None) {
            while let Some(index) = self.running.iter().position(|running| !running.input.is_empty()) {
                self.finish(index, Err(error.kind().error(format_args!("{error:#}"))));
            }
            return;
        }
        self.take_checkpoints();
        self.pick(&wanted);
        self.score(&wanted);
        if is_decode {
            self.session.costs.observe(jobs, rows, started.elapsed().as_secs_f64());
        }
        self.deliver();
    }

    /// Samples on the session's threads.
    fn pick(&mut self, wanted: &[Wanted]) {
        let mut pickers = Vec::new();
        let mut row = 0;
        for (running, wanted) in self.running.iter_mut().zip(wanted) {
            row += wanted.total();
            if wanted.picking > 0 {
                pickers.push(running.picker(row - wanted.picking..row));
            }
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
