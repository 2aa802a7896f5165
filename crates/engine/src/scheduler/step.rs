//! One step: a token of every answer in progress, and either a chunk of the waiting prompts or the answers' drafts.

use std::time::Instant;

use super::{
    job::Client,
    queues::{Finished, Scheduler},
    scoring::SCORING_ROWS,
    task::{Running, Task},
};
use crate::{Finish, draft::Layout};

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
        let answers = self.running.iter().filter(|running| !running.is_reading()).count();
        // Each stage of a pipeline works on some of them.
        let most_answers = answers.div_ceil(self.pool.model.stages());
        self.running.iter_mut().for_each(|running| running.input.clear());
        for running in self.running.iter_mut().filter(|running| running.in_flight.is_none()) {
            running.draft = Layout::default();
            running.is_long = running.last_turn.is_some()
                || running.to_read.saturating_sub(running.fed()) > max_step
                || running.rows_through_next_view().is_some();
            if !running.is_reading() && max_step - free < most_answers {
                running.input.extend(running.task.job.prompt.tokens.last());
                free -= 1;
            }
        }
        let mut room = if answers > 0 { CHUNK } else { free };
        let reads = |running: &&mut Running<C>| {
            running.is_reading() && !running.follows && !running.awaits_fork && running.in_flight.is_none()
        };
        let mut scoring_room = SCORING_ROWS;
        for short in self.running.iter_mut().filter(reads).filter(|running| !running.is_long) {
            short.take_prompt_rows(short.task.within_scoring_room(room, scoring_room), &mut free);
            scoring_room = scoring_room.saturating_sub(short.scoring_rows());
            room = room.saturating_sub(short.input.len());
        }
        let others_wait = answers > 0 || free < max_step;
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

    pub(super) fn reads_a_prompt(&self) -> bool {
        self.running.iter().any(|running| running.is_reading() && !running.input.is_empty())
    }
}
