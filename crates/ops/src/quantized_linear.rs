//! The arithmetic of `linear` on quantized blocks.

use std::ops::Range;

use kerncast_quant::{Block, Scheme};

use crate::{Call, Data};

/// Some weights of one block against activations that share a step.
pub(crate) struct Blocks<'a> {
    pub scheme: Scheme,
    pub weights: &'a Block,
    /// Where they start in that block.
    first: usize,
    pub codes: &'a [i8],
    pub x_step: f32,
}

impl Blocks<'_> {
    /// The exact sum of scale * level * code over some elements of one run.
    pub fn scaled(&self, elements: Range<usize>) -> i32 {
        let pairs = self.codes[elements.clone()].iter().zip(&self.weights.codes[self.first + elements.start..]);
        let dot: i32 = pairs.map(|(&x, &weight)| i32::from(x) * self.scheme.level(weight)).sum();
        self.weights.scale(&self.scheme, (self.first + elements.start) / self.scheme.run) * dot
    }

    pub fn code_sum(&self, elements: Range<usize>) -> i32 {
        self.codes[elements].iter().copied().map(i32::from).sum()
    }

    pub fn run(&self, run: usize) -> Range<usize> {
        run * self.scheme.run..(run + 1) * self.scheme.run
    }

    /// The exact sum of minimum * code over one run.
    pub fn lowered(&self, run: usize) -> i32 {
        i32::from(self.weights.minimums[run]) * self.code_sum(self.run(run))
    }

    fn step(&self) -> f32 {
        self.weights.step_of(&self.scheme, self.first / self.scheme.run)
    }

    /// Both sums over the whole block; the second only in a format with minimums.
    fn totals(&self) -> (i32, Option<i32>) {
        let runs = 0..self.codes.len() / self.scheme.run;
        let scaled = runs.clone().map(|run| self.scaled(self.run(run))).sum();
        (scaled, self.scheme.has_minimum.then(|| runs.map(|run| self.lowered(run)).sum()))
    }
}

fn add_small_block(sum: f32, blocks: &Blocks) -> f32 {
    let ((scaled, lowered), Block { floor, .. }) = (blocks.totals(), blocks.weights);
    let sum = (scaled as f32).mul_add(blocks.step() * blocks.x_step, sum);
    lowered.map_or(sum, |lowered| floor.to_f32().mul_add((-lowered) as f32 * blocks.x_step, sum))
}

fn add_large_block(sum: f32, blocks: &Blocks) -> f32 {
    let ((scaled, lowered), Block { floor, .. }) = (blocks.totals(), blocks.weights);
    let scaled = scaled as f32 * blocks.step();
    lowered.map_or(scaled, |lowered| (lowered as f32).mul_add(-floor.to_f32(), scaled)).mul_add(blocks.x_step, sum)
}

pub(crate) fn blocks_of_32(call: &mut Call) -> Data {
    quantized(call, add_small_block, |sum| sum)
}

pub(crate) fn blocks_of_256(call: &mut Call) -> Data {
    quantized(call, add_large_block, |sum| sum)
}

/// Folds each output's blocks in depth order, cut wherever the step of the weights or of the activations changes.
pub(crate) fn quantized<Sum: Copy + Default>(
    call: &Call,
    add: fn(Sum, &Blocks) -> Sum,
    finish: fn(Sum) -> f32,
) -> Data {
    let (x, weights) = (call.inputs[0], call.inputs[1]);
    let (Data::Codes { block: len, codes, steps }, Data::Stored(format, bytes)) = (&x.data, &weights.data) else {
        panic!("this contract is for quantized operands")
    };
    let scheme = format.scheme().expect("the signature pairs codes with quantized weights");
    let (columns, depth) = (weights.shape[0], weights.width());
    let piece = format.step_len().min(*len);
    let mut y = vec![Sum::default(); x.shape[0] * columns];
    for (index, bytes) in bytes.chunks(format.block_bytes()).enumerate() {
        let weights = &Block::read(*format, bytes);
        let start = index * format.block_len();
        for row in 0..x.shape[0] {
            let sum = &mut y[row * columns + start / depth];
            for first in (0..format.block_len()).step_by(piece) {
                let at = row * depth + start % depth + first;
                *sum = add(
                    *sum,
                    &Blocks { scheme, weights, first, codes: &codes[at..][..piece], x_step: steps[at / len] },
                );
            }
        }
    }
    Data::Floats(y.into_iter().map(finish).collect())
}
