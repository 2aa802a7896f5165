//! y = x times the transpose of the weights. Every output is its own chain of operations in depth order.

use anyhow::ensure;
use kerncast_ir::{DType, Signature};
use kerncast_quant::{Block, Scheme};

use crate::{Call, Contract, Data, Operation};

pub static LINEAR: Operation = Operation {
    signature: Signature {
        name: "linear",
        inputs: &[("x", &["rows", "depth"]), ("weights", &["columns", "depth"])],
        output: &["rows", "columns"],
        check: |operands| {
            let (x, weights) = (operands.types[0].dtype, operands.types[1].dtype);
            let activations = matches!(x, DType::F32 | DType::Q8x32 | DType::Q8x256);
            let matched = activations && matches!(weights, DType::Stored(_)) && x.block_len() == weights.block_len();
            ensure!(matched, "{x} rows cannot multiply {weights} weights");
            Ok(DType::F32)
        },
        ..Signature::PLAIN
    },
    contracts: &[
        Contract { name: "linear.float_chain.v1", compute: float_chain },
        Contract { name: "linear.blocks_of_32.v1", compute: |call| quantized(call, add_small_block) },
        Contract { name: "linear.blocks_of_256.v1", compute: |call| quantized(call, add_large_block) },
    ],
};

/// Weights widen to FP32 exactly, and each product joins the sum in one fused multiply-add.
fn float_chain(call: &mut Call) -> Data {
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

/// One block of weights against one of activations. The two integers are exact.
struct BlockProduct {
    /// The sum of scale * level * code.
    scaled: i32,
    /// The sum of minimum * code, in a format with minimums.
    lowered: Option<i32>,
    step: f32,
    floor: f32,
    x_step: f32,
}

impl BlockProduct {
    fn new(scheme: &Scheme, block: &Block, codes: &[i8], x_step: f32) -> Self {
        let (mut scaled, mut lowered) = (0, 0);
        for (run, (codes, weights)) in codes.chunks(scheme.run).zip(block.codes.chunks(scheme.run)).enumerate() {
            let dot: i32 = codes.iter().zip(weights).map(|(&x, &weight)| i32::from(x) * scheme.level(weight)).sum();
            scaled += block.scale(scheme, run) * dot;
            lowered += i32::from(block.minimums[run]) * codes.iter().copied().map(i32::from).sum::<i32>();
        }
        let lowered = scheme.has_minimum.then_some(lowered);
        Self { scaled, lowered, step: block.step.to_f32(), floor: block.floor.to_f32(), x_step }
    }
}

fn add_small_block(sum: f32, block: BlockProduct) -> f32 {
    let sum = (block.scaled as f32).mul_add(block.step * block.x_step, sum);
    block.lowered.map_or(sum, |lowered| block.floor.mul_add((-lowered) as f32 * block.x_step, sum))
}

fn add_large_block(sum: f32, block: BlockProduct) -> f32 {
    let scaled = block.scaled as f32 * block.step;
    block.lowered.map_or(scaled, |lowered| (lowered as f32).mul_add(-block.floor, scaled)).mul_add(block.x_step, sum)
}

fn quantized(call: &Call, add_block: fn(f32, BlockProduct) -> f32) -> Data {
    let (x, weights) = (call.inputs[0], call.inputs[1]);
    let (Data::Codes { block: len, codes, steps }, Data::Stored(format, bytes)) = (&x.data, &weights.data) else {
        panic!("this contract is for quantized operands")
    };
    let scheme = format.scheme().expect("the signature pairs codes with quantized weights");
    let (columns, blocks) = (weights.shape[0], weights.width() / len);
    let mut y = vec![0.0; x.shape[0] * columns];
    for (index, bytes) in bytes.chunks(format.block_bytes()).enumerate() {
        let block = Block::read(*format, bytes);
        for row in 0..x.shape[0] {
            let (sum, at) = (&mut y[row * columns + index / blocks], row * blocks + index % blocks);
            *sum = add_block(*sum, BlockProduct::new(&scheme, &block, &codes[at * len..][..*len], steps[at]));
        }
    }
    Data::Floats(y)
}
