//! Operations on each element alone.

use anyhow::{Result, ensure};
use kerncast_ir::{Attribute, AttributeKind, Signature, ValueId};

use crate::{Call, Contract, Data, Gradient, Operation, Tape, ggml, math, slopes};

const ROWS: &[&str] = &["rows", "width"];
const BINARY: Signature = Signature { inputs: &[("left", ROWS), ("right", ROWS)], output: ROWS, ..Signature::PLAIN };

const UNARY: Signature = Signature { inputs: &[("x", ROWS)], output: ROWS, ..Signature::PLAIN };
const BY_COLUMN: Signature = Signature { inputs: &[("x", ROWS), ("weight", &["width"])], ..UNARY };

/// The right operand is repeated if it is one row.
fn binary(call: &Call, combine: impl Fn(f32, f32) -> f32) -> Data {
    let pairs = call.inputs[0].floats().iter().zip(call.inputs[1].floats().iter().cycle());
    Data::Floats(pairs.map(|(&left, &right)| combine(left, right)).collect())
}

const TO_EACH_TERM: Gradient =
    Gradient::Rule(|tape, node, dy| node.inputs.iter().try_for_each(|&input| tape.give(input, |_| Ok(dy))));

pub static ADD: Operation = Operation {
    signature: Signature { name: "add", ..BINARY },
    contracts: &[Contract::new("add.f32.v1", |call| binary(call, |left, right| left + right))],
    gradient: TO_EACH_TERM,
};

pub static MUL: Operation = Operation {
    signature: Signature { name: "mul", ..BINARY },
    contracts: &[Contract::new("mul.f32.v1", |call| binary(call, |left, right| left * right))],
    gradient: Gradient::Cheap(|tape, node, dy| {
        tape.give(node.inputs[1], |tape| times(tape, "mul", dy, node.inputs[0]))?;
        tape.give(node.inputs[0], |tape| times(tape, "mul", dy, node.inputs[1]))
    }),
};

fn times(tape: &mut Tape, operation: &str, dy: ValueId, other: ValueId) -> Result<ValueId> {
    let other = tape.saved(other)?;
    tape.op(operation, &[dy, other])
}

fn unary(call: &Call, function: impl Fn(f32) -> f32) -> Data {
    Data::Floats(call.inputs[0].floats().iter().copied().map(function).collect())
}

pub static SILU: Operation = Operation {
    signature: Signature { name: "silu", ..UNARY },
    contracts: &[
        Contract::new("silu.f32.v1", |call| unary(call, math::silu)),
        Contract::new("silu.ggml.v1", |call| unary(call, ggml::math::silu)).only_for(|types| types[0].width() % 8 == 0),
    ],
    gradient: Gradient::Cheap(slopes::rule),
};

pub static ADD_BIAS: Operation = Operation {
    signature: Signature { name: "add_bias", ..BY_COLUMN },
    contracts: &[Contract::new("add_bias.f32.v1", |call| binary(call, |x, bias| x + bias))],
    gradient: TO_EACH_TERM,
};

pub static SCALE_COLUMNS: Operation = Operation {
    signature: Signature { name: "scale_columns", ..BY_COLUMN },
    contracts: &[Contract::new("scale_columns.f32.v1", |call| binary(call, |x, factor| x * factor))],
    gradient: Gradient::Cheap(|tape, node, dy| {
        tape.give(node.inputs[1], |tape| times(tape, "mul", dy, node.inputs[0]))?;
        tape.give(node.inputs[0], |tape| times(tape, "scale_columns", dy, node.inputs[1]))
    }),
};

pub static SCALE: Operation = Operation {
    signature: Signature { name: "scale", attributes: &[("factor", AttributeKind::Float)], ..UNARY },
    contracts: &[Contract::new("scale.f32.v1", |call| unary(call, |x| x * call.float("factor")))],
    gradient: Gradient::Rule(|tape, node, dy| tape.give(node.inputs[0], |tape| tape.like("scale", &[dy], node))),
};

pub static SIGMOID: Operation = Operation {
    signature: Signature { name: "sigmoid", ..UNARY },
    contracts: &[Contract::new("sigmoid.f32.v1", |call| unary(call, math::sigmoid))],
    gradient: Gradient::Cheap(slopes::rule),
};

pub static SOFTPLUS: Operation = Operation {
    signature: Signature { name: "softplus", ..UNARY },
    contracts: &[Contract::new("softplus.f32.v1", |call| unary(call, math::softplus))],
    gradient: Gradient::Rule(|tape, node, dy| {
        tape.give(node.inputs[0], |tape| {
            let x = tape.saved(node.inputs[0])?;
            let slope = tape.op("sigmoid", &[x])?;
            tape.op("mul", &[dy, slope])
        })
    }),
};

pub static GELU_TANH: Operation = Operation {
    signature: Signature { name: "gelu_tanh", ..UNARY },
    contracts: &[Contract::new("gelu_tanh.f32.v1", |call| unary(call, math::gelu_tanh))],
    gradient: Gradient::Cheap(slopes::rule),
};

pub static RELU_SQUARED: Operation = Operation {
    signature: Signature { name: "relu_squared", ..UNARY },
    contracts: &[Contract::new("relu_squared.f32.v1", |call| unary(call, |x| if x < 0.0 { 0.0 } else { x * x }))],
    gradient: Gradient::Cheap(slopes::rule),
};

/// cap * tanh(x / cap)
pub static SOFT_CAP: Operation = Operation {
    signature: Signature {
        name: "soft_cap",
        attributes: &[("cap", AttributeKind::Float)],
        check: |operands| {
            ensure!(matches!(operands.attributes["cap"], Attribute::Float(cap) if cap > 0.0), "cap must be positive");
            operands.floats(&[0])
        },
        ..UNARY
    },
    contracts: &[Contract::new("soft_cap.f32.v1", |call| {
        let cap = call.float("cap");
        // The last term carries an infinity on as NaN, so that a cap cannot hide an overflow.
        unary(call, |x| math::tanh(x / cap).mul_add(cap, x * 0.0))
    })],
    gradient: Gradient::Rule(slopes::rule),
};

pub static GELU: Operation = Operation {
    signature: Signature { name: "gelu", ..UNARY },
    contracts: &[Contract::new("gelu.f32.v1", |call| unary(call, math::gelu))],
    gradient: Gradient::Missing,
};

/// A NaN stays one.
fn at_least(x: f32, least: f32) -> f32 {
    if x < least { least } else { x }
}

fn at_most(x: f32, most: f32) -> f32 {
    if most < x { most } else { x }
}

/// gate * sigmoid(alpha * gate) * (up + 1), once the gate is at most `limit` and up is within it on both sides.
pub static CLAMPED_SWIGLU: Operation = Operation {
    signature: Signature {
        name: "clamped_swiglu",
        inputs: &[("gate", ROWS), ("up", ROWS)],
        attributes: &[("alpha", AttributeKind::Float), ("limit", AttributeKind::Float)],
        ..BINARY
    },
    contracts: &[Contract::new("clamped_swiglu.f32.v1", |call| {
        let alpha = call.float("alpha");
        let limit = call.float("limit");
        binary(call, |gate, up| {
            let gate = at_most(gate, limit);
            gate * math::sigmoid(gate * alpha) * (at_most(at_least(up, -limit), limit) + 1.0)
        })
    })],
    gradient: Gradient::Cheap(slopes::clamped_swiglu_rule),
};

pub static CLAMP: Operation = Operation {
    signature: Signature {
        name: "clamp",
        attributes: &[("least", AttributeKind::Float), ("most", AttributeKind::Float)],
        ..UNARY
    },
    contracts: &[Contract::new("clamp.exact.v1", |call| {
        let (least, most) = (call.float("least"), call.float("most"));
        unary(call, |x| at_most(at_least(x, least), most))
    })],
    gradient: Gradient::Missing,
};

/// Of x, or of `least` if that is more.
pub static LOG10: Operation = Operation {
    signature: Signature {
        name: "log10",
        attributes: &[("least", AttributeKind::Float)],
        check: |operands| {
            let is_normal =
                matches!(operands.attributes["least"], Attribute::Float(least) if least >= f32::MIN_POSITIVE);
            ensure!(is_normal, "least must be positive");
            operands.floats(&[0])
        },
        ..UNARY
    },
    contracts: &[Contract::new("log10.f32.v1", |call| unary(call, |x| math::log10(at_least(x, call.float("least")))))],
    gradient: Gradient::Missing,
};
