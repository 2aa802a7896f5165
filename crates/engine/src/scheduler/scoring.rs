//! The log probabilities of a prompt's own tokens.

use std::ops::Range;

use kerncast_error::Result;

use super::{
    Client, Scheduler,
    task::{Running, Task, Wanted},
};
use crate::Logprobs;

/// The most that a step scores of its short prompts, and of its long one. A row of logits may take a megabyte.
pub(super) const SCORING_ROWS: usize = 128;

/// One token of a prompt.
struct Score {
    task: usize,
    /// Among the step's logits.
    row: usize,
    token: u32,
    alternatives: usize,
    found: Option<Result<Logprobs>>,
}

impl<C: Client> Task<'_, C> {
    /// The positions whose logits have yet to score the token after them.
    pub(super) fn unscored(&self) -> Range<usize> {
        match self.job.prompt_logprobs {
            Some(_) => self.scored..self.prompt_length - 1,
            None => 0..0,
        }
    }

    pub(super) fn within_scoring_room(&self, rows: usize, room: usize) -> usize {
        if self.unscored().is_empty() { rows } else { rows.min(room) }
    }
}

impl<C: Client> Running<'_, C> {
    /// How many rows of its input score a token.
    pub(super) fn scoring_rows(&self) -> usize {
        let unscored = self.task.unscored();
        unscored.end.min(self.fed() + self.input.len()).saturating_sub(unscored.start)
    }
}

impl<C: Client> Scheduler<'_, C> {
    /// Scores on the session's threads, and tells the clients.
    pub(super) fn score(&mut self, wanted: &[Wanted]) {
        let mut scores = Vec::new();
        for (index, (Running { task, .. }, wanted)) in self.running.iter().zip(wanted).enumerate() {
            if let Some(alternatives) = task.job.prompt_logprobs {
                let tokens = &task.job.prompt.tokens[task.scored + 1..][..wanted.scoring];
                let score = |(row, &token)| Score { task: index, row, token, alternatives, found: None };
                scores.extend((wanted.first_row..).zip(tokens).map(score));
            }
        }
        if scores.is_empty() {
            return;
        }
        let model = &self.pool.model;
        self.session.for_each(&mut scores, |score, logits, _| {
            let logits = &logits[score.row * model.vocabulary()..][..model.vocabulary()];
            let checked = model.check_finite(logits);
            score.found = Some(checked.map(|()| Logprobs::new(logits, score.token, score.alternatives)));
        });
        for score in scores {
            let running = &mut self.running[score.task];
            running.task.scored += 1;
            match score.found.expect("every item is visited") {
                Ok(logprobs) => running.task.job.client.receive_prompt(logprobs),
                Err(error) => running.picked.ending = Some(Err(error)),
            }
        }
    }
}
