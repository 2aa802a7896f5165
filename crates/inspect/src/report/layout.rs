//! Places a directed acyclic graph in ranks, top to bottom, so that no edge passes through a box.

const GAP: f32 = 14.0;

pub struct Item {
    pub width: f32,
    /// Earlier items.
    pub inputs: Vec<usize>,
    pub rank: usize,
    /// Of its middle.
    pub x: f32,
}

impl Item {
    pub fn new(width: f32, inputs: Vec<usize>) -> Self {
        Self { width, inputs, rank: 0, x: 0.0 }
    }
}

/// Afterwards every edge joins neighbouring ranks: a longer one goes through added items of no width.
pub fn place(items: &mut Vec<Item>) {
    rank(items);
    shorten_edges(items);
    for rank in 0..=items.iter().map(|item| item.rank).max().unwrap_or(0) {
        place_rank(items, rank);
    }
    let left = items.iter().map(|item| item.x - item.width / 2.0).fold(f32::INFINITY, f32::min);
    items.iter_mut().for_each(|item| item.x += GAP - left);
}

fn rank(items: &mut [Item]) {
    for at in 0..items.len() {
        items[at].rank = items[at].inputs.iter().map(|&input| items[input].rank + 1).max().unwrap_or(0);
    }
    for source in 0..items.len() {
        let first_reader = items.iter().filter(|item| item.inputs.contains(&source)).map(|item| item.rank).min();
        if let Some(rank) = first_reader.filter(|_| items[source].inputs.is_empty()) {
            items[source].rank = rank - 1;
        }
    }
}

fn shorten_edges(items: &mut Vec<Item>) {
    for reader in 0..items.len() {
        for input in 0..items[reader].inputs.len() {
            let mut from = items[reader].inputs[input];
            while items[from].rank + 1 < items[reader].rank {
                let shared = items.iter().position(|item| item.width == 0.0 && item.inputs == [from]);
                from = shared.unwrap_or_else(|| {
                    items.push(Item { rank: items[from].rank + 1, ..Item::new(0.0, vec![from]) });
                    items.len() - 1
                });
            }
            items[reader].inputs[input] = from;
        }
    }
}

/// Spreads a rank around the middle, each item in the order of its inputs' places. Items with none go first.
fn place_rank(items: &mut [Item], rank: usize) {
    let pull = |item: &Item| match item.inputs.len() {
        0 => f32::NEG_INFINITY,
        count => item.inputs.iter().map(|&input| items[input].x).sum::<f32>() / count as f32,
    };
    let mut row: Vec<(usize, f32)> =
        (0..items.len()).filter(|&at| items[at].rank == rank).map(|at| (at, pull(&items[at]))).collect();
    row.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut left = -row.iter().map(|&(at, _)| items[at].width + GAP).sum::<f32>() / 2.0;
    for (at, pull) in row {
        let item = &mut items[at];
        // A passing edge keeps its course where it has room.
        item.x = (left + item.width / 2.0).max(if item.width == 0.0 { pull } else { f32::NEG_INFINITY });
        left = item.x + item.width / 2.0 + GAP;
    }
}
