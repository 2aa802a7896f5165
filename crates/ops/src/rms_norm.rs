//! RMS normalisation of each run of a row that is as long as the weight: the whole row, or each head.

use anyhow::ensure;
use kerncast_ir::{AttributeKind, Signature};

use crate::{Call, Contract, Data, Operation, ggml, math};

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
};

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
