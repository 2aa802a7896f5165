//! Turns one job's rows of logits into tokens.
//!
//! Logits do not depend on how many rows a step has, and a draw depends only on the seed and the position. So draft
//! tokens can be checked in the same step and accepted where they equal the draws, without changing the output.

use std::{borrow::Cow, collections::BTreeMap, ops::Range};

use kerncast_error::{Classify, ErrorKind, Result};

use super::Constraint;
use crate::{Drafter, Finish, Logprobs, Model, Picking, Request, Sampler, draft::Layout};

/// Finite, as the sampler demands, even under the largest repetition penalty.
const FORBIDDEN: f32 = -1e30;

/// How many of the answer's last tokens a drafter is shown with each row.
const SHOWN_CONTEXT: usize = 8;

/// What a step gave one job.
#[derive(Default)]
pub(super) struct Picked {
    pub tokens: Vec<(u32, Option<Logprobs>)>,
    /// For as many of them as were drafted, the path through the draft.
    pub paths: Vec<u32>,
    /// Those of the end token.
    pub end_logprobs: Option<Logprobs>,
    /// Why no more will follow.
    pub ending: Option<Result<Finish>>,
}

/// The parts of a job that picking needs, which may go to another thread.
pub(super) struct Picker<'j, 'a> {
    /// The prompt, and the answer so far.
    pub tokens: &'j mut Vec<u32>,
    pub prompt_length: usize,
    pub context: usize,
    pub request: &'j Request<'a>,
    pub picking: &'j Picking,
    pub constraint: Option<&'j mut (dyn Constraint + 'a)>,
    pub drafter: Option<&'j mut (dyn Drafter + 'static)>,
    pub draft: &'j Layout,
    /// Among the step's logits.
    pub rows: Range<usize>,
    pub picked: &'j mut Picked,
}

impl Picker<'_, '_> {
    pub fn run(&mut self, model: &Model, logits: &[f32], sampler: &mut Sampler) {
        let rows: Vec<&[f32]> = logits.chunks(model.vocabulary()).skip(self.rows.start).take(self.rows.len()).collect();
        self.show_drafter(&rows);
        self.picked.ending = self.pick_rows(model, &rows, sampler).transpose();
    }

    fn show_drafter(&mut self, rows: &[&[f32]]) {
        let Some(drafter) = &mut self.drafter else { return };
        let known = &self.tokens[self.tokens.len().saturating_sub(SHOWN_CONTEXT)..];
        for (logits, &path) in rows.iter().zip([0].iter().chain(&self.draft.paths)) {
            let context: Vec<u32> = known.iter().copied().chain(self.draft.tokens_on(path)).collect();
            drafter.observe(&context, logits);
        }
    }

    /// The first row is that of the last sure token, and the draft's follow.
    fn pick_rows(&mut self, model: &Model, rows: &[&[f32]], sampler: &mut Sampler) -> Result<Option<Finish>> {
        if self.request.max_tokens == 0 {
            return Ok(Some(Finish::MaxTokens));
        }
        let mut logits = rows[0];
        loop {
            model.check_finite(logits)?;
            let Some(token) = self.pick(logits, sampler)? else { return Ok(Some(Finish::EndToken)) };
            let logprobs = self.picking.logprobs.map(|alternatives| Logprobs::new(logits, token, alternatives));
            if self.request.end_tokens.contains(&token) {
                self.picked.end_logprobs = logprobs;
                return Ok(Some(Finish::EndToken));
            }
            if let Some(constraint) = &mut self.constraint {
                constraint.consume(token);
            }
            self.tokens.push(token);
            self.picked.tokens.push((token, logprobs));
            if let Some(limit) = self.limit_reached() {
                return Ok(Some(if self.is_complete()? { Finish::EndToken } else { limit }));
            }
            let path = self.picked.paths.last().copied().unwrap_or(0);
            let Some(row) = self.draft.child(path, token) else { return Ok(None) };
            self.picked.paths.push(self.draft.paths[row]);
            logits = rows[1 + row];
        }
    }

    fn limit_reached(&self) -> Option<Finish> {
        if self.tokens.len() - self.prompt_length == self.request.max_tokens {
            return Some(Finish::MaxTokens);
        }
        (self.tokens.len() > self.context).then_some(Finish::ContextFull)
    }

    fn is_complete(&mut self) -> Result<bool> {
        let Some(constraint) = &mut self.constraint else { return Ok(false) };
        Ok(constraint.mask().kind(ErrorKind::Constraint)?.is_none())
    }

    /// The logits with the bias and the penalties.
    fn scores<'l>(&self, logits: &'l [f32]) -> Cow<'l, [f32]> {
        let Picking { bias, presence_penalty, frequency_penalty, .. } = self.picking;
        let mut scores = Cow::Borrowed(logits);
        bias.iter().for_each(|&(token, bias)| scores.to_mut()[token as usize] += bias);
        if *presence_penalty != 0.0 || *frequency_penalty != 0.0 {
            let mut counts = BTreeMap::<u32, f32>::new();
            self.tokens[self.prompt_length..].iter().for_each(|&token| *counts.entry(token).or_default() += 1.0);
            for (token, count) in counts {
                scores.to_mut()[token as usize] -= presence_penalty + count * frequency_penalty;
            }
        }
        scores
    }

    /// `None` if the constraint is complete.
    fn pick(&mut self, logits: &[f32], sampler: &mut Sampler) -> Result<Option<u32>> {
        let Request { sampling, seed, end_tokens, .. } = self.request;
        let mut scores = self.scores(logits);
        let mut may_end = !self.picking.forbids_end;
        if let Some(constraint) = &mut self.constraint {
            let Some(mask) = constraint.mask().kind(ErrorKind::Constraint)? else { return Ok(None) };
            may_end = mask.allows_end;
            for (token, score) in (0..).zip(scores.to_mut()) {
                if !mask.allows(token) && !end_tokens.contains(&token) {
                    *score = FORBIDDEN;
                }
            }
        }
        if !may_end {
            let known = end_tokens.iter().map(|&token| token as usize).filter(|&token| token < logits.len());
            known.for_each(|token| scores.to_mut()[token] = FORBIDDEN);
        }
        sampler.sample(sampling, *seed, &scores, self.tokens).map(Some)
    }
}
