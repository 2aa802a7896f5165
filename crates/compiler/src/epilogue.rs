//! Epilogues: calls that need no barrier before them, because whichever thread writes the last operand of some columns
//! goes on to compute those. `runtime/epilogue.c` runs them.

use std::{collections::BTreeSet, ops::Range};

use anyhow::{Result, ensure};
use kerncast_ir::{Dim, Graph, Storage, ValueId};
use kerncast_registry::{Cut, schema::Access};

use crate::Step;

/// One thread does a part for all rows. With more rows than this, a barrier costs less.
const MOST_ROWS: usize = 16;
/// Likewise for the columns of operands that one part waits for.
const MOST_AWAITED: usize = 32 * 1024;
/// A smaller part would not repay its counter.
const FEWEST_COLUMNS: usize = 128;
/// A row that is one part only for being this short is not worth a barrier.
const SHORT_ROW: usize = 256;

/// The rows and columns that a call's partition cuts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub rows: Dim,
    pub width: usize,
}

#[derive(Clone, Debug)]
pub struct Epilogue {
    /// The steps of its epoch that write its operands.
    pub producers: Vec<usize>,
    pub grid: Grid,
    /// How many columns are run at once. The last part may have fewer.
    pub part: usize,
    /// The results of all its producers, side by side.
    pub awaited: Grid,
    /// Each part has a counter, from this one on.
    pub first_counter: usize,
    /// In a step of several rows it has a barrier after all, and then each row has an owner.
    pub by_rows: bool,
}

impl Epilogue {
    pub fn counters(&self) -> Range<usize> {
        self.first_counter..self.first_counter + self.grid.width.div_ceil(self.part)
    }

    fn is_whole(&self) -> bool {
        self.part == self.grid.width
    }
}

fn grid_of(graph: &Graph, value: ValueId) -> Grid {
    let ty = &graph.values[value.0].ty;
    Grid { rows: ty.shape[0], width: ty.width() }
}

impl Step {
    fn cut(&self) -> Option<Cut> {
        self.choice.provider().partition().map(|partition| partition.by)
    }

    fn is_along(&self, port: &str) -> bool {
        self.choice.provider().partition().is_some_and(|partition| partition.along.iter().any(|name| name == port))
    }

    fn results(&self, graph: &Graph) -> impl Iterator<Item = ValueId> {
        let written = self.ports(Access::Write).map(|(_, value)| value);
        written.filter(|value| graph.values[value.0].storage == Storage::Activation)
    }

    /// That of its results, which must agree; or, if it only writes state, of the operands that it cuts.
    pub fn grid(&self, graph: &Graph) -> Option<Grid> {
        let mut values: Vec<ValueId> = self.results(graph).collect();
        if values.is_empty() {
            values.extend(self.ports(Access::Read).filter(|(port, _)| self.is_along(port)).map(|(_, value)| value));
        }
        let grid = grid_of(graph, *values.first()?);
        values.iter().all(|&value| grid_of(graph, value) == grid).then_some(grid)
    }

    /// Whether the runtime learns what each thread has written of a value.
    fn reports(&self, graph: &Graph, value: ValueId) -> bool {
        let is_counted = self.epilogue.is_some() || self.cut().is_some_and(|cut| cut != Cut::Columns);
        is_counted && self.grid(graph).is_some() && self.results(graph).any(|result| result == value)
    }

    /// Whether it may wait for operands of so many `rows`.
    fn may_await(&self, rows: Dim, own: Grid) -> bool {
        rows == own.rows || self.cut() == Some(Cut::Columns)
    }

    /// At multiples of what its columns may be cut, if at all.
    fn unit(&self, graph: &Graph, bounds: &[usize]) -> Option<usize> {
        let partition = self.choice.provider().partition().filter(|partition| partition.by.cuts_columns())?;
        let Some(formula) = &partition.unit else { return Some(1) };
        formula.evaluate(&|name| self.choice.size(graph, name, bounds)).ok().filter(|&unit| unit > 0)
    }
}

/// An operand that an earlier step of the same epoch writes.
pub(crate) struct FreshOperand<'a> {
    pub port: &'a str,
    pub value: ValueId,
    pub producer: usize,
}

fn epilogues_in(steps: &[Step], epoch: usize) -> impl Iterator<Item = &Epilogue> {
    steps.iter().rev().take_while(move |step| step.epoch == epoch).filter_map(|step| step.epilogue.as_ref())
}

/// How `step` can run in the last epoch of the `earlier` steps, if it can.
pub(crate) fn attach(
    graph: &Graph,
    bounds: &[usize],
    earlier: &[Step],
    step: &Step,
    operands: &[FreshOperand],
) -> Option<Epilogue> {
    step.cut().filter(|&cut| cut != Cut::Tiles)?;
    let grid = step.grid(graph).filter(|grid| grid.rows.at(bounds) <= MOST_ROWS)?;
    let previous = epilogues_in(earlier, step.epoch).next();
    let rows = grid_of(graph, operands[0].value).rows;
    let is_counted = |operand: &FreshOperand| {
        earlier[operand.producer].reports(graph, operand.value) && grid_of(graph, operand.value).rows == rows
    };
    if !operands.iter().all(is_counted) || !step.may_await(rows, grid) || rows.at(bounds) > MOST_ROWS {
        return None;
    }

    let is_cut_alike = |operand: &FreshOperand| {
        step.is_along(operand.port) && grid_of(graph, operand.value).width.is_multiple_of(grid.width)
    };
    let unit = step.unit(graph, bounds).filter(|_| operands.iter().all(is_cut_alike));
    let part = unit.map_or(grid.width, |unit| FEWEST_COLUMNS.next_multiple_of(unit).min(grid.width));
    let producers: BTreeSet<usize> = operands.iter().map(|operand| operand.producer).collect();
    let awaited: usize = producers.iter().filter_map(|&at| earlier[at].grid(graph)).map(|grid| grid.width).sum();
    (awaited * part / grid.width <= MOST_AWAITED).then(|| Epilogue {
        producers: producers.into_iter().collect(),
        grid,
        part,
        awaited: Grid { rows, width: awaited },
        first_counter: previous.map_or(0, |previous| previous.counters().end),
        by_rows: false,
    })
}

/// Marks the epilogues that take whole rows, with all that wait for those, where each of them can take a row alone.
pub(crate) fn share_rows(steps: &mut [Step]) {
    let mut can_share: Vec<bool> = steps.iter().map(|step| step.cut().is_some_and(Cut::cuts_rows)).collect();
    for (index, step) in steps.iter().enumerate().rev() {
        for &producer in step.epilogue.iter().flat_map(|epilogue| &epilogue.producers) {
            can_share[producer] &= can_share[index];
        }
    }
    for (index, can_share) in can_share.into_iter().enumerate() {
        let (earlier, later) = steps.split_at_mut(index);
        let takes_rows = later[0].cut() == Some(Cut::Rows);
        let Some(epilogue) = &mut later[0].epilogue else { continue };
        let waits = epilogue.producers.iter().any(|&producer| earlier[producer].is_by_rows());
        let is_long = epilogue.is_whole() && (takes_rows || epilogue.part > SHORT_ROW);
        epilogue.by_rows = can_share && (waits || is_long);
    }
}

/// Checks that the runtime will run each part of the last step once, and not before its `operands` are written.
pub(crate) fn verify(graph: &Graph, bounds: &[usize], steps: &[Step], operands: &[FreshOperand]) -> Result<()> {
    let (step, earlier) = steps.split_last().expect("there is a step to check");
    let id = step.choice.provider().id();
    let Some(epilogue) = &step.epilogue else {
        ensure!(operands.is_empty(), "{id} reads {} too early", operands[0].port);
        return Ok(());
    };
    let Epilogue { grid, part, awaited, by_rows, .. } = *epilogue;
    let takes_blocks = step.cut().is_some_and(|cut| cut != Cut::Tiles);
    ensure!(takes_blocks && step.grid(graph) == Some(grid), "{id} cannot be this epilogue");
    let cuts_units = step.unit(graph, bounds).is_some_and(|unit| part.is_multiple_of(unit));
    ensure!(epilogue.is_whole() || (cuts_units && (1..grid.width).contains(&part)), "{id} cannot be cut at {part}");
    ensure!(!by_rows || step.cut().is_some_and(Cut::cuts_rows), "{id} cannot take a row alone");
    ensure!(step.may_await(awaited.rows, grid), "{id} waits for other rows than its own");
    for other in epilogues_in(earlier, step.epoch) {
        ensure!(other.counters().end <= epilogue.first_counter, "{id} shares a counter");
    }

    for &FreshOperand { port, value, producer } in operands {
        let Grid { rows, width } = grid_of(graph, value);
        ensure!(epilogue.producers.contains(&producer), "{id} does not wait for {port}");
        ensure!(earlier[producer].reports(graph, value) && rows == awaited.rows, "nothing counts {port} for {id}");
        ensure!(by_rows || !earlier[producer].is_by_rows(), "{id} would miss the rows of {port}");
        let is_cut_alike = step.is_along(port) && width.is_multiple_of(grid.width);
        ensure!(epilogue.is_whole() || is_cut_alike, "a part of {id} needs more of {port} than it waits for");
    }
    let mut counted = 0;
    for producer in &epilogue.producers {
        let operand = operands.iter().find(|operand| operand.producer == *producer);
        ensure!(operand.is_some(), "{id} waits for a call that it does not read in this epoch");
        counted += operand.map_or(0, |operand| grid_of(graph, operand.value).width);
    }
    let is_distinct = epilogue.producers.is_sorted_by(|a, b| a < b);
    ensure!(is_distinct && counted > 0 && counted == awaited.width, "the counters of {id} would not fill");
    Ok(())
}
