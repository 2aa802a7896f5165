//! Attention with no state: inside an encoder, and from a decoder to what an encoder has made.

use std::ops::Range;

use anyhow::{Result, ensure};
use half::f16;
use kerncast_ir::{AttributeKind, DType, KvLayout, Operands, Signature};
use kerncast_quant::{Format, dequantize};

use crate::{
    Call, Contract, Data, Gradient, Operation,
    attention::{in_chunks, positive_scale},
    integer_attention, math,
};

const HEADS: &[(&str, AttributeKind)] = &[("head_size", AttributeKind::Size), ("scale", AttributeKind::Float)];

/// Every row sees every row. Consecutive query heads share a KV head.
pub static FULL_ATTENTION: Operation = Operation {
    signature: Signature {
        name: "full_attention",
        inputs: &[("q", &["rows", "width"]), ("keys", &["rows", "kv_width"]), ("values", &["rows", "kv_width"])],
        attributes: HEADS,
        output: &["rows", "width"],
        check: grouped_heads,
        ..Signature::PLAIN
    },
    contracts: &[
        Contract::new("full_attention.running_96.v1", |call| {
            let all = 0..call.shape[0];
            Data::Floats(all.clone().flat_map(|row| running_96(call, row, 0, all.clone())).collect())
        }),
        Contract::new("full_attention.i16.v1", |call| integer_attention::full(call, DType::I16)),
        Contract::new("full_attention.q8.v1", |call| integer_attention::full(call, DType::Q8)),
    ],
    gradient: Gradient::Missing,
};

fn grouped_heads(operands: &Operands) -> Result<DType> {
    operands.ratio("width", "kv_width")?;
    operands.ratio("kv_width", "head_size")?;
    operands.floats(&[1, 2]).and(positive_scale(operands))
}

/// The rows are texts, one after another: one starts wherever the position is 0. A row sees its own text, from `before`
/// rows back to `after` rows ahead.
pub static TEXT_ATTENTION: Operation = Operation {
    signature: Signature {
        name: "text_attention",
        inputs: &[
            ("q", &["rows", "width"]),
            ("keys", &["rows", "kv_width"]),
            ("values", &["rows", "kv_width"]),
            ("positions", &["rows"]),
        ],
        attributes: &[
            ("head_size", AttributeKind::Size),
            ("scale", AttributeKind::Float),
            ("before", AttributeKind::Offset),
            ("after", AttributeKind::Offset),
        ],
        output: &["rows", "width"],
        check: |operands| {
            ensure!(operands.types[3].limit.is_some(), "positions must be indices");
            grouped_heads(operands)
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("text_attention.running_96.v1", |call| {
        let mut y = Vec::new();
        let mut start = 0;
        for text in call.inputs[3].indices().chunk_by(|_, &position| position > 0) {
            let end = start + text.len();
            for row in start..end {
                let visible = row.saturating_sub(call.size("before")).max(start)..end.min(row + call.size("after") + 1);
                y.extend(running_96(call, row, start, visible));
            }
            start = end;
        }
        Data::Floats(y)
    })],
    gradient: Gradient::Missing,
};

/// One row, all in FP32, with the scale applied to the query. Before each 96 keys, counted from the row `start`, the sums
/// so far are rescaled to the largest score so far. Every sum is a chain in order.
fn running_96(call: &Call, row: usize, start: usize, visible: Range<usize>) -> Vec<f32> {
    const CHUNK: usize = 96;
    let size = call.size("head_size");
    let kv_width = call.inputs[1].width();
    let group = call.shape[1] / kv_width;
    let mut y = Vec::new();
    for (head, q) in call.inputs[0].row(row).chunks(size).enumerate() {
        let q: Vec<f32> = q.iter().map(|q| q * call.float("scale")).collect();
        let held = |operand: usize, key: usize| &call.inputs[operand].floats()[key * kv_width + head / group * size..];
        let score = |key: usize| q.iter().zip(held(1, key)).fold(0.0, |sum, (q, key)| q.mul_add(*key, sum));
        let (mut largest, mut total, mut weighted) = (f32::MIN, 0f32, vec![0.0; size]);
        for first in (start..visible.end).step_by(CHUNK) {
            let keys = first.max(visible.start)..visible.end.min(first + CHUNK);
            let scores: Vec<f32> = keys.clone().map(score).collect();
            let raised = scores.iter().copied().fold(largest, f32::max);
            let (kept, mut added) = (math::exp(largest - raised), 0.0);
            weighted.iter_mut().for_each(|sum| *sum *= kept);
            for (score, key) in scores.iter().zip(keys) {
                let weight = math::exp(score - raised);
                added += weight;
                weighted.iter_mut().zip(held(2, key)).for_each(|(sum, value)| *sum = weight.mul_add(*value, *sum));
            }
            (largest, total) = (raised, total.mul_add(kept, added));
        }
        y.extend(weighted.into_iter().map(|sum| sum / total));
    }
    y
}

/// The order of [`KV_PANELS`]: head by head, and then by chunks of tokens. A chunk has its keys as [dimension][token],
/// and then its values as [token][dimension].
#[derive(Clone, Copy)]
struct Panels {
    length: usize,
    head_size: usize,
}

impl Panels {
    /// Where a key's element lies, and the value's.
    fn places(self, token: usize, head: usize, dimension: usize) -> [usize; 2] {
        let (first, within) = (token - token % KvLayout::CHUNK, token % KvLayout::CHUNK);
        let (start, tokens) =
            (2 * (head * self.length + first) * self.head_size, KvLayout::CHUNK.min(self.length - first));
        [start + dimension * tokens + within, start + (tokens + within) * self.head_size + dimension]
    }
}

/// Keys and values, rounded to FP16 and rearranged once for every `cross_attention` that follows.
pub static KV_PANELS: Operation = Operation {
    signature: Signature {
        name: "kv_panels",
        inputs: &[("keys", &["length", "width"]), ("values", &["length", "width"])],
        attributes: &[("head_size", AttributeKind::Size)],
        output: &["length", "result"],
        result: Some(|operands| Ok(2 * operands.size("width")?)),
        check: |operands| operands.ratio("width", "head_size").and(operands.floats(&[0, 1])).map(|_| DType::F16),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("kv_panels.f16_nearest.v1", f16_nearest)],
    gradient: Gradient::Missing,
};

fn f16_nearest(call: &mut Call) -> Data {
    let (width, head_size) = (call.inputs[0].width(), call.size("head_size"));
    let (panels, mut halves) = (Panels { length: call.shape[0], head_size }, vec![[0; 2]; call.shape.iter().product()]);
    for (operand, tensor) in call.inputs.iter().enumerate() {
        for (at, &value) in tensor.floats().iter().enumerate() {
            let places = panels.places(at / width, at % width / head_size, at % head_size);
            halves[places[operand]] = f16::from_f32(value).to_le_bytes();
        }
    }
    Data::Stored(Format::F16, halves.into_flattened())
}

/// Every row sees all that `kv_panels` has packed, which has as many heads as the queries.
pub static CROSS_ATTENTION: Operation = Operation {
    signature: Signature {
        name: "cross_attention",
        inputs: &[("q", &["rows", "width"]), ("panels", &["length", "packed"])],
        attributes: HEADS,
        output: &["rows", "width"],
        check: |operands| {
            let fits = operands.types[1].dtype == DType::F16 && operands.ratio("packed", "width")? == 2;
            ensure!(fits, "panels must come from kv_panels, with rows as wide as the queries");
            operands.ratio("width", "head_size")?;
            ensure!(operands.size("head_size")? % 16 == 0, "head_size must be a multiple of 16");
            positive_scale(operands)
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("cross_attention.chunks_of_128.v1", chunks_of_128)],
    gradient: Gradient::Missing,
};

/// The arithmetic of `attention.chunks_of_128.v1`.
fn chunks_of_128(call: &mut Call) -> Data {
    let Data::Stored(format, halves) = &call.inputs[1].data else { panic!("the signature asks for FP16") };
    let (held, head_size, scale) = (dequantize(*format, halves), call.size("head_size"), call.float("scale"));
    let panels = Panels { length: call.inputs[1].shape[0], head_size };
    let heads = call.inputs[0].floats().chunks(head_size).enumerate().flat_map(|(index, q)| {
        let element = |token: usize, at: usize| panels.places(token, index % (call.shape[1] / head_size), at);
        let score =
            |token| q.iter().enumerate().fold(0.0, |sum, (at, q)| q.mul_add(held[element(token, at)[0]], sum)) * scale;
        in_chunks(0..panels.length, head_size, score, |token, at| held[element(token, at)[1]]).mean()
    });
    Data::Floats(heads.collect())
}
