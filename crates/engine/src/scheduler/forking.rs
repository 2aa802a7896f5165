//! Several answers to one prompt. The oldest task reads all of it but the last token, and the others fork its state.

use super::{Client, Scheduler, task::Running};

impl<C: Client> Running<'_, C> {
    /// Its group, while it has not read past the place to fork at.
    fn group(&self) -> Option<u64> {
        let task = &self.task;
        let is_plain = !task.has_own_sequence && !task.was_preempted && task.job.prompt_logprobs.is_none();
        task.job.fork_group.filter(|_| is_plain && self.is_reading())
    }
}

impl<C: Client> Scheduler<'_, C> {
    pub(super) fn fork(&mut self) {
        for running in &mut self.running {
            running.awaits_fork = false;
            running.forks_at = None;
        }
        for index in 0..self.running.len() {
            let Some(parent) = self.parent_of(index) else { continue };
            let length = self.running[index].to_read - 1;
            if self.running[parent].fed() < length {
                self.running[parent].forks_at = Some(length);
                self.running[index].awaits_fork = true;
            } else {
                self.take_state(index, parent);
            }
        }
    }

    fn parent_of(&self, index: usize) -> Option<usize> {
        let child = &self.running[index];
        let group = child.group()?;
        let length = child.to_read - 1;
        let gains = child.fed() < length && child.can_start_at(length, self.pool.model.decoder.joins());
        let parent = self.running[..index].iter().position(|older| older.group() == Some(group));
        parent.filter(|&parent| gains && self.running[parent].to_read == child.to_read)
    }

    /// A task that cannot take it reads the prompt itself.
    fn take_state(&mut self, index: usize, parent: usize) {
        let length = self.running[parent].fed();
        if self.running[parent].sequence.shared_with(&self.running[index].task.job.prompt) < length {
            return;
        }
        let Ok(sequence) = self.evicting(|scheduler| scheduler.running[parent].sequence.fork()) else { return };
        let child = &mut self.running[index];
        let gained = length - child.fed();
        child.task.outcome.prefilled -= gained;
        self.counts.cached_tokens += gained;
        child.sequence = sequence;
        child.stops.clear();
        child.follows = false;
    }
}
