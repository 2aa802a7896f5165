//! RMS normalisation of each run of a row that is as long as the weight: the whole row, or each head.

use anyhow::{Result, ensure};
use kerncast_ir::{AttributeKind, Node, Signature, ValueId};

use crate::{Call, Contract, Data, Gradient, Operation, Tape, ggml, math, tape::number};

pub static RMS_NORM: Operation = Operation {
    signature: Signature {
        name: "rms_norm",
        inputs: &[("x", &["rows", "width"]), ("weight", &["group"])],
        attributes: &[("epsilon", AttributeKind::Float)],
        output: &["rows", "width"],
        check: |operands| {
            let (width, group) = (operands.size("width")?, operands.size("group")?);
            ensure!(width % group == 0, "a weight of {group} does not divide rows of {width}");
            operands.floats(&[0, 1])
        },
        ..Signature::PLAIN
    },
    contracts: &[
        Contract::new("rms_norm.lanes_16.v1", |call| normalise(call, mean_square_in_lanes)),
        Contract::new("rms_norm.ggml.v1", |call| normalise(call, ggml::mean_square)),
    ],
    gradient: Gradient::Cheap(|tape, node, dy| norm_rule(tape, node, dy, false)),
};

/// The gradient of x, for an RMS norm, or for a layer norm if `centred`.
pub static NORM_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "norm_gradient",
        inputs: &[("dy", &["rows", "width"]), ("x", &["rows", "width"]), ("weight", &["group"])],
        attributes: &[("epsilon", AttributeKind::Float), ("centred", AttributeKind::Flag)],
        output: &["rows", "width"],
        check: |operands| operands.ratio("width", "group").and(operands.floats(&[0, 1, 2])),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("norm_gradient.lanes_16.v1", norm_gradient)],
    gradient: Gradient::Missing,
};

/// For x and the weight.
pub(crate) fn norm_rule(tape: &mut Tape, node: &Node, dy: ValueId, centred: bool) -> Result<()> {
    let (x, weight, group) = (tape.saved(node.inputs[0])?, tape.saved(node.inputs[1])?, tape.width(node.inputs[1]));
    tape.give(node.inputs[1], |tape| {
        let mut inputs = vec![x, tape.filled(1.0, group)];
        inputs.extend(centred.then(|| tape.filled(0.0, group)));
        let normed = tape.like(node.signature.name, &inputs, node)?;
        tape.op("mul", &[normed, dy])
    })?;
    let attributes = [("epsilon", number(node, "epsilon")), ("centred", u8::from(centred).into())];
    tape.give(node.inputs[0], |tape| tape.with("norm_gradient", &[dy, x, weight], &attributes))
}

fn norm_gradient(call: &mut Call) -> Data {
    let ([dy, x, weight], epsilon) = ([0, 1, 2].map(|at| call.inputs[at].floats()), call.float("epsilon"));
    let count = weight.len() as f32;
    let centre = |values: Vec<f32>| -> Vec<f32> {
        let mean = if call.flag("centred") { math::row_sum(&values, |sum, value| sum + value) / count } else { 0.0 };
        values.iter().map(|value| value - mean).collect()
    };
    let groups = dy.chunks(weight.len()).zip(x.chunks(weight.len())).flat_map(|(dy, x)| {
        let (pulls, x) = (centre(dy.iter().zip(weight).map(|(dy, weight)| dy * weight).collect()), centre(x.to_vec()));
        let spread = mean_square_in_lanes(&x) + epsilon;
        let (along, factor) = (math::dot(&pulls, &x) / count / spread, 1.0 / spread.sqrt());
        pulls.into_iter().zip(x).map(move |(pull, x)| x.mul_add(-along, pull) * factor)
    });
    Data::Floats(groups.collect())
}

fn mean_square_in_lanes(x: &[f32]) -> f32 {
    math::row_sum(x, |sum, value| value.mul_add(value, sum)) / x.len() as f32
}

fn normalise(call: &Call, mean_square: fn(&[f32]) -> f32) -> Data {
    let (weight, epsilon) = (call.inputs[1].floats(), call.float("epsilon"));
    let groups = call.inputs[0].floats().chunks(weight.len()).flat_map(|x| {
        let factor = 1.0 / (mean_square(x) + epsilon).sqrt();
        x.iter().zip(weight).map(move |(value, weight)| value * factor * weight)
    });
    Data::Floats(groups.collect())
}
