//! Operations that move values and round nothing, and their gradients.

use anyhow::{Result, ensure};
use kerncast_ir::{AttributeKind, DType, Node, Operands, Signature, ValueId};

use crate::{Call, Contract, Data, Gradient, Operation, Tape, Tensor, tape::number};

fn gather(table: &Tensor, indices: &Tensor) -> Data {
    Data::Floats(indices.indices().iter().flat_map(|&row| table.row(row as usize)).collect())
}

pub static EMBEDDING: Operation = Operation {
    signature: Signature {
        name: "embedding",
        inputs: &[("tokens", &["rows"]), ("table", &["vocabulary", "width"])],
        output: &["rows", "width"],
        indexes: Some((0, "vocabulary")),
        check: |operands| {
            ensure!(matches!(operands.types[1].dtype, DType::Stored(_)), "the table must be in a weight format");
            Ok(DType::F32)
        },
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("embedding.exact.v1", |call| gather(call.inputs[1], call.inputs[0]))],
    gradient: Gradient::Rule(|tape, node, dy| {
        let padding = tape.model.padding_token.filter(|_| node.inputs[0] != tape.positions);
        let skipped = [("skipped", padding.unwrap_or(i32::MAX as usize) as f64)];
        tape.accumulate(node.inputs[1], "add_embedding_gradient", &skipped, |_| Ok(vec![dy, node.inputs[0]]))
    }),
};

/// Adds each row of dy to its token's row, in order, unless that token is the one `skipped`.
pub static ADD_EMBEDDING_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "add_embedding_gradient",
        inputs: &[("sum", &["vocabulary", "width"]), ("dy", &["rows", "width"]), ("tokens", &["rows"])],
        output: &["vocabulary", "width"],
        attributes: &[("skipped", AttributeKind::Offset)],
        indexes: Some((2, "vocabulary")),
        updates: 1,
        check: |operands| operands.floats(&[0, 1]),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("add_embedding_gradient.in_order.v1", |call| {
        let (mut sums, width) = (call.inputs[0].floats().to_vec(), call.shape[1]);
        let rows = call.inputs[1].floats().chunks(width).zip(call.inputs[2].indices());
        for (dy, &token) in rows.filter(|(_, token)| **token as usize != call.size("skipped")) {
            sums[token as usize * width..].iter_mut().zip(dy).for_each(|(sum, dy)| *sum += dy);
        }
        Data::Floats(sums)
    })],
    gradient: Gradient::Missing,
};

pub static SELECT_ROWS: Operation = Operation {
    signature: Signature {
        name: "select_rows",
        inputs: &[("x", &["rows", "width"]), ("indices", &["selected"])],
        output: &["selected", "width"],
        indexes: Some((1, "rows")),
        check: |operands| operands.floats(&[0]),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("select_rows.exact.v1", |call| gather(call.inputs[0], call.inputs[1]))],
    // Training selects no row twice.
    gradient: Gradient::Rule(|tape, node, dy| {
        tape.give(node.inputs[0], |tape| tape.op("spread_rows", &[dy, node.inputs[1]]))
    }),
};

/// Puts selected rows back in their places, among zeros. Of two with one index, the later counts.
pub static SPREAD_ROWS: Operation = Operation {
    signature: Signature {
        name: "spread_rows",
        inputs: &[("x", &["selected", "width"]), ("indices", &["selected"])],
        output: &["rows", "width"],
        indexes: Some((1, "rows")),
        check: |operands| operands.floats(&[0]),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("spread_rows.exact.v1", spread)],
    gradient: Gradient::Rule(|tape, node, dy| {
        tape.give(node.inputs[0], |tape| tape.op("select_rows", &[dy, node.inputs[1]]))
    }),
};

fn spread(call: &mut Call) -> Data {
    let (width, mut y) = (call.shape[1], vec![0.0; call.shape[0] * call.shape[1]]);
    for (row, &index) in call.inputs[0].floats().chunks(width).zip(call.inputs[1].indices()) {
        y[index as usize * width..][..width].copy_from_slice(row);
    }
    Data::Floats(y)
}

/// `count` neighbouring columns.
pub static COLUMNS: Operation = Operation {
    signature: Signature {
        name: "columns",
        inputs: &[("x", &["rows", "width"])],
        attributes: &[("first", AttributeKind::Offset), ("count", AttributeKind::Size)],
        output: &["rows", "count"],
        check: |operands| columns_fit(operands, operands.size("count")?, operands.size("width")?),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("columns.exact.v1", |call| columns(call, 1))],
    gradient: Gradient::Rule(|tape, node, dy| pad_rule(tape, node, dy, 1.0)),
};

/// `count` neighbouring columns of each head.
pub static HEAD_COLUMNS: Operation = Operation {
    signature: Signature {
        name: "head_columns",
        inputs: &[("x", &["rows", "width"])],
        attributes: &[("heads", AttributeKind::Size), ("first", AttributeKind::Offset), ("count", AttributeKind::Size)],
        output: &["rows", "result"],
        result: Some(|operands| Ok(operands.size("heads")? * operands.size("count")?)),
        check: |operands| columns_fit(operands, operands.size("count")?, operands.ratio("width", "heads")?),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("head_columns.exact.v1", |call| columns(call, call.size("heads")))],
    gradient: Gradient::Rule(|tape, node, dy| pad_rule(tape, node, dy, number(node, "heads"))),
};

fn columns(call: &Call, heads: usize) -> Data {
    let runs = call.inputs[0].floats().chunks(call.inputs[0].width() / heads);
    Data::Floats(runs.flat_map(|run| &run[call.size("first")..][..call.size("count")]).copied().collect())
}

fn pad_rule(tape: &mut Tape, node: &Node, dy: ValueId, heads: f64) -> Result<()> {
    let attributes = [("heads", heads), ("first", number(node, "first")), ("width", tape.width(node.inputs[0]) as f64)];
    tape.give(node.inputs[0], |tape| tape.with("pad_columns", &[dy], &attributes))
}

/// Puts each head's columns back in their place from `first` on, among zeros.
pub static PAD_COLUMNS: Operation = Operation {
    signature: Signature {
        name: "pad_columns",
        inputs: &[("x", &["rows", "taken"])],
        attributes: &[("heads", AttributeKind::Size), ("first", AttributeKind::Offset), ("width", AttributeKind::Size)],
        output: &["rows", "width"],
        check: |operands| columns_fit(operands, operands.ratio("taken", "heads")?, operands.ratio("width", "heads")?),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("pad_columns.exact.v1", |call| {
        let mut y = vec![0.0; call.shape[0] * call.shape[1]];
        let runs = call.inputs[0].floats().chunks(call.inputs[0].width() / call.size("heads"));
        for (padded, run) in y.chunks_mut(call.shape[1] / call.size("heads")).zip(runs) {
            padded[call.size("first")..][..run.len()].copy_from_slice(run);
        }
        Data::Floats(y)
    })],
    gradient: Gradient::Missing,
};

fn columns_fit(operands: &Operands, count: usize, width: usize) -> Result<DType> {
    let end = operands.size("first")? + count;
    ensure!(end <= width, "rows of {width} have no columns up to {end}");
    operands.floats(&[0])
}

/// Each head of `left`, followed by the same head of `right`.
pub static JOIN_HEADS: Operation = Operation {
    signature: Signature {
        name: "join_heads",
        inputs: &[("left", &["rows", "left_width"]), ("right", &["rows", "right_width"])],
        attributes: &[("heads", AttributeKind::Size)],
        output: &["rows", "result"],
        result: Some(|operands| {
            let head_size = operands.ratio("left_width", "heads")? + operands.ratio("right_width", "heads")?;
            Ok(head_size * operands.size("heads")?)
        }),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("join_heads.exact.v1", |call| {
        let head_size = |side: &Tensor| side.width() / call.size("heads");
        let [left, right] = [call.inputs[0], call.inputs[1]].map(|side| side.floats().chunks(head_size(side)));
        Data::Floats(left.zip(right).flat_map(|(left, right)| [left, right].concat()).collect())
    })],
    gradient: Gradient::Cheap(|tape, node, dy| {
        let heads = number(node, "heads");
        let mut first = 0.0;
        for &side in &node.inputs {
            let count = tape.width(side) as f64 / heads;
            tape.give(side, |tape| {
                tape.with("head_columns", &[dy], &[("heads", heads), ("first", first), ("count", count)])
            })?;
            first += count;
        }
        Ok(())
    }),
};

/// For each place, the `count` rows from `place * stride - before` on, side by side; or if `by_column`, with the
/// `count` values of each column together. Rows outside `x` are zeros.
pub static UNFOLD: Operation = Operation {
    signature: Signature {
        name: "unfold",
        inputs: &[("x", &["length", "width"]), ("places", &["rows"])],
        attributes: &[
            ("count", AttributeKind::Size),
            ("stride", AttributeKind::Size),
            ("before", AttributeKind::Offset),
            ("by_column", AttributeKind::Flag),
        ],
        output: &["rows", "result"],
        result: Some(|operands| Ok(operands.size("width")?.saturating_mul(operands.size("count")?))),
        indexes: Some((1, "length")),
        check: |operands| operands.floats(&[0]),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("unfold.exact.v1", unfold)],
    gradient: Gradient::Missing,
};

fn unfold(call: &mut Call) -> Data {
    let (x, width) = (call.inputs[0].floats(), call.inputs[0].width());
    let ([count, stride, before], by_column) =
        (["count", "stride", "before"].map(|name| call.size(name)), call.flag("by_column"));
    let value = |place: u32, at: usize| {
        let (tap, column) = if by_column { (at % count, at / count) } else { (at / width, at % width) };
        let row = (place as usize * stride + tap).checked_sub(before);
        row.and_then(|row| x.get(row * width + column)).copied().unwrap_or(0.0)
    };
    let rows = call.inputs[1].indices().iter().map(|&place| (0..count * width).map(move |at| value(place, at)));
    Data::Floats(rows.flatten().collect())
}
