//! Drafts with a network, which takes a step for each level of the tree, for as long as another repays its time.

use std::time::Instant;

use anyhow::Result;

use super::{Draft, Drafter, Drafting, Lookup, candidates::Candidates, ngrams::FOLLOWERS};
use crate::logits::likeliest;

pub(super) trait Network: Send {
    /// How many nodes one of its steps can have, and how many if they branch. `None` if it cannot read this history.
    fn room(&self, drafting: &mut Drafting) -> Option<[usize; 2]>;

    /// The logits after each node of the frontier. That is the root alone, or else comes after the root has been.
    fn predict(&mut self, drafting: &mut Drafting, draft: &Draft, frontier: &[Option<usize>]) -> Result<Vec<f32>>;
}

/// The frontier's ancestors, and then the frontier: the rows of a step that has only the history in its cache.
pub(super) fn with_ancestors(draft: &Draft, frontier: &[Option<usize>]) -> Vec<usize> {
    let parents = frontier.iter().flatten().map(|&node| draft.nodes[node].parent);
    let mut nodes: Vec<usize> = parents.flat_map(|parent| draft.path_to(parent)).collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes.extend(frontier.iter().flatten());
    nodes
}

/// The tokens that the network would draw with the answer's own noise, and their chances of being drawn by the model.
fn children(drafting: &Drafting, depth: usize, logits: &[f32]) -> Vec<(u32, f32)> {
    /// About how far the two differ in a logit.
    const DISAGREEMENT: f32 = 0.7;
    let temperature = drafting.request.sampling.temperature;
    let top = likeliest(logits, if temperature > 0.0 { 4 * FOLLOWERS } else { FOLLOWERS });
    let score = |token: u32| logits[token as usize] - temperature * drafting.noise(depth, token).ln();
    let mut scores: Vec<(u32, f32)> = top.into_iter().map(|token| (token, score(token))).collect();
    scores.retain(|(_, score)| score.is_finite());
    scores.sort_by(|left, right| right.1.total_cmp(&left.1));
    scores.truncate(FOLLOWERS);
    let weight = |score: f32| ((score - scores[0].1) / DISAGREEMENT).exp();
    let total: f32 = scores.iter().map(|(_, score)| weight(*score)).sum();
    scores.iter().map(|&(token, score)| (token, 0.95 * weight(score) / total)).collect()
}

/// The lookup drafts too, and wins where the answer copies, or the network is too slow to help.
pub(super) struct Levels<N> {
    network: N,
    lookup: Lookup,
    candidates: Candidates,
    /// Of a level.
    seconds: Option<f64>,
    /// The chances of a node's two likeliest children, on average.
    usual: [f32; 2],
}

impl<N: Network> Levels<N> {
    pub fn new(network: N, lookup: Lookup) -> Self {
        Self { network, lookup, candidates: Candidates::default(), seconds: None, usual: [0.7, 0.15] }
    }

    /// The rate if the frontier got so many more levels of the usual children.
    fn rate_with(
        &self,
        drafting: &Drafting,
        likeliest: &[usize],
        frontier: &[Option<usize>],
        levels: usize,
        spent: f64,
    ) -> f64 {
        let mut chances: Vec<f32> = self.candidates.chances(likeliest).collect();
        let mut level: Vec<f32> = frontier.iter().map(|&node| self.candidates.chance(node)).collect();
        for _ in 0..levels {
            level = level.iter().flat_map(|parent| self.usual.map(|share| parent * share)).collect();
            chances.extend(&level);
        }
        chances.sort_by(|left, right| right.total_cmp(left));
        let more = levels as f64 * drafting.prices.counted(self.seconds.unwrap_or(0.0));
        drafting.prices.best(chances.into_iter().take(drafting.room), spent + more).1
    }

    fn add_level(&mut self, drafting: &mut Drafting, frontier: &[Option<usize>]) -> Result<f64> {
        let started = Instant::now();
        let logits = self.network.predict(drafting, &self.candidates.draft, frontier)?;
        for (&node, logits) in frontier.iter().zip(logits.chunks(logits.len() / frontier.len())) {
            let first = self.candidates.draft.nodes.len();
            let depth = self.candidates.draft.path_to(node).len();
            self.candidates.expand(node, children(drafting, depth, logits));
            let born = self.candidates.draft.nodes[first..].iter();
            for (usual, child) in self.usual.iter_mut().zip(born).filter(|_| node.is_none()) {
                *usual += (child.chance - *usual) / 16.0;
            }
        }
        let seconds = started.elapsed().as_secs_f64();
        // The first reads the prompt, and a later one may have much to catch up on.
        self.seconds = Some(
            self.seconds
                .map_or(0.0, |old| if old > 0.0 { old + (seconds.min(2.0 * old) - old) / 8.0 } else { seconds }),
        );
        Ok(drafting.prices.counted(seconds))
    }
}

impl<N: Network> Drafter for Levels<N> {
    fn draft(&mut self, drafting: &mut Drafting) -> Result<Draft> {
        let looked_up = self.lookup.draft(drafting)?;
        let Some([room, branching_room]) = self.network.room(drafting) else { return Ok(looked_up) };
        let rate_of = |draft: &Draft, drafting: &Drafting| {
            let likeliest = draft.likeliest(drafting.room, drafting.room, usize::MAX);
            drafting.prices.best(likeliest.iter().map(|&node| draft.nodes[node].chance), 0.0).1
        };
        self.candidates.restart(drafting.history);
        let hoped = (1..=4).map(|levels| self.rate_with(drafting, &[], &[None], levels, 0.0));
        if hoped.fold(0.0, f64::max) <= rate_of(&looked_up, drafting) {
            // So that it gets another try now and then.
            self.seconds = self.seconds.map(|seconds| seconds * 0.995);
            self.usual[0] += (0.7 - self.usual[0]).max(0.0) / 200.0;
            return Ok(looked_up);
        }
        let mut spent = self.add_level(drafting, &[None])?;
        loop {
            let likeliest = self.candidates.draft.likeliest(drafting.room, drafting.room, usize::MAX);
            let fed = self.candidates.draft.likeliest(room.min(drafting.room), branching_room, usize::MAX);
            let least_chance = drafting.prices.least_chance() / self.usual[0];
            let frontier = self.candidates.frontier(&fed, drafting.room, least_chance);
            let rate_after = |levels: usize| self.rate_with(drafting, &likeliest, &frontier, levels, spent);
            if frontier.is_empty() || rate_after(1) <= rate_after(0) {
                break;
            }
            spent += self.add_level(drafting, &frontier)?;
        }
        let is_better = rate_of(&self.candidates.draft, drafting) >= rate_of(&looked_up, drafting);
        Ok(if is_better { self.candidates.draft.clone() } else { looked_up })
    }

    fn observe(&mut self, context: &[u32], logits: &[f32]) {
        self.lookup.observe(context, logits);
    }
}
