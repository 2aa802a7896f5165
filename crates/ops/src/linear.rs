//! y = x times the transpose of the weights. Every output is its own chain of operations in depth order.

use anyhow::ensure;
use kerncast_ir::{DType, Signature};

use crate::{
    Call, Contract, Data, Gradient, Operation, Tensor, ggml, math,
    quantized_linear::{blocks_of_32, blocks_of_256},
};

pub static LINEAR: Operation = Operation {
    signature: Signature {
        name: "linear",
        inputs: &[("x", &["rows", "depth"]), ("weights", &["columns", "depth"])],
        output: &["rows", "columns"],
        check: |operands| {
            let (x, weights) = (operands.types[0].dtype, operands.types[1].dtype);
            let activations = matches!(x, DType::F32 | DType::Q8x32 | DType::Q8x256);
            let blocks_agree = x == DType::F32
                || matches!(weights, DType::Stored(format) if x.block_len() == format.activation_block_len());
            let matched = activations && matches!(weights, DType::Stored(_)) && blocks_agree;
            ensure!(matched, "{x} rows cannot multiply {weights} weights");
            Ok(DType::F32)
        },
        ..Signature::PLAIN
    },
    contracts: &[
        Contract::new("linear.float_chain.v1", float_chain).only_for(|types| types[0].dtype == DType::F32),
        Contract::new("linear.bf16_chain.v1", bf16_chain).only_for(|types| types[0].dtype == DType::F32),
        Contract::new("linear.blocks_of_32.v1", blocks_of_32).only_for(|types| types[0].dtype == DType::Q8x32),
        Contract::new("linear.blocks_of_256.v1", blocks_of_256).only_for(|types| types[0].dtype == DType::Q8x256),
        ggml::linear::BLOCKS_OF_32,
        ggml::linear::BLOCKS_OF_256,
    ],
    gradient: Gradient::Rule(|tape, node, dy| {
        let (x, weights) = (node.inputs[0], node.inputs[1]);
        tape.accumulate(weights, "add_weights_gradient", &[], |tape| Ok(vec![dy, tape.saved(x)?]))?;
        tape.give(x, |tape| tape.op("linear_gradient", &[dy, weights]))
    }),
};

/// dy times the weights: the gradient of x.
pub static LINEAR_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "linear_gradient",
        inputs: &[("dy", &["rows", "columns"]), ("weights", &["columns", "depth"])],
        output: &["rows", "depth"],
        check: |operands| {
            ensure!(matches!(operands.types[1].dtype, DType::Stored(_)), "the weights must be in a weight format");
            operands.floats(&[0])
        },
        ..Signature::PLAIN
    },
    contracts: &[
        Contract::new("linear_gradient.float_chain.v1", input_gradient),
        Contract::new("linear_gradient.bf16_chain.v1", input_gradient_in_bf16),
    ],
    gradient: Gradient::Missing,
};

/// Adds the transpose of dy times x. Each chain goes on from the sum, in the order of the rows.
pub static ADD_WEIGHTS_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "add_weights_gradient",
        inputs: &[("sum", &["columns", "depth"]), ("dy", &["rows", "columns"]), ("x", &["rows", "depth"])],
        output: &["columns", "depth"],
        updates: 1,
        ..Signature::PLAIN
    },
    contracts: &[
        Contract::new("add_weights_gradient.float_chain.v1", weights_gradient),
        Contract::new("add_weights_gradient.bf16_chain.v1", weights_gradient_in_bf16),
    ],
    gradient: Gradient::Missing,
};

pub(crate) fn input_gradient_in_bf16(call: &mut Call) -> Data {
    on_operands(call, &[math::to_bf16, math::to_bf16], input_gradient)
}

pub(crate) fn weights_gradient_in_bf16(call: &mut Call) -> Data {
    match call.inputs[1].shape[0] {
        0 => weights_gradient(call),
        _ => on_operands(call, &[math::flushed, math::to_bf16, math::to_bf16], weights_gradient),
    }
}

pub(crate) fn input_gradient(call: &mut Call) -> Data {
    let (dy, weights) = (call.inputs[0], call.inputs[1]);
    let factor = |row: usize, column: usize| dy.floats()[row * dy.width() + column];
    add_products(vec![0.0; call.shape[0] * call.shape[1]], factor, weights)
}

pub(crate) fn weights_gradient(call: &mut Call) -> Data {
    let factor = |column: usize, row: usize| call.inputs[1].floats()[row * call.shape[0] + column];
    add_products(call.inputs[0].floats().to_vec(), factor, call.inputs[2])
}

/// Computes on the operands as floats, each with its own rounding.
fn on_operands(call: &Call, roundings: &[fn(f32) -> f32], compute: fn(&mut Call) -> Data) -> Data {
    let rounded = call.inputs.iter().zip(roundings).map(|(tensor, rounding)| {
        let floats = (0..tensor.shape[0]).flat_map(|row| tensor.row(row)).map(rounding);
        Tensor { shape: tensor.shape.clone(), data: Data::Floats(floats.collect()) }
    });
    let rounded: Vec<Tensor> = rounded.collect();
    compute(&mut Call { inputs: rounded.iter().collect(), segments: Vec::new(), ..*call })
}

/// The chain of [`float_chain`], on operands rounded to BF16.
pub(crate) fn bf16_chain(call: &mut Call) -> Data {
    on_operands(call, &[math::to_bf16, math::to_bf16], float_chain)
}

/// Line `i` of the sums gains `factor(i, j)` times line `j`, for each `j` in order.
fn add_products(mut sums: Vec<f32>, factor: impl Fn(usize, usize) -> f32, lines: &Tensor) -> Data {
    for index in 0..lines.shape[0] {
        let line = lines.row(index);
        sums.chunks_mut(line.len()).enumerate().for_each(|(at, sums)| math::add_scaled(sums, factor(at, index), &line));
    }
    Data::Floats(sums)
}

/// Weights decode to FP32, and each product joins the sum in one fused multiply-add.
pub(crate) fn float_chain(call: &mut Call) -> Data {
    let (x, weights) = (call.inputs[0], call.inputs[1]);
    let columns = weights.shape[0];
    let mut y = vec![0.0; x.shape[0] * columns];
    for column in 0..columns {
        let weights = weights.row(column);
        for (row, x) in x.floats().chunks(weights.len()).enumerate() {
            y[row * columns + column] = x.iter().zip(&weights).fold(0.0, |sum, (x, weight)| x.mul_add(*weight, sum));
        }
    }
    Data::Floats(y)
}
