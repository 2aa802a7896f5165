//! The pool's schedule on modelled threads: `runtime/replay/replay.c`.

use anyhow::{Context, Result, ensure};

use crate::recording::{Part, TileLoop};

/// What `runtime/schedule.h` takes.
const MAX_THREADS: usize = 1024;

/// One socket, with dies of 8 cores.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ModelledMachine {
    pub threads: usize,
    pub bytes_a_second: f64,
    /// To move a cache line within a die.
    pub near_seconds: f64,
    /// To move one between dies, or from memory.
    pub far_seconds: f64,
}

#[repr(C)]
struct RawLoop {
    tile_seconds: *const f64,
    tiles: usize,
    entry_seconds: f64,
    setup_seconds: f64,
    bytes_a_second: f64,
    ends_at_barrier: bool,
    feeds: *const RawList,
    read_ahead: usize,
}

#[repr(C)]
struct RawList {
    items: *const usize,
    count: usize,
}

impl RawList {
    fn of(items: &[usize]) -> Self {
        Self { items: items.as_ptr(), count: items.len() }
    }
}

#[repr(C)]
struct RawPart {
    seconds: f64,
    bytes: f64,
    inputs: usize,
    feeds: RawList,
}

fn raw_parts(loops: &[TileLoop]) -> Result<Vec<RawPart>> {
    let parts = loops.iter().flat_map(|each| &each.parts);
    let raw =
        |part: &Part| RawPart { seconds: part.seconds, bytes: part.bytes, inputs: 0, feeds: RawList::of(&part.feeds) };
    let mut raw: Vec<RawPart> = parts.clone().map(raw).collect();
    let feeds = loops.iter().flat_map(|each| &each.feeds).chain(parts.map(|part| &part.feeds));
    for &fed in feeds.flatten() {
        raw.get_mut(fed).context("a replay lacks a part that is fed")?.inputs += 1;
    }
    Ok(raw)
}

unsafe extern "C" {
    fn kc_replay(
        machine: &ModelledMachine,
        loops: *const RawLoop,
        loop_count: usize,
        parts: *const RawPart,
        part_count: usize,
        ends: *mut f64,
    ) -> bool;
}

impl ModelledMachine {
    /// The seconds of each stage, which is the loops up to a barrier.
    pub fn replay(&self, loops: &[TileLoop]) -> Result<Vec<f64>> {
        ensure!((1..=MAX_THREADS).contains(&self.threads), "a modelled machine has 1 to {MAX_THREADS} threads");
        let parts = raw_parts(loops)?;
        let feeds_of = |each: &TileLoop| -> Vec<RawList> {
            (0..each.tile_seconds.len())
                .map(|tile| RawList::of(each.feeds.get(tile).map_or(&[], Vec::as_slice)))
                .collect()
        };
        let feeds: Vec<Vec<RawList>> = loops.iter().map(feeds_of).collect();
        let raw = loops.iter().zip(&feeds).map(|(each, feeds)| RawLoop {
            feeds: feeds.as_ptr(),
            read_ahead: each.read_ahead.unwrap_or(usize::MAX),
            tile_seconds: each.tile_seconds.as_ptr(),
            tiles: each.tile_seconds.len(),
            entry_seconds: each.entry_seconds,
            setup_seconds: each.setup_seconds,
            bytes_a_second: if each.bytes > 0.0 { each.bytes / each.tile_seconds.iter().sum::<f64>() } else { 0.0 },
            ends_at_barrier: each.ends_at_barrier,
        });
        let raw: Vec<RawLoop> = raw.collect();
        let mut ends = vec![0.0; loops.len()];
        // SAFETY: the types are those of the C, each list has the length that goes with it, and the threads fit.
        let has_memory =
            unsafe { kc_replay(self, raw.as_ptr(), raw.len(), parts.as_ptr(), parts.len(), ends.as_mut_ptr()) };
        ensure!(has_memory, "out of memory for the replay");
        let ends = loops.iter().zip(ends).filter(|(each, _)| each.ends_at_barrier);
        let stages = ends.scan(0.0, |latest: &mut f64, (_, end)| {
            let start = *latest;
            *latest = start.max(end);
            Some(*latest - start)
        });
        Ok(stages.collect())
    }
}
