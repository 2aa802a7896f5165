//! The gradients of routing: of the experts' weights, and of the mixture that they make.

use anyhow::Result;
use kerncast_ir::{AttributeKind, Node, Signature, ValueId};

use crate::{Call, Contract, Data, Gradient, Operation, Tape, math, tape::share_columns};

const SLOTS: &[&str] = &["rows", "slots"];

pub(crate) fn route_weights_rule(tape: &mut Tape, node: &Node, dy: ValueId) -> Result<()> {
    let inputs = [vec![dy], tape.saved_inputs(node)?].concat();
    let wide = tape.like("route_weights_gradient", &inputs, node)?;
    share_columns(tape, wide, &[node.inputs[0], node.inputs[2]])
}

/// Gives the gradients of the scores and of the factors side by side.
pub static ROUTE_WEIGHTS_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "route_weights_gradient",
        inputs: &[("dy", SLOTS), ("scores", &["rows", "experts"]), ("chosen", SLOTS), ("factors", &["experts"])],
        attributes: &[("among_chosen", AttributeKind::Flag)],
        output: &["rows", "result"],
        result: Some(|operands| Ok(2 * operands.size("experts")?)),
        indexes: Some((2, "experts")),
        check: |operands| operands.floats(&[0, 1, 3]),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("route_weights_gradient.in_order.v1", softmax_gradient)],
    gradient: Gradient::Missing,
};

fn softmax_gradient(call: &mut Call) -> Data {
    let factors = call.inputs[3].floats();
    let mut gradients = Vec::new();
    for (row, chosen) in call.inputs[2].indices().chunks(call.inputs[2].width()).enumerate() {
        let scores = call.inputs[1].row(row);
        let chosen: Vec<usize> = chosen.iter().map(|&expert| expert as usize).collect();
        let among = if call.flag("among_chosen") { chosen.clone() } else { (0..factors.len()).collect() };
        let largest = among.iter().map(|&expert| scores[expert]).fold(f32::NEG_INFINITY, f32::max);
        let total = among.iter().fold(0.0, |total, &expert| total + math::exp(scores[expert] - largest));
        let share = |expert: usize| math::exp(scores[expert] - largest) / total;

        let mut of_scores = vec![0.0; factors.len()];
        let mut of_factors = vec![0.0; factors.len()];
        let mut all_pulls = 0.0;
        for (&expert, dy) in chosen.iter().zip(call.inputs[0].row(row)) {
            let pull = dy * share(expert) * factors[expert];
            of_factors[expert] += dy * share(expert);
            of_scores[expert] += pull;
            all_pulls += pull;
        }
        among.iter().for_each(|&expert| of_scores[expert] -= all_pulls * share(expert));
        gradients.extend([of_scores, of_factors].concat());
    }
    Data::Floats(gradients)
}

pub(crate) fn chosen_scores_rule(tape: &mut Tape, node: &Node, dy: ValueId) -> Result<()> {
    tape.give(node.inputs[0], |tape| {
        let inputs = [vec![dy], tape.saved_inputs(node)?].concat();
        tape.like("chosen_scores_gradient", &inputs, node)
    })
}

pub static CHOSEN_SCORES_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "chosen_scores_gradient",
        inputs: &[("dy", SLOTS), ("scores", &["rows", "experts"]), ("chosen", SLOTS)],
        attributes: &[
            ("normalised", AttributeKind::Flag),
            ("epsilon", AttributeKind::Float),
            ("factor", AttributeKind::Float),
        ],
        output: &["rows", "experts"],
        indexes: Some((2, "experts")),
        check: |operands| operands.floats(&[0, 1]),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("chosen_scores_gradient.in_order.v1", chosen_scores_gradient)],
    gradient: Gradient::Missing,
};

fn chosen_scores_gradient(call: &mut Call) -> Data {
    let mut gradients = vec![0.0; call.shape[0] * call.shape[1]];
    for (row, chosen) in call.inputs[2].indices().chunks(call.inputs[2].width()).enumerate() {
        let (dy, scores) = (call.inputs[0].row(row), call.inputs[1].row(row));
        let picked = chosen.iter().map(|&expert| scores[expert as usize]);
        let mut divisor = 1.0;
        let mut mean = 0.0;
        if call.flag("normalised") {
            divisor = picked.clone().fold(0.0, |sum, score| sum + score) + call.float("epsilon");
            mean = picked.zip(&dy).fold(0.0, |sum, (score, dy)| sum + score * dy) / divisor;
        }
        for (&expert, dy) in chosen.iter().zip(dy) {
            gradients[row * call.shape[1] + expert as usize] += (dy - mean) / divisor * call.float("factor");
        }
    }
    Data::Floats(gradients)
}

pub(crate) fn mix_experts_rule(tape: &mut Tape, node: &Node, dy: ValueId) -> Result<()> {
    let (x, weights) = (node.inputs[0], node.inputs[1]);
    tape.give(weights, |tape| {
        let x = tape.saved(x)?;
        tape.op("mix_weights_gradient", &[dy, x])
    })?;
    tape.give(x, |tape| {
        let weights = tape.saved(weights)?;
        tape.op("mix_experts_gradient", &[dy, weights])
    })
}

/// For each slot, dy times its weight.
pub static MIX_EXPERTS_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "mix_experts_gradient",
        inputs: &[("dy", &["rows", "size"]), ("weights", SLOTS)],
        output: &["rows", "result"],
        result: Some(|operands| Ok(operands.size("slots")? * operands.size("size")?)),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("mix_experts_gradient.f32.v1", |call| {
        let (dy, weights) = (call.inputs[0], call.inputs[1]);
        let slots = weights
            .floats()
            .iter()
            .enumerate()
            .flat_map(|(pair, weight)| dy.row(pair / weights.width()).into_iter().map(move |dy| dy * weight));
        Data::Floats(slots.collect())
    })],
    gradient: Gradient::Missing,
};

/// For each slot, the dot product of dy and its part of x.
pub static MIX_WEIGHTS_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "mix_weights_gradient",
        inputs: &[("dy", &["rows", "size"]), ("x", &["rows", "width"])],
        output: &["rows", "result"],
        result: Some(|operands| operands.ratio("width", "size")),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("mix_weights_gradient.lanes_16.v1", |call| {
        let (dy, x) = (call.inputs[0], call.inputs[1]);
        let slots = x.floats().chunks(dy.width()).enumerate();
        Data::Floats(slots.map(|(pair, x)| math::dot(&dy.row(pair / call.shape[1]), x)).collect())
    })],
    gradient: Gradient::Missing,
};
