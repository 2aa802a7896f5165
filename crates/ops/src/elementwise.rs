//! Operations on each element alone.

use kerncast_ir::Signature;

use crate::{Call, Contract, Data, Operation, math};

const ROWS: &[&str] = &["rows", "width"];
const BINARY: Signature = Signature { inputs: &[("left", ROWS), ("right", ROWS)], output: ROWS, ..Signature::PLAIN };

fn binary(call: &Call, combine: fn(f32, f32) -> f32) -> Data {
    let pairs = call.inputs[0].floats().iter().zip(call.inputs[1].floats());
    Data::Floats(pairs.map(|(&left, &right)| combine(left, right)).collect())
}

pub static ADD: Operation = Operation {
    signature: Signature { name: "add", ..BINARY },
    contracts: &[Contract { name: "add.f32.v1", compute: |call| binary(call, |left, right| left + right) }],
};

pub static MUL: Operation = Operation {
    signature: Signature { name: "mul", ..BINARY },
    contracts: &[Contract { name: "mul.f32.v1", compute: |call| binary(call, |left, right| left * right) }],
};

pub static SILU: Operation = Operation {
    signature: Signature { name: "silu", inputs: &[("x", ROWS)], output: ROWS, ..Signature::PLAIN },
    contracts: &[Contract {
        name: "silu.f32.v1",
        compute: |call| Data::Floats(call.inputs[0].floats().iter().copied().map(math::silu).collect()),
    }],
};
