//! Chooses exactly one provider for every node of a phase, and says why.

use std::{cmp::Reverse, fmt, sync::Arc};

use anyhow::{Result, bail, ensure};
use kerncast_ir::{Graph, Model};

use crate::{
    Choice, Provider, Registry, Target, fuse,
    matching::{FILTERS, Query},
};

/// Why a provider lost.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub provider: Arc<Provider>,
    /// The filter that it failed.
    pub field: &'static str,
    pub reason: String,
}

impl Rejection {
    /// The file and line where the map says what failed.
    pub fn place(&self) -> String {
        self.provider.document.locate(key_of(self.field))
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}: {}", self.provider.id(), self.field, self.reason)
    }
}

/// One contest among providers, for one node or for a pattern that ends at it.
#[derive(Clone, Debug)]
pub struct Decision {
    pub node: usize,
    /// `None` only where no fusion fits, so that the node's own provider stands.
    pub winner: Option<Choice>,
    /// The one that the circuit names first, then the nearest.
    pub losers: Vec<Rejection>,
}

/// The resolver's trace. The calls are read from it, so it cannot disagree with what runs.
#[derive(Clone, Debug)]
pub struct Resolution {
    single: Vec<Decision>,
    fused: Vec<Decision>,
}

impl Resolution {
    /// A decision for each node, in order.
    pub fn decisions(&self) -> &[Decision] {
        &self.single
    }

    pub fn fusions(&self) -> &[Decision] {
        &self.fused
    }

    /// The winners in the order they run, with each fusion in place of its nodes.
    pub fn calls(&self) -> Vec<&Choice> {
        let mut calls: Vec<Option<&Choice>> = self.single.iter().map(|decision| decision.winner.as_ref()).collect();
        for fusion in self.fused.iter().filter_map(|decision| decision.winner.as_ref()) {
            fusion.nodes().iter().for_each(|&node| calls[node] = None);
            calls[fusion.last_node()] = Some(fusion);
        }
        calls.into_iter().flatten().collect()
    }
}

impl Registry {
    pub fn resolve(&self, model: &Model, graph: &Graph, phase: usize, target: Target) -> Result<Resolution> {
        let query = Query { model, graph, phase, target, providers: self.providers() };
        let single = (0..graph.nodes.len()).map(|node| query.resolve_node(node)).collect::<Result<_>>()?;
        let resolution = Resolution { single, fused: fuse::fuse(query)? };
        for call in resolution.calls() {
            for node in call.nodes().iter().map(|&node| &graph.nodes[node]) {
                let named = node.requires[phase].provider.as_deref().unwrap_or(call.provider().id());
                ensure!(named == call.provider().id(), "{}: {named} does not fit the operations here", node.span);
            }
        }
        Ok(resolution)
    }
}

impl Query<'_> {
    fn resolve_node(&self, index: usize) -> Result<Decision> {
        let node = &self.graph.nodes[index];
        let offers = (self.providers.iter()).filter(|provider| {
            !provider.is_fusion() && provider.interface.computes[0].operation == node.signature.name
        });
        let decision = self.decide(index, offers.map(|provider| self.fit(provider, vec![index])))?;
        if decision.winner.is_none() {
            let types = node.inputs.iter().map(|input| self.graph.type_text(&self.graph.values[input.0].ty));
            let nearest = decision.losers.iter().take(3).map(|loser| format!("\n  {loser} ({})", loser.place()));
            bail!(
                "{}: no provider computes {}({}) under {} for {} on {}\n    {}\nThe nearest:{}",
                node.span,
                node.signature.name,
                types.collect::<Vec<_>>().join(", "),
                node.requires[self.phase].contract,
                self.graph.phases[self.phase].name,
                self.target,
                node.span.text.trim(),
                nearest.collect::<String>()
            );
        }
        Ok(decision)
    }

    /// Applies priority to the providers that passed every filter.
    pub fn decide(&self, node: usize, offers: impl Iterator<Item = Result<Choice, Rejection>>) -> Result<Decision> {
        let (mut fitting, mut losers) = (Vec::new(), Vec::new());
        for offer in offers {
            match offer {
                Ok(choice) => fitting.push(choice),
                Err(rejection) => losers.push(rejection),
            }
        }
        fitting.sort_by_key(|choice| Reverse(choice.provider().map.selection.priority));
        let mut fitting = fitting.into_iter();
        let winner = fitting.next();
        for (best, other) in winner.iter().cycle().zip(fitting) {
            let (best, other) = (best.provider(), other.provider());
            let (ours, theirs) = (&best.map.selection, &other.map.selection);
            let conflict = |key: &str, problem: String| {
                let cite = |provider: &Provider| format!("{} ({})", provider.id(), provider.document.locate(key));
                format!("{}: {} and {} both fit, {problem}", self.graph.nodes[node].span, cite(best), cite(other))
            };
            let across = || format!("and priority cannot rank groups {:?} and {:?}", ours.group, theirs.group);
            ensure!(ours.group == theirs.group, conflict("selection.group", across()));
            ensure!(
                ours.priority != theirs.priority,
                conflict("selection.priority", format!("tied at priority {}", ours.priority))
            );
            let reason = format!("{} is below the {} of {}", theirs.priority, ours.priority, best.id());
            losers.push(Rejection { provider: other.clone(), field: "priority", reason });
        }
        let named = self.graph.nodes[node].requires[self.phase].provider.as_deref();
        let nearness = |loser: &Rejection| FILTERS.iter().position(|field| *field == loser.field);
        losers.sort_by_key(|loser| Reverse((named == Some(loser.provider.id()), nearness(loser))));
        Ok(Decision { node, winner, losers })
    }
}

/// Where a map states what a filter reads.
fn key_of(field: &str) -> &'static str {
    match field {
        "contract" => "numerics.contracts",
        "dtype" => "provides.dtypes",
        "layout" => "interface",
        "phase" => "provides.phases",
        "batching" => "provides.batching",
        "shape" => "provides",
        "target" => "execution.targets",
        "threading" => "execution.threading",
        "evidence" => "evidence",
        "priority" => "selection.priority",
        _ => "selection.lifecycle",
    }
}
