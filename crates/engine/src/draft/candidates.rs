//! Grows a draft where it is likeliest, and learns how far to trust its source.

use super::Draft;

const BINS: usize = 8;

/// For estimates of each size: how many tokens they promised, and how many came.
#[derive(Default)]
struct Calibration([(f32, f32); BINS]);

impl Calibration {
    /// The source's own word counts for this many tokens.
    const TRUST: f32 = 4.0;

    fn bin(estimate: f32) -> usize {
        ((estimate.sqrt() * BINS as f32) as usize).min(BINS - 1)
    }

    fn chance(&self, estimate: f32) -> f32 {
        let (promised, came) = self.0[Self::bin(estimate)];
        (estimate * (came + Self::TRUST) / (promised + Self::TRUST)).min(0.99)
    }

    fn note(&mut self, estimate: f32, has_come: bool) {
        const MEMORY: f32 = 50.0;
        let (promised, came) = &mut self.0[Self::bin(estimate)];
        let kept = 1.0 - estimate / MEMORY;
        *promised = *promised * kept + estimate;
        *came = *came * kept + f32::from(has_come);
    }
}

/// One answer's latest draft. A node of `None` is its root, the answer itself.
#[derive(Default)]
pub(super) struct Candidates {
    pub draft: Draft,
    /// What the source made of each node's chance to follow its parent.
    estimates: Vec<f32>,
    expanded: Vec<Option<usize>>,
    /// Of the history that the draft follows.
    length: usize,
    calibration: Calibration,
}

impl Candidates {
    /// Compares the last draft with what has followed it, whether or not it was checked, and starts a new one.
    pub fn restart(&mut self, history: &[u32]) {
        let mut parent = None;
        for &token in history.get(self.length..).unwrap_or_default() {
            let mut next = None;
            for (index, node) in self.draft.nodes.iter().enumerate().filter(|(_, node)| node.parent == parent) {
                self.calibration.note(self.estimates[index], node.token == token);
                next = next.or((node.token == token).then_some(index));
            }
            parent = next;
            if parent.is_none() {
                break;
            }
        }
        self.draft = Draft::default();
        self.estimates.clear();
        self.expanded.clear();
        self.length = history.len();
    }

    pub fn expand(&mut self, parent: Option<usize>, children: impl IntoIterator<Item = (u32, f32)>) {
        self.expanded.push(parent);
        for (token, estimate) in children {
            self.draft.push(parent, token, self.calibration.chance(estimate));
            self.estimates.push(estimate);
        }
    }

    pub fn chance(&self, node: Option<usize>) -> f32 {
        node.map_or(1.0, |node| self.draft.nodes[node].chance)
    }

    pub fn chances<'a>(&'a self, nodes: &'a [usize]) -> impl Iterator<Item = f32> + 'a {
        nodes.iter().map(|&node| self.chance(Some(node)))
    }

    /// Those of the root and the `likeliest` nodes whose children might be worth a row too.
    pub fn frontier(&self, likeliest: &[usize], room: usize, least_chance: f32) -> Vec<Option<usize>> {
        let with_room = likeliest.iter().take(room.saturating_sub(1)).map(|&node| Some(node));
        let is_open = |node: &Option<usize>| !self.expanded.contains(node) && self.chance(*node) > least_chance;
        [None].into_iter().chain(with_room).filter(is_open).collect()
    }
}
