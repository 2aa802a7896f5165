//! How jobs share the state of their prefixes: through the tree, and by waiting for an older job that computes them.

use super::{
    Client, Scheduler,
    prefix_tree::Edge,
    task::{Running, Task},
};
use crate::native::Checkpoint;

/// The next prompt of a chat may rewrite the tokens that open an answer, of which there are fewer than this.
const OPENING: usize = 16;
/// To save fewer tokens than this, a job does not wait for another.
const WORTH_WAITING: usize = 32;

impl<C: Client> Running<'_, C> {
    /// The tokens that its sequence has.
    fn held(&self) -> usize {
        self.sequence.shared_with(&self.task.job.prompt)
    }

    /// The edges that its sequence has passed.
    fn passed(&self) -> Vec<Edge> {
        let held = self.held();
        let mut path = self.task.path(self.task.job.prompt.tokens.len().min(held + 1));
        path.pop();
        path
    }

    /// Whether a step can start at this length.
    pub(super) fn can_start_at(&self, length: usize, joins: bool) -> bool {
        !joins || self.sequence.history.divided_at(length).is_none()
    }
}

impl<'a, C: Client> Scheduler<'a, C> {
    /// Moves a task that is reading its prompt ahead, as far as the tree allows.
    fn catch_up(&mut self, index: usize) {
        let joins = self.pool.model.decoder.joins();
        let running = &mut self.running[index];
        let fed = running.fed();
        let suits = |length: usize| length > fed && running.can_start_at(length, joins);
        let Some(prefix) = self.tree.longest(&running.path, suits) else { return };
        let task = &mut running.task;
        running.sequence.resume(&task.job.prompt, prefix.length, prefix.pages.clone(), prefix.checkpoint());
        if !task.was_preempted {
            task.outcome.prefilled -= prefix.length - fed;
            self.counts.cached_tokens += prefix.length - fed;
        }
    }

    /// The older task that has the most tokens still to compute in common with this one, and where those end.
    fn leader_of(&self, index: usize) -> Option<(usize, usize)> {
        let joins = self.pool.model.decoder.joins();
        let follower = &self.running[index];
        let leaders = self.running[..index].iter().enumerate().filter_map(|(at, leader)| {
            let common = leader.path.iter().zip(&follower.path).take_while(|(theirs, ours)| theirs == ours);
            let length = common.map(|(edge, _)| edge.length).filter(|&at| follower.can_start_at(at, joins)).last()?;
            let is_worth_it = length >= follower.fed() + WORTH_WAITING || follower.follows && length > follower.fed();
            (leader.fed() < length && is_worth_it).then_some((length, std::cmp::Reverse(at)))
        });
        leaders.max().map(|(length, at)| (at.0, length))
    }

    /// Lets each task that reads its prompt take what others have computed, or wait for what they are about to.
    pub(super) fn share_prefixes(&mut self) {
        let may_gain = |running: &Running<C>| running.is_reading() && !running.path.is_empty();
        if !self.running.iter().any(may_gain) {
            return;
        }
        // Only now, since a page that the tree holds has to be copied before its sequence writes to it.
        if self.running.len() > 1 {
            (0..self.running.len()).for_each(|index| self.publish(index, None));
        }
        for index in 0..self.running.len() {
            if !may_gain(&self.running[index]) {
                continue;
            }
            self.catch_up(index);
            let leader = self.leader_of(index);
            self.running[index].follows = leader.is_some();
            if let Some((leader, length)) = leader.filter(|_| self.needs_checkpoints()) {
                self.running[leader].stops.insert(length);
            }
        }
    }

    fn needs_checkpoints(&self) -> bool {
        self.pool.memory.block_bytes > 0
    }

    /// Chooses where a new task takes checkpoints: where later prompts are likely to part from it.
    pub(super) fn choose_stops(&self, running: &mut Running<C>) {
        if !self.needs_checkpoints() {
            return;
        }
        let job = &running.task.job;
        let joins = self.pool.model.decoder.joins();
        let lengths = |path: &[Edge]| -> Vec<usize> {
            path.iter().map(|edge| edge.length).filter(|&length| running.can_start_at(length, joins)).collect()
        };
        let edges = lengths(&running.path);
        let ends_message = |length: &&usize| job.request.end_tokens.contains(&job.prompt.tokens[**length - 1]);
        // A BOS may be an end token too.
        let first_message = edges.iter().find(|length| **length > 1 && ends_message(length));
        let last = edges.iter().rfind(|length| ends_message(length) || **length + OPENING < running.to_read);
        let branch = lengths(self.tree.known(&running.path)).pop();
        // The checkpoint that it leaves when it ends may reach back that far.
        let longest = running.task.length_after(usize::MAX);
        let is_out_of_reach = |length: &usize| !self.pool.memory.rewinding.reaches(longest, *length);
        let stops = [first_message.copied(), last.copied(), branch].into_iter().flatten().filter(is_out_of_reach);
        running.stops = stops.collect();
    }

    fn publish(&mut self, index: usize, checkpoint: Option<Checkpoint>) {
        let running = &self.running[index];
        self.tree.insert(&running.passed(), running.sequence.state.pages(), checkpoint);
    }

    /// Takes a checkpoint of each task that has come to a stop, if there is room for one.
    pub(super) fn take_checkpoints(&mut self) {
        for index in 0..self.running.len() {
            let running = &mut self.running[index];
            if running.stops.remove(&running.sequence.tokens().len()) {
                let checkpoint = self.evicting(|scheduler| scheduler.running[index].sequence.state.checkpoint());
                self.publish(index, checkpoint.ok());
            }
        }
    }

    /// Leaves a task's state in the tree, or gives it back to a job that brought it.
    pub(super) fn release(&mut self, running: Running<'a, C>, ends_message: bool) -> Task<'a, C> {
        let path = if ends_message { running.task.path(running.held()) } else { running.passed() };
        let Running { mut task, sequence, .. } = running;
        if task.has_own_sequence {
            task.job.sequence = Some(sequence);
        } else if !path.is_empty() {
            let pages = sequence.state.pages().to_vec();
            let checkpoint = self.needs_checkpoints().then(|| sequence.state.into_checkpoint());
            self.tree.insert(&path, &pages, checkpoint);
        }
        task
    }
}
