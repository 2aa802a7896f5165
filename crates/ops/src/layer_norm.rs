//! Layer normalisation of whole rows.

use kerncast_ir::{AttributeKind, Signature};

use crate::{Call, Contract, Data, Gradient, Operation, math, rms_norm::norm_rule};

pub static LAYER_NORM: Operation = Operation {
    signature: Signature {
        name: "layer_norm",
        inputs: &[("x", &["rows", "width"]), ("weight", &["width"]), ("bias", &["width"])],
        attributes: &[("epsilon", AttributeKind::Float)],
        output: &["rows", "width"],
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("layer_norm.lanes_16.v1", lanes_16)],
    gradient: Gradient::Cheap(|tape, node, dy| {
        tape.give(node.inputs[2], |_| Ok(dy))?;
        norm_rule(tape, node, dy, true)
    }),
};

/// The mean is taken off before the variance is summed.
fn lanes_16(call: &mut Call) -> Data {
    let (weight, bias, count) = (call.inputs[1].floats(), call.inputs[2].floats(), call.shape[1] as f32);
    let rows = call.inputs[0].floats().chunks(weight.len()).flat_map(|x| {
        let mean = math::row_sum(x, |sum, value| sum + value) / count;
        let centred: Vec<f32> = x.iter().map(|value| value - mean).collect();
        let variance = math::row_sum(&centred, |sum, value| value.mul_add(value, sum)) / count;
        let factor = 1.0 / (variance + call.float("epsilon")).sqrt();
        centred
            .into_iter()
            .zip(weight)
            .zip(bias)
            .map(move |((value, weight), bias)| (value * factor).mul_add(*weight, *bias))
    });
    Data::Floats(rows.collect())
}
