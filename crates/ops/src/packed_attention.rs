//! Causal attention as training does it: in FP32, with no cache, over examples that lie one after another.

use std::ops::Range;

use anyhow::{Result, ensure};
use kerncast_ir::{AttributeKind, DType, Node, Operands, Signature, State, ValueId};

use crate::{
    Call, Contract, Data, Gradient, Operation, Tape,
    attention::positive_scale,
    math::{self, add_scaled},
    query::squashed,
    tape::{number, share_columns},
};

const QUERIES: &[&str] = &["rows", "width"];
const KEYS: &[&str] = &["rows", "kv_width"];
const SINKS: (&str, &[&str]) = ("sinks", &["heads"]);
const ATTRIBUTES: &[(&str, AttributeKind)] = &[
    ("head_size", AttributeKind::Size),
    ("scale", AttributeKind::Float),
    ("span", AttributeKind::Offset),
    ("score_cap", AttributeKind::Float),
];

/// What `attention` becomes. Its keys and any values stand in the place of its cache.
pub(crate) fn in_place_of_cached(tape: &mut Tape, node: &Node) -> Result<Vec<ValueId>> {
    let is_joined = node.inputs.iter().any(|input| tape.graph.values[input.0].ty.dtype == DType::Index);
    ensure!(!is_joined, "attention within an image has no gradient rule");
    let value_size = number(node, State::VALUE_SIZE);
    // A latent key serves as its value too, and the columns past the value's are dropped afterwards.
    let values_at = if value_size == 0.0 { 2 } else { 1 };
    let sinks = &node.inputs[values_at + 1..];
    sinks.iter().try_for_each(|&sinks| tape.ensure_frozen(sinks))?;
    let inputs = [&[node.inputs[0], node.inputs[1], node.inputs[values_at], tape.positions], sinks].concat();
    let head_size = tape.state_shape[1];
    let attributes = [
        ("head_size", head_size as f64),
        ("scale", number(node, "scale")),
        ("span", tape.window.unwrap_or(0) as f64),
        ("score_cap", number(node, "score_cap")),
    ];
    let mixed = tape.with("packed_attention", &inputs, &attributes)?;
    if value_size == 0.0 {
        return Ok(vec![mixed]);
    }
    let heads = (tape.width(mixed) / head_size) as f64;
    Ok(vec![tape.with("head_columns", &[mixed], &[("heads", heads), ("first", 0.0), ("count", value_size)])?])
}

/// A row sees itself and as many rows before it as its position says, within a `span` of rows unless that is 0. The
/// `score_cap` and the `sinks` are those of `attention`.
pub static PACKED_ATTENTION: Operation = Operation {
    signature: Signature {
        name: "packed_attention",
        inputs: &[("q", QUERIES), ("k", KEYS), ("v", KEYS), ("positions", &["rows"]), SINKS],
        optional: 1,
        attributes: ATTRIBUTES,
        optional_attributes: 1,
        output: QUERIES,
        check: heads_fit,
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("packed_attention.two_pass.v1", forward)],
    gradient: Gradient::Rule(|tape, node, dy| {
        let mut inputs = tape.saved_inputs(node)?;
        inputs.insert(4, dy);
        let wide = tape.like("packed_attention_gradient", &inputs, node)?;
        share_columns(tape, wide, &node.inputs[..3])
    }),
};

/// Gives the gradients of q, k and v side by side.
pub static PACKED_ATTENTION_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "packed_attention_gradient",
        inputs: &[("q", QUERIES), ("k", KEYS), ("v", KEYS), ("positions", &["rows"]), ("dy", QUERIES), SINKS],
        optional: 1,
        attributes: ATTRIBUTES,
        optional_attributes: 1,
        output: &["rows", "result"],
        result: Some(|operands| Ok(operands.size("width")? + 2 * operands.size("kv_width")?)),
        check: |operands| operands.floats(&[4]).and(heads_fit(operands)),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("packed_attention_gradient.two_pass.v1", backward)],
    gradient: Gradient::Missing,
};

fn heads_fit(operands: &Operands) -> Result<DType> {
    ensure!(operands.types[3].dtype == DType::Index, "positions must be indices");
    operands.ratio("width", "kv_width").and(operands.ratio("kv_width", "head_size"))?;
    if let Ok(sinks) = operands.size("heads") {
        ensure!(sinks == operands.ratio("width", "head_size")?, "each query head needs one sink");
        operands.floats(&[operands.types.len() - 1])?;
    }
    operands.floats(&[1, 2]).and(positive_scale(operands))
}

/// One query head.
struct Head<'a> {
    call: &'a Call<'a>,
    size: usize,
    index: usize,
    kv_index: usize,
}

impl<'a> Head<'a> {
    fn all(call: &'a Call) -> impl Iterator<Item = Self> {
        let (size, width) = (call.size("head_size"), call.inputs[0].width());
        let sharing = width / call.inputs[1].width();
        (0..width / size).map(move |index| Self { call, size, index, kv_index: index / sharing })
    }

    /// Its part of a row of an operand.
    fn part(&self, operand: usize, row: usize) -> &'a [f32] {
        let (all, head) =
            (self.call.inputs[operand], if matches!(operand, 1 | 2) { self.kv_index } else { self.index });
        &all.floats()[row * all.width() + head * self.size..][..self.size]
    }

    fn visible(&self, row: usize) -> Range<usize> {
        let reach = (self.call.inputs[3].indices()[row] as usize).min(self.call.size("span").wrapping_sub(1));
        row.saturating_sub(reach)..row + 1
    }

    /// A chain along the head, for each visible row of `operand`.
    fn products(&self, by: &[f32], operand: usize, row: usize) -> Vec<f32> {
        let product = |key| math::chain(0.0, by.iter().copied().zip(self.part(operand, key).iter().copied()));
        self.visible(row).map(product).collect()
    }

    fn score_cap(&self) -> Option<f32> {
        Some(self.call.float("score_cap")).filter(|&cap| cap != 0.0)
    }

    fn sink(&self) -> Option<f32> {
        let sinks = self.call.inputs[4..].iter().find(|operand| operand.shape.len() == 1)?;
        Some(sinks.floats()[self.index])
    }

    /// In units of the cap if there is one, and else of the scale.
    fn scores(&self, row: usize) -> Vec<f32> {
        let products = self.products(self.part(0, row), 1, row);
        let Some(cap) = self.score_cap() else { return products };
        products.into_iter().map(|product| squashed(product, self.call.float("scale") / cap)).collect()
    }

    fn softmax(&self, scores: &[f32]) -> Vec<f32> {
        let unit = self.score_cap().unwrap_or(self.call.float("scale"));
        let largest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let terms: Vec<f32> = scores.iter().map(|score| math::exp((score - largest) * unit)).collect();
        let total = math::row_sum(&terms, |sum, term| sum + term);
        let factor = self.sink().map_or(1.0 / total, |sink| {
            let decay = math::exp(-(largest * unit - sink).abs());
            if largest * unit < sink { decay / (total * decay + 1.0) } else { 1.0 / (total + decay) }
        });
        terms.iter().map(|term| term * factor).collect()
    }

    /// A chain along the visible rows of `operand`, for each element. A zero is positive.
    fn mix(&self, shares: &[f32], operand: usize, row: usize, out: &mut [f32]) {
        let sums = &mut out[self.index * self.size..][..self.size];
        self.visible(row).zip(shares).for_each(|(key, share)| add_scaled(sums, *share, self.part(operand, key)));
        sums.iter_mut().for_each(|sum| *sum += 0.0);
    }
}

fn forward(call: &mut Call) -> Data {
    let mut y = vec![0.0; call.shape[0] * call.shape[1]];
    for head in Head::all(call) {
        y.chunks_mut(call.shape[1])
            .enumerate()
            .for_each(|(row, y)| head.mix(&head.softmax(&head.scores(row)), 2, row, y));
    }
    Data::Floats(y)
}

/// For a key or a value, each query head has a chain along its rows, and those are added in the heads' order.
fn backward(call: &mut Call) -> Data {
    let (rows, wide, width, kv_width) = (call.shape[0], call.shape[1], call.inputs[0].width(), call.inputs[1].width());
    let (mut out, scale) = (vec![0.0; rows * wide], call.float("scale"));
    for head in Head::all(call) {
        let (mut keys, mut values) = (vec![vec![0.0; head.size]; rows], vec![vec![0.0; head.size]; rows]);
        for (row, out) in out.chunks_mut(wide).enumerate() {
            let held = head.scores(row);
            let shares = head.softmax(&held);
            let pulls = head.products(head.part(4, row), 2, row);
            let mean = math::dot(&shares, &pulls);
            let mut scores =
                Vec::from_iter(shares.iter().zip(pulls).map(|(share, pull)| share * (pull - mean) * scale));
            if head.score_cap().is_some() {
                scores.iter_mut().zip(held).for_each(|(score, held)| *score *= 1.0 - held * held);
            }
            head.mix(&scores, 1, row, out);
            for (at, key) in head.visible(row).enumerate() {
                add_scaled(&mut keys[key], scores[at], head.part(0, row));
                add_scaled(&mut values[key], shares[at], head.part(4, row));
            }
        }
        for (first, own) in [(width, keys), (width + kv_width, values)] {
            for (out, own) in out.chunks_mut(wide).zip(own) {
                out[first + head.kv_index * head.size..].iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
            }
        }
    }
    Data::Floats(out)
}
