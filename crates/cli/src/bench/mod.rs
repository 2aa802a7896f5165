//! `kerncast bench`: random tokens, no sampling and no drafts.

mod batches;
mod machine;
mod modelled;
mod modelled_parts;
mod modelled_report;
mod report;
mod workload;

use std::time::Instant;

use anyhow::Result;
use kerncast_engine::{Model, Sequence, Session};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use self::{
    modelled::Modelling,
    report::{Measured, Provenance, Report},
};
use crate::{
    model_args::{ModelArgs, positive},
    output::say,
    split_args::SplitArgs,
};

const WARM_UP_TOKENS: usize = 16;

/// What is measured.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Workout {
    /// Tokens of prefill, with logits for the last
    #[arg(short = 'p', long, value_name = "N", default_value = "512")]
    prefill: u32,
    /// Tokens decoded one by one
    #[arg(short = 'n', long, value_name = "N", default_value = "64")]
    decode: u32,
    /// Tokens of context before both
    #[arg(short, long, value_name = "N", default_value = "0")]
    depth: u32,
    /// Also times a step in which so many sequences decode a token each
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = positive())]
    batch: Vec<usize>,
    /// Repetitions; rates are medians
    #[arg(short, long, value_name = "N", default_value = "3", value_parser = positive())]
    repeat: usize,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workout: Workout,
    /// Also gives the time in each provider
    #[arg(long)]
    profile: bool,
    /// Prints one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    modelling: Modelling,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    split: SplitArgs,
}

/// Random tokens after a fixed depth of context.
struct Feeder {
    sequence: Sequence,
    random: StdRng,
    vocabulary: u32,
    depth: usize,
}

/// What a measurement starts from.
struct Bench<'a> {
    model: &'a Model,
    session: Session,
    feeder: Feeder,
}

impl Feeder {
    fn rewind(&mut self) -> Result<()> {
        Ok(self.sequence.truncate(self.depth.min(self.sequence.tokens().len()))?)
    }

    fn draw(&mut self, count: usize) -> Vec<u32> {
        (0..count).map(|_| self.random.random_range(0..self.vocabulary)).collect()
    }

    /// Gives the seconds that `steps` feeds of `rows` tokens took.
    fn time(&mut self, session: &mut Session, steps: usize, rows: usize) -> Result<f64> {
        self.rewind()?;
        let tokens = self.draw(steps * rows);
        let started = Instant::now();
        tokens.chunks(rows).try_for_each(|tokens| session.feed(&mut self.sequence, tokens).map(drop))?;
        Ok(started.elapsed().as_secs_f64())
    }
}

impl Workout {
    fn measure(&self, bench: &mut Bench, (steps, rows): (usize, usize), profile: bool) -> Result<Option<Measured>> {
        let Bench { model, session, feeder } = bench;
        if steps * rows == 0 {
            return Ok(None);
        }
        let seconds = (0..self.repeat).map(|_| feeder.time(session, steps, rows)).collect::<Result<Vec<f64>>>()?;
        let profile =
            profile.then(|| session.profile(|session| feeder.time(session, steps, rows).map(drop))).transpose()?;
        let work = workload::of(model, feeder.depth, steps, rows)?;
        Ok(Some(Measured::new(steps * rows, &seconds, work, profile)))
    }

    fn warm_up<'a>(&self, args: &ModelArgs, model: &'a Model, threads: usize) -> Result<Bench<'a>> {
        let context = args.context(model);
        let (depth, prefill, decode) = (self.depth as usize, self.prefill as usize, self.decode as usize);
        let needed = depth + prefill.max(decode).max(1);
        anyhow::ensure!(needed <= context, "the benchmark needs {needed} tokens, and the context holds {context}");
        let most = model.max_step();
        anyhow::ensure!(self.batch.iter().all(|&rows| rows <= most), "a step takes at most {most} sequences");
        let mut session = model.session(threads)?;
        let mut feeder = Feeder {
            sequence: model.sequence(context)?,
            random: StdRng::seed_from_u64(0),
            vocabulary: model.vocabulary() as u32,
            depth,
        };
        if depth > 0 {
            feeder.time(&mut session, 1, depth)?;
            feeder.sequence.mark();
        }
        feeder.time(&mut session, 1, WARM_UP_TOKENS.min(context - depth))?;
        Ok(Bench { model, session, feeder })
    }

    pub fn run(&self, args: &ModelArgs, profile: bool) -> Result<(Model, Report)> {
        let (path, started) = (args.locate()?, Instant::now());
        let model = args.load(&path)?;
        let load_seconds = started.elapsed().as_secs_f64();
        let threads = args.threads();
        let mut bench = self.warm_up(args, &model, threads)?;
        let prefill = self.measure(&mut bench, (1, self.prefill as usize), profile)?;
        let decode = self.measure(&mut bench, (self.decode as usize, 1), profile)?;
        let Bench { mut session, feeder: Feeder { depth, .. }, .. } = bench;
        let report = Report {
            prefill,
            decode,
            batches: batches::measure(&model, &mut session, &self.batch, depth, self.repeat)?,
            depth,
            load_seconds,
            peak_memory: kerncast_system::peak_memory(),
            limits: session.measure_limits(),
            provenance: Provenance::of(&model, threads)?,
        };
        Ok((model, report))
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        if !self.modelling.model_threads.is_empty() {
            let report = self.modelling.run(&self.workout, &self.model)?;
            return if self.json { say(report.json()) } else { say(report) };
        }
        self.split.run(&self.model, || Ok(self.model.generating(self.model.locate()?)), || self.measure())
    }

    fn measure(&self) -> Result<()> {
        let (_, report) = self.workout.run(&self.model, self.profile)?;
        if self.json { say(report.json()) } else { say(report) }
    }
}
