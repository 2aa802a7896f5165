//! A sequence's memory as `replay.c` takes it.

use kerncast_ir::{Graph, KvLayout, Model, Storage};
use kerncast_ops::Sequence;

use crate::encode::POISON;

/// A multiple of every system's page size.
const GRAIN: usize = 64 << 10;

/// The part of some memory that lies around the states of one entry. A leaf test has a state for each of its cases, so
/// all of it would be many times as much. In a replay the rest faults.
pub struct Excerpt {
    pub whole_bytes: usize,
    pub start: usize,
    pub bytes: Vec<u8>,
}

pub fn uses_state(graph: &Graph, index: usize) -> bool {
    graph.values.iter().any(|value| value.storage == Storage::State(index))
}

/// Of the fixed memory, and of a pool that has the sequence's pages in reverse.
pub fn excerpts(sequence: &Sequence, model: &Model, graph: &Graph) -> [Excerpt; 2] {
    [false, true].map(|is_paged| {
        let mut whole_bytes = 0;
        let mut used = Vec::new();
        for (index, state) in model.states.iter().enumerate().filter(|(_, state)| state.is_paged() == is_paged) {
            if uses_state(graph, index) {
                let bytes = &sequence.states[index];
                let piece = if is_paged { KvLayout::CHUNK * state.bytes_per_token() } else { bytes.len() };
                used.push((whole_bytes, Vec::from_iter(bytes.chunks(piece).rev()).concat()));
            }
            whole_bytes += state.bytes(sequence.capacity);
        }
        Excerpt::around(&used, whole_bytes)
    })
}

impl Excerpt {
    /// Of some `states`, each with its offset. The whole ends with a page, so grains are counted from its end.
    fn around(states: &[(usize, Vec<u8>)], whole_bytes: usize) -> Self {
        let first = states.first().map_or(whole_bytes, |(offset, _)| *offset);
        let last = states.last().map_or(whole_bytes, |(offset, state)| offset + state.len());
        let start = whole_bytes.saturating_sub((whole_bytes - first).next_multiple_of(GRAIN));
        let end = last + (whole_bytes - last) % GRAIN;
        let mut bytes = vec![POISON; end - start];
        for (offset, state) in states {
            bytes[offset - start..][..state.len()].copy_from_slice(state);
        }
        Self { whole_bytes, start, bytes }
    }
}
