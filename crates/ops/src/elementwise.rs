//! Operations on each element alone.

use kerncast_ir::Signature;

use crate::{Call, Contract, Data, Operation, ggml, math};

const ROWS: &[&str] = &["rows", "width"];
const BINARY: Signature = Signature { inputs: &[("left", ROWS), ("right", ROWS)], output: ROWS, ..Signature::PLAIN };

fn binary(call: &Call, combine: fn(f32, f32) -> f32) -> Data {
    let pairs = call.inputs[0].floats().iter().zip(call.inputs[1].floats());
    Data::Floats(pairs.map(|(&left, &right)| combine(left, right)).collect())
}

pub static ADD: Operation = Operation {
    signature: Signature { name: "add", ..BINARY },
    contracts: &[Contract::new("add.f32.v1", |call| binary(call, |left, right| left + right))],
};

pub static MUL: Operation = Operation {
    signature: Signature { name: "mul", ..BINARY },
    contracts: &[Contract::new("mul.f32.v1", |call| binary(call, |left, right| left * right))],
};

fn unary(call: &Call, function: fn(f32) -> f32) -> Data {
    Data::Floats(call.inputs[0].floats().iter().copied().map(function).collect())
}

pub static SILU: Operation = Operation {
    signature: Signature { name: "silu", inputs: &[("x", ROWS)], output: ROWS, ..Signature::PLAIN },
    contracts: &[
        Contract::new("silu.f32.v1", |call| unary(call, math::silu)),
        Contract::new("silu.ggml.v1", |call| unary(call, ggml::math::silu)).only_for(|types| types[0].width() % 8 == 0),
    ],
};
