//! Convolutions and scans as training does them: over examples that lie one after another, each from position 0.

use anyhow::{Result, ensure};
use kerncast_ir::{AttributeKind, DType, Operands, Signature};

use crate::{Call, Contract, Data, Gradient, Operation, math, tape::share_columns};

const ROWS: &[&str] = &["rows", "width"];
const TAPS: &[&str] = &["length", "width"];

/// Every other operand is floats.
fn positions_at(positions: usize, operands: &Operands) -> Result<DType> {
    ensure!(operands.types[positions].dtype == DType::Index, "positions must be indices");
    operands.floats(&Vec::from_iter((0..operands.types.len()).filter(|&at| at != positions)))
}

/// Each column with its own taps; the last tap is for the row itself. `reversed` gives the gradient of x instead.
pub static PACKED_CONV: Operation = Operation {
    signature: Signature {
        name: "packed_conv",
        inputs: &[("x", ROWS), ("taps", TAPS), ("positions", &["rows"])],
        attributes: &[("reversed", AttributeKind::Flag)],
        output: ROWS,
        check: |operands| positions_at(2, operands),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("packed_conv.chain.v1", convolve)],
    gradient: Gradient::Rule(|tape, node, dy| {
        let [x, taps, positions] = node.inputs[..] else { unreachable!("it has 3 operands") };
        let reversed = 1.0 - crate::tape::number(node, "reversed");
        tape.accumulate(taps, "add_taps_gradient", &[], |tape| Ok(vec![dy, tape.saved(x)?, positions]))?;
        tape.give(x, |tape| tape.with("packed_conv", &[dy, taps, positions], &[("reversed", reversed)]))
    }),
};

pub static ADD_TAPS_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "add_taps_gradient",
        inputs: &[("sum", TAPS), ("dy", ROWS), ("x", ROWS), ("positions", &["rows"])],
        output: TAPS,
        updates: 1,
        check: |operands| positions_at(3, operands),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("add_taps_gradient.chain.v1", add_taps_gradient)],
    gradient: Gradient::Missing,
};

/// Whether the row so far `back` is in the same example.
fn reaches(positions: &[u32], row: usize, back: usize) -> bool {
    positions.get(row).is_some_and(|&position| back <= row.min(position as usize))
}

fn convolve(call: &mut Call) -> Data {
    let (x, taps, positions) = (call.inputs[0].floats(), call.inputs[1].floats(), call.inputs[2].indices());
    let (length, width, reversed) = (call.inputs[1].shape[0], call.shape[1], call.flag("reversed"));
    let element = |at: usize| {
        let (row, column) = (at / width, at % width);
        let pair = |(tap, back): (usize, usize)| {
            let (later, other) = if reversed { (row + back, row + back) } else { (row, row.wrapping_sub(back)) };
            reaches(positions, later, back).then(|| (taps[tap * width + column], x[other * width + column]))
        };
        math::chain(0.0, (0..length).rev().enumerate().filter_map(pair))
    };
    Data::Floats((0..x.len()).map(element).collect())
}

fn add_taps_gradient(call: &mut Call) -> Data {
    let ([sums, dy, x], positions) = ([0, 1, 2].map(|at| call.inputs[at].floats()), call.inputs[3].indices());
    let (length, width) = (call.shape[0], call.shape[1]);
    let element = |(at, &sum): (usize, &f32)| {
        let (back, column) = (length - 1 - at / width, at % width);
        let rows = (0..positions.len()).filter(|&row| reaches(positions, row, back));
        math::chain(sum, rows.map(|row| (dy[row * width + column], x[(row - back) * width + column])))
    };
    Data::Floats(sums.iter().enumerate().map(element).collect())
}

const KEYS: &[&str] = &["rows", "key_width"];
const HEADS: &[&str] = &["rows", "heads"];
const SCAN_INPUTS_AND_DY: &[(&str, &[&str])] = &[
    ("queries", KEYS),
    ("keys", KEYS),
    ("values", ROWS),
    ("gains", HEADS),
    ("decays", HEADS),
    ("skips", &["heads"]),
    ("positions", &["rows"]),
    ("dy", ROWS),
];
const SCAN_ATTRIBUTES: &[(&str, AttributeKind)] =
    &[("key_size", AttributeKind::Size), ("corrects", AttributeKind::Flag), ("tiled", AttributeKind::Flag)];

/// Each head keeps a matrix of keys by values. A token multiplies it by e^-|decay|, and adds its key times its gain
/// times its value, less what the key recalls if it `corrects`. The result is what its query then recalls, plus the
/// head's skip times the value. Value heads take key heads in turn if `tiled`; else neighbours share one.
pub static PACKED_SCAN: Operation = Operation {
    signature: Signature {
        name: "packed_scan",
        inputs: SCAN_INPUTS_AND_DY.split_at(7).0,
        attributes: SCAN_ATTRIBUTES,
        output: ROWS,
        check: heads_fit,
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("packed_scan.token_by_token.v1", scan)],
    gradient: Gradient::Rule(|tape, node, dy| {
        let inputs = [tape.saved_inputs(node)?, vec![dy]].concat();
        let wide = tape.like("packed_scan_gradient", &inputs, node)?;
        share_columns(tape, wide, &node.inputs[..6])
    }),
};

/// Gives the gradients of the first six operands side by side; that of the skips is still to be summed over the rows.
pub static PACKED_SCAN_GRADIENT: Operation = Operation {
    signature: Signature {
        name: "packed_scan_gradient",
        inputs: SCAN_INPUTS_AND_DY,
        attributes: SCAN_ATTRIBUTES,
        output: &["rows", "result"],
        result: Some(|operands| {
            Ok(2 * operands.size("key_width")? + operands.size("width")? + 3 * operands.size("heads")?)
        }),
        check: heads_fit,
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("packed_scan_gradient.token_by_token.v1", scan_gradient)],
    gradient: Gradient::Missing,
};

fn heads_fit(operands: &Operands) -> Result<DType> {
    let (heads, key_heads) = (operands.size("heads")?, operands.ratio("key_width", "key_size")?);
    ensure!(heads % key_heads == 0, "{heads} value heads cannot share {key_heads} key heads");
    operands.ratio("width", "heads").and(positions_at(6, operands))
}

/// One head at one token. A matrix has a line for each element of a key.
struct Token<'a> {
    /// Where its key and its value start in their rows.
    columns: [usize; 2],
    query: &'a [f32],
    key: &'a [f32],
    value: &'a [f32],
    gain: f32,
    /// 0 at the start of an example.
    kept: f32,
    decayed: Vec<Vec<f32>>,
    surprise: Vec<f32>,
    update: Vec<f32>,
    updated: Vec<Vec<f32>>,
}

fn recall(matrix: &[Vec<f32>], by: &[f32]) -> Vec<f32> {
    let column = |at: usize| math::chain(0.0, by.iter().zip(matrix).map(|(factor, line)| (*factor, line[at])));
    (0..matrix[0].len()).map(column).collect()
}

fn faded(matrix: &[Vec<f32>], kept: f32) -> Vec<Vec<f32>> {
    matrix.iter().map(|line| line.iter().map(|held| math::flushed(held * kept)).collect()).collect()
}

fn plus_outer(matrix: &[Vec<f32>], down: &[f32], across: &[f32]) -> Vec<Vec<f32>> {
    let line = |(line, factor): (&Vec<f32>, &f32)| {
        line.iter().zip(across).map(|(held, across)| factor.mul_add(*across, *held)).collect()
    };
    matrix.iter().zip(down).map(line).collect()
}

fn tokens<'a>(call: &Call<'a>, head: usize) -> Vec<Token<'a>> {
    let (heads, key_size) = (call.inputs[3].width(), call.size("key_size"));
    let (key_heads, value_size) = (call.inputs[1].width() / key_size, call.inputs[2].width() / heads);
    let key_head = if call.flag("tiled") { head % key_heads } else { head / (heads / key_heads) };
    let (columns, mut matrix) = ([key_head * key_size, head * value_size], vec![vec![0.0; value_size]; key_size]);
    let rows = call.inputs[6].indices().iter().enumerate().map(|(row, &position)| {
        let from = |operand: usize, column: usize| {
            &call.inputs[operand].floats()[row * call.inputs[operand].width() + column..]
        };
        let [query, key] = [0, 1].map(|operand| &from(operand, columns[0])[..key_size]);
        let (value, gain) = (&from(2, columns[1])[..value_size], from(3, head)[0]);
        let kept = if position == 0 { 0.0 } else { math::exp(-from(4, head)[0].abs()) };
        let (decayed, mut surprise) = (faded(&matrix, kept), value.to_vec());
        if call.flag("corrects") {
            surprise.iter_mut().zip(recall(&decayed, key)).for_each(|(value, recalled)| *value -= recalled);
        }
        let update: Vec<f32> = surprise.iter().map(|surprise| surprise * gain).collect();
        matrix = plus_outer(&decayed, key, &update);
        Token { columns, query, key, value, gain, kept, decayed, surprise, update, updated: matrix.clone() }
    });
    rows.collect()
}

fn scan(call: &mut Call) -> Data {
    let mut y = vec![0.0; call.shape[0] * call.shape[1]];
    for (head, skip) in call.inputs[5].floats().iter().enumerate() {
        for (token, y) in tokens(call, head).iter().zip(y.chunks_mut(call.shape[1])) {
            let read = recall(&token.updated, token.query).into_iter().zip(token.value);
            y[token.columns[1]..].iter_mut().zip(read).for_each(|(y, (read, value))| *y = value.mul_add(*skip, read));
        }
    }
    Data::Floats(y)
}

/// The heads that share a query and a key add to their gradients in order.
fn scan_gradient(call: &mut Call) -> Data {
    let [key_width, width, heads] = [1, 2, 3].map(|operand| call.inputs[operand].width());
    let (mut out, corrects) = (vec![0.0; call.shape[0] * call.shape[1]], call.flag("corrects"));
    for (head, skip) in call.inputs[5].floats().iter().enumerate() {
        let mut pull = vec![vec![0.0; width / heads]; call.size("key_size")];
        for (row, (token, out)) in tokens(call, head).iter().zip(out.chunks_mut(call.shape[1])).enumerate().rev() {
            let [key_at, value_at] = token.columns;
            let dy = &call.inputs[7].floats()[row * width + value_at..][..token.value.len()];
            let after = plus_outer(&pull, token.query, dy);
            let d_update = recall(&after, token.key);
            let d_surprise: Vec<f32> = d_update.iter().map(|pull| pull * token.gain).collect();
            let d_recalled: Vec<f32> = d_surprise.iter().map(|pull| -pull).collect();
            let before = if corrects { plus_outer(&after, token.key, &d_recalled) } else { after.clone() };
            let mut d_decay = 0.0;
            for (at, decayed) in token.decayed.iter().enumerate() {
                out[key_at + at] += math::dot(&token.updated[at], dy);
                out[key_width + key_at + at] += math::dot(&after[at], &token.update);
                if corrects {
                    out[key_width + key_at + at] += math::dot(decayed, &d_recalled);
                }
                d_decay += math::dot(&before[at], decayed);
            }
            let (values, numbers) = out[2 * key_width..].split_at_mut(width);
            for ((out, dy), pull) in values[value_at..].iter_mut().zip(dy).zip(d_surprise) {
                *out = dy.mul_add(*skip, pull);
            }
            numbers[head] = math::dot(&d_update, &token.surprise);
            numbers[heads + head] = if call.inputs[4].floats()[row * heads + head] > 0.0 { -d_decay } else { d_decay };
            numbers[2 * heads + head] = math::dot(dy, token.value);
            pull = faded(&before, token.kept);
        }
    }
    Data::Floats(out)
}
