//! The scheduler's jobs, from their submission until they are given back.

use std::{collections::VecDeque, time::Duration};

use kerncast_error::{Result, require};

use super::{
    flights::Launched,
    job::{Capacity, Client, Job},
    prefix_tree::PrefixTree,
    task::{Running, Task},
};
use crate::{Finish, Outcome, Pool, Session};

/// Totals since the scheduler was made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub steps: usize,
    /// The tokens that the steps computed.
    pub rows: usize,
    pub prompt_tokens: usize,
    /// Those that a job took from the prefix tree.
    pub cached_tokens: usize,
    pub generated_tokens: usize,
    /// Draft tokens that were checked, and those of them that were accepted.
    pub drafted_tokens: usize,
    pub accepted_tokens: usize,
    pub preemptions: usize,
}

/// A job that has ended, and how.
pub type Finished<'a, C> = (Job<'a, C>, Result<Outcome>);

/// Answers many jobs at once. Each answer has the bits that it would have alone.
pub struct Scheduler<'a, C> {
    pub(super) session: &'a mut Session,
    pub(super) pool: Pool,
    pub(super) capacity: Capacity,
    pub(super) tree: PrefixTree,
    pub(super) waiting: VecDeque<Task<'a, C>>,
    /// Oldest first.
    pub(super) running: Vec<Running<'a, C>>,
    pub(super) finished: Vec<Finished<'a, C>>,
    /// Oldest first. Only a pipeline of ranks has any between two steps.
    pub(super) flights: VecDeque<Launched>,
    /// After a chunk of a long prompt, the other jobs get as much time as that took.
    pub(super) owed: Duration,
    /// After a preemption, nothing is admitted until a job ends.
    pub(super) is_tight: bool,
    pub(super) counts: Counts,
}

impl<'a, C: Client> Scheduler<'a, C> {
    pub fn new(session: &'a mut Session, pool: Pool, capacity: Capacity) -> Result<Self> {
        let model = &session.model;
        let Capacity { context, parallel, .. } = capacity;
        require!(model.is(&pool.model), Input, "the pool belongs to another model");
        model.check_capacity(context)?;
        let most = model.max_step();
        require!((1..=most).contains(&parallel), Input, "at most {most} requests can share a step, and at least 1");
        let is_alone = parallel == 1 && capacity.prefix_cache_bytes == 0;
        require!(
            is_alone || model.is_step_invariant(),
            Input,
            "under these numerics an answer would depend on the other requests, so they cannot be served"
        );
        let needed = model.state_bytes(context);
        let budget = pool.memory.budget;
        require!(needed <= budget, OutOfMemory, "a context of {context} tokens needs {needed} bytes, not {budget}");
        Ok(Self {
            session,
            tree: PrefixTree::new(pool.memory.block_bytes > 0),
            pool,
            capacity,
            waiting: VecDeque::new(),
            running: Vec::new(),
            finished: Vec::new(),
            flights: VecDeque::new(),
            owed: Duration::ZERO,
            is_tight: false,
            counts: Counts::default(),
        })
    }

    /// A job that cannot be run comes back from the next step, with the reason.
    pub fn submit(&mut self, mut job: Job<'a, C>) {
        job.drafter = job.drafter.or_else(|| self.pool.model.default_drafter());
        let task = Task::new(job, self.capacity);
        match task.check(&self.pool.model) {
            Err(error) => self.finished.push(task.end(Err(error))),
            Ok(()) if task.job.request.max_tokens == 0 && task.unscored().is_empty() => {
                self.finished.push(task.end(Ok(Finish::MaxTokens)));
            }
            Ok(()) => self.waiting.push_back(task),
        }
    }

    /// Whether every job has come back.
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty() && self.finished.is_empty()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub(super) fn finish(&mut self, index: usize, ending: Result<Finish>) {
        let mut running = self.running.remove(index);
        if ending.is_err() {
            running.task.job.scope = None;
        }
        let task = self.release(running, matches!(ending, Ok(Finish::EndToken)));
        self.finished.push(task.end(ending));
        self.is_tight = false;
    }
}
