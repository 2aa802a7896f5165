//! What one more row in a step costs on this machine, measured as the steps go by.

/// The most rows of a step with drafts in it.
pub(crate) const MOST_ROWS: usize = 64;

/// Between two of these numbers of rows, a step's time goes as a power of them.
const KNOTS: [usize; 12] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, MOST_ROWS];

/// An estimate of one such power.
#[derive(Clone, Copy)]
struct Exponent {
    mean: f64,
    variance: f64,
}

impl Exponent {
    /// Hopeful, so that more rows get tried.
    const UNKNOWN: Self = Self { mean: 0.15, variance: 0.1 };
}

/// A Kalman filter on the ratios of neighbouring steps' times, which a changing load or context hardly moves.
pub(crate) struct RowCosts {
    exponents: [Exponent; KNOTS.len() - 1],
    /// Of a step of one row.
    seconds: Option<f64>,
    /// The jobs, rows and seconds of the last step.
    last: Option<(usize, usize, f64)>,
    most_measured: usize,
}

impl Default for RowCosts {
    fn default() -> Self {
        Self { exponents: [Exponent::UNKNOWN; _], seconds: None, last: None, most_measured: 1 }
    }
}

/// How much of the logarithm of `rows` lies between each two knots.
fn spans(rows: usize) -> impl Iterator<Item = f64> {
    KNOTS.array_windows().map(move |&[low, high]| (rows.clamp(low, high) as f64 / low as f64).ln())
}

impl RowCosts {
    /// The variance of the logarithm of a ratio.
    const NOISE: f64 = 0.01;
    /// A stall must not count for more than this.
    const LARGEST_SURPRISE: f64 = 0.4;
    /// Each step forgets this much, so that rows which once seemed dear get tried again.
    const FORGETTING: f64 = 0.0005;

    fn relative(&self, rows: usize) -> f64 {
        spans(rows).zip(self.exponents).map(|(span, exponent)| span * exponent.mean).sum::<f64>().exp()
    }

    /// Is told of each step that only decodes.
    pub fn observe(&mut self, jobs: usize, rows: usize, seconds: f64) {
        match self.last.replace((jobs, rows, seconds)) {
            Some((last_jobs, last_rows, last_seconds)) if last_jobs == jobs && last_rows != rows => {
                self.compare([last_rows, rows], seconds / last_seconds);
            }
            _ => {}
        }
        for exponent in &mut self.exponents {
            exponent.mean *= 1.0 - Self::FORGETTING;
            exponent.variance += Self::FORGETTING * (Exponent::UNKNOWN.variance - exponent.variance);
        }
        let alone = seconds / self.relative(rows);
        self.seconds = Some(self.seconds.map_or(alone, |old| old + (alone.min(2.0 * old) - old) / 4.0));
    }

    fn compare(&mut self, [before, now]: [usize; 2], ratio: f64) {
        let surprise = (ratio * self.relative(before) / self.relative(now)).ln();
        let surprise = surprise.clamp(-Self::LARGEST_SURPRISE, Self::LARGEST_SURPRISE);
        let shares: Vec<f64> = spans(now).zip(spans(before)).map(|(now, before)| now - before).collect();
        let variances = shares.iter().zip(self.exponents).map(|(share, exponent)| share * share * exponent.variance);
        let variance = Self::NOISE + variances.sum::<f64>();
        for (exponent, share) in self.exponents.iter_mut().zip(shares) {
            let gain = share * exponent.variance / variance;
            exponent.mean = (exponent.mean + gain * surprise).clamp(0.02, 1.5);
            exponent.variance *= 1.0 - gain * share;
        }
        self.most_measured = self.most_measured.max(before).max(now);
        // Past the rows that were measured, each costs as much as the last one: the odds of the exponent grow with them.
        let measured = KNOTS.partition_point(|&knot| knot < self.most_measured).min(self.exponents.len());
        let latest = self.exponents[measured - 1].mean.min(1.0);
        for (exponent, knot) in self.exponents[measured..].iter_mut().zip(&KNOTS[measured + 1..]) {
            let grown = latest * *knot as f64 / KNOTS[measured] as f64;
            exponent.mean = grown / (grown + 1.0 - latest);
        }
    }

    /// For a step that has a row for each of its `jobs`; none until a step has been timed.
    pub fn prices(&self, jobs: usize) -> Option<Prices> {
        let seconds = self.seconds.filter(|_| jobs < MOST_ROWS)?;
        // A wrong guess at the cost of many rows would lose more than a short answer can win back.
        let most = MOST_ROWS.min(2 * self.most_measured.max(jobs));
        let seconds = (jobs..=most).map(|rows| seconds * self.relative(rows)).collect();
        Some(Prices { seconds, jobs, is_fixed: false })
    }
}

/// The seconds that a step takes with no drafted row, with one, and so on.
pub(crate) struct Prices {
    seconds: Vec<f64>,
    jobs: usize,
    is_fixed: bool,
}

impl Prices {
    /// What a draft must promise to win, since its chances are estimates.
    const MARGIN: f64 = 1.015;

    /// For a draft of a fixed size: rows are free.
    pub fn fixed() -> Self {
        Self { seconds: vec![1.0; MOST_ROWS], jobs: 1, is_fixed: true }
    }

    /// What time spent on drafting counts as. With a fixed size that must not depend on the clock.
    pub fn counted(&self, seconds: f64) -> f64 {
        if self.is_fixed { 0.03 } else { seconds }
    }

    /// A token with less of a chance does not repay its row.
    pub fn least_chance(&self) -> f32 {
        let shares = (1..self.seconds.len()).map(|rows| (self.seconds[rows] / self.seconds[0] - 1.0) / rows as f64);
        (self.jobs as f64 * shares.fold(f64::INFINITY, f64::min)).max(0.002) as f32
    }

    /// How many of some tokens, likeliest first, give the most tokens a second; and that rate. Drafting them has taken
    /// `spent`.
    pub fn best(&self, chances: impl Iterator<Item = f32>, spent: f64) -> (usize, f64) {
        let mut tokens = self.jobs as f64;
        let mut best = (0, Self::MARGIN * tokens / (self.seconds[0] + spent));
        for (count, (chance, seconds)) in (1..).zip(chances.zip(&self.seconds[1..])) {
            tokens += f64::from(chance);
            if tokens / (seconds + spent) >= best.1 {
                best = (count, tokens / (seconds + spent));
            }
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// Tokens a second over 200 steps, as a multiple of plain decoding's. `time` is that of a step of so many rows.
    fn speedup(jobs: usize, top_chance: f32, time: impl Fn(f64) -> f64) -> f64 {
        let mut random = StdRng::seed_from_u64(1);
        let mut costs = RowCosts::default();
        let mut tokens = 0.0;
        let mut seconds = 0.0;
        for _ in 0..200 {
            let first = random.random_range(0.0..top_chance);
            let chances = || (0..15 * jobs).map(|rank| first * 0.7f32.powi((rank / jobs) as i32));
            let drafted = costs.prices(jobs).map_or(0, |prices| prices.best(chances(), 0.0).0);
            let taken = time((jobs + drafted) as f64);
            costs.observe(jobs, jobs + drafted, taken * random.random_range(0.9..1.1));
            tokens += jobs as f64 + f64::from(chances().take(drafted).sum::<f32>());
            seconds += taken;
        }
        tokens / seconds / (jobs as f64 / time(jobs as f64))
    }

    #[test]
    fn drafts_lose_under_three_percent_where_rows_are_dear() {
        for jobs in [1, 2, 8, 20] {
            for top_chance in [0.1, 0.4, 0.9] {
                assert!(speedup(jobs, top_chance, |rows| rows) > 0.97, "{jobs} jobs, {top_chance}");
                assert!(speedup(jobs, top_chance, |rows| 2.0 + rows) > 0.97, "{jobs} jobs, {top_chance}");
            }
        }
    }

    #[test]
    fn drafts_fill_the_rows_that_are_nearly_free() {
        // Seven rows would give 1 + 0.25 * (1 - 0.7^7) / 0.3 = 1.76 tokens, in 1.07 times the time.
        assert!(speedup(1, 0.5, |rows| (0.99 + 0.01 * rows).max(rows / 7.5)) > 1.5);
    }
}
