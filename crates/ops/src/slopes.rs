//! The gradients of functions of one element: that of the result, times the slope at x.

use anyhow::Result;
use kerncast_ir::{AttributeKind, Node, Signature, ValueId};

use crate::{Call, Contract, Data, Gradient, Operation, Tape, math, tape::share_columns};

const ROWS: &[&str] = &["rows", "width"];
const SLOPE: Signature = Signature { inputs: &[("dy", ROWS), ("x", ROWS)], output: ROWS, ..Signature::PLAIN };

/// The rule of an operation that has one of these under its own name.
pub(crate) fn rule(tape: &mut Tape, node: &Node, dy: ValueId) -> Result<()> {
    tape.give(node.inputs[0], |tape| {
        let x = tape.saved(node.inputs[0])?;
        tape.like(&format!("{}_gradient", node.signature.name), &[dy, x], node)
    })
}

fn times(call: &Call, slope: impl Fn(f32) -> f32) -> Data {
    let pairs = call.inputs[0].floats().iter().zip(call.inputs[1].floats());
    Data::Floats(pairs.map(|(dy, &x)| dy * slope(x)).collect())
}

pub static SILU_GRADIENT: Operation = Operation {
    signature: Signature { name: "silu_gradient", ..SLOPE },
    contracts: &[Contract::new("silu_gradient.f32.v1", |call| {
        times(call, |x| x.mul_add(math::sigmoid_slope(x), math::sigmoid(x)))
    })],
    gradient: Gradient::Missing,
};

pub static SIGMOID_GRADIENT: Operation = Operation {
    signature: Signature { name: "sigmoid_gradient", ..SLOPE },
    contracts: &[Contract::new("sigmoid_gradient.f32.v1", |call| times(call, math::sigmoid_slope))],
    gradient: Gradient::Missing,
};

pub static GELU_TANH_GRADIENT: Operation = Operation {
    signature: Signature { name: "gelu_tanh_gradient", ..SLOPE },
    contracts: &[Contract::new("gelu_tanh_gradient.f32.v1", |call| {
        times(call, |x| {
            let inner = x * (x * x).mul_add(0.071_354_814, 1.595_769_2);
            (x * (x * x).mul_add(0.214_064_45, 1.595_769_2)).mul_add(math::sigmoid_slope(inner), math::sigmoid(inner))
        })
    })],
    gradient: Gradient::Missing,
};

pub static RELU_SQUARED_GRADIENT: Operation = Operation {
    signature: Signature { name: "relu_squared_gradient", ..SLOPE },
    contracts: &[Contract::new("relu_squared_gradient.f32.v1", |call| {
        times(call, |x| if x < 0.0 { 0.0 } else { x + x })
    })],
    gradient: Gradient::Missing,
};

pub static SOFT_CAP_GRADIENT: Operation = Operation {
    signature: Signature { name: "soft_cap_gradient", attributes: &[("cap", AttributeKind::Float)], ..SLOPE },
    contracts: &[Contract::new("soft_cap_gradient.f32.v1", |call| {
        times(call, |x| 4.0 * math::sigmoid_slope(2.0 * (x / call.float("cap"))))
    })],
    gradient: Gradient::Missing,
};

pub(crate) fn clamped_swiglu_rule(tape: &mut Tape, node: &Node, dy: ValueId) -> Result<()> {
    let inputs = [vec![dy], tape.saved_inputs(node)?].concat();
    let wide = tape.like("clamped_swiglu_gradient", &inputs, node)?;
    share_columns(tape, wide, &node.inputs)
}

/// Gives the gradients of the gate and of up side by side. Beyond its limit, each is zero.
pub static CLAMPED_SWIGLU_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "clamped_swiglu_gradient",
        inputs: &[("dy", ROWS), ("gate", ROWS), ("up", ROWS)],
        attributes: &[("alpha", AttributeKind::Float), ("limit", AttributeKind::Float)],
        output: &["rows", "result"],
        result: Some(|operands| Ok(2 * operands.size("width")?)),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("clamped_swiglu_gradient.f32.v1", |call| {
        let (limit, width) = (call.float("limit"), call.inputs[0].width());
        let mut gradients = vec![0.0; call.shape[0] * call.shape[1]];
        for (at, dy) in call.inputs[0].floats().iter().enumerate() {
            let (gate, up) = (call.inputs[1].floats()[at], call.inputs[2].floats()[at]);
            let held_gate = if limit < gate { limit } else { gate };
            let held_up = if limit < up.abs() { limit.copysign(up) } else { up };
            let inner = held_gate * call.float("alpha");
            let slope = inner.mul_add(math::sigmoid_slope(inner), math::sigmoid(inner));
            let own = &mut gradients[at / width * 2 * width + at % width..];
            own[0] = if limit < gate { 0.0 } else { dy * (held_up + 1.0) * slope };
            own[width] = if limit < up.abs() { 0.0 } else { dy * (held_gate * math::sigmoid(inner)) };
        }
        Data::Floats(gradients)
    })],
    gradient: Gradient::Missing,
};
