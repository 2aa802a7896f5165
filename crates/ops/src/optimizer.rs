//! What happens to a weight once its gradient is whole.

use kerncast_ir::{AttributeKind, Signature};

use crate::{Call, Contract, Data, Gradient, Operation, math};

const FLAT: &[&str] = &["count"];
const PIECE: usize = 1 << 14;

/// The sum of the squares of each 16,384 elements.
pub static SQUARE_SUMS: Operation = Operation {
    signature: Signature {
        name: "square_sums",
        inputs: &[("x", FLAT)],
        output: &["result"],
        result: Some(|operands| Ok(operands.size("count")?.div_ceil(PIECE))),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("square_sums.lanes_16.v1", |call| {
        Data::Floats(call.inputs[0].floats().chunks(PIECE).map(|piece| math::dot(piece, piece)).collect())
    })],
    gradient: Gradient::Missing,
};

/// One step of AdamW, which leaves the gradient zero. A rate is 1 - beta. The coefficients are the factor that clips
/// the gradient, the share of the value that is left if it `decays`, the learning rate over the mean's bias correction,
/// and the inverse root of the square's.
pub static ADAMW: Operation = Operation {
    signature: Signature {
        name: "adamw",
        inputs: &[("value", FLAT), ("gradient", FLAT), ("mean", FLAT), ("square", FLAT), ("coefficients", &["4"])],
        attributes: &[
            ("mean_rate", AttributeKind::Float),
            ("square_rate", AttributeKind::Float),
            ("epsilon", AttributeKind::Float),
            ("decays", AttributeKind::Flag),
        ],
        output: FLAT,
        updates: 4,
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("adamw.f32.v1", adamw)],
    gradient: Gradient::Missing,
};

fn adamw(call: &mut Call) -> Data {
    let [mut values, mut gradients, mut means, mut squares] = [0, 1, 2, 3].map(|at| call.inputs[at].floats().to_vec());
    let [clip, kept, rate, correction] = [0, 1, 2, 3].map(|at| call.inputs[4].floats()[at]);
    let [mean_rate, square_rate, epsilon] = ["mean_rate", "square_rate", "epsilon"].map(|name| call.float(name));
    let kept = if call.flag("decays") { kept } else { 1.0 };
    for (((value, gradient), mean), square) in values.iter_mut().zip(&mut gradients).zip(&mut means).zip(&mut squares) {
        let clipped = std::mem::take(gradient) * clip;
        *mean = math::flushed((clipped - *mean).mul_add(mean_rate, *mean));
        *square = math::flushed((clipped * clipped - *square).mul_add(square_rate, *square));
        *value = (*mean / square.abs().sqrt().mul_add(correction, epsilon)).mul_add(-rate, *value * kept);
    }
    Data::Floats([values, gradients, means, squares].concat())
}
