//! One row for each of the texts in a step.

use anyhow::ensure;
use kerncast_ir::{AttributeKind, Signature};

use crate::{Call, Contract, Data, Gradient, Operation};

/// Pools the rows from each of `firsts` through the matching one of `lasts`; a first row after its last counts as that.
/// With `largest` it takes their maximum. Otherwise it sums them in order and divides by their number, or with `by_root`
/// by its square root.
pub static POOL_ROWS: Operation = Operation {
    signature: Signature {
        name: "pool_rows",
        inputs: &[("x", &["rows", "width"]), ("firsts", &["texts"]), ("lasts", &["texts"])],
        attributes: &[("largest", AttributeKind::Flag), ("by_root", AttributeKind::Flag)],
        output: &["texts", "width"],
        indexes: Some((2, "rows")),
        check: |operands| {
            ensure!(operands.types[1].limit.is_some(), "firsts must be indices");
            operands.floats(&[0])
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("pool_rows.in_order.v1", in_order)],
    gradient: Gradient::Missing,
};

fn in_order(call: &mut Call) -> Data {
    let mut y = Vec::new();
    for (&first, &last) in call.inputs[1].indices().iter().zip(call.inputs[2].indices()) {
        let first = first.min(last);
        let mut pooled = call.inputs[0].row(first as usize);
        for row in first + 1..=last {
            for (pooled, x) in pooled.iter_mut().zip(call.inputs[0].row(row as usize)) {
                *pooled = match call.flag("largest") {
                    // The last term carries on a NaN or an infinity.
                    true => x.mul_add(0.0, if *pooled < x { x } else { *pooled }),
                    false => *pooled + x,
                };
            }
        }
        let count = if call.flag("largest") { 1.0 } else { (last + 1 - first) as f32 };
        let divisor = if call.flag("by_root") { count.sqrt() } else { count };
        y.extend(pooled.into_iter().map(|pooled| pooled / divisor));
    }
    Data::Floats(y)
}
