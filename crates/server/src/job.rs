//! One request, as the model's thread sees it: it turns each row of logits into an event.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kerncast_engine::{Prompt, Sampler, all_finite, softmax_terms};
use kerncast_text::{Sampling, TextStream};
use llguidance::Matcher;
use tokio::sync::mpsc::UnboundedSender;

/// Finite, as the sampler demands, even under the largest repetition penalty.
const FORBIDDEN: f32 = -1e30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finish {
    Stop,
    Length,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub prompt: usize,
    pub cached: usize,
    pub generated: usize,
}

/// Of the model itself, before any setting changes them.
#[derive(Debug)]
pub struct Logprobs {
    pub chosen: (u32, f32),
    pub top: Vec<(u32, f32)>,
}

#[derive(Debug)]
pub enum Event {
    Text(String, Option<Logprobs>),
    Done(Finish, Usage),
    Failed(String),
}

/// How to pick tokens.
pub struct Picking {
    pub sampling: Sampling,
    pub seed: u64,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub bias: Vec<(u32, f32)>,
    pub grammar: Option<Matcher>,
    /// How many alternatives to report, if log probabilities are wanted.
    pub logprobs: Option<usize>,
}

pub struct Job {
    /// The answer so far follows its own tokens.
    pub prompt: Prompt,
    pub usage: Usage,
    pub max_tokens: usize,
    pub picking: Picking,
    pub stream: Option<TextStream>,
    pub events: UnboundedSender<Event>,
}

fn logprobs(logits: &[f32], chosen: u32, alternatives: usize) -> Logprobs {
    let (largest, log_total) = softmax_terms(logits);
    let entry = |token: u32| (token, (f64::from(logits[token as usize] - largest) - log_total) as f32);
    let by_rank = |a: &u32, b: &u32| logits[*b as usize].total_cmp(&logits[*a as usize]).then(a.cmp(b));
    let mut top: Vec<u32> = (0..logits.len() as u32).collect();
    if alternatives < top.len() {
        top.select_nth_unstable_by(alternatives, by_rank);
        top.truncate(alternatives);
    }
    top.sort_by(by_rank);
    Logprobs { chosen: entry(chosen), top: top.into_iter().map(entry).collect() }
}

impl Job {
    fn pick(&mut self, sampler: &mut Sampler, logits: &[f32]) -> Result<u32> {
        ensure!(all_finite(logits), "the logits are not finite");
        let (picking, mut scores) = (&mut self.picking, logits.to_vec());
        picking.bias.iter().for_each(|&(token, bias)| scores[token as usize] += bias);
        if picking.presence_penalty != 0.0 || picking.frequency_penalty != 0.0 {
            let mut counts = BTreeMap::<u32, f32>::new();
            self.prompt.tokens[self.usage.prompt..].iter().for_each(|&token| *counts.entry(token).or_default() += 1.0);
            for (token, count) in counts {
                scores[token as usize] -= picking.presence_penalty + count * picking.frequency_penalty;
            }
        }
        if let Some(grammar) = &mut picking.grammar {
            let allowed = grammar.compute_mask()?;
            (0..)
                .zip(&mut scores)
                .filter(|(token, _)| !allowed.is_allowed(*token))
                .for_each(|(_, score)| *score = FORBIDDEN);
        }
        let token = sampler.sample(&picking.sampling, picking.seed, &scores, &self.prompt.tokens)?;
        picking.grammar.as_mut().map_or(Ok(()), |grammar| grammar.consume_token(token)).map(|()| token)
    }

    /// Picks the next token and sends its text. Gives the reason if the answer ends with it.
    pub fn advance(&mut self, sampler: &mut Sampler, logits: &[f32], end_tokens: &[u32]) -> Result<Option<Finish>> {
        let token = self.pick(sampler, logits)?;
        let Some(stream) = self.stream.as_mut().filter(|_| !end_tokens.contains(&token)) else {
            return Ok(Some(Finish::Stop));
        };
        self.prompt.tokens.push(token);
        self.usage.generated += 1;
        let logprobs = self.picking.logprobs.map(|alternatives| logprobs(logits, token, alternatives));
        self.events.send(Event::Text(stream.push(token)?, logprobs)).ok();
        let is_complete = stream.stopped() || self.picking.grammar.as_ref().is_some_and(Matcher::is_stopped);
        Ok(if is_complete {
            Some(Finish::Stop)
        } else {
            (self.usage.generated == self.max_tokens).then_some(Finish::Length)
        })
    }

    pub fn end(&mut self, outcome: Result<Finish>) {
        let rest = self.stream.take().map_or(Ok(String::new()), TextStream::finish);
        let events = match (outcome, rest) {
            (Ok(finish), Ok(rest)) => vec![Event::Text(rest, None), Event::Done(finish, self.usage)],
            (Err(error), _) | (_, Err(error)) => vec![Event::Failed(error.root_cause().to_string())],
        };
        // A client that has hung up needs none.
        events.into_iter().try_for_each(|event| self.events.send(event)).ok();
    }
}
