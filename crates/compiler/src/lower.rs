//! The lowered IR: chosen providers between barriers, with a place in memory for every value.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, ensure};
use kerncast_ir::{Graph, Model, Storage, ValueId};
use kerncast_registry::{Formula, Registry, Target, schema::Access};

use crate::{
    Buffer, Epilogue, Plan, WeightFile, epilogue, memory,
    schedule::{VariableUses, fresh_operands, schedule},
};

pub struct Lowered {
    pub model: Model,
    pub target: Target,
    /// One for each phase of each entry.
    pub plans: Vec<Plan>,
    pub weights: WeightFile,
}

pub fn lower(model: Model, registry: &Registry, target: Target) -> Result<Lowered> {
    model.verify()?;
    let mut plans = Vec::new();
    for (entry, graph) in model.entries.iter().enumerate() {
        for phase in 0..graph.phases.len() {
            let trace = registry.resolve(&model, graph, phase, target)?;
            let steps = schedule(graph, &graph.phases[phase].bounds, &trace);
            let mut plan = Plan { entry, phase, trace, steps, buffers: Vec::new(), homes: BTreeMap::new() };
            plan.allocate(&model)?;
            plan.verify(graph).with_context(|| format!("the plan for {} is wrong", graph.name))?;
            plans.push(plan);
        }
    }
    let weights = WeightFile::plan(&model, &plans);
    Ok(Lowered { model, target, plans, weights })
}

impl Plan {
    pub fn arena_bytes(&self) -> usize {
        self.buffers.iter().map(Buffer::end).max().unwrap_or(0)
    }

    /// The values that an epoch completes in the arena, with their offsets. All are intact at the barrier after it.
    pub fn finished_in(&self, epoch: usize) -> impl Iterator<Item = (ValueId, usize)> {
        let steps = self.steps.iter().filter(move |step| step.last_epoch() == epoch);
        let written = steps.flat_map(|step| step.ports(Access::Write));
        written.filter_map(|(_, value)| Some((value, self.buffers[*self.homes.get(&value)?].offset)))
    }

    /// For each value, the last epoch of every port that reads it.
    fn reads(&self) -> BTreeMap<ValueId, Vec<usize>> {
        let mut reads = BTreeMap::<_, Vec<_>>::new();
        for step in &self.steps {
            step.ports(Access::Read).for_each(|(_, value)| reads.entry(value).or_default().push(step.last_epoch()));
        }
        reads
    }

    fn allocate(&mut self, model: &Model) -> Result<()> {
        let graph = &model.entries[self.entry];
        let (bounds, reads) = (&graph.phases[self.phase].bounds, self.reads());
        let mut finished = BTreeMap::new();
        for step in &mut self.steps {
            let provider = step.choice.provider().clone();
            for (name, value) in step.ports(Access::Write) {
                if graph.values[value.0].storage != Storage::Activation || graph.output_index(value).is_some() {
                    continue;
                }
                let last = reads.get(&value).into_iter().flatten().copied().fold(step.last_epoch(), usize::max);
                let alias = provider.interface.ports[name].alias_of.as_ref().map(|input| step.choice.ports()[input]);
                let dying =
                    alias.filter(|input| reads[input].iter().filter(|&&epoch| epoch >= step.epoch).count() == 1);
                // An observer sees each value at the barrier after it.
                let dying = dying.filter(|input| finished.get(input).is_some_and(|&epoch| epoch < step.epoch));
                finished.insert(value, step.last_epoch());
                let home = dying.and_then(|input| self.homes.get(&input).copied()).unwrap_or_else(|| {
                    let bytes = graph.values[value.0].ty.bytes(bounds);
                    self.buffers.push(Buffer { bytes, lifetime: step.epoch..=last, offset: 0 });
                    self.buffers.len() - 1
                });
                self.buffers[home].lifetime = *self.buffers[home].lifetime.start()..=last;
                self.homes.insert(value, home);
            }
            let symbol = |name: &str| match name {
                "max_length" => Some(model.max_length),
                _ => step.choice.size(graph, name, bounds),
            };
            let size = |formula: &Option<Formula>| {
                let size = formula.as_ref().map(|formula| formula.evaluate(&symbol)).transpose();
                size.map_err(|error| provider.document.error("impl", error))
            };
            let (own, shared) =
                (size(&provider.map.implementation.scratch)?, size(&provider.map.implementation.shared_scratch)?);
            step.thread_scratch = own.unwrap_or(0);
            if let Some(bytes) = shared {
                step.shared_scratch = Some(self.buffers.len());
                self.buffers.push(Buffer { bytes, lifetime: step.epoch..=step.last_epoch(), offset: 0 });
            }
        }
        memory::place(&mut self.buffers);
        Ok(())
    }

    /// Replays the steps: every read must find its own value, finished before the last barrier or awaited by an
    /// epilogue.
    pub fn verify(&self, graph: &Graph) -> Result<()> {
        memory::verify(&self.buffers)?;
        let (mut writers, mut holder, mut last_use) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let mut uses = VariableUses::default();
        for (index, step) in self.steps.iter().enumerate() {
            let id = step.choice.provider().id();
            ensure!(uses.earliest_epoch(graph, step) <= step.epoch, "{id} touches a variable in use");
            uses.note(graph, step);
            let operands = fresh_operands(step, &self.steps, &writers);
            epilogue::verify(graph, &graph.phases[self.phase].bounds, &self.steps[..=index], &operands)?;
            let alive = |home: usize| {
                [step.epoch, step.last_epoch()].iter().all(|epoch| self.buffers[home].lifetime.contains(epoch))
            };
            for (port, value) in step.ports(Access::Read) {
                let given = graph.values[value.0].storage != Storage::Activation;
                ensure!(given || writers.contains_key(&value), "{id} reads {port} too early");
                let intact = self.homes.get(&value).is_none_or(|home| alive(*home) && holder.get(home) == Some(&value));
                ensure!(intact, "{id} reads {port} after its memory is reused");
            }
            for (port, value) in step.ports(Access::Write) {
                writers.insert(value, index);
                let Some(&home) = self.homes.get(&value) else { continue };
                let free = last_use.get(&home).is_none_or(|&epoch| epoch < step.epoch);
                ensure!(alive(home) && free, "{id} writes {port} over memory in use");
                holder.insert(home, value);
            }
            let homes = step.choice.ports().values().filter_map(|value| self.homes.get(value));
            last_use.extend(homes.map(|&home| (home, step.last_epoch())));
        }
        Ok(())
    }
}

impl Lowered {
    pub fn graph(&self, plan: &Plan) -> &Graph {
        &self.model.entries[plan.entry]
    }

    /// Every plan of an entry, with its bounds.
    pub fn plans_of(&self, entry: &str) -> impl Iterator<Item = (usize, &[usize])> {
        let plans = self.plans.iter().enumerate().filter(move |(_, plan)| self.graph(plan).name == entry);
        plans.map(|(index, plan)| (index, &self.graph(plan).phases[plan.phase].bounds[..]))
    }

    /// The plan with the tightest bounds that hold `dims`.
    pub fn tightest_plan(&self, entry: &str, dims: &[usize]) -> Result<usize> {
        let holding =
            self.plans_of(entry).filter(|(_, bounds)| dims.iter().zip(*bounds).all(|(dim, bound)| dim <= bound));
        let tightest = holding.min_by_key(|(_, bounds)| *bounds).map(|(index, _)| index);
        tightest.with_context(|| format!("no phase of {entry} takes a step of {dims:?}"))
    }

    pub fn plan_name(&self, plan: &Plan) -> String {
        format!("{} {}", self.graph(plan).name, self.graph(plan).phases[plan.phase].name)
    }

    /// Whether a row's bits are the same however rows are divided among steps.
    pub fn is_step_invariant(&self) -> bool {
        self.model.entries.iter().flat_map(|graph| &graph.nodes).all(|node| {
            let contracts = kerncast_ops::operation(node.signature.name).map_or(&[][..], |found| found.contracts);
            let required = |name: &str| node.requires.iter().any(|required| required.contract == name);
            let same_in_every_phase = node.requires.windows(2).all(|pair| pair[0].contract == pair[1].contract);
            same_in_every_phase && !contracts.iter().any(|contract| contract.depends_on_step && required(contract.name))
        })
    }

    /// The most rows of a draft that its kernels take: none, unless all that touch state take trees.
    pub fn max_draft(&self) -> usize {
        let limits = self.plans.iter().flat_map(|plan| {
            plan.steps.iter().flat_map(move |step| {
                step.choice.ports().values().filter_map(move |value| {
                    let Storage::State(state) = self.graph(plan).values[value.0].storage else { return None };
                    let takes_trees = step.choice.provider().map.provides.trees;
                    Some(if takes_trees { self.model.states[state].max_draft() } else { 0 })
                })
            })
        });
        limits.min().unwrap_or(0)
    }

    pub fn thread_scratch_bytes(&self) -> usize {
        self.plans.iter().flat_map(|plan| &plan.steps).map(|step| step.thread_scratch).max().unwrap_or(0)
    }

    pub(crate) fn counter_count(&self) -> usize {
        let epilogues = self.plans.iter().flat_map(|plan| &plan.steps).filter_map(|step| step.epilogue.as_ref());
        epilogues.map(|epilogue| epilogue.counters().end).max().unwrap_or(0)
    }

    pub fn arena_bytes(&self) -> usize {
        self.plans.iter().map(Plan::arena_bytes).max().unwrap_or(0)
    }
}

impl fmt::Display for Lowered {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for packed in &self.weights.items {
            let name = self.model.weights[packed.weight].name.escape_debug();
            writeln!(out, "pack @{name} as {}: {} bytes at {}", packed.layout, packed.bytes, packed.offset)?;
        }
        for plan in &self.plans {
            writeln!(out, "plan {} on {}: arena of {} bytes", self.plan_name(plan), self.target, plan.arena_bytes())?;
            for (index, Buffer { bytes, lifetime, offset }) in plan.buffers.iter().enumerate() {
                writeln!(out, "  buffer {index}: {bytes} bytes at {offset}, epochs {lifetime:?}")?;
            }
            for step in &plan.steps {
                let list = |access: Access| {
                    let ports = step.ports(access).map(|(port, value)| {
                        let home = plan.homes.get(&value).map(|home| format!(" in {home}")).unwrap_or_default();
                        format!("{port} = {}{home}", self.graph(plan).value_text(value))
                    });
                    ports.collect::<Vec<_>>().join(", ")
                };
                let scratch = step.shared_scratch.map(|home| format!(", scratch in {home}")).unwrap_or_default();
                let in_parts = |epilogue: &Epilogue| format!(", as an epilogue in parts of {}", epilogue.part);
                let epilogue = step.epilogue.as_ref().map(in_parts).unwrap_or_default();
                let id = step.choice.provider().id();
                writeln!(
                    out,
                    "  epoch {}: {id}({}) -> {}{scratch}{epilogue}",
                    step.epoch,
                    list(Access::Read),
                    list(Access::Write)
                )?;
            }
        }
        Ok(())
    }
}
