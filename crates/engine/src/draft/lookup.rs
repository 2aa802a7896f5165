//! Drafts with no second model: from the context, the model's own earlier predictions, and the table of n-grams.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;

use super::{
    Draft, Drafter, Drafting, Ngrams,
    candidates::Candidates,
    ngrams::{FOLLOWERS, hash},
};
use crate::logits::likeliest;

/// One kind of evidence: what has followed the last `length` tokens somewhere. If they occurred n times there, it gets
/// `weight * n^growth` votes, beside one vote for a token that no source has.
struct Source {
    length: usize,
    weight: f32,
    growth: f32,
}

const fn source(length: usize, weight: f32, growth: f32) -> Source {
    Source { length, weight, growth }
}

// Fitted to greedy answers by maximum likelihood. Each answer's calibration corrects them as it goes.
const TABLE: [Source; 4] = [source(1, 0.4, 0.25), source(2, 0.65, 0.3), source(3, 0.8, 0.25), source(4, 2.0, 0.15)];
const PREDICTIONS: [Source; 3] = [source(1, 1.4, 0.55), source(2, 3.7, 0.25), source(3, 6.8, 0.1)];
const CONTEXT: [Source; 6] = [
    source(1, 0.4, 0.0),
    source(2, 1.4, 0.0),
    source(3, 2.8, 0.0),
    source(5, 4.2, 0.0),
    source(8, 2.3, 0.0),
    source(16, 20.0, 0.0),
];
const LONGEST_MATCH: usize = 16;

/// Tokens with their votes.
#[derive(Default)]
struct Votes {
    tokens: Vec<(u32, f32)>,
    total: f32,
}

impl Votes {
    fn add(&mut self, token: u32, votes: f32) {
        match self.tokens.iter_mut().find(|(known, _)| *known == token) {
            Some((_, sum)) => *sum += votes,
            None => self.tokens.push((token, votes)),
        }
    }

    /// The `followers` have their counts among the `occurrences`.
    fn add_source(&mut self, source: &Source, occurrences: f32, followers: impl Iterator<Item = (u32, f32)>) {
        if occurrences > 0.0 {
            let weight = source.weight * occurrences.powf(source.growth);
            self.total += weight;
            followers.for_each(|(token, count)| self.add(token, weight * count / occurrences));
        }
    }

    fn keep_best(&mut self) {
        self.tokens.sort_by(|left, right| right.1.total_cmp(&left.1));
        self.tokens.truncate(FOLLOWERS);
    }
}

/// The default drafter. What it learns stays with its one job or conversation.
#[derive(Default)]
pub struct Lookup {
    ngrams: Arc<Ngrams>,
    history: Vec<u32>,
    /// For each token, the places in the history that follow it.
    followers: HashMap<u32, Vec<u32>>,
    /// By the hash of a context, the sum of the probabilities that the model has given there.
    predictions: HashMap<u32, Votes>,
    pub(super) candidates: Candidates,
}

impl Lookup {
    /// These bound the time and memory that a long context takes.
    const MOST_SEARCHED: usize = 2048;
    const MOST_COUNTED: usize = 32;
    const MOST_PREDICTIONS: usize = 1 << 15;

    pub fn new(ngrams: Arc<Ngrams>) -> Self {
        Self { ngrams, ..Self::default() }
    }

    fn index(&mut self, history: &[u32]) {
        if !history.starts_with(&self.history) {
            self.history.clear();
            self.followers.clear();
        }
        for place in self.history.len().max(1)..history.len() {
            self.followers.entry(history[place - 1]).or_default().push(place as u32);
        }
        self.history.extend(&history[self.history.len()..]);
    }

    /// The tokens that have followed the end of `context` in the history, latest first, with how much of it matched.
    fn matches(&self, context: &[u32]) -> Vec<(u32, usize)> {
        let places = context.last().and_then(|last| self.followers.get(last)).into_iter().flatten();
        let matches = places.rev().take(Self::MOST_SEARCHED).map(|&place| {
            let backwards = self.history[..place as usize].iter().rev().zip(context.iter().rev());
            (self.history[place as usize], backwards.take_while(|(then, now)| then == now).count())
        });
        matches.collect()
    }

    /// The likeliest tokens after `context`, with their chances in greedy decoding.
    fn predict(&self, context: &[u32]) -> Vec<(u32, f32)> {
        let mut votes = Votes { total: 1.0, ..Votes::default() };
        let ending = |source: &Source| context.get(context.len().checked_sub(source.length)?..);
        for source in &TABLE {
            let ngrams = ending(source).map_or(&[][..], |ending| self.ngrams.after(ending));
            let total = ngrams.first().map_or(0, |ngram| ngram.total);
            votes.add_source(source, total as f32, ngrams.iter().map(|ngram| (ngram.token, ngram.count as f32)));
        }
        for source in &PREDICTIONS {
            if let Some(earlier) = ending(source).and_then(|ending| self.predictions.get(&hash(ending))) {
                votes.add_source(source, earlier.total, earlier.tokens.iter().copied());
            }
        }
        let matches = self.matches(context);
        for source in &CONTEXT {
            let long_enough = matches.iter().filter(|(_, length)| *length >= source.length).take(Self::MOST_COUNTED);
            votes.add_source(source, long_enough.clone().count() as f32, long_enough.map(|&(token, _)| (token, 1.0)));
        }
        votes.keep_best();
        votes.tokens.iter().map(|&(token, own)| (token, own / votes.total)).collect()
    }
}

/// A token of probability p and noise n wins the draw with a chance of e^(-n (1 - p) / p). Since p is only a guess, that
/// counts for half at most.
fn with_noise(chance: f32, noise: f32, temperature: f32) -> f32 {
    let share = 0.5 * temperature.min(1.0);
    (1.0 - share) * chance + share * (-noise * (1.0 - chance) / chance).exp()
}

impl Drafter for Lookup {
    fn draft(&mut self, drafting: &mut Drafting) -> Result<Draft> {
        let Drafting { history, room, .. } = *drafting;
        let temperature = drafting.request.sampling.temperature;
        let least_chance = drafting.prices.least_chance();
        self.index(history);
        self.candidates.restart(history);
        loop {
            let likeliest = self.candidates.draft.likeliest(room, room, usize::MAX);
            let frontier = self.candidates.frontier(&likeliest, room, least_chance);
            if frontier.is_empty() {
                return Ok(self.candidates.draft.clone());
            }
            for node in frontier {
                let mut context = history[history.len().saturating_sub(LONGEST_MATCH)..].to_vec();
                let known = context.len();
                context.extend(self.candidates.draft.tokens_to(node));
                let mut children = self.predict(&context);
                for (token, chance) in children.iter_mut().filter(|_| temperature > 0.0) {
                    *chance = with_noise(*chance, drafting.noise(context.len() - known, *token), temperature);
                }
                self.candidates.expand(node, children);
            }
        }
    }

    fn observe(&mut self, context: &[u32], logits: &[f32]) {
        if self.predictions.len() > Self::MOST_PREDICTIONS {
            self.predictions.clear();
        }
        let top = likeliest(logits, 6);
        let weights: Vec<f32> =
            top.iter().map(|&token| (logits[token as usize] - logits[top[0] as usize]).exp()).collect();
        let total: f32 = weights.iter().sum();
        for source in PREDICTIONS.iter().filter(|source| source.length <= context.len()) {
            let sums = self.predictions.entry(hash(&context[context.len() - source.length..])).or_default();
            top.iter().zip(&weights).for_each(|(&token, weight)| sums.add(token, weight / total));
            sums.total += 1.0;
            sums.keep_best();
        }
    }
}
