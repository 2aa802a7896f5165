//! Eight runs side by side, one in each lane, and the passes that measure a grid against them.

use super::{
    lanes::{LANES, Lanes},
    levels::Levels,
};

const LONGEST_RUN: usize = 32;

/// The values that a run can take: `step * level - floor`.
#[derive(Clone, Copy, Default)]
pub struct Grid {
    pub step: Lanes,
    pub floor: Lanes,
}

/// The grid with the least error so far in each lane; the earliest wins a tie.
pub struct Best {
    pub grid: Grid,
    error: Lanes,
}

impl Best {
    /// `grid` stays in the lanes that are never offered a finite error.
    pub fn new(grid: Grid) -> Self {
        Self { grid, error: f32::INFINITY.into() }
    }

    #[inline(always)]
    pub fn offer(&mut self, grid: Grid, error: Lanes) {
        self.grid.step = error.if_below(self.error, grid.step, self.grid.step);
        self.grid.floor = error.if_below(self.error, grid.floor, self.grid.floor);
        self.error = error.min(self.error);
    }
}

/// Weighted sums over a run, once each value has its level.
pub struct Moments {
    pub level: Lanes,
    pub level_squared: Lanes,
    /// Of the level times the value's distance from [`Tile::centre`].
    pub product: Lanes,
}

#[derive(Default)]
pub struct Tile {
    /// Each value less the centre, with the weight of its squared error.
    elements: [(Lanes, Lanes); LONGEST_RUN],
    run: usize,
    /// The weighted mean where the format has a minimum, and zero where not. Sums about it do not cancel.
    pub centre: Lanes,
    pub total_weight: Lanes,
    pub lowest: Lanes,
    pub highest: Lanes,
}

impl Tile {
    /// Takes up to eight runs; missing ones are zeros.
    pub fn load(&mut self, values: &[f32], run: usize, has_minimum: bool) {
        let elements = &mut self.elements[..run];
        if values.len() < LANES * run {
            elements.fill_with(Default::default);
        }
        for (lane, values) in (0..LANES).zip(values.chunks_exact(run)) {
            elements.iter_mut().zip(values).for_each(|(element, &value)| element.0.0[lane] = value);
        }
        let (mut lowest, mut highest, mut energy) = (elements[0].0, elements[0].0, Lanes::ZERO);
        for &(value, _) in elements.iter() {
            (lowest, highest, energy) = (value.min(lowest), value.max(highest), energy + value * value);
        }
        // A model's output suffers more from an error in a large weight than from the same error in a small one.
        let typical = (energy / run as f32).map(f32::sqrt) + f32::MIN_POSITIVE;
        let (mut total_weight, mut total) = (Lanes::ZERO, Lanes::ZERO);
        for (value, weight) in elements.iter_mut() {
            *weight = typical + value.map(f32::abs);
            (total_weight, total) = (total_weight + *weight, total + *weight * *value);
        }
        let centre = if has_minimum { total / total_weight } else { Lanes::ZERO };
        elements.iter_mut().for_each(|(value, _)| *value = *value - centre);
        (self.run, self.centre, self.total_weight, self.lowest, self.highest) =
            (run, centre, total_weight, lowest, highest);
    }

    #[inline(never)]
    pub fn moments(&self, levels: &impl Levels, grid: Grid) -> Moments {
        let (reciprocal, origin) = self.placement(grid);
        let mut sums = Moments { level: Lanes::ZERO, level_squared: Lanes::ZERO, product: Lanes::ZERO };
        for &(value, weight) in &self.elements[..self.run] {
            let level = levels.nearest((value + origin) * reciprocal);
            let weighted = weight * level;
            sums.level = sums.level + weighted;
            sums.level_squared = sums.level_squared + weighted * level;
            sums.product = sums.product + weighted * value;
        }
        sums
    }

    /// The weighted squared error when each value takes its nearest point of `grid`.
    #[inline(never)]
    pub fn error(&self, levels: &impl Levels, grid: Grid) -> Lanes {
        let (reciprocal, origin) = self.placement(grid);
        let mut sum = Lanes::ZERO;
        for &(value, weight) in &self.elements[..self.run] {
            let target = value + origin;
            let miss = levels.nearest(target * reciprocal) * grid.step - target;
            sum = sum + weight * miss * miss;
        }
        sum
    }

    /// Writes the code of each value, one run after another.
    pub fn codes(&self, levels: &impl Levels, grid: Grid, out: &mut [u8]) {
        let (reciprocal, origin) = self.placement(grid);
        for (index, &(value, _)) in self.elements[..self.run].iter().enumerate() {
            // Adding 2^23 leaves a small integer in the low bits, which is much faster than a saturating cast.
            let codes = levels.code((value + origin) * reciprocal) + 8_388_608.0;
            for (lane, code) in codes.0.into_iter().enumerate() {
                out[lane * self.run + index] = code.to_bits() as u8;
            }
        }
    }

    /// A stored value lies at `(value + origin) * reciprocal` among the levels.
    #[inline(always)]
    fn placement(&self, grid: Grid) -> (Lanes, Lanes) {
        let reciprocal = grid.step.map(f32::abs).if_below(f32::MIN_POSITIVE, Lanes::ZERO, Lanes::from(1.0) / grid.step);
        (reciprocal, grid.floor + self.centre)
    }
}
