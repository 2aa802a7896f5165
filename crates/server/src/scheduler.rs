//! The model's thread: hands the requests to the engine's scheduler, and reports what that does.

use std::sync::mpsc::Receiver;

use kerncast_engine::{Finish, Scheduler};
use kerncast_text::Text;

use crate::{
    job::{Listener, Submission},
    metrics::Metrics,
};

/// Returns once nothing runs and no more requests can come.
pub fn work<'a>(
    mut scheduler: Scheduler<'a, Listener>,
    text: &'a Text,
    draft_tokens: Option<usize>,
    queue: &Receiver<Vec<Submission>>,
    metrics: &Metrics,
) {
    loop {
        let first = if scheduler.is_idle() {
            let Ok(submissions) = queue.recv() else { return };
            Some(submissions)
        } else {
            None
        };
        for submission in first.into_iter().chain(queue.try_iter()).flatten() {
            scheduler.submit(submission.into_job(text.end_tokens(), draft_tokens));
        }
        let finished = scheduler.step();
        // First, so that a client who has an answer finds it counted.
        report(&scheduler, metrics);
        for (job, outcome) in finished {
            let is_abandoned = outcome.as_ref().is_ok_and(|outcome| outcome.finish == Finish::Cancelled);
            metrics.abandoned.add(is_abandoned.into());
            job.client.end(outcome);
        }
    }
}

fn report(scheduler: &Scheduler<Listener>, metrics: &Metrics) {
    let counts = scheduler.counts();
    metrics.steps.set(counts.steps);
    metrics.rows.set(counts.rows);
    metrics.prompt_tokens.set(counts.prompt_tokens);
    metrics.cached_tokens.set(counts.cached_tokens);
    metrics.generated_tokens.set(counts.generated_tokens);
    metrics.drafted_tokens.set(counts.drafted_tokens);
    metrics.accepted_tokens.set(counts.accepted_tokens);
    metrics.preempted.set(counts.preemptions);
    metrics.running.set(scheduler.running());
    metrics.running_bytes.set(scheduler.running_bytes());
    metrics.prefix_cache_bytes.set(scheduler.prefix_cache_bytes());
}
