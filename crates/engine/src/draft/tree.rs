//! A tree of tokens that may follow, and its order in a step.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    pub token: u32,
    pub parent: Option<usize>,
    /// That the answer goes through it.
    pub chance: f32,
}

/// A tree of tokens that may follow an answer. The scheduler checks as many of the likeliest as repay their rows.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub(crate) nodes: Vec<Node>,
}

/// Some nodes of a draft, as rows of a step.
#[derive(Default)]
pub(crate) struct Layout {
    pub tokens: Vec<u32>,
    /// For each, a bit for itself and for each row on the way to it.
    pub paths: Vec<u32>,
}

impl Draft {
    /// Adds a token after an earlier node, or after the answer itself, and gives its index. `chance` is that of its
    /// following there.
    pub fn push(&mut self, parent: Option<usize>, token: u32, chance: f32) -> usize {
        let reach = parent.map_or(1.0, |parent| self.nodes[parent].chance);
        let chance = if chance > 0.0 { chance.min(1.0) } else { 0.0 };
        self.nodes.push(Node { token, parent, chance: reach * chance });
        self.nodes.len() - 1
    }

    /// Each token follows the one before with this chance.
    pub fn chain(tokens: &[u32], chance: f32) -> Self {
        let mut draft = Self::default();
        tokens.iter().fold(None, |parent, &token| Some(draft.push(parent, token, chance)));
        draft
    }

    /// The nodes that lead to this one, and itself.
    pub(crate) fn path_to(&self, node: Option<usize>) -> Vec<usize> {
        let mut path: Vec<usize> = std::iter::successors(node, |&node| self.nodes[node].parent).collect();
        path.reverse();
        path
    }

    pub(crate) fn tokens_to(&self, node: Option<usize>) -> impl Iterator<Item = u32> {
        self.path_to(node).into_iter().map(|node| self.nodes[node].token)
    }

    /// Up to `room` of the likeliest nodes that form a tree, likeliest first. More than `branching_room` form a chain.
    pub(crate) fn likeliest(&self, room: usize, branching_room: usize, vocabulary: usize) -> Vec<usize> {
        let mut ranked: Vec<usize> = (0..self.nodes.len()).collect();
        ranked.sort_by(|&left, &right| self.nodes[right].chance.total_cmp(&self.nodes[left].chance));
        let mut chosen: Vec<usize> = Vec::new();
        let mut is_chain = true;
        for index in ranked {
            let Node { token, parent, .. } = self.nodes[index];
            let stays_chain = is_chain && parent == chosen.last().copied();
            let fits = chosen.len() < room && (stays_chain || chosen.len() < branching_room);
            if fits && (token as usize) < vocabulary && parent.is_none_or(|parent| chosen.contains(&parent)) {
                chosen.push(index);
                is_chain = stays_chain;
            }
        }
        chosen
    }

    /// Each node comes after its parent.
    pub(crate) fn lay_out(&self, nodes: &[usize]) -> Layout {
        let mut layout = Layout::default();
        for (row, &node) in nodes.iter().enumerate() {
            let parent = nodes.iter().position(|&other| Some(other) == self.nodes[node].parent);
            layout.paths.push(parent.map_or(0, |parent| layout.paths[parent]) | 1 << row);
            layout.tokens.push(self.nodes[node].token);
        }
        layout
    }

    /// Puts the likeliest path first, so that a cache mostly has the accepted rows in their places already.
    pub(crate) fn depth_first(&self, likeliest: &[usize]) -> Vec<usize> {
        let rank = |node: usize| likeliest.iter().position(|&other| other == node);
        let mut ordered = likeliest.to_vec();
        ordered.sort_by_cached_key(|&node| Vec::from_iter(self.path_to(Some(node)).into_iter().map(rank)));
        ordered
    }
}

impl Layout {
    /// The row of `token` at the end of `path`.
    pub fn child(&self, path: u32, token: u32) -> Option<usize> {
        (0..self.tokens.len()).find(|&row| self.tokens[row] == token && self.paths[row] ^ 1 << row == path)
    }

    pub fn tokens_on(&self, path: u32) -> impl Iterator<Item = u32> {
        self.tokens.iter().enumerate().filter(move |(row, _)| path >> row & 1 == 1).map(|(_, token)| *token)
    }
}
