//! A benchmark's results, as text and as JSON.

use std::fmt;

use anyhow::Result;
use indicatif::DecimalBytes;
use kerncast_engine::{Limits, Model, Topology};
use kerncast_inspect::report::{BatchSpeed, PhaseSpeed, Speed};
use serde::Serialize;
use serde_json::{Value, json};

use super::{batches::Batch, machine, workload::Workload};

pub struct Measured {
    tokens: usize,
    /// Tokens a second, in rising order.
    rates: Vec<f64>,
    work: Workload,
    /// Seconds in each provider, most first.
    profile: Option<Vec<(String, f64)>>,
}

impl Measured {
    pub fn new(tokens: usize, seconds: &[f64], work: Workload, profile: Option<Vec<(Option<String>, f64)>>) -> Self {
        let mut rates: Vec<f64> = seconds.iter().map(|seconds| tokens as f64 / seconds).collect();
        rates.sort_by(f64::total_cmp);
        let profile = profile.map(|profile| {
            let used = profile.into_iter().filter(|(_, seconds)| *seconds > 0.0);
            let mut named: Vec<(String, f64)> =
                used.map(|(id, seconds)| (id.unwrap_or("waiting".into()), seconds)).collect();
            named.sort_by(|a, b| b.1.total_cmp(&a.1));
            named
        });
        Self { tokens, rates, work, profile }
    }

    fn median(&self) -> f64 {
        (self.rates[(self.rates.len() - 1) / 2] + self.rates[self.rates.len() / 2]) / 2.0
    }

    fn seconds(&self) -> f64 {
        self.tokens as f64 / self.median()
    }

    /// From the slowest repetition to the fastest, over the median.
    fn spread(&self) -> f64 {
        (self.rates[self.rates.len() - 1] - self.rates[0]) / self.median()
    }

    fn bytes_a_second(&self) -> f64 {
        self.work.bytes / self.seconds()
    }

    fn share_of_arithmetic(&self, limits: &Limits) -> f64 {
        let Workload { int8_multiply_adds, fp32_multiply_adds, .. } = self.work;
        (int8_multiply_adds / limits.int8_multiply_adds + fp32_multiply_adds / limits.fp32_multiply_adds)
            / self.seconds()
    }
}

#[derive(Serialize)]
pub struct Provenance {
    kerncast: &'static str,
    cpu: String,
    target: &'static str,
    compiler: String,
    flags: String,
    threads: usize,
    topology: Topology,
    /// BLAKE3 of the checkpoint's weight files.
    weight_hash: String,
    weight_bytes: usize,
    /// Under mpirun, the split and each rank's portion.
    #[serde(skip_serializing_if = "Option::is_none")]
    ranks: Option<(String, Vec<usize>)>,
}

impl Provenance {
    pub fn of(model: &Model, threads: usize) -> Result<Self> {
        Ok(Self {
            kerncast: env!("CARGO_PKG_VERSION"),
            cpu: machine::cpu_name(),
            target: model.compilation.lowered.target.name(),
            compiler: model.toolchain.version.clone(),
            flags: model.toolchain.flags.join(" "),
            threads,
            topology: Topology::for_threads(threads),
            weight_hash: model.compilation.checkpoint.content_hash()?,
            weight_bytes: model.compilation.lowered.weights.bytes,
            ranks: (model.compilation.split.as_ref())
                .map(|split| (split.share.split.to_string(), split.share.portions.clone())),
        })
    }
}

pub struct Report {
    pub prefill: Option<Measured>,
    pub decode: Option<Measured>,
    pub batches: Vec<Batch>,
    pub depth: usize,
    pub load_seconds: f64,
    pub peak_memory: u64,
    pub limits: Limits,
    pub provenance: Provenance,
}

impl Report {
    fn phases(&self) -> impl Iterator<Item = (&'static str, &Measured)> {
        [("prefill", &self.prefill), ("decode", &self.decode)]
            .into_iter()
            .filter_map(|(name, phase)| Some((name, phase.as_ref()?)))
    }

    pub fn speed(&self) -> Speed {
        let Provenance { cpu, threads, compiler, .. } = &self.provenance;
        let phases = self.phases().map(|(name, phase)| PhaseSpeed {
            name,
            tokens: phase.tokens,
            tokens_a_second: phase.median(),
            share_of_read_limit: phase.bytes_a_second() / self.limits.bytes_read,
            share_of_arithmetic_limit: phase.share_of_arithmetic(&self.limits),
            profile: phase.profile.clone().unwrap_or_default(),
        });
        let batches = self.batches.iter().map(|batch| BatchSpeed { sequences: batch.rows, seconds: batch.seconds });
        Speed {
            machine: format!("{cpu}, {threads} threads, {compiler}"),
            limits: self.limits,
            depth: self.depth,
            phases: phases.collect(),
            batches: batches.collect(),
        }
    }

    pub fn json(&self) -> Value {
        let mut report: Value = self.phases().map(|(name, phase)| (name, phase.median())).collect();
        report["threads"] = json!(self.provenance.threads);
        report["depth"] = json!(self.depth);
        report["time_to_first_token"] = json!(self.prefill.as_ref().map(Measured::seconds));
        report["load_seconds"] = json!(self.load_seconds);
        report["peak_memory"] = json!(self.peak_memory);
        for (name, phase) in self.phases() {
            report["details"][name] = json!({
                "tokens": phase.tokens,
                "rates": phase.rates,
                "spread": phase.spread(),
                "bytes_per_second": phase.bytes_a_second(),
                "share_of_read_limit": phase.bytes_a_second() / self.limits.bytes_read,
                "share_of_arithmetic_limit": phase.share_of_arithmetic(&self.limits),
            });
            if let Some(profile) = &phase.profile {
                report["details"][name]["profile"] = profile.iter().cloned().collect();
            }
        }
        if !self.batches.is_empty() {
            report["batches"] = json!(self.batches);
        }
        report["limits"] = json!(self.limits);
        report["provenance"] = json!(self.provenance);
        report
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limits, provenance: Provenance { cpu, target, compiler, flags, threads, weight_hash, .. }, .. } =
            self;
        writeln!(out, "         tokens  tokens/s  spread    GB/s  of read limit  of arithmetic limit")?;
        for (name, phase) in self.phases() {
            let (rate, spread, moved) = (phase.median(), 100.0 * phase.spread(), phase.bytes_a_second());
            let (reads, sums) = (100.0 * moved / limits.bytes_read, 100.0 * phase.share_of_arithmetic(limits));
            writeln!(
                out,
                "{name:8}{:7}{rate:10.1}{spread:7.0}%{:8.1}{reads:14.0}%{sums:20.0}%",
                phase.tokens,
                moved / 1e9
            )?;
        }
        for Batch { rows, seconds, .. } in &self.batches {
            writeln!(out, "batch   {rows:7}{:10.1}   in a step of {:.1} ms", *rows as f64 / seconds, 1e3 * seconds)?;
        }
        for (name, profile) in self.phases().filter_map(|(name, phase)| Some((name, phase.profile.as_ref()?))) {
            writeln!(out, "\n{name:34}      ms   share")?;
            let total: f64 = profile.iter().map(|(_, seconds)| seconds).sum();
            for (provider, seconds) in profile {
                writeln!(out, "  {provider:32}{:8.1}{:7.1}%", 1e3 * seconds, 100.0 * seconds / total)?;
            }
        }
        writeln!(out)?;
        if let Some(prefill) = &self.prefill {
            writeln!(out, "first token  {:.3} s, after {:.3} s of loading", prefill.seconds(), self.load_seconds)?;
        }
        writeln!(out, "peak memory  {}", DecimalBytes(self.peak_memory))?;
        let [reads, int8, fp32] =
            [limits.bytes_read, limits.int8_multiply_adds, limits.fp32_multiply_adds].map(|rate| rate / 1e9);
        writeln!(
            out,
            "limits       {reads:.1} GB/s read; {int8:.0} G int8 and {fp32:.0} G FP32 multiply-adds a second"
        )?;
        writeln!(out, "machine      {cpu}; {target}; {threads} threads; depth {}", self.depth)?;
        if let Some((split, portions)) = &self.provenance.ranks {
            writeln!(
                out,
                "ranks        {}, by {split}; all but the tokens and their times is rank 0's",
                portions.len()
            )?;
        }
        writeln!(out, "topology     {}", self.provenance.topology)?;
        writeln!(out, "compiler     {compiler}; {flags}")?;
        write!(out, "weights      {}; blake3 {weight_hash}", DecimalBytes(self.provenance.weight_bytes as u64))
    }
}
