//! Activation quantization.

use anyhow::bail;
use kerncast_ir::{AttributeKind, DType, Signature};

use crate::{Call, Contract, Data, Gradient, Operation, ggml};

pub static QUANTIZE: Operation = Operation {
    signature: Signature {
        name: "quantize",
        inputs: &[("x", &["rows", "width"])],
        attributes: &[("block", AttributeKind::Size)],
        output: &["rows", "width"],
        check: |operands| match (operands.floats(&[0])?, operands.size("block")?) {
            (_, 32) => Ok(DType::Q8x32),
            (_, 256) => Ok(DType::Q8x256),
            (_, block) => bail!("a block is 32 or 256 elements, not {block}"),
        },
        ..Signature::PLAIN
    },
    contracts: &[
        Contract::new("quantize.symmetric.v1", |call| symmetric(call, |_, largest| largest / 127.0)),
        Contract::new("quantize.ggml.v1", |call| symmetric(call, ggml::step)),
    ],
    gradient: Gradient::Becomes(|_, node| Ok(node.inputs.clone())),
};

/// The largest magnitude in a block becomes 127, so no code needs clamping and none is -128. A block below 2^-100 is
/// zero. One that is not finite has zero codes and a NaN step, which carries the fault on to the logits.
fn symmetric(call: &Call, step_of: fn(usize, f32) -> f32) -> Data {
    const NEGLIGIBLE: f32 = f32::from_bits(27 << 23);
    let block = call.size("block");
    let (mut codes, mut steps) = (Vec::new(), Vec::new());
    for values in call.inputs[0].floats().chunks(block) {
        let largest = values.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        let (step, inverse) = match values.iter().all(|value| value.is_finite()) {
            false => (f32::NAN, f32::NAN),
            true if largest < NEGLIGIBLE => (0.0, 0.0),
            true => (step_of(block, largest), 127.0 / largest),
        };
        codes.extend(values.iter().map(|value| (value * inverse).round_ties_even() as i8));
        steps.push(step);
    }
    Data::Codes { block, codes, steps }
}
