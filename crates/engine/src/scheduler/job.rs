//! One request, as its caller hands it to the scheduler.

use std::ops::ControlFlow;

use anyhow::Result;

use crate::{Drafter, Logprobs, Picking, Prompt, Request, Sequence};

/// Who is given an answer. A closure that takes each token is one.
pub trait Client {
    /// Is given each new token but an end token.
    fn receive(&mut self, token: u32, logprobs: Option<Logprobs>) -> Result<ControlFlow<()>>;

    /// Is given each token of the prompt but the first, if the job has [`Job::prompt_logprobs`].
    fn receive_prompt(&mut self, _logprobs: Logprobs) {}

    /// Is given the end token, if one is drawn and log probabilities are wanted.
    fn receive_end(&mut self, _logprobs: Logprobs) {}

    /// If so, the job is cancelled before the next step.
    fn is_gone(&self) -> bool {
        false
    }
}

impl<F: FnMut(u32) -> Result<ControlFlow<()>>> Client for F {
    fn receive(&mut self, token: u32, _: Option<Logprobs>) -> Result<ControlFlow<()>> {
        self(token)
    }
}

/// The tokens that may come next.
pub struct Mask {
    /// A bit for each token, lowest first.
    pub bits: Vec<u8>,
    /// It holds for all of the request's end tokens, whatever their bits say.
    pub allows_end: bool,
}

impl Mask {
    pub fn allows(&self, token: u32) -> bool {
        self.bits.get(token as usize / 8).is_some_and(|byte| byte >> (token % 8) & 1 == 1)
    }
}

/// Holds an answer to a grammar. It is called on any of the session's threads.
pub trait Constraint: Send {
    /// `None` once nothing may follow.
    fn mask(&mut self) -> Result<Option<&Mask>>;
    fn consume(&mut self, token: u32);

    /// Tokens that spell what must come next. They are drafted, and so cost no step of their own.
    fn forced(&mut self) -> Result<Vec<u32>> {
        let Some(mask) = self.mask()?.filter(|mask| !mask.allows_end) else { return Ok(Vec::new()) };
        let mut bytes = mask.bits.iter().zip(0..).filter(|(bits, _)| **bits != 0);
        Ok(match (bytes.next(), bytes.next()) {
            (Some((bits, at)), None) if bits.is_power_of_two() => vec![8 * at + bits.trailing_zeros()],
            _ => Vec::new(),
        })
    }
}

/// Only jobs of one scope share the state of their prefixes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scope(pub [u8; 32]);

pub struct Job<'a, C> {
    /// The answer is appended to its tokens.
    pub prompt: Prompt,
    pub request: Request<'a>,
    pub client: C,
    pub picking: Picking,
    /// How many alternatives to list, if the log probabilities of the prompt's tokens are wanted. The whole prompt is
    /// then computed, whatever is cached.
    pub prompt_logprobs: Option<usize>,
    /// Jobs with the same number and prompt that run together compute the prompt once, and fork its state.
    pub fork_group: Option<u64>,
    pub constraint: Option<Box<dyn Constraint + 'a>>,
    /// In place of the model's own.
    pub drafter: Option<Box<dyn Drafter>>,
    /// Checks this many draft tokens in each step, as far as there is room, in place of as many as repay their rows.
    pub draft_tokens: Option<usize>,
    /// Without one it neither uses the prefix tree nor adds to it.
    pub scope: Option<Scope>,
    /// A sequence to go on from, in place of the prefix tree. It is given back with the job.
    pub sequence: Option<Sequence>,
}

impl<'a, C> Job<'a, C> {
    pub fn new(prompt: Prompt, request: Request<'a>, client: C) -> Self {
        let picking = Picking::default();
        Self {
            prompt,
            request,
            client,
            picking,
            prompt_logprobs: None,
            fork_group: None,
            constraint: None,
            drafter: None,
            draft_tokens: None,
            scope: None,
            sequence: None,
        }
    }
}

/// What a scheduler takes on.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The most tokens of one job. The pool must hold that many.
    pub context: usize,
    /// How many jobs share a step.
    pub parallel: usize,
    /// How much of the pool may hold prefixes that no running job uses. With 0, jobs share nothing.
    pub prefix_cache_bytes: usize,
}
