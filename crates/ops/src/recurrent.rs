//! Operations on FP32 state, defined token by token. A sequence's state starts as zeros.

use anyhow::{Result, ensure};
use kerncast_ir::{AttributeKind, DType, Node, Operands, Signature, ValueId};

use crate::{Call, Contract, Data, Draft, Gradient, Operation, Tape, kv_cache::float_at, math, tape::number};

/// What a token gives: its result, and for each matrix of the state an entry for the journal.
type Advanced = (Vec<f32>, Vec<Vec<f32>>);

/// Calls `advance` with the state, the row, and the token's index in its sequence. `replay` does to one matrix what its
/// entry says that such a token did.
fn each_token(
    call: &mut Call,
    replay: impl Fn(&mut [f32], &[f32], usize),
    mut advance: impl FnMut(&mut [f32], usize, usize) -> Advanced,
) -> Data {
    let mut y = Vec::new();
    for segment in &mut call.segments {
        let declared = segment.declared;
        let mut memory: Vec<f32> = (0..segment.state.len()).step_by(4).map(|at| float_at(segment.state, at)).collect();
        let elements = declared.ty.bytes(&[]) / 4;
        let mut state = if segment.start == 0 { vec![0.0; elements] } else { memory[..elements].to_vec() };
        let matrix_size = declared.ty.shape.iter().rev().take(2).map(|dim| dim.at(&[])).product();
        let first_accepted = segment.start - segment.draft.accepted.count_ones() as usize;
        for (token, row) in (first_accepted..).zip(Draft::rows_on(segment.draft.accepted)) {
            for (index, matrix) in state.chunks_mut(matrix_size).enumerate() {
                replay(matrix, &memory[declared.journal_entry(index, row)..], token);
            }
        }
        let sure = segment.sure_rows();
        for index in 0..sure {
            y.extend(advance(&mut state, segment.rows.start + index, segment.start + index).0);
        }
        let mut branches: Vec<Vec<f32>> = Vec::new();
        for (row, &path) in segment.draft.paths.iter().enumerate() {
            let mut branch = Draft::rows_on(path).nth_back(1).map_or(&state, |parent| &branches[parent]).clone();
            let token = segment.start + sure + path.count_ones() as usize - 1;
            let (result, entries) = advance(&mut branch, segment.rows.start + sure + row, token);
            for (index, entry) in entries.iter().enumerate() {
                memory[declared.journal_entry(index, row)..][..entry.len()].copy_from_slice(entry);
            }
            y.extend(result);
            branches.push(branch);
        }
        memory[..elements].copy_from_slice(&state);
        segment.state.as_chunks_mut().0.iter_mut().zip(memory).for_each(|(bytes, float)| *bytes = float.to_le_bytes());
    }
    Data::Floats(y)
}

const CONVOLUTION: Signature = Signature {
    inputs: &[("x", ROWS), ("taps", &["length", "width"]), ("bias", &["width"]), ("state", &["length", "width"])],
    output: ROWS,
    state: Some(3),
    recurs: true,
    ..Signature::PLAIN
};

/// A convolution of each column with its own taps. The state holds the latest rows, oldest first.
pub static CAUSAL_CONV: Operation = Operation {
    signature: Signature { name: "causal_conv", ..CONVOLUTION },
    contracts: &[Contract::new("causal_conv.chain.v1", |call| convolve(call, |sum| sum))],
    gradient: Gradient::Becomes(|tape, node| Ok(vec![packed_convolution(tape, node)?])),
};

/// SiLU of that.
pub static CAUSAL_CONV_SILU: Operation = Operation {
    signature: Signature { name: "causal_conv_silu", ..CONVOLUTION },
    contracts: &[Contract::new("causal_conv_silu.chain.v1", |call| convolve(call, math::silu))],
    gradient: Gradient::Becomes(|tape, node| {
        let convolved = packed_convolution(tape, node)?;
        Ok(vec![tape.op("silu", &[convolved])?])
    }),
};

fn packed_convolution(tape: &mut Tape, node: &Node) -> Result<ValueId> {
    let inputs = [node.inputs[0], node.inputs[1], tape.positions];
    let convolved = tape.with("packed_conv", &inputs, &[("reversed", 0.0)])?;
    tape.op("add_bias", &[convolved, node.inputs[2]])
}

const ROWS: &[&str] = &["rows", "width"];

/// One chain of fused multiply-adds from the bias, oldest row first. The journal notes the row itself.
fn convolve(call: &mut Call, activation: fn(f32) -> f32) -> Data {
    let (x, taps, bias) = (call.inputs[0], call.inputs[1].floats(), call.inputs[2].floats());
    let hold = |latest: &mut [f32], row: &[f32], _: usize| {
        latest[..bias.len()].copy_from_slice(&row[..bias.len()]);
        latest.rotate_left(bias.len());
    };
    each_token(call, hold, |latest, row, token| {
        hold(latest, &x.row(row), token);
        let column = |(at, &bias): (usize, &f32)| {
            activation((at..taps.len()).step_by(x.width()).fold(bias, |sum, at| taps[at].mul_add(latest[at], sum)))
        };
        (bias.iter().enumerate().map(column).collect(), vec![x.row(row)])
    })
}

/// Each head keeps a matrix of keys by values. A token decays it, adds its key times an update, and reads it with its
/// query. `steps` and `step_bias` give a step through softplus, and the decay is e^(-|rate * step|).
const SCAN: Signature = Signature { output: ROWS, state: Some(7), recurs: true, check: heads_fit, ..Signature::PLAIN };

const fn scan_inputs(last: (&'static str, &'static [&'static str])) -> [(&'static str, &'static [&'static str]); 8] {
    [
        ("queries", &["rows", "key_width"]),
        ("keys", &["rows", "key_width"]),
        ("values", ROWS),
        ("steps", &["rows", "heads"]),
        ("step_bias", &["heads"]),
        ("rates", &["heads"]),
        last,
        ("state", &["heads", "key_size", "value_size"]),
    ]
}

fn heads_fit(operands: &Operands) -> Result<DType> {
    let (heads, key_heads) = (operands.size("heads")?, operands.ratio("key_width", "key_size")?);
    ensure!(operands.ratio("width", "value_size")? == heads, "the values do not have the state's {heads} heads");
    ensure!(heads % key_heads == 0, "{heads} value heads cannot share {key_heads} key heads");
    operands.floats(&Vec::from_iter(0..operands.types.len()))
}

/// The update moves what the key recalls towards the value, by the sigmoid of its strength. Queries and keys are
/// L2-normalised first. Value heads take key heads in turn if `tiled`; else neighbours share one.
pub static GATED_DELTA: Operation = Operation {
    signature: Signature {
        name: "gated_delta",
        inputs: &scan_inputs(("strengths", &["rows", "heads"])),
        attributes: &[("epsilon", AttributeKind::Float), ("tiled", AttributeKind::Flag)],
        ..SCAN
    },
    contracts: &[Contract::new("gated_delta.token_by_token.v1", gated_delta)],
    gradient: Gradient::Becomes(|tape, node| {
        let (size, (_, decays)) = (tape.state_shape[1], steps_and_decays(tape, node)?);
        // An L2 norm is an RMS norm over the root of the size.
        let mut normalised = |x: ValueId, factor: f64| {
            let weight = tape.filled(factor as f32, size);
            tape.with("rms_norm", &[x, weight], &[("epsilon", number(node, "epsilon") / size as f64)])
        };
        let queries = normalised(node.inputs[0], 1.0 / size as f64)?;
        let keys = normalised(node.inputs[1], 1.0 / (size as f64).sqrt())?;
        let (gains, skips) = (tape.op("sigmoid", &[node.inputs[6]])?, tape.filled(0.0, tape.state_shape[0]));
        packed_scan(tape, [queries, keys, node.inputs[2], gains, decays, skips], 1.0, number(node, "tiled"))
    }),
};

/// The update is the value times the step, and `skips` times the value joins the result.
pub static SELECTIVE_SCAN: Operation = Operation {
    signature: Signature { name: "selective_scan", inputs: &scan_inputs(("skips", &["heads"])), ..SCAN },
    contracts: &[Contract::new("selective_scan.token_by_token.v1", selective_scan)],
    gradient: Gradient::Becomes(|tape, node| {
        let (steps, decays) = steps_and_decays(tape, node)?;
        packed_scan(tape, [node.inputs[0], node.inputs[1], node.inputs[2], steps, decays, node.inputs[6]], 0.0, 0.0)
    }),
};

fn steps_and_decays(tape: &mut Tape, node: &Node) -> Result<(ValueId, ValueId)> {
    let biased = tape.op("add_bias", &node.inputs[3..5])?;
    let steps = tape.op("softplus", &[biased])?;
    Ok((steps, tape.op("scale_columns", &[steps, node.inputs[5]])?))
}

fn packed_scan(tape: &mut Tape, floats: [ValueId; 6], corrects: f64, tiled: f64) -> Result<Vec<ValueId>> {
    let attributes = [("key_size", tape.state_shape[1] as f64), ("corrects", corrects), ("tiled", tiled)];
    Ok(vec![tape.with("packed_scan", &[&floats[..], &[tape.positions]].concat(), &attributes)?])
}

/// One head at one token.
struct Head<'a> {
    row: usize,
    index: usize,
    query: Vec<f32>,
    key: Vec<f32>,
    value: &'a [f32],
    step: f32,
    decay: f32,
    matrix: &'a mut [f32],
    /// For the journal: the update, the key and the decay.
    entry: Vec<f32>,
}

impl Head<'_> {
    /// The matrix times a key or a query: a chain of fused multiply-adds for each value.
    fn recall(&self, by: &[f32]) -> Vec<f32> {
        let mut sums = vec![0.0; self.value.len()];
        for (line, factor) in self.matrix.chunks(sums.len()).zip(by) {
            math::add_scaled(&mut sums, *factor, line);
        }
        sums
    }

    fn update_and_read(&mut self, update: &[f32]) -> Vec<f32> {
        self.entry = [update, &self.key, &[self.decay]].concat();
        apply(self.matrix, &self.entry, update.len());
        self.recall(&self.query)
    }
}

fn apply(matrix: &mut [f32], entry: &[f32], value_size: usize) {
    let (update, rest) = entry.split_at(value_size);
    let decay = rest[matrix.len() / value_size];
    for (line, key) in matrix.chunks_mut(value_size).zip(rest) {
        line.iter_mut().zip(update).for_each(|(held, update)| *held = key.mul_add(*update, *held * decay));
    }
}

/// After every 16th token, what has decayed below 2^-100 becomes zero, since subnormals are slow.
fn flush_after(token: usize, state: &mut [f32]) {
    state.iter_mut().filter(|_| token % 16 == 15).for_each(|held| *held = math::flushed(*held));
}

fn scan(call: &mut Call, tiled: bool, advance: impl Fn(&mut Head) -> Vec<f32>) -> Data {
    let [queries, keys, values, steps, step_bias, rates, _, state] = call.inputs[..] else {
        panic!("a scan has 8 operands")
    };
    let [heads, key_size, value_size] = state.shape[..] else { panic!("its state has 3 dimensions") };
    let key_heads = keys.width() / key_size;
    let replay = |matrix: &mut [f32], entry: &[f32], token: usize| {
        apply(matrix, entry, value_size);
        flush_after(token, matrix);
    };
    each_token(call, replay, |state, row, token| {
        let mut y = Vec::new();
        let mut entries = Vec::new();
        for (index, matrix) in state.chunks_mut(key_size * value_size).enumerate() {
            let key_head = if tiled { index % key_heads } else { index / (heads / key_heads) };
            let [query, key] =
                [queries, keys].map(|all| all.floats()[(row * key_heads + key_head) * key_size..][..key_size].to_vec());
            let value = &values.floats()[(row * heads + index) * value_size..][..value_size];
            let step = math::softplus(steps.floats()[row * heads + index] + step_bias.floats()[index]);
            let decay = math::exp(-(rates.floats()[index] * step).abs());
            let mut head = Head { row, index, query, key, value, step, decay, matrix, entry: Vec::new() };
            y.extend(advance(&mut head));
            entries.push(head.entry);
        }
        flush_after(token, state);
        (y, entries)
    })
}

fn gated_delta(call: &mut Call) -> Data {
    let (strengths, epsilon) = (call.inputs[6], call.float("epsilon"));
    let normalise = |x: &mut [f32], times: f32| {
        let factor = times / (math::row_sum(x, |sum, value| value.mul_add(value, sum)) + epsilon).sqrt();
        x.iter_mut().for_each(|value| *value *= factor);
    };
    scan(call, call.flag("tiled"), |head| {
        normalise(&mut head.query, 1.0 / (head.key.len() as f32).sqrt());
        normalise(&mut head.key, 1.0);
        let strength = math::sigmoid(strengths.floats()[head.row * strengths.width() + head.index]);
        let recalled = head.recall(&head.key).into_iter().zip(head.value);
        let update: Vec<f32> =
            recalled.map(|(recalled, value)| recalled.mul_add(-head.decay, *value) * strength).collect();
        head.update_and_read(&update)
    })
}

fn selective_scan(call: &mut Call) -> Data {
    let skips = call.inputs[6].floats();
    scan(call, false, |head| {
        let update: Vec<f32> = head.value.iter().map(|value| value * head.step).collect();
        let read = head.update_and_read(&update).into_iter().zip(head.value);
        read.map(|(read, value)| value.mul_add(skips[head.index], read)).collect()
    })
}
