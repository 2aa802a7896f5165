//! The gradients of `expert_linear`: those of `linear`, for each expert on the pairs of a row and a slot that chose it.

use anyhow::{Result, ensure};
use kerncast_ir::{AttributeKind, Node, Signature, ValueId};

use crate::{Call, Contract, Data, Gradient, Operation, Tape, Tensor, linear};

const EXPERTS: &[&str] = &["experts", "columns", "depth"];
const DY: (&str, &[&str]) = ("dy", &["rows", "outputs"]);
const CHOSEN: (&str, &[&str]) = ("chosen", &["rows", "slots"]);

pub(crate) fn rule(tape: &mut Tape, node: &Node, dy: ValueId) -> Result<()> {
    let (x, weights, chosen) = (node.inputs[0], node.inputs[1], node.inputs[2]);
    tape.accumulate(weights, "add_expert_weights_gradient", &[], |tape| Ok(vec![dy, tape.saved(x)?, chosen]))?;
    tape.give(x, |tape| {
        let by_slot = tape.op("expert_linear_gradient", &[dy, weights, chosen])?;
        if tape.width(by_slot) == tape.width(x) {
            return Ok(by_slot);
        }
        tape.with("sum_slots", &[by_slot], &[("slots", tape.width(chosen) as f64)])
    })
}

/// For each slot, its part of dy times its expert's weights.
pub static EXPERT_LINEAR_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "expert_linear_gradient",
        inputs: &[DY, ("weights", EXPERTS), CHOSEN],
        output: &["rows", "result"],
        result: Some(|operands| Ok(operands.size("slots")? * operands.size("depth")?)),
        indexes: Some((2, "experts")),
        check: |operands| {
            ensure!(operands.ratio("outputs", "columns")? == operands.size("slots")?, "dy has a part for each slot");
            (linear::LINEAR_GRADIENT.signature.check)(operands)
        },
        ..Signature::PLAIN
    },
    contracts: &[
        Contract::new("expert_linear_gradient.float_chain.v1", |call| input_gradient(call, linear::input_gradient)),
        Contract::new("expert_linear_gradient.bf16_chain.v1", |call| {
            input_gradient(call, linear::input_gradient_in_bf16)
        }),
    ],
    gradient: Gradient::Missing,
};

/// Each expert's chains go on from its sum, in the order of the rows and their slots.
pub static ADD_EXPERT_WEIGHTS_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "add_expert_weights_gradient",
        inputs: &[("sum", EXPERTS), DY, ("x", &["rows", "width"]), CHOSEN],
        output: EXPERTS,
        indexes: Some((3, "experts")),
        updates: 1,
        check: |operands| {
            let slots = operands.size("slots")?;
            ensure!(operands.ratio("outputs", "columns")? == slots, "dy has a part for each slot");
            ensure!([1, slots].contains(&operands.ratio("width", "depth")?), "x holds one input, or one for each slot");
            operands.floats(&[0, 1, 2])
        },
        ..Signature::PLAIN
    },
    contracts: &[
        Contract::new("add_expert_weights_gradient.float_chain.v1", |call| {
            weights_gradient(call, linear::weights_gradient)
        }),
        Contract::new("add_expert_weights_gradient.bf16_chain.v1", |call| {
            weights_gradient(call, linear::weights_gradient_in_bf16)
        }),
    ],
    gradient: Gradient::Missing,
};

/// Adds a row's slots in order, from the first on.
pub static SUM_SLOTS: Operation = Operation {
    signature: Signature {
        name: "sum_slots",
        inputs: &[("x", &["rows", "width"])],
        attributes: &[("slots", AttributeKind::Size)],
        output: &["rows", "result"],
        result: Some(|operands| operands.ratio("width", "slots")),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("sum_slots.in_order.v1", |call| {
        let width = call.shape[1];
        let sums = call.inputs[0].floats().chunks(call.inputs[0].width()).flat_map(|row| {
            (0..width).map(move |at| row.chunks(width).skip(1).fold(row[at], |sum, slot| sum + slot[at]))
        });
        Data::Floats(sums.collect())
    })],
    gradient: Gradient::Missing,
};

fn pairs_of(expert: usize, chosen: &Tensor) -> Vec<usize> {
    (0..chosen.indices().len()).filter(|&pair| chosen.indices()[pair] as usize == expert).collect()
}

/// A row of `width` for each pair: its slot's part of a row of `from`, or all of that if the slots share it.
fn gathered(from: &Tensor, pairs: &[usize], slots: usize, width: usize) -> Tensor {
    let pairs_a_run = if from.width() == width { slots } else { 1 };
    let rows = pairs.iter().flat_map(|pair| &from.floats()[pair / pairs_a_run * width..][..width]);
    Tensor { shape: vec![pairs.len(), width], data: Data::Floats(rows.copied().collect()) }
}

fn on_one_expert(call: &Call, compute: fn(&mut Call) -> Data, inputs: Vec<&Tensor>, shape: [usize; 2]) -> Tensor {
    let data = compute(&mut Call { inputs, shape: &shape, segments: Vec::new(), ..*call });
    Tensor { shape: shape.into(), data }
}

fn input_gradient(call: &Call, compute: fn(&mut Call) -> Data) -> Data {
    let (dy, weights, chosen) = (call.inputs[0], call.inputs[1], call.inputs[2]);
    let (columns, depth) = (weights.shape[1], weights.shape[2]);
    let mut dx = vec![0.0; call.shape[0] * call.shape[1]];
    for expert in 0..weights.shape[0] {
        let pairs = pairs_of(expert, chosen);
        let dy = gathered(dy, &pairs, chosen.width(), columns);
        let matrix = weights.matrix(expert, [columns, depth]);
        let own = on_one_expert(call, compute, vec![&dy, &matrix], [pairs.len(), depth]);
        for (pair, row) in pairs.iter().zip(own.floats().chunks(depth)) {
            dx[pair * depth..][..depth].copy_from_slice(row);
        }
    }
    Data::Floats(dx)
}

fn weights_gradient(call: &Call, compute: fn(&mut Call) -> Data) -> Data {
    let (sums, dy, x, chosen) = (call.inputs[0], call.inputs[1], call.inputs[2], call.inputs[3]);
    let (columns, depth) = (sums.shape[1], sums.shape[2]);
    let mut updated = Vec::new();
    for expert in 0..sums.shape[0] {
        let pairs = pairs_of(expert, chosen);
        let sum = sums.matrix(expert, [columns, depth]);
        let dy = gathered(dy, &pairs, chosen.width(), columns);
        let x = gathered(x, &pairs, chosen.width(), depth);
        updated.extend(on_one_expert(call, compute, vec![&sum, &dy, &x], [columns, depth]).floats());
    }
    Data::Floats(updated)
}
