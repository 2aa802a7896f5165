//! Rotary position embedding, in two operations so that all layers share the angles.

use anyhow::ensure;
use kerncast_ir::{AttributeKind, DType, Signature};

use crate::{Call, Contract, Data, Operation, math};

/// For each row, the cosines and then the sines of its position times each frequency.
pub static ROTATIONS: Operation = Operation {
    signature: Signature {
        name: "rotations",
        inputs: &[("positions", &["rows"]), ("frequencies", &["pairs"])],
        output: &["rows", "2", "pairs"],
        check: |operands| {
            ensure!(operands.types[0].dtype == DType::Index, "positions must be indices");
            operands.floats(&[1])
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract { name: "rotations.f32_angle.v1", compute: f32_angle }],
};

/// The angle is rounded to FP32 first, as it was when the models were trained.
fn f32_angle(call: &mut Call) -> Data {
    let rows = call.inputs[0].indices().iter().flat_map(|&position| {
        let angles = call.inputs[1].floats().iter().map(|frequency| position as f32 * frequency);
        let (cosines, sines): (Vec<f32>, Vec<f32>) = angles.map(math::cos_sin).unzip();
        [cosines, sines].concat()
    });
    Data::Floats(rows.collect())
}

/// Turns the first `2 * pairs` elements of each head. A pair is two neighbours if `adjacent`, else `pairs` apart.
pub static ROPE: Operation = Operation {
    signature: Signature {
        name: "rope",
        inputs: &[("x", &["rows", "width"]), ("rotations", &["rows", "2", "pairs"])],
        attributes: &[("head_size", AttributeKind::Size), ("adjacent", AttributeKind::Flag)],
        output: &["rows", "width"],
        check: |operands| {
            let (width, head, pairs) = (operands.size("width")?, operands.size("head_size")?, operands.size("pairs")?);
            ensure!(
                width % head == 0 && 2 * pairs <= head,
                "{pairs} pairs, heads of {head} and rows of {width} do not fit"
            );
            operands.floats(&[0, 1])
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract { name: "rope.unfused.v1", compute: unfused }],
};

fn unfused(call: &mut Call) -> Data {
    let (x, rotations) = (call.inputs[0], call.inputs[1]);
    let pairs = rotations.shape[2];
    let mut y = x.floats().to_vec();
    for (row, rotation) in y.chunks_mut(x.width()).zip(rotations.floats().chunks(2 * pairs)) {
        for head in row.chunks_mut(call.size("head_size")) {
            for pair in 0..pairs {
                let (i, j) = if call.flag("adjacent") { (2 * pair, 2 * pair + 1) } else { (pair, pairs + pair) };
                let (cosine, sine) = (rotation[pair], rotation[pairs + pair]);
                (head[i], head[j]) = (head[i] * cosine - head[j] * sine, head[j] * cosine + head[i] * sine);
            }
        }
    }
    Data::Floats(y)
}
