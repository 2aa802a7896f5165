//! The state of finished requests, kept for prompts that start the same way.

use std::collections::VecDeque;

use anyhow::Result;
use kerncast_engine::{Model, Prompt, Sequence};

/// Each also reserves address space for a whole context.
const MAX_KEPT: usize = 64;

/// A sequence, and the most tokens that it has ever held: memory is not given back when it is cut.
pub struct Held<'a> {
    pub sequence: Sequence<'a>,
    longest: usize,
}

pub struct Prefixes<'a> {
    model: &'a Model,
    context: usize,
    budget: usize,
    /// Least recently used first.
    kept: VecDeque<Held<'a>>,
}

impl<'a> Prefixes<'a> {
    pub fn new(model: &'a Model, context: usize, budget: usize) -> Self {
        Self { model, context, budget, kept: VecDeque::new() }
    }

    /// A sequence that holds some start of `prompt`, short of its last token. One that would lose more than it keeps is
    /// left for the conversation that it belongs to.
    pub fn take(&mut self, prompt: &Prompt) -> Result<Held<'a>> {
        let candidates = self.kept.iter().enumerate().filter_map(|(at, Held { sequence, .. })| {
            let shared = sequence.shared_with(prompt);
            (2 * shared >= sequence.tokens().len() || shared == prompt.tokens.len()).then_some((shared, at))
        });
        let best = candidates.max().map(|(_, at)| at);
        let mut held = match best.and_then(|at| self.kept.remove(at)) {
            Some(held) => held,
            None => Held { sequence: self.model.sequence(self.context)?, longest: 0 },
        };
        held.sequence.rewind_to(prompt);
        Ok(held)
    }

    pub fn keep(&mut self, mut held: Held<'a>) {
        held.longest = held.longest.max(held.sequence.tokens().len());
        if !held.sequence.tokens().is_empty() && self.model.state_bytes(held.longest) <= self.budget {
            self.kept.push_back(held);
        }
        while self.kept.len() > MAX_KEPT || self.bytes() > self.budget {
            self.kept.pop_front();
        }
    }

    pub fn bytes(&self) -> usize {
        self.kept.iter().map(|held| self.model.state_bytes(held.longest)).sum()
    }
}
