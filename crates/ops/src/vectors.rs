//! What training does with weights that are vectors.

use kerncast_ir::{AttributeKind, Signature};

use crate::{Call, Contract, Data, Gradient, Operation, math, tape::number};

/// A trained vector as its circuit reads it: -e^x if `negated_exp`, and then `plus` more.
pub static READ_VECTOR: Operation = Operation {
    signature: Signature {
        name: "read_vector",
        inputs: &[("x", &["width"])],
        attributes: &[("negated_exp", AttributeKind::Flag), ("plus", AttributeKind::Float)],
        output: &["width"],
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("read_vector.f32.v1", |call| {
        let power = |x: f32| if x < 0.0 { math::exp(x) } else { 1.0 / math::exp(-x) };
        let read = |&x: &f32| if call.flag("negated_exp") { -power(x) } else { x } + call.float("plus");
        Data::Floats(call.inputs[0].floats().iter().map(read).collect())
    })],
    gradient: Gradient::Rule(|tape, node, dy| {
        tape.give(node.inputs[0], |tape| {
            if number(node, "negated_exp") == 0.0 {
                return Ok(dy);
            }
            let slope = tape.with("read_vector", &node.inputs, &[("negated_exp", 1.0), ("plus", 0.0)])?;
            tape.op("scale_columns", &[dy, slope])
        })
    }),
};

/// Adds every run of `x` that is as long as the sum, in order.
pub static ADD_COLUMN_SUMS: Operation = Operation {
    signature: Signature {
        name: "add_column_sums",
        inputs: &[("sum", &["group"]), ("x", &["rows", "width"])],
        output: &["group"],
        updates: 1,
        check: |operands| operands.ratio("width", "group").and(operands.floats(&[0, 1])),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("add_column_sums.in_order.v1", in_order)],
    gradient: Gradient::Missing,
};

fn in_order(call: &mut Call) -> Data {
    let mut sums = call.inputs[0].floats().to_vec();
    for run in call.inputs[1].floats().chunks(sums.len()) {
        sums.iter_mut().zip(run).for_each(|(sum, x)| *sum += x);
    }
    Data::Floats(sums)
}
