//! Compares snapshots in the order that their checkpoints are computed.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
};

use anyhow::{Result, ensure};
use kerncast_compiler::Lowered;
use serde::Serialize;

use super::{Rows, Snapshot, WITH_OWN_ROWS, checkpoint_names, has_own_rows};

const PARTS: [&str; 5] = ["", ".codes", ".steps", ".keys", ".values"];

#[derive(Serialize)]
pub struct Comparison {
    pub against: String,
    /// How far an element may be off, as a share of the largest magnitude in its row. At 0, every bit counts.
    pub tolerance: f32,
    pub tokens: usize,
    /// In the earliest step that has one. Everything captured before it agrees.
    pub first_difference: Option<Difference>,
    pub checkpoints: Vec<Distance>,
    /// What the other side has and this one does not: inside a fusion, or not in the circuit.
    pub not_compared: BTreeSet<String>,
    #[serde(skip)]
    index: HashMap<String, usize>,
}

/// The largest over all of a checkpoint's elements.
#[derive(Serialize)]
pub struct Distance {
    pub checkpoint: String,
    pub ulps: u64,
    pub relative_error: f32,
}

#[derive(Serialize)]
pub struct Difference {
    pub checkpoint: String,
    pub section: String,
    pub operation: &'static str,
    /// The circuit's file and line.
    pub line: String,
    pub phase: String,
    pub provider: String,
    pub map: String,
    pub token: usize,
    /// In an encoder the patch or frame, and in training the row of the result; `token` is then the first of the step.
    pub row: Option<usize>,
    pub element: usize,
    pub ours: f32,
    pub theirs: f32,
    pub ulps: u64,
}

/// How many FP32 values apart two are. The two zeros are neighbours, and all NaNs are one.
fn ulps(a: f32, b: f32) -> u64 {
    let rank = |x: f32| if x.is_sign_negative() { -1 - i64::from(x.abs().to_bits()) } else { i64::from(x.to_bits()) };
    if a.is_nan() && b.is_nan() { 0 } else { rank(a).abs_diff(rank(b)) }
}

impl Comparison {
    pub fn new(against: String, tolerance: f32) -> Self {
        let (checkpoints, not_compared, index) = Default::default();
        Self { against, tolerance, tokens: 0, first_difference: None, checkpoints, not_compared, index }
    }

    /// Takes in the next step, of `rows` tokens.
    pub fn add(&mut self, lowered: &Lowered, rows: usize, ours: &Snapshot, theirs: &Snapshot) -> Result<()> {
        self.not_compared.extend(theirs.keys().filter(|name| !ours.contains_key(*name)).cloned());
        let dims = [rows, rows];
        let entries = WITH_OWN_ROWS.map(|entry| (entry, &[][..])).into_iter();
        let entries = entries.chain([("embed", &dims[..1]), ("forward", &dims)]);
        for (entry, dims) in entries.filter(|(entry, _)| lowered.model.entry(entry).is_some()) {
            let plan = &lowered.plans[lowered.tightest_plan(entry, dims)?];
            let graph = lowered.graph(plan);
            for (index, (node, name)) in graph.nodes.iter().zip(checkpoint_names(graph)).enumerate() {
                for checkpoint in PARTS.map(|part| format!("{name}{part}")) {
                    let (Some(ours), Some(theirs)) = (ours.get(&checkpoint), theirs.get(&checkpoint)) else { continue };
                    let first = self.measure(&checkpoint, ours, theirs)?;
                    let (Some(at), None) = (first, &self.first_difference) else { continue };
                    let step = plan.steps.iter().find(|step| step.choice.nodes().contains(&index));
                    let provider = step.expect("every node is computed").choice.provider();
                    self.first_difference = Some(Difference {
                        row: has_own_rows(&checkpoint).then_some(at / ours.width),
                        token: self.tokens + if has_own_rows(&checkpoint) { 0 } else { at / ours.width },
                        checkpoint,
                        section: node.section.clone(),
                        operation: node.signature.name,
                        line: node.span.to_string(),
                        phase: graph.phases[plan.phase].name.clone(),
                        provider: provider.id().into(),
                        map: provider.document.origin.clone(),
                        element: at % ours.width,
                        ours: ours.values[at],
                        theirs: theirs.values[at],
                        ulps: ulps(ours.values[at], theirs.values[at]),
                    });
                }
            }
        }
        self.tokens += rows;
        Ok(())
    }

    /// Updates a checkpoint's distance, and gives its first element beyond the tolerance.
    fn measure(&mut self, checkpoint: &str, ours: &Rows, theirs: &Rows) -> Result<Option<usize>> {
        let (width, against) = (ours.width, &self.against);
        ensure!(width == theirs.width, "{checkpoint} has rows of {width}, and of {} in {against}", theirs.width);
        ensure!(
            !has_own_rows(checkpoint) || ours.values.len() == theirs.values.len(),
            "{checkpoint} has fewer rows in {against}"
        );
        let index = *self.index.entry(checkpoint.to_owned()).or_insert_with(|| {
            self.checkpoints.push(Distance { checkpoint: checkpoint.to_owned(), ulps: 0, relative_error: 0.0 });
            self.checkpoints.len() - 1
        });
        let (distance, mut first) = (&mut self.checkpoints[index], None);
        for (row, (ours, theirs)) in ours.values.chunks(width).zip(theirs.values.chunks(width)).enumerate() {
            let largest = theirs.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
            for (at, (&ours, &theirs)) in ours.iter().zip(theirs).enumerate().filter(|(_, (a, b))| ulps(**a, **b) > 0) {
                let error = ((ours - theirs).abs() / largest).min(f32::MAX); // also where it is NaN
                distance.ulps = distance.ulps.max(ulps(ours, theirs));
                distance.relative_error = distance.relative_error.max(error);
                first = first.or((self.tolerance == 0.0 || error > self.tolerance).then_some(row * width + at));
            }
        }
        Ok(first)
    }
}

/// The alternate form begins with a table of every checkpoint.
impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { against, tolerance, tokens, checkpoints, not_compared, .. } = self;
        if out.alternate() {
            writeln!(out, "{:40}{:>12}{:>16}", "checkpoint", "ULPs", "relative error")?;
            for Distance { checkpoint, ulps, relative_error } in checkpoints {
                writeln!(out, "{checkpoint:40}{ulps:12}{relative_error:16.1e}")?;
            }
            not_compared
                .iter()
                .try_for_each(|name| writeln!(out, "{:40}{:>28}", name.escape_debug(), "not captured"))?;
            writeln!(out)?;
        }
        let Some(difference) = &self.first_difference else {
            let closeness = if *tolerance == 0.0 { "in every bit".into() } else { format!("within {tolerance}") };
            let count = checkpoints.len();
            return write!(out, "All {count} checkpoints agree with {against} {closeness}, over {tokens} tokens.");
        };
        let Difference {
            checkpoint, operation, line, phase, provider, map, token, element, ours, theirs, ulps, ..
        } = difference;
        writeln!(out, "First difference: {checkpoint}, from {operation} at {line}")?;
        writeln!(out, "  computed in {phase} by {provider} ({map})")?;
        let place =
            difference.row.map_or(format!("token {token}"), |row| format!("row {row} of the step from token {token}"));
        writeln!(out, "  {place}, element {element}: {ulps} ULP apart")?;
        writeln!(out, "  {:#010x} = {ours:?} here", ours.to_bits())?;
        write!(out, "  {:#010x} = {theirs:?} in {against}", theirs.to_bits())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ulps_count_across_zero() {
        let least = f32::from_bits(1);
        let pairs = [(1.0, 1.0), (1.0, 1f32.next_down()), (0.0, -0.0), (least, -least), (f32::NAN, -f32::NAN)];
        assert_eq!(pairs.map(|(a, b)| super::ulps(a, b)), [0, 1, 1, 3, 0]);
    }
}
