//! Rows that are the cells of a grid, such as the patches of an image.

use anyhow::ensure;
use kerncast_ir::{AttributeKind, DType, Signature};

use crate::{Call, Contract, Data, Gradient, Operation};

/// Stretches a square table, corner to corner, over the grid that the largest `y` and `x` span, and gives each row what
/// lies at its place.
pub static STRETCHED_EMBEDDING: Operation = Operation {
    signature: Signature {
        name: "stretched_embedding",
        inputs: &[("y", &["rows"]), ("x", &["rows"]), ("table", &["cells", "width"])],
        attributes: &[("side", AttributeKind::Size)],
        output: &["rows", "width"],
        check: |operands| {
            ensure!(operands.types[..2].iter().all(|ty| ty.dtype == DType::Index), "y and x must be indices");
            let (cells, side) = (operands.size("cells")?, operands.size("side")?);
            ensure!(cells == side * side, "{cells} rows are no square of {side}");
            operands.floats(&[2])
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("stretched_embedding.bilinear.v1", bilinear)],
    gradient: Gradient::Missing,
};

/// For each place along one axis, the two nearest lines of the table and their shares.
fn neighbours(places: &[u32], side: usize) -> impl Iterator<Item = [(usize, f32); 2]> {
    let last = places.iter().copied().fold(1, u32::max) as f32;
    places.iter().map(move |&place| {
        let at = place as f32 * (side - 1) as f32 / last;
        let (below, beyond) = (at as usize, at - (at as usize) as f32);
        [(below.min(side - 1), 1.0 - beyond), ((below + 1).min(side - 1), beyond)]
    })
}

/// The four cells join one chain of fused multiply-adds, line by line.
fn bilinear(call: &mut Call) -> Data {
    let (side, table, width) = (call.size("side"), call.inputs[2].floats(), call.shape[1]);
    let places = neighbours(call.inputs[0].indices(), side).zip(neighbours(call.inputs[1].indices(), side));
    let rows = places.flat_map(|(lines, columns)| {
        let cells = lines.map(|(y, down)| columns.map(|(x, across)| ((y * side + x) * width, down * across)));
        (0..width)
            .map(move |at| cells.iter().flatten().fold(0.0, |sum, (cell, share)| table[cell + at].mul_add(*share, sum)))
    });
    Data::Floats(rows.collect())
}
