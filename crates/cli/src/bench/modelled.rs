//! `bench --model-threads`: a step's measured tiles, replayed on a machine that is not there.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kerncast_compiler::Step;
use kerncast_engine::{Model, ModelledMachine, Session, TileLoop};
use kerncast_ir::{Graph, Node};

use super::{
    Bench, Workout,
    modelled_parts::add_parts,
    modelled_report::{Phase, Report, Run, Stage},
    workload,
};
use crate::model_args::{ModelArgs, positive, thread_count};

const HEADING: &str = "Modelled threads";

/// docs/performance.md has the sources of the defaults.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Modelling {
    /// Instead replays a step of each phase on so many modelled threads
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = thread_count(), help_heading = HEADING,
        conflicts_with_all = ["threads", "profile", "batch"])]
    pub model_threads: Vec<usize>,
    /// Their memory's bandwidth
    #[arg(long, value_name = "GB/S", default_value = "375", value_parser = positive(), requires = "model_threads", help_heading = HEADING)]
    model_bandwidth: usize,
    /// The time to move a cache line within a die of 8 cores
    #[arg(long, value_name = "NS", default_value = "23", value_parser = positive(), requires = "model_threads", help_heading = HEADING)]
    model_near: usize,
    /// The time to move one between dies, or from memory
    #[arg(long, value_name = "NS", default_value = "107", value_parser = positive(), requires = "model_threads", help_heading = HEADING)]
    model_far: usize,
    /// Counts the layers as if they were so many [default: the model's own]
    #[arg(long, value_name = "N", value_parser = positive(), requires = "model_threads", help_heading = HEADING)]
    model_layers: Option<usize>,
}

/// The graph and the step that a loop belongs to, with that step's index.
fn step_of<'a>(model: &'a Model, tiles: &TileLoop) -> (&'a Graph, usize, &'a Step) {
    let lowered = &model.compilation.lowered;
    let plan = &lowered.plans[tiles.plan];
    let steps = plan.steps.iter().enumerate().filter(|(_, step)| step.epilogue.is_none());
    let mut calls = steps.flat_map(|each| std::iter::repeat_n(each, each.1.choice.provider().map.execution.stages));
    let (index, step) = calls.nth(tiles.call).expect("the plan has made this call");
    (lowered.graph(plan), index, step)
}

fn layer_of(node: &Node) -> Option<usize> {
    node.section.strip_prefix("layer ")?.parse().ok()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2]
}

fn work(tiles: &TileLoop) -> f64 {
    let epilogues: f64 = tiles.epilogues.iter().map(|(_, seconds)| seconds).sum();
    epilogues + tiles.entry_seconds + tiles.setup_seconds + tiles.tile_seconds.iter().sum::<f64>()
}

/// The median of each time. What a first tile takes more than any other is a cost that every thread would have.
fn typical(recordings: &[Vec<TileLoop>]) -> Vec<TileLoop> {
    let typical_loop = |(at, first): (usize, &TileLoop)| {
        let median_of = |time: &dyn Fn(&TileLoop) -> f64| median(recordings.iter().map(|all| time(&all[at])).collect());
        let tiles = 0..first.tile_seconds.len();
        let mut tile_seconds: Vec<f64> = tiles.map(|tile| median_of(&|each| each.tile_seconds[tile])).collect();
        let longest_other = tile_seconds.iter().skip(1).copied().reduce(f64::max);
        let mut setup_seconds = 0.0;
        if let Some(longest) = longest_other.filter(|&longest| longest < tile_seconds[0]) {
            setup_seconds = tile_seconds[0] - longest;
            tile_seconds[0] = longest;
        }
        let epilogues = first.epilogues.iter().enumerate();
        let epilogues = epilogues.map(|(at, (step, _))| (*step, median_of(&|each| each.epilogues[at].1))).collect();
        TileLoop {
            tile_seconds,
            setup_seconds,
            epilogues,
            entry_seconds: median_of(&|each| each.entry_seconds),
            ..first.clone()
        }
    };
    recordings[0].iter().enumerate().map(typical_loop).collect()
}

/// Shares out what each step reads among its loops, by their times.
fn add_bytes(model: &Model, loops: &mut [TileLoop], depth: usize, rows: usize) {
    let key = |tiles: &TileLoop| (tiles.plan, step_of(model, tiles).1);
    let tile_time = |tiles: &TileLoop| tiles.tile_seconds.iter().sum::<f64>();
    for of_step in loops.chunk_by_mut(|left, right| key(left) == key(right)) {
        let (graph, _, step) = step_of(model, &of_step[0]);
        let nodes = step.choice.nodes().iter().map(|&node| &graph.nodes[node]);
        let bytes = workload::of_nodes(model, graph, nodes, depth, 1, rows).bytes;
        let total: f64 = of_step.iter().map(tile_time).sum();
        for tiles in of_step.iter_mut().filter(|_| total > 0.0) {
            tiles.bytes = bytes * tile_time(tiles) / total;
        }
    }
}

fn add_epilogues(model: &Model, loops: &mut [TileLoop]) {
    let mut next_part = 0;
    for stage in loops.split_inclusive_mut(|tiles| tiles.ends_at_barrier) {
        let steps: Vec<usize> = stage.iter().map(|tiles| step_of(model, tiles).1).collect();
        let plan = &model.compilation.lowered.plans[stage[0].plan];
        add_parts(model.compilation.lowered.graph(plan), plan, stage, &steps, &mut next_part);
    }
}

/// For a step of one row, whose stages are the epochs of its plans.
fn add_read_ahead(model: &Model, loops: &mut [TileLoop]) {
    let lowered = &model.compilation.lowered;
    let mut epochs: BTreeMap<usize, usize> = BTreeMap::new();
    for at in 0..loops.len() {
        if !loops[at].ends_at_barrier {
            continue;
        }
        let plan = &lowered.plans[loops[at].plan];
        let epoch = epochs.entry(loops[at].plan).or_default();
        let step = plan.read_ahead(lowered.graph(plan), *epoch).map(|(step, _)| step);
        *epoch += 1;
        let reads_it = |tiles: &TileLoop| tiles.bytes > 0.0 && Some(step_of(model, tiles).1) == step;
        loops[at].read_ahead = (at..loops.len()).find(|&later| reads_it(&loops[later]));
    }
}

fn stages(loops: &[TileLoop]) -> impl Iterator<Item = &[TileLoop]> {
    loops.split_inclusive(|tiles| tiles.ends_at_barrier)
}

/// The providers of a stage, with their numbers of tiles.
fn describe(model: &Model, stage: &[TileLoop]) -> String {
    let calls = stage.chunk_by(|left, right| left.call == right.call).map(|loops| {
        let tiles: usize = loops.iter().map(|tiles| tiles.tile_seconds.len()).sum();
        format!("{} ({tiles})", step_of(model, &loops[0]).2.choice.provider().id())
    });
    Vec::from_iter(calls).join(", ")
}

/// How many times each layer counts.
struct Depth {
    own_layers: usize,
    layers: usize,
}

impl Depth {
    /// The last layer counts once, as it drops the rows that need no logits. So does the first stage of a plan with
    /// epilogues: in each later layer, that norm is an epilogue of the layer before.
    fn weight(&self, model: &Model, stage: &[TileLoop]) -> f64 {
        let (graph, _, step) = step_of(model, &stage[stage.len() - 1]);
        let steps = &model.compilation.lowered.plans[stage[0].plan].steps;
        if step.epoch == 0 && steps.iter().any(|step| step.epilogue.is_some()) {
            return 1.0;
        }
        match layer_of(&graph.nodes[step.choice.last_node()]) {
            Some(layer) if layer + 1 < self.own_layers => (self.layers - 1) as f64 / (self.own_layers - 1) as f64,
            _ => 1.0,
        }
    }
}

/// The same step, with its tiles cut for one thread and for each modelled machine.
struct Recordings {
    alone: Vec<TileLoop>,
    cuts: Vec<Vec<TileLoop>>,
}

impl Recordings {
    /// A stage's time on one thread. If it is cut alike, the replayed times serve, which keeps noise out of the share.
    fn work_alone(&self, stage: &[TileLoop]) -> f64 {
        let calls = |tiles: &TileLoop| (tiles.plan, tiles.call);
        let is_among = |tiles: &TileLoop| stage.iter().any(|own| calls(own) == calls(tiles));
        let alone: Vec<&TileLoop> = self.alone.iter().filter(|tiles| is_among(tiles)).collect();
        let count = |tiles: &TileLoop| tiles.tile_seconds.len();
        if alone.iter().copied().map(count).eq(stage.iter().map(count)) {
            stage.iter().map(work).sum()
        } else {
            alone.into_iter().map(work).sum()
        }
    }
}

impl Modelling {
    fn machine(&self, threads: usize) -> ModelledMachine {
        ModelledMachine {
            threads,
            bytes_a_second: self.model_bandwidth as f64 * 1e9,
            near_seconds: self.model_near as f64 * 1e-9,
            far_seconds: self.model_far as f64 * 1e-9,
        }
    }

    /// The cuts take turns, so that noise meets them all alike.
    fn record(&self, bench: &mut Bench, rows: usize, repeat: usize) -> Result<Recordings> {
        let Bench { model, session, feeder } = bench;
        let tokens = feeder.draw(rows);
        let counts = [&[1], &self.model_threads[..]].concat();
        let mut rounds = vec![Vec::new(); counts.len()];
        for _ in 0..repeat {
            for (&threads, rounds) in counts.iter().zip(&mut rounds) {
                feeder.rewind()?;
                let feed = |session: &mut Session| Ok(session.feed(&mut feeder.sequence, &tokens).map(drop)?);
                rounds.push(session.record(threads, feed)?);
            }
        }
        let mut cuts: Vec<Vec<TileLoop>> = rounds.iter().map(|rounds| typical(rounds)).collect();
        cuts.iter_mut().for_each(|loops| add_bytes(model, loops, feeder.depth, rows));
        cuts.iter_mut().for_each(|loops| add_epilogues(model, loops));
        cuts.iter_mut().filter(|_| rows == 1).for_each(|loops| add_read_ahead(model, loops));
        Ok(Recordings { alone: cuts.remove(0), cuts })
    }

    /// `ideal` gives the least time of a stage on a machine.
    fn replay(
        &self,
        model: &Model,
        depth: &Depth,
        recordings: &Recordings,
        ideal: impl Fn(&ModelledMachine, &[TileLoop]) -> f64,
    ) -> Result<Vec<Run>> {
        let run = |(&threads, loops): (&usize, &Vec<TileLoop>)| {
            let machine = self.machine(threads);
            let mut alike: BTreeMap<String, Stage> = BTreeMap::new();
            for (stage, seconds) in stages(loops).zip(machine.replay(loops)?) {
                let weight = depth.weight(model, stage);
                let calls = describe(model, stage);
                let total = alike.entry(calls.clone()).or_insert(Stage { calls, ..Stage::default() });
                total.count += weight;
                total.seconds += weight * seconds;
                total.ideal_seconds += weight * ideal(&machine, stage);
            }
            Ok(Run::new(threads, alike.into_values().collect()))
        };
        self.model_threads.iter().zip(&recordings.cuts).map(run).collect()
    }

    fn depth(&self, model: &Model) -> Result<Depth> {
        let nodes = model.compilation.lowered.model.entry("forward").into_iter().flat_map(|graph| &graph.nodes);
        let own_layers = nodes.filter_map(layer_of).max().map_or(0, |last| last + 1);
        ensure!(self.model_layers.is_none() || own_layers > 1, "--model-layers needs a model of at least 2 layers");
        Ok(Depth { own_layers, layers: self.model_layers.unwrap_or(own_layers) })
    }

    pub fn run(&self, workout: &Workout, args: &ModelArgs) -> Result<Report> {
        let model = args.load(&args.locate()?)?;
        let rows = workout.prefill as usize;
        ensure!(rows <= model.max_step(), "a modelled prefill is one step, of at most {} tokens", model.max_step());
        let depth = self.depth(&model)?;
        let mut bench = workout.warm_up(args, &model, 1)?;
        let mut phases = Vec::new();
        if rows > 0 {
            let recordings = self.record(&mut bench, rows, workout.repeat)?;
            let ideal =
                |machine: &ModelledMachine, stage: &[TileLoop]| recordings.work_alone(stage) / machine.threads as f64;
            let runs = self.replay(&model, &depth, &recordings, ideal)?;
            phases.push(Phase { name: "prefill", limit: "ideal", tokens: rows, runs });
        }
        let core_bytes_a_second = bench.session.measure_limits().bytes_read;
        if workout.decode > 0 {
            let recordings = self.record(&mut bench, 1, workout.repeat)?;
            let ideal = |machine: &ModelledMachine, stage: &[TileLoop]| {
                let limit = machine.bytes_a_second.min(machine.threads as f64 * core_bytes_a_second);
                stage.iter().map(|tiles| tiles.bytes).sum::<f64>() / limit
            };
            let runs = self.replay(&model, &depth, &recordings, ideal)?;
            phases.push(Phase { name: "decode", limit: "the bandwidth limit", tokens: 1, runs });
        }
        Ok(Report { phases, machine: self.machine(1), core_bytes_a_second, layers: depth.layers })
    }
}
