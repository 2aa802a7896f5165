//! The queries of a step over a KV cache, which every contract of attention walks.

use std::ops::Range;

use kerncast_ir::KvLayout;

use crate::{Call, Data, Draft, Segment, kv_cache::number_at, math};

/// One head of one row, with the cache as it sees it.
pub(crate) struct Query<'a> {
    pub q: &'a [f32],
    pub scale: f32,
    pub score_cap: Option<f32>,
    pub sink: Option<f32>,
    pub value_size: usize,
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
        number_at(self.layout.dtype, self.state, self.layout.key(self.place_of(token), self.head, at))
    }

    pub fn value(&self, token: usize, at: usize) -> f32 {
        number_at(self.layout.dtype, self.state, self.layout.value(self.place_of(token), self.head, at))
    }

    /// One chain of fused multiply-adds along the head, then the scale and any cap.
    pub fn chained_score(&self, token: usize) -> f32 {
        let dot = self.q.iter().enumerate().fold(0.0, |sum, (at, q)| q.mul_add(self.key(token, at), sum));
        match self.score_cap {
            Some(cap) => squashed(dot, self.scale / cap) * cap,
            None => dot * self.scale,
        }
    }

    /// Adds a token's value, times `weight`, with one fused multiply-add for each element.
    pub fn add_value(&self, weighted: &mut [f32], token: usize, weight: f32) {
        weighted.iter_mut().enumerate().for_each(|(at, sum)| *sum = weight.mul_add(self.value(token, at), *sum));
    }
}

/// A score in units of its cap. The last term carries an infinity on as NaN, so that a cap cannot hide an overflow.
pub(crate) fn squashed(dot: f32, factor: f32) -> f32 {
    math::tanh(dot * factor) + dot * 0.0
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
    let joined = call.inputs[2..].iter().find(|operand| matches!(operand.data, Data::Indices(_)));
    let sinks = call.inputs[2..].iter().find(|operand| matches!(operand.data, Data::Floats(_)));
    let mut y = Vec::new();
    for (index, row) in segment.rows.clone().enumerate() {
        let drafted = index.checked_sub(segment.sure_rows()).map_or(0, |drafted| segment.draft.paths[drafted]);
        let path: Vec<usize> = Draft::rows_on(drafted).map(|row| first_drafted + row).collect();
        let token = if path.is_empty() { segment.start + index } else { first_drafted + path.len() - 1 };
        let joined = joined.map_or(&[][..], |joined| &joined.indices()[row..segment.rows.end - 1]);
        let later = joined.iter().take_while(|&&flag| flag == 1).count();
        let causal = layout.visible_to(token);
        for (head, q) in q.row(row).chunks(layout.head_size).enumerate() {
            y.extend(attend(&Query {
                q,
                scale,
                score_cap: Some(call.float("score_cap")).filter(|&cap| cap != 0.0),
                sink: sinks.map(|sinks| sinks.floats()[head]),
                value_size: segment.declared.value_size.unwrap_or(layout.head_size),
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

impl Partial {
    /// A sink is one more score, whose value is zero.
    pub fn with_sink(self, sink: Option<f32>) -> Self {
        let Some(sink) = sink else { return self };
        let decay = math::exp(-(self.largest - sink).abs());
        let (kept, added) = if self.largest < sink { (decay, 1.0) } else { (1.0, decay) };
        let weighted = self.weighted.iter().map(|value| value * kept).collect();
        Self { largest: self.largest.max(sink), total: self.total * kept + added, weighted }
    }

    pub fn mean(&self) -> Vec<f32> {
        self.weighted.iter().map(|value| value / self.total).collect()
    }
}
