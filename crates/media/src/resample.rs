//! Changes the rate of samples as they come, so that only the result is held.

use anyhow::{Result, ensure};
use rubato::{Fft, FixedSync, Resampler, audioadapter_buffers::direct::InterleavedSlice};

const RATES: std::ops::RangeInclusive<usize> = 1000..=768_000;

pub struct Resampling {
    pub from: usize,
    to: usize,
    filter: Option<Fft<f32>>,
    pending: Vec<f32>,
    taken: usize,
    /// With the filter's delay.
    samples: Vec<f32>,
}

impl Resampling {
    pub fn new(from: usize, to: usize) -> Result<Self> {
        ensure!(RATES.contains(&from), "a sample rate of {from} is outside {} to {}", RATES.start(), RATES.end());
        // Chunks of about 0.1 s make the filter steep enough to keep all that speech has below the new limit.
        let window = rubato::WindowFunction::BlackmanHarris2;
        let filter = (from != to).then(|| Fft::new_custom(from, to, from / 10, 1, 1, window, FixedSync::Both));
        Ok(Self { from, to, filter: filter.transpose()?, pending: Vec::new(), taken: 0, samples: Vec::new() })
    }

    pub fn push(&mut self, samples: impl Iterator<Item = f32>) -> Result<()> {
        let Some(filter) = &mut self.filter else {
            self.samples.extend(samples);
            return Ok(());
        };
        for sample in samples {
            self.pending.push(sample);
            self.taken += 1;
            if self.pending.len() == filter.input_frames_next() {
                let chunk = InterleavedSlice::new(&self.pending, 1, self.pending.len())?;
                self.samples.extend(filter.process(&chunk, None)?.take_data());
                self.pending.clear();
            }
        }
        Ok(())
    }

    /// About how many it has made.
    pub fn made(&self) -> usize {
        self.samples.len()
    }

    pub fn finish(mut self) -> Result<Vec<f32>> {
        let Some(filter) = &self.filter else { return Ok(self.samples) };
        let (delay, count) = (filter.output_delay(), (self.taken * self.to).div_ceil(self.from));
        self.push(std::iter::repeat_n(0.0, 2 * filter.input_frames_next()))?;
        self.samples.truncate(delay + count);
        self.samples.drain(..delay);
        Ok(self.samples)
    }
}
