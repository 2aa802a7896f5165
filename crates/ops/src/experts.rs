//! Mixtures of experts. Routing is data: each row has `slots`, and an index says which expert fills each.

use anyhow::ensure;
use kerncast_ir::{AttributeKind, DType, Signature};

use crate::{
    Call, Contract, Data, Gradient, Operation, Tensor, expert_gradients, linear, math, quantized_linear, routing,
    routing_gradients,
};

pub(crate) const SCORES: (&str, &[&str]) = ("scores", &["rows", "experts"]);
pub(crate) const CHOSEN: (&str, &[&str]) = ("chosen", &["rows", "slots"]);

/// The experts with the largest scores, largest first. Ties go to the lowest index.
///
/// With `groups`, the experts form that many equal runs, and only those of the best `kept_groups` can be chosen. A
/// group scores the sum of its best `counted` scores, which is one or two.
pub static TOP_K: Operation = Operation {
    signature: Signature {
        name: "top_k",
        inputs: &[SCORES],
        attributes: &[
            ("slots", AttributeKind::Size),
            ("groups", AttributeKind::Offset),
            ("kept_groups", AttributeKind::Offset),
            ("counted", AttributeKind::Offset),
        ],
        optional_attributes: 3,
        output: &["rows", "slots"],
        limit: Some("experts"),
        check: |operands| {
            let (slots, experts) = (operands.size("slots")?, operands.size("experts")?);
            ensure!(slots <= experts, "cannot choose {slots} of {experts} experts");
            routing::check_groups(operands)?;
            operands.floats(&[0]).map(|_| DType::Index)
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("top_k.lowest_index.v1", |call| {
        let rows = call.inputs[0].floats().chunks(call.inputs[0].width()).flat_map(|scores| {
            routing::eligible(call, scores).into_iter().take(call.size("slots")).map(|expert| expert as u32)
        });
        Data::Indices(rows.collect())
    })],
    gradient: Gradient::Zero,
};

/// The softmax at each chosen expert, over all experts or, if `among_chosen`, over those; times that expert's factor.
pub static ROUTE_WEIGHTS: Operation = Operation {
    signature: Signature {
        name: "route_weights",
        inputs: &[SCORES, CHOSEN, ("factors", &["experts"])],
        attributes: &[("among_chosen", AttributeKind::Flag)],
        output: &["rows", "slots"],
        indexes: Some((1, "experts")),
        check: |operands| operands.floats(&[0, 2]),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("route_weights.in_order.v1", softmax_in_order)],
    gradient: Gradient::Rule(routing_gradients::route_weights_rule),
};

fn softmax_in_order(call: &mut Call) -> Data {
    let (scores, chosen, factors) = (call.inputs[0], call.inputs[1], call.inputs[2].floats());
    let rows = scores.floats().chunks(scores.width()).zip(chosen.indices().chunks(chosen.width()));
    let weights = rows.flat_map(|(scores, chosen)| {
        let picked = || chosen.iter().map(|&expert| scores[expert as usize]).collect();
        let among: Vec<f32> = if call.flag("among_chosen") { picked() } else { scores.to_vec() };
        let largest = among.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let total = among.iter().fold(0.0, |total, score| total + math::exp(score - largest));
        chosen
            .iter()
            .map(move |&expert| math::exp(scores[expert as usize] - largest) / total * factors[expert as usize])
    });
    Data::Floats(weights.collect())
}

/// For each slot, `linear` with its expert's weights. A row of `x` is one input for all its slots, or one for each.
pub static EXPERT_LINEAR: Operation = Operation {
    signature: Signature {
        name: "expert_linear",
        inputs: &[("x", &["rows", "width"]), ("weights", &["experts", "columns", "depth"]), CHOSEN],
        output: &["rows", "result"],
        result: Some(|operands| Ok(operands.size("slots")? * operands.size("columns")?)),
        indexes: Some((2, "experts")),
        check: |operands| {
            let inputs = operands.ratio("width", "depth")?;
            ensure!(inputs == 1 || inputs == operands.size("slots")?, "a row holds one input, or one for each slot");
            (linear::LINEAR.signature.check)(operands)
        },
        ..Signature::PLAIN
    },
    contracts: &[
        Contract::new("expert_linear.float_chain.v1", |call| each_slot(call, linear::float_chain))
            .only_for(|types| types[0].dtype == DType::F32),
        Contract::new("expert_linear.bf16_chain.v1", |call| each_slot(call, linear::bf16_chain))
            .only_for(|types| types[0].dtype == DType::F32),
        Contract::new("expert_linear.blocks_of_32.v1", |call| each_slot(call, quantized_linear::blocks_of_32))
            .only_for(|types| types[0].dtype == DType::Q8x32),
        Contract::new("expert_linear.blocks_of_256.v1", |call| each_slot(call, quantized_linear::blocks_of_256))
            .only_for(|types| types[0].dtype == DType::Q8x256),
    ],
    gradient: Gradient::Rule(expert_gradients::rule),
};

fn each_slot(call: &Call, linear: fn(&mut Call) -> Data) -> Data {
    let (x, weights, chosen) = (call.inputs[0], call.inputs[1], call.inputs[2]);
    let (columns, depth, slots) = (weights.shape[1], weights.shape[2], chosen.width());
    let results = chosen.indices().iter().enumerate().flat_map(|(pair, &expert)| {
        let input = x.matrix(if x.width() == depth { pair / slots } else { pair }, [1, depth]);
        let expert = weights.matrix(expert as usize, [columns, depth]);
        let shape = [1, columns];
        let data = linear(&mut Call { inputs: vec![&input, &expert], shape: &shape, segments: Vec::new(), ..*call });
        Tensor { shape: shape.into(), data }.row(0)
    });
    Data::Floats(results.collect())
}

/// The slots' results times their weights: one chain of fused multiply-adds in slot order.
pub static MIX_EXPERTS: Operation = Operation {
    signature: Signature {
        name: "mix_experts",
        inputs: &[("x", &["rows", "width"]), ("weights", &["rows", "slots"])],
        output: &["rows", "result"],
        result: Some(|operands| operands.ratio("width", "slots")),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("mix_experts.chain.v1", |call| {
        let (width, slots) = (call.shape[1], call.inputs[1].width());
        let mut y = vec![0.0; call.shape[0] * width];
        for (pair, (x, weight)) in call.inputs[0].floats().chunks(width).zip(call.inputs[1].floats()).enumerate() {
            y[pair / slots * width..].iter_mut().zip(x).for_each(|(sum, x)| *sum = weight.mul_add(*x, *sum));
        }
        Data::Floats(y)
    })],
    gradient: Gradient::Rule(routing_gradients::mix_experts_rule),
};
