//! The KV cache, and causal attention over it.

use anyhow::ensure;
use half::f16;
use kerncast_ir::{Attribute, AttributeKind, DType, KvLayout, Signature};

use crate::{Call, Contract, Data, Operation, Tensor, math};

const CACHE: &[&str] = &["kv_heads", "head_size"];

fn layout(cache: &Tensor) -> KvLayout {
    KvLayout { heads: cache.shape[0], head_size: cache.shape[1] }
}

pub static KV_APPEND: Operation = Operation {
    signature: Signature {
        name: "kv_append",
        inputs: &[("cache", CACHE), ("keys", &["rows", "width"]), ("values", &["rows", "width"])],
        output: CACHE,
        state: Some(0),
        writes_state: true,
        check: |operands| {
            let (width, held) = (operands.size("width")?, operands.size("kv_heads")? * operands.size("head_size")?);
            ensure!(width == held, "rows of {width} do not fit a cache of {held} a token");
            operands.floats(&[1, 2]).map(|_| DType::F16)
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract { name: "kv_append.f16_nearest.v1", compute: f16_nearest }],
};

fn f16_nearest(call: &mut Call) -> Data {
    let (layout, keys, values) = (layout(call.inputs[0]), call.inputs[1], call.inputs[2]);
    for segment in &mut call.segments {
        for (token, row) in (segment.start..).zip(segment.rows.clone()) {
            for (at, (key, value)) in keys.row(row).into_iter().zip(values.row(row)).enumerate() {
                let (head, dimension) = (at / layout.head_size, at % layout.head_size);
                segment.state[layout.key(token, head, dimension)] = f16::from_f32(key).to_bits();
                segment.state[layout.value(token, head, dimension)] = f16::from_f32(value).to_bits();
            }
        }
    }
    Data::State
}

/// A row sees the tokens of its sequence up to its own. Consecutive query heads share a KV head.
pub static ATTENTION: Operation = Operation {
    signature: Signature {
        name: "attention",
        inputs: &[("q", &["rows", "width"]), ("cache", CACHE)],
        attributes: &[("scale", AttributeKind::Float)],
        output: &["rows", "width"],
        state: Some(1),
        check: |operands| {
            let (width, held) = (operands.size("width")?, operands.size("kv_heads")? * operands.size("head_size")?);
            ensure!(width % held == 0, "query heads ({width} elements) must be a multiple of KV heads ({held})");
            ensure!(
                matches!(operands.attributes["scale"], Attribute::Float(scale) if scale > 0.0),
                "scale must be positive"
            );
            operands.floats(&[0])
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract { name: "attention.chunks_of_128.v1", compute: chunks_of_128 }],
};

/// The softmax of some keys, not yet divided by its total.
struct Partial {
    largest: f32,
    total: f32,
    weighted: Vec<f32>,
}

impl Partial {
    fn merge(self, next: Self) -> Self {
        let largest = self.largest.max(next.largest);
        let (kept, added) = (math::exp(self.largest - largest), math::exp(next.largest - largest));
        let mix = |old: f32, new: f32| new.mul_add(added, old * kept);
        let weighted = self.weighted.into_iter().zip(next.weighted).map(|(old, new)| mix(old, new)).collect();
        Self { largest, total: mix(self.total, next.total), weighted }
    }
}

/// Each 128 keys, counted from the start of the sequence, get a softmax of their own; these merge in order.
/// Queries, scores and weights stay in FP32.
fn chunks_of_128(call: &mut Call) -> Data {
    const CHUNK: usize = 128;
    let (q, layout, scale) = (call.inputs[0], layout(call.inputs[1]), call.float("scale"));
    let group = q.width() / layout.head_size / layout.heads;
    let mut y = Vec::new();
    for segment in &call.segments {
        let cached = |at: usize| f16::from_bits(segment.state[at]).to_f32();
        for (own_token, row) in (segment.start..).zip(segment.rows.clone()) {
            for (query_head, query) in q.row(row).chunks(layout.head_size).enumerate() {
                let head = query_head / group;
                let score = |token: usize| {
                    let products = query.iter().enumerate();
                    products.fold(0.0, |sum, (at, q)| q.mul_add(cached(layout.key(token, head, at)), sum)) * scale
                };
                let partial = |first: usize| {
                    let scores: Vec<f32> = (first..=own_token.min(first + CHUNK - 1)).map(score).collect();
                    let largest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
                    let weights: Vec<f32> = scores.iter().map(|score| math::exp(score - largest)).collect();
                    let weighted = (0..layout.head_size).map(|at| {
                        let terms = (first..).zip(&weights);
                        terms.fold(0.0, |sum, (token, weight)| {
                            weight.mul_add(cached(layout.value(token, head, at)), sum)
                        })
                    });
                    let total = math::row_sum(&weights, |sum, weight| sum + weight);
                    Partial { largest, total, weighted: weighted.collect() }
                };
                let whole = (0..=own_token).step_by(CHUNK).map(partial).reduce(Partial::merge);
                let whole = whole.expect("a row sees its own token");
                y.extend(whole.weighted.iter().map(|value| value / whole.total));
            }
        }
    }
    Data::Floats(y)
}
