//! The queries of a step over a KV cache, which every contract of attention walks.

use std::ops::Range;

use kerncast_ir::KvLayout;

use crate::{Call, Data, Draft, Segment, kv_cache::half_at};

/// One head of one row, with the cache as it sees it.
pub(crate) struct Query<'a> {
    pub q: &'a [f32],
    pub scale: f32,
    /// Its own token, or the end of its span, is the last.
    pub visible: Range<usize>,
    /// How many rows its sequence has in this step.
    pub rows: usize,
    /// The KV head.
    pub head: usize,
    layout: KvLayout,
    state: &'a [u8],
    /// The first token of the draft, and the places in the cache of those that lead to this row.
    first_drafted: usize,
    path: &'a [usize],
}

impl Query<'_> {
    pub fn place_of(&self, token: usize) -> usize {
        token.checked_sub(self.first_drafted).map_or(token, |depth| self.path[depth])
    }

    pub fn key(&self, token: usize, at: usize) -> f32 {
        half_at(self.state, self.layout.key(self.place_of(token), self.head, at))
    }

    pub fn value(&self, token: usize, at: usize) -> f32 {
        half_at(self.state, self.layout.value(self.place_of(token), self.head, at))
    }

    /// One chain of fused multiply-adds along the head, then the scale.
    pub fn chained_score(&self, token: usize) -> f32 {
        self.q.iter().enumerate().fold(0.0, |sum, (at, q)| q.mul_add(self.key(token, at), sum)) * self.scale
    }

    /// Adds a token's value, times `weight`, with one fused multiply-add for each element.
    pub fn add_value(&self, weighted: &mut [f32], token: usize, weight: f32) {
        weighted.iter_mut().enumerate().for_each(|(at, sum)| *sum = weight.mul_add(self.value(token, at), *sum));
    }
}

pub(crate) fn each_query(call: &Call, attend: fn(&Query) -> Vec<f32>) -> Data {
    Data::Floats(call.segments.iter().flat_map(|segment| each_query_of(call, segment, attend)).collect())
}

pub(crate) fn each_query_of(call: &Call, segment: &Segment, attend: impl Fn(&Query) -> Vec<f32>) -> Vec<f32> {
    let q = call.inputs[0];
    let scale = call.float("scale");
    let layout = segment.declared.kv_layout();
    let group = q.width() / layout.head_size / layout.heads;
    let first_drafted = segment.start + segment.sure_rows();
    let mut y = Vec::new();
    for (index, row) in segment.rows.clone().enumerate() {
        let drafted = index.checked_sub(segment.sure_rows()).map_or(0, |drafted| segment.draft.paths[drafted]);
        let path: Vec<usize> = Draft::rows_on(drafted).map(|row| first_drafted + row).collect();
        let token = if path.is_empty() { segment.start + index } else { first_drafted + path.len() - 1 };
        let joined = call.inputs.get(2).map_or(&[][..], |joined| &joined.indices()[row..segment.rows.end - 1]);
        let later = joined.iter().take_while(|&&flag| flag == 1).count();
        let causal = layout.visible_to(token);
        for (head, q) in q.row(row).chunks(layout.head_size).enumerate() {
            y.extend(attend(&Query {
                q,
                scale,
                visible: causal.start..causal.end + later,
                rows: segment.rows.len(),
                head: head / group,
                layout,
                state: segment.state,
                first_drafted,
                path: &path,
            }));
        }
    }
    y
}

/// The softmax of some keys, not yet divided by its total.
pub(crate) struct Partial {
    pub largest: f32,
    pub total: f32,
    pub weighted: Vec<f32>,
}
