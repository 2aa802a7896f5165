//! The results on modelled threads, as text and as JSON.

use std::fmt;

use kerncast_engine::ModelledMachine;
use serde::Serialize;
use serde_json::{Value, json};

const STAGES_SHOWN: usize = 6;

/// All the stages, from one barrier to the next, that make the same calls.
#[derive(Default, Serialize)]
pub struct Stage {
    pub calls: String,
    pub count: f64,
    pub seconds: f64,
    pub ideal_seconds: f64,
}

impl Stage {
    fn loss(&self) -> f64 {
        self.seconds - self.ideal_seconds
    }
}

#[derive(Serialize)]
pub struct Run {
    threads: usize,
    seconds: f64,
    share: f64,
    /// Those that lose the most come first.
    stages: Vec<Stage>,
}

impl Run {
    pub fn new(threads: usize, mut stages: Vec<Stage>) -> Self {
        stages.sort_by(|left, right| right.loss().total_cmp(&left.loss()));
        let seconds = stages.iter().map(|stage| stage.seconds).sum();
        let ideal_seconds: f64 = stages.iter().map(|stage| stage.ideal_seconds).sum();
        Self { threads, seconds, share: ideal_seconds / seconds, stages }
    }
}

pub struct Phase {
    pub name: &'static str,
    /// What its shares are of.
    pub limit: &'static str,
    pub tokens: usize,
    pub runs: Vec<Run>,
}

pub struct Report {
    pub phases: Vec<Phase>,
    pub machine: ModelledMachine,
    /// Measured.
    pub core_bytes_a_second: f64,
    pub layers: usize,
}

impl Report {
    pub fn json(&self) -> Value {
        let mut modelled = json!({
            "layers": self.layers,
            "bytes_per_second": self.machine.bytes_a_second,
            "core_bytes_per_second": self.core_bytes_a_second,
            "near_seconds": self.machine.near_seconds,
            "far_seconds": self.machine.far_seconds,
        });
        for phase in &self.phases {
            modelled[phase.name] = json!(phase.runs);
        }
        json!({ "modelled": modelled })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Phase { name, limit, tokens, runs } in &self.phases {
            for Run { threads, seconds, share, stages } in runs {
                let rate = *tokens as f64 / seconds;
                let share = 100.0 * share;
                writeln!(out, "{name} on {threads} modelled threads: {rate:.1} tokens/s, {share:.1}% of {limit}")?;
                writeln!(out, "    lost  times    us each   at best  calls between two barriers (tiles)")?;
                for stage in stages.iter().take(STAGES_SHOWN) {
                    let Stage { calls, count, .. } = stage;
                    let lost = 100.0 * stage.loss() / seconds;
                    let each = 1e6 * stage.seconds / count;
                    let at_best = 1e6 * stage.ideal_seconds / count;
                    writeln!(out, "{lost:7.1}%{count:7.0}{each:11.1}{at_best:10.1}  {calls}")?;
                }
                writeln!(out)?;
            }
        }
        write!(
            out,
            "modelled     {} layers; {:.0} GB/s, and {:.1} a core as measured; a line moves in {:.0} ns, or {:.0} between dies",
            self.layers,
            self.machine.bytes_a_second / 1e9,
            self.core_bytes_a_second / 1e9,
            self.machine.near_seconds * 1e9,
            self.machine.far_seconds * 1e9
        )
    }
}
