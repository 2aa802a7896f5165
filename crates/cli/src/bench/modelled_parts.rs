//! Cuts the epilogues of a recording into parts, and says which tiles each waits for.

use std::{collections::BTreeSet, ops::Range};

use kerncast_compiler::{Epilogue, Plan};
use kerncast_engine::{Part, TileLoop};
use kerncast_ir::Graph;

/// An epilogue that ran, with the number of its first part.
struct Waiting<'a> {
    step: usize,
    epilogue: &'a Epilogue,
    seconds: f64,
    first_part: usize,
}

/// The parts that wait for some columns of a step's result.
fn fed_by(waiting: &[Waiting], step: usize, columns: Range<usize>) -> Vec<usize> {
    let mut parts = BTreeSet::new();
    for Waiting { epilogue, first_part, .. } in waiting.iter().filter(|each| each.epilogue.producers.contains(&step)) {
        parts.extend(columns.clone().map(|column| first_part + column % epilogue.grid.width / epilogue.part));
    }
    parts.into_iter().collect()
}

/// `stage` runs up to a barrier, and `steps` has the step of each of its loops. The tiles of a call are taken to write
/// equal runs of columns in order, and the parts of an epilogue to take equal time.
pub fn add_parts(graph: &Graph, plan: &Plan, stage: &mut [TileLoop], steps: &[usize], next_part: &mut usize) {
    let ran: Vec<(usize, f64)> = stage.iter().flat_map(|tiles| tiles.epilogues.clone()).collect();
    let mut waiting = Vec::new();
    for step in BTreeSet::from_iter(ran.iter().map(|(step, _)| *step)) {
        let epilogue = plan.steps[step].epilogue.as_ref().expect("it ran as one");
        let seconds = ran.iter().filter(|(other, _)| *other == step).map(|(_, seconds)| seconds).sum();
        waiting.push(Waiting { step, epilogue, seconds, first_part: *next_part });
        *next_part += epilogue.counters().len();
    }
    for Waiting { step, epilogue, seconds, .. } in &waiting {
        let width = epilogue.grid.width;
        for first in (0..width).step_by(epilogue.part) {
            let columns = first..width.min(first + epilogue.part);
            let share = columns.len() as f64 / width as f64;
            let bytes = (epilogue.awaited.width * size_of::<f32>()) as f64 * share;
            let feeds = fed_by(&waiting, *step, columns);
            stage[0].parts.push(Part { seconds: seconds * share, bytes, feeds });
        }
    }
    for at in 0..stage.len() {
        let tiles_among = |loops: Range<usize>| -> usize {
            loops.filter(|&other| steps[other] == steps[at]).map(|other| stage[other].tile_seconds.len()).sum()
        };
        let width = plan.steps[steps[at]].grid(graph).map_or(0, |grid| grid.width);
        let all = tiles_among(0..stage.len());
        let own = tiles_among(0..at)..tiles_among(0..at + 1);
        let feeds = own.map(|tile| fed_by(&waiting, steps[at], width * tile / all..width * (tile + 1) / all));
        stage[at].feeds = feeds.collect();
    }
}
