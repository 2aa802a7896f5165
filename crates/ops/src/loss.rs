//! The loss of each row: minus the logarithm of the probability that its logits give to its target.

use kerncast_ir::Signature;

use crate::{Call, Contract, Data, Gradient, Operation, math};

const LOGITS: &[&str] = &["rows", "vocabulary"];

pub static CROSS_ENTROPY: Operation = Operation {
    signature: Signature {
        name: "cross_entropy",
        inputs: &[("logits", LOGITS), ("targets", &["rows"])],
        output: &["rows", "1"],
        indexes: Some((1, "vocabulary")),
        check: |operands| operands.floats(&[0]),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("cross_entropy.lanes_16.v1", |call| {
        let loss = |Softmax { total, shortfall, .. }| math::log10(total).mul_add(std::f32::consts::LN_10, shortfall);
        Data::Floats(softmaxes(call).map(loss).collect())
    })],
    gradient: Gradient::Rule(|tape, node, dy| {
        tape.give(node.inputs[0], |tape| tape.op("cross_entropy_gradient", &[node.inputs[0], node.inputs[1], dy]))
    }),
};

pub static CROSS_ENTROPY_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "cross_entropy_gradient",
        inputs: &[("logits", LOGITS), ("targets", &["rows"]), ("dy", &["rows", "1"])],
        output: LOGITS,
        indexes: Some((1, "vocabulary")),
        check: |operands| operands.floats(&[0, 2]),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("cross_entropy_gradient.lanes_16.v1", |call| {
        let rows =
            softmaxes(call).zip(call.inputs[2].floats()).flat_map(|(Softmax { mut terms, total, target, .. }, dy)| {
                terms[target] -= total;
                terms.into_iter().map(move |term| term * (dy / total))
            });
        Data::Floats(rows.collect())
    })],
    gradient: Gradient::Missing,
};

struct Softmax {
    terms: Vec<f32>,
    total: f32,
    target: usize,
    /// How far the target's logit is below the largest.
    shortfall: f32,
}

fn softmaxes(call: &Call) -> impl Iterator<Item = Softmax> {
    let rows = call.inputs[0].floats().chunks(call.inputs[0].width());
    rows.zip(call.inputs[1].indices()).map(|(logits, &target)| {
        let (largest, target) = (logits.iter().copied().fold(f32::NEG_INFINITY, f32::max), target as usize);
        let terms: Vec<f32> = logits.iter().map(|logit| math::exp(logit - largest)).collect();
        let total = math::row_sum(&terms, |sum, term| sum + term);
        Softmax { terms, total, target, shortfall: largest - logits[target] }
    })
}
