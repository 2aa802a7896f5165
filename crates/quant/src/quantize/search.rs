//! Finds each run's best grid, as if a step and a floor could be any number.
//!
//! The error is a jagged function of the grid, with a dip wherever many values happen to lie near levels. So the
//! search starts from several grids, gives each value its nearest level, and moves each grid to the least-squares fit
//! of those levels. A start is described by how far inside the outermost levels it puts the run's extremes.

use super::{
    lanes::Lanes,
    levels::Levels,
    tile::{Best, Grid, Moments, Tile},
};
use crate::Scheme;

pub fn search(tile: &Tile, scheme: &Scheme, levels: &impl Levels) -> Grid {
    if scheme.has_minimum { with_floor(tile, scheme, levels) } else { through_zero(tile, scheme, levels) }
}

/// `count` even steps from `first` to `last` levels; a negative inset clips the extreme.
fn insets(first: f32, last: f32, count: usize) -> impl Iterator<Item = f32> {
    (0..count).map(move |index| first + (last - first) * index as f32 / (count - 1) as f32)
}

fn through_zero(tile: &Tile, scheme: &Scheme, levels: &impl Levels) -> Grid {
    let (low, high) = levels.ends();
    let extreme = (tile.lowest + tile.highest).if_below(0.0, tile.lowest, tile.highest);
    let start = |level: f32| Grid { step: extreme / level, floor: Lanes::ZERO };
    let mut best = Best::new(start(low));
    let fit = |best: &mut Best, grid: Grid| {
        let Moments { level_squared, product, .. } = tile.moments(levels, grid);
        let step = product / level_squared;
        best.offer(Grid { step, floor: Lanes::ZERO }, Lanes::ZERO - step * product);
    };
    // The finer the levels, the less it costs to leave some unused.
    let deepest = ((1 << scheme.code_bits) as f32).sqrt() * 0.7 - 1.0;
    for inset in insets(-0.6, deepest, 2 * scheme.code_bits + 2) {
        fit(&mut best, start(low + inset * levels.spacing()));
        // Even levels are their own mirror image, so the other sign would find nothing new.
        if scheme.codebook.is_some() {
            fit(&mut best, start(high - inset * levels.spacing()));
        }
    }
    let found = best.grid;
    fit(&mut best, found);
    best.grid
}

fn with_floor(tile: &Tile, scheme: &Scheme, levels: &impl Levels) -> Grid {
    let (_, high) = levels.ends();
    // Runs that share a block's floor have unsigned minimums, so their grids cannot begin above zero.
    let least_floor = if scheme.scale_bits > 0 { 0.0 } else { f32::NEG_INFINITY };
    let bottom = tile.lowest.min(-least_floor);
    let start = |lower: f32, upper: f32| {
        let step = (tile.highest - bottom) / (high - lower - upper);
        Grid { step, floor: step * lower - bottom }
    };
    let mut best = Best::new(start(0.0, 0.0));
    let fit = |best: &mut Best, grid: Grid| {
        let Moments { level, level_squared, product } = tile.moments(levels, grid);
        let mean_level = level / tile.total_weight;
        // Where all the levels are equal, the variance is rounding noise and the step is best left alone.
        let variance = level_squared - mean_level * level;
        let free_step = (tile.total_weight * 1e-3).if_below(variance, product / variance, grid.step);
        let free_floor = free_step * mean_level - tile.centre;
        let step_from_zero = (product + tile.centre * level) / level_squared;
        let step = free_floor.if_below(least_floor, step_from_zero, free_step);
        let floor = free_floor.max(least_floor);
        let shift = floor - (step * mean_level - tile.centre);
        best.offer(Grid { step, floor }, step * (step * variance - product * 2.0) + tile.total_weight * shift * shift);
    };
    let deepest = ((1 << scheme.code_bits) as f32).sqrt() * 0.3 - 0.5;
    let choices = || insets(-0.45, deepest, scheme.code_bits.max(4));
    for lower in choices() {
        for upper in choices() {
            fit(&mut best, start(lower, upper));
        }
    }
    let found = best.grid;
    fit(&mut best, found);
    best.grid
}
