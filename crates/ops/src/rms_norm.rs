//! RMS normalisation of each run of a row that is as long as the weight: the whole row, or each head.

use anyhow::ensure;
use kerncast_ir::{AttributeKind, Signature};

use crate::{Call, Contract, Data, Operation, math};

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
    contracts: &[Contract { name: "rms_norm.lanes_16.v1", compute: lanes_16 }],
};

fn lanes_16(call: &mut Call) -> Data {
    let (weight, epsilon) = (call.inputs[1].floats(), call.float("epsilon"));
    let groups = call.inputs[0].floats().chunks(weight.len()).flat_map(|x| {
        let squares = math::row_sum(x, |sum, value| value.mul_add(value, sum));
        let factor = 1.0 / (squares / x.len() as f32 + epsilon).sqrt();
        x.iter().zip(weight).map(move |(value, weight)| value * factor * weight)
    });
    Data::Floats(groups.collect())
}
