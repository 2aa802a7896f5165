//! A job's progress, from its submission to its end.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use kerncast_error::{ErrorKind, Result, require};
use kerncast_text::Sampling;

use super::{
    Capacity, Client, Job,
    picker::{Picked, Picker},
    prefix_tree::{self, Edge},
};
use crate::{Finish, Model, Outcome, Picking, Sequence, draft::Layout};

/// A job, whether it waits or runs.
pub(super) struct Task<'a, C> {
    pub job: Job<'a, C>,
    /// As it was submitted.
    pub prompt_length: usize,
    /// Whether the job came with a sequence.
    pub has_own_sequence: bool,
    /// Whether it has been preempted, so that its prompt is counted already.
    pub was_preempted: bool,
    /// How many tokens of the prompt its client has the log probabilities of.
    pub scored: usize,
    pub context: usize,
    pub outcome: Outcome,
    submitted: Instant,
}

impl<'a, C: Client> Task<'a, C> {
    pub fn new(mut job: Job<'a, C>, capacity: Capacity) -> Self {
        let prompt_length = job.prompt.tokens.len();
        let has_own_sequence = job.sequence.is_some();
        // A recording is no part of a prefix's key.
        let can_share = !has_own_sequence && job.prompt.clip.is_none() && capacity.prefix_cache_bytes > 0;
        job.scope = job.scope.filter(|_| can_share);
        let outcome = Outcome {
            finish: Finish::Cancelled,
            prefilled: prompt_length,
            prefill_time: Duration::ZERO,
            generated: 0,
            decode_time: Duration::ZERO,
            steps: 0,
            drafted: 0,
            accepted: 0,
        };
        let context = job.sequence.as_ref().map_or(capacity.context, Sequence::capacity);
        let submitted = Instant::now();
        Self { job, prompt_length, has_own_sequence, was_preempted: false, scored: 0, context, outcome, submitted }
    }

    pub fn check(&self, model: &Model) -> Result<()> {
        let Job { prompt, request, picking, drafter, sequence, .. } = &self.job;
        let Sampling { temperature, top_p, min_p, repetition_penalty, .. } = request.sampling;
        let are_shares = [top_p, min_p].iter().all(|share| (0.0..=1.0).contains(share));
        let is_sane = (0.0..f32::INFINITY).contains(&temperature) && are_shares && repetition_penalty > 0.0;
        require!(is_sane, Input, "these sampling settings are out of range: {:?}", request.sampling);
        let Picking { bias, presence_penalty, frequency_penalty, .. } = picking;
        let mut amounts = bias.iter().map(|(_, amount)| amount).chain([presence_penalty, frequency_penalty]);
        require!(amounts.all(|amount| amount.is_finite()), Input, "a bias or a penalty is not finite");
        let are_known = bias.iter().all(|&(token, _)| (token as usize) < model.vocabulary());
        require!(are_known, Input, "a bias is for a token outside the vocabulary of {}", model.vocabulary());
        if let (Some(_), Some(obstacle)) = (drafter, model.obstacle_to_drafting()) {
            return Err(ErrorKind::Input.error(format_args!("cannot use speculative decoding: {obstacle}")));
        }
        require!(sequence.as_ref().is_none_or(|own| own.is_of(model)), Input, "the sequence belongs to another model");
        model.check_tokens(0, &prompt.tokens, self.context)
    }

    pub fn is_cancelled(&self) -> bool {
        self.job.request.cancelled.load(Ordering::Relaxed) || self.job.client.is_gone()
    }

    /// The most tokens that its sequence holds within the next `more` tokens of the answer.
    pub fn length_after(&self, more: usize) -> usize {
        let longest =
            self.prompt_length.saturating_add(self.job.request.max_tokens.saturating_sub(1)).min(self.context);
        self.job.prompt.tokens.len().saturating_add(more).min(longest)
    }

    /// The edges of its first `length` tokens, or none if it shares nothing.
    pub fn path(&self, length: usize) -> Vec<Edge> {
        let Job { scope, prompt, request, .. } = &self.job;
        scope.map_or_else(Vec::new, |scope| prefix_tree::path(scope, prompt, length, request.end_tokens))
    }

    /// The edges that it could go on from. The last token has to be computed, for its logits.
    pub fn reusable_path(&self) -> Vec<Edge> {
        let mut path = self.path(self.job.prompt.tokens.len());
        path.pop();
        if !self.unscored().is_empty() {
            path.retain(|edge| edge.length <= self.scored);
        }
        path
    }

    pub fn end(mut self, ending: Result<Finish>) -> (Job<'a, C>, Result<Outcome>) {
        self.outcome.decode_time = self.submitted.elapsed() - self.outcome.prefill_time;
        (self.job, ending.map(|finish| Outcome { finish, ..self.outcome }))
    }
}

/// The rows of logits that a step gives a task, in this order.
#[derive(Clone, Copy, Default)]
pub(super) struct Wanted {
    /// Among those of the step.
    pub first_row: usize,
    /// Those that score the next token of its prompt.
    pub scoring: usize,
    pub picking: usize,
}

impl Wanted {
    pub fn rows(&self) -> Range<usize> {
        self.first_row..self.first_row + self.scoring + self.picking
    }
}

/// A task that has a sequence.
pub(super) struct Running<'a, C> {
    pub task: Task<'a, C>,
    pub sequence: Sequence,
    /// The tokens that it had when it was admitted. One that was preempted reads its answer so far as well.
    pub to_read: usize,
    /// The edges among them.
    pub path: Vec<Edge>,
    /// The lengths ahead at which to take a checkpoint.
    pub stops: BTreeSet<usize>,
    /// Whether it waits for an older task to compute tokens that both have.
    pub follows: bool,
    /// Whether it waits to fork an older task of its group.
    pub awaits_fork: bool,
    /// The length at which others are to fork it.
    pub forks_at: Option<usize>,
    /// When it last read a chunk of a long prompt.
    pub last_turn: Option<Instant>,
    /// Whether its prompt has an image to encode, or is too long for one step.
    pub is_long: bool,
    /// Its tokens in this step, of which the last may be a draft.
    pub input: Vec<u32>,
    pub draft: Layout,
    /// The step that it waits for, by its number, and what it wants of that.
    pub in_flight: Option<(usize, Wanted)>,
    pub picked: Picked,
}

impl<'a, C: Client> Running<'a, C> {
    pub fn new(task: Task<'a, C>, sequence: Sequence) -> Self {
        Self {
            to_read: task.job.prompt.tokens.len(),
            path: task.reusable_path(),
            task,
            sequence,
            stops: BTreeSet::new(),
            follows: false,
            awaits_fork: false,
            forks_at: None,
            last_turn: None,
            is_long: false,
            input: Vec::new(),
            draft: Layout::default(),
            in_flight: None,
            picked: Picked::default(),
        }
    }

    pub fn fed(&self) -> usize {
        self.sequence.tokens().len()
    }

    pub fn is_reading(&self) -> bool {
        self.fed() < self.to_read
    }

    /// The rows up to the end of the next image or tile, if one is left to read.
    pub fn rows_through_next_view(&self) -> Option<usize> {
        self.task.job.prompt.spans().find(|span| span.end > self.fed()).map(|span| span.end - self.fed())
    }

    /// Takes about `most` of the `free` rows for its prompt. An image that must be read at once may take more.
    pub fn take_prompt_rows(&mut self, most: usize, free: &mut usize) {
        let fed = self.fed();
        let stops = self.stops.range(fed + 1..).next().into_iter().chain(&self.forks_at);
        let to_stop = stops.min().map_or(usize::MAX, |stop| stop - fed);
        let rows = self.sequence.next_prompt_rows(most.min(*free).min(to_stop));
        if rows <= *free {
            self.input = self.task.job.prompt.tokens[fed..fed + rows].to_vec();
            *free -= rows;
        }
    }

    pub fn wanted_rows(&self, first_row: usize) -> Wanted {
        let reaches_the_end = self.fed() + self.input.len() >= self.task.job.prompt.tokens.len();
        let picking = if reaches_the_end && !self.input.is_empty() { 1 + self.draft.tokens.len() } else { 0 };
        Wanted { first_row, scoring: self.scoring_rows(), picking }
    }

    pub fn picker(&mut self, rows: Range<usize>) -> Picker<'_, 'a> {
        let Task { job, prompt_length, context, .. } = &mut self.task;
        Picker {
            tokens: &mut job.prompt.tokens,
            prompt_length: *prompt_length,
            context: *context,
            request: &job.request,
            picking: &job.picking,
            constraint: job.constraint.as_deref_mut(),
            drafter: job.drafter.as_deref_mut(),
            draft: &self.draft,
            rows,
            picked: &mut self.picked,
        }
    }

    /// Gives the client what was picked, and says why the answer ends if it does.
    pub fn deliver(&mut self) -> Result<Option<Finish>> {
        let Picked { tokens, paths, end_logprobs, mut ending } = std::mem::take(&mut self.picked);
        if tokens.is_empty() && ending.is_none() {
            return Ok(None);
        }
        let Task { job, prompt_length, outcome, submitted, .. } = &mut self.task;
        if outcome.generated == 0 {
            outcome.prefill_time = submitted.elapsed();
        } else {
            outcome.steps += 1;
        }
        let mut accepted = 0;
        for (index, (token, logprobs)) in tokens.into_iter().enumerate() {
            outcome.generated += 1;
            let flow = job.client.receive(token, logprobs);
            if !flow.as_ref().is_ok_and(|flow| flow.is_continue()) {
                job.prompt.tokens.truncate(*prompt_length + outcome.generated);
                ending = Some(flow.map(|_| Finish::Stopped).map_err(Into::into));
                break;
            }
            accepted = paths.get(index).copied().unwrap_or(accepted);
        }
        if let (Some(logprobs), Some(Ok(Finish::EndToken))) = (end_logprobs, &ending) {
            job.client.receive_end(logprobs);
        }
        outcome.drafted += self.draft.tokens.len();
        outcome.accepted += accepted.count_ones() as usize;
        self.sequence.accept(&self.draft, accepted);
        ending.transpose()
    }
}
