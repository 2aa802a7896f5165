//! A model's own sampling defaults.

use anyhow::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// 0 picks the likeliest token.
    pub temperature: f32,
    /// 0 is off.
    pub top_k: u32,
    /// 1 is off.
    pub top_p: f32,
    /// 0 is off.
    pub min_p: f32,
    /// 1 is off.
    pub repetition_penalty: f32,
}

impl Sampling {
    pub const GREEDY: Sampling =
        Sampling { temperature: 0.0, top_k: 0, top_p: 1.0, min_p: 0.0, repetition_penalty: 1.0 };

    /// Overrides these defaults with the numbers that `stated` finds under `keys`, which are in field order.
    pub(crate) fn updated(self, keys: [&str; 5], stated: impl Fn(&str) -> Result<Option<f64>>) -> Result<Sampling> {
        let [temperature, top_k, top_p, min_p, repetition_penalty] = keys;
        let within = |key, default: f32, low: f32, high: f32| {
            let value = stated(key)?.map_or(default, |value| value as f32);
            ensure!((low..=high).contains(&value), "{key} is out of range: {value}");
            Ok(value)
        };
        Ok(Sampling {
            temperature: within(temperature, self.temperature, 0.0, f32::MAX)?,
            // The cast saturates, and -1 is a common way to say "off".
            top_k: stated(top_k)?.map_or(self.top_k, |value| value as u32),
            top_p: within(top_p, self.top_p, 0.0, 1.0)?,
            min_p: within(min_p, self.min_p, 0.0, 1.0)?,
            repetition_penalty: within(repetition_penalty, self.repetition_penalty, f32::MIN_POSITIVE, f32::MAX)?,
        })
    }
}
