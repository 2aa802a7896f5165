//! Operations that pass values among ranks. They change no bit.

use anyhow::{Result, ensure};
use kerncast_ir::{AttributeKind, DType, Operands, Signature};

use crate::{Call, Contract, Data, Gradient, Operation, Tensor};

/// The other ranks, as one of them sees them.
pub trait Peers {
    /// Takes the `units` that this rank holds of a channel's value, and gives those that it is to have. Each unit is
    /// like the `sample`, with that shape.
    fn exchange(&self, channel: usize, units: &mut [Option<Data>], sample: &Tensor);
}

const CHANNEL: (&str, AttributeKind) = ("channel", AttributeKind::Offset);
const ROWS: &[&str] = &["rows", "width"];

/// A row of the result has `runs` equal runs, each of `units` equal units. A row of `x` has the `own` units from `first`
/// on of each run, and other ranks have the rest.
pub static ALL_GATHER: Operation = Operation {
    signature: Signature {
        name: "all_gather",
        inputs: &[("x", ROWS)],
        attributes: &[
            CHANNEL,
            ("runs", AttributeKind::Size),
            ("units", AttributeKind::Size),
            ("first", AttributeKind::Offset),
            ("own", AttributeKind::Size),
        ],
        output: &["rows", "result"],
        result: Some(|operands| Ok(operands.ratio("width", "own")? * operands.size("units")?)),
        check: units_fit,
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("all_gather.exact.v1", all_gather)],
    gradient: Gradient::Missing,
};

/// Gives `x` to the rank that receives this channel. The result is `x`.
pub static SEND: Operation = Operation {
    signature: Signature {
        name: "send",
        inputs: &[("x", ROWS)],
        attributes: &[CHANNEL],
        output: ROWS,
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("send.exact.v1", |call| {
        let x = call.inputs[0];
        exchange(call, &mut [Some(x.data.clone())], x);
        x.data.clone()
    })],
    gradient: Gradient::Missing,
};

/// What another rank sends on this channel. It has a row for each element of `like`, whose values do not count.
pub static RECEIVE: Operation = Operation {
    signature: Signature {
        name: "receive",
        inputs: &[("like", &["rows"])],
        attributes: &[CHANNEL, ("count", AttributeKind::Size)],
        output: &["rows", "count"],
        check: |_| Ok(DType::F32),
        ..Signature::PLAIN
    },
    contracts: &[Contract::new("receive.exact.v1", |call| {
        let zeros = Data::Floats(vec![0.0; call.shape.iter().product()]);
        let mut units = [None];
        exchange(call, &mut units, &Tensor { shape: call.shape.into(), data: zeros });
        units[0].take().expect("the peers give it")
    })],
    gradient: Gradient::Missing,
};

fn units_fit(operands: &Operands) -> Result<DType> {
    let dtype = operands.types[0].dtype;
    let runs = operands.size("runs")?;
    let across_runs = operands.ratio("width", "own")?;
    ensure!(across_runs % runs == 0, "a row does not hold that many units of {runs} runs");
    ensure!(operands.size("first")? + operands.size("own")? <= operands.size("units")?, "its own units reach past all");
    match dtype {
        DType::Q8x32 | DType::Q8x256 => {
            ensure!(runs == 1 && across_runs % DType::RECORD_LEN == 0, "a unit of {dtype} is whole records of one run");
            Ok(dtype)
        }
        _ => operands.floats(&[0]),
    }
}

fn exchange(call: &Call, units: &mut [Option<Data>], sample: &Tensor) {
    call.peers.expect("only a rank has collectives").exchange(call.size("channel"), units, sample);
}

/// The pieces of `length` elements that the `places` name, each in one of the `parts`.
fn pieces(parts: &[&Data], length: usize, places: impl Iterator<Item = (usize, usize)>) -> Data {
    let mut all = match parts[0] {
        Data::Codes { block, .. } => Data::Codes { block: *block, codes: Vec::new(), steps: Vec::new() },
        _ => Data::Floats(Vec::new()),
    };
    for (part, index) in places {
        match (&mut all, parts[part]) {
            (Data::Floats(all), Data::Floats(floats)) => all.extend(&floats[index * length..][..length]),
            (Data::Codes { codes: all_codes, steps: all_steps, .. }, Data::Codes { block, codes, steps }) => {
                all_codes.extend(&codes[index * length..][..length]);
                all_steps.extend(&steps[index * length / block..][..length / block]);
            }
            _ => unreachable!("all units are of one kind"),
        }
    }
    all
}

fn all_gather(call: &mut Call) -> Data {
    let x = call.inputs[0];
    let [runs, count, first, own] = ["runs", "units", "first", "own"].map(|name| call.size(name));
    let length = x.width() / runs / own;
    let lines = 0..x.shape[0] * runs;
    let own_unit = |unit: usize| pieces(&[&x.data], length, lines.clone().map(|line| (0, line * own + unit)));
    let mut units = vec![None; count];
    (0..own).for_each(|unit| units[first + unit] = Some(own_unit(unit)));
    exchange(call, &mut units, &Tensor { shape: vec![x.shape[0], runs * length], data: own_unit(0) });
    let units = Vec::from_iter(units.iter().map(|unit| unit.as_ref().expect("the peers give it")));
    pieces(&units, length, lines.flat_map(|line| (0..count).map(move |unit| (unit, line))))
}
