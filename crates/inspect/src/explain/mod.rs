//! The resolver's trace and the memory plan as plain data, which `explain --json` prints as it is.

mod text;

use std::collections::{BTreeMap, HashMap};

use indicatif::DecimalBytes;
use kerncast_compiler::{Lowered, Plan};
use kerncast_ir::{Layout, Requirement, Threading, ValueId};
use kerncast_registry::{Rejection, Target};
use serde::Serialize;
pub use text::{Decisions, Memory};

#[derive(Serialize)]
pub struct Explanation {
    pub circuit: String,
    pub target: Target,
    /// Why the checkpoint's image encoder is left out, if it was refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_obstacle: Option<String>,
    pub weight_bytes: usize,
    /// In training: the trained weights, their gradients and the optimizer's moments.
    pub variable_bytes: usize,
    /// Scratch that all plans share. Nothing in it outlives a step.
    pub arena_bytes: usize,
    pub thread_scratch_bytes: usize,
    /// What each sequence keeps between steps.
    pub states: Vec<State>,
    pub plans: Vec<ExplainedPlan>,
}

#[derive(Serialize)]
pub struct State {
    pub name: String,
    pub layout: Layout,
    /// A recurrent state, or the ring of a cache with a window.
    pub fixed_bytes: usize,
    pub bytes_per_token: usize,
}

#[derive(Serialize)]
pub struct ExplainedPlan {
    pub entry: String,
    pub phase: String,
    pub bounds: BTreeMap<String, usize>,
    pub operations: Vec<Operation>,
    /// In the order they run.
    pub calls: Vec<Call>,
    pub arena_bytes: usize,
    pub buffers: Vec<Buffer>,
}

#[derive(Serialize)]
pub struct Operation {
    pub checkpoint: String,
    #[serde(flatten)]
    pub decision: Decision,
}

#[derive(PartialEq, Serialize)]
pub struct Decision {
    pub operation: &'static str,
    pub operands: Vec<String>,
    /// The circuit's file and line.
    pub line: String,
    pub requires: Requirement,
    pub winner: String,
    pub map: String,
    pub losers: Vec<Loser>,
    /// The fusion that runs in the winner's place.
    pub fused_into: Option<String>,
    /// Fusions whose pattern ends here, and that did not get it.
    pub losing_fusions: Vec<Loser>,
}

#[derive(PartialEq, Serialize)]
pub struct Loser {
    pub provider: String,
    pub field: &'static str,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Call {
    pub provider: String,
    pub symbol: String,
    pub threading: Threading,
    /// Calls in one epoch may overlap; a barrier ends it. Each further stage takes the next epoch.
    pub epoch: usize,
    pub stages: usize,
    /// If it is an epilogue, how many columns a thread computes as soon as their operands are written.
    pub epilogue_part: Option<usize>,
    pub computes: Vec<String>,
}

#[derive(Serialize)]
pub struct Buffer {
    pub offset: usize,
    pub bytes: usize,
    pub first_epoch: usize,
    pub last_epoch: usize,
    /// The results that live here one after another, in place. Empty for a provider's scratch.
    pub holds: Vec<String>,
    pub scratch_of: Option<String>,
}

fn losers(rejections: &[Rejection]) -> Vec<Loser> {
    let lost = |Rejection { provider, field, reason }: &Rejection| Loser {
        provider: provider.id().into(),
        field,
        reason: reason.clone(),
    };
    rejections.iter().map(lost).collect()
}

impl Explanation {
    /// The size of a sequence's state, in words.
    pub fn state_size(&self) -> String {
        let total = |bytes: fn(&State) -> usize| DecimalBytes(self.states.iter().map(bytes).sum::<usize>() as u64);
        match (total(|state| state.fixed_bytes), total(|state| state.bytes_per_token)) {
            (DecimalBytes(0), growing) => format!("{growing} a token"),
            (fixed, growing) => format!("{fixed} + {growing} a token"),
        }
    }

    pub fn of(lowered: &Lowered) -> Self {
        let states = lowered.model.states.iter().map(|state| State {
            name: state.name.clone(),
            layout: state.layout,
            fixed_bytes: state.fixed_bytes(),
            bytes_per_token: state.bytes_per_token(),
        });
        Self {
            circuit: lowered.model.circuit.clone(),
            target: lowered.target,
            image_obstacle: lowered.model.image_obstacle.clone(),
            weight_bytes: lowered.weights.bytes,
            variable_bytes: lowered.model.variable_bytes(),
            arena_bytes: lowered.arena_bytes(),
            thread_scratch_bytes: lowered.thread_scratch_bytes(),
            states: states.collect(),
            plans: lowered.plans.iter().map(|plan| ExplainedPlan::of(lowered, plan)).collect(),
        }
    }
}

impl ExplainedPlan {
    fn of(lowered: &Lowered, plan: &Plan) -> Self {
        let graph = lowered.graph(plan);
        let (phase, names) = (&graph.phases[plan.phase], graph.checkpoint_names());
        let calls = plan.steps.iter().map(|step| {
            let map = &step.choice.provider().map;
            Call {
                provider: map.id.clone(),
                symbol: map.implementation.symbol.clone(),
                threading: map.execution.threading,
                epoch: step.epoch,
                stages: map.execution.stages,
                epilogue_part: step.epilogue.as_ref().map(|epilogue| epilogue.part),
                computes: step.choice.nodes().iter().map(|&node| names[node].clone()).collect(),
            }
        });
        Self {
            entry: graph.name.clone(),
            phase: phase.name.clone(),
            bounds: graph.dims.iter().cloned().zip(phase.bounds.iter().copied()).collect(),
            operations: operations(lowered, plan, &names),
            calls: calls.collect(),
            arena_bytes: plan.arena_bytes(),
            buffers: buffers(plan, graph.nodes.iter().map(|node| node.output).zip(&names)),
        }
    }
}

fn operations(lowered: &Lowered, plan: &Plan, names: &[String]) -> Vec<Operation> {
    let graph = lowered.graph(plan);
    let decisions = plan.trace.decisions().iter().zip(&graph.nodes).zip(names);
    let mut operations: Vec<Operation> = decisions
        .map(|((decision, node), name)| {
            let winner = decision.winner.as_ref().expect("every node has a provider").provider();
            let decision = Decision {
                operation: node.signature.name,
                operands: node.inputs.iter().map(|input| graph.type_text(&graph.values[input.0].ty)).collect(),
                line: node.span.to_string(),
                requires: node.requires[plan.phase].clone(),
                winner: winner.id().into(),
                map: winner.document.origin.clone(),
                losers: losers(&decision.losers),
                fused_into: None,
                losing_fusions: Vec::new(),
            };
            Operation { checkpoint: name.clone(), decision }
        })
        .collect();
    for fusion in plan.trace.fusions() {
        operations[fusion.node].decision.losing_fusions.extend(losers(&fusion.losers));
        for (winner, &node) in fusion.winner.iter().flat_map(|winner| std::iter::repeat(winner).zip(winner.nodes())) {
            operations[node].decision.fused_into = Some(winner.provider().id().into());
        }
    }
    operations
}

fn buffers<'a>(plan: &Plan, results: impl Iterator<Item = (ValueId, &'a String)>) -> Vec<Buffer> {
    let owners: HashMap<usize, &str> =
        plan.steps.iter().filter_map(|step| Some((step.shared_scratch?, step.choice.provider().id()))).collect();
    let mut buffers: Vec<Buffer> = (plan.buffers.iter().enumerate())
        .map(|(index, buffer)| Buffer {
            offset: buffer.offset,
            bytes: buffer.bytes,
            first_epoch: *buffer.lifetime.start(),
            last_epoch: *buffer.lifetime.end(),
            holds: Vec::new(),
            scratch_of: owners.get(&index).map(|id| id.to_string()),
        })
        .collect();
    for (home, name) in results.filter_map(|(value, name)| Some((*plan.homes.get(&value)?, name))) {
        buffers[home].holds.push(name.clone());
    }
    buffers
}

impl Buffer {
    pub fn contents(&self) -> String {
        self.scratch_of.as_ref().map_or_else(|| self.holds.join(", "), |provider| format!("scratch of {provider}"))
    }
}
