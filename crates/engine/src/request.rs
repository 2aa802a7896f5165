//! What is asked of a model, and what came of it.

use std::{sync::atomic::AtomicBool, time::Duration};

use kerncast_text::Sampling;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub sampling: Sampling,
    pub seed: u64,
    pub max_tokens: usize,
    pub end_tokens: &'a [u32],
    /// Set from any thread to stop after the current step.
    pub cancelled: &'a AtomicBool,
}

/// What changes the logits before a token is drawn from them, and what is reported of them.
#[derive(Clone, Debug, Default)]
pub struct Picking {
    /// Added to the logits of these tokens.
    pub bias: Vec<(u32, f32)>,
    /// Taken from the logit of each token that the answer has: once, and for each time that it has it.
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    /// Never draws an end token, unless a constraint allows it.
    pub forbids_end: bool,
    /// How many alternatives to list, if log probabilities are wanted.
    pub logprobs: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// Or the constraint is complete.
    EndToken,
    /// The caller broke off.
    Stopped,
    MaxTokens,
    ContextFull,
    Cancelled,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub finish: Finish,
    /// The prompt's tokens that the cache did not hold already.
    pub prefilled: usize,
    pub prefill_time: Duration,
    /// Tokens given to the caller.
    pub generated: usize,
    pub decode_time: Duration,
    /// The steps after the one that ended the prompt.
    pub steps: usize,
    /// Draft tokens that were checked, and those of them that were accepted.
    pub drafted: usize,
    pub accepted: usize,
}
