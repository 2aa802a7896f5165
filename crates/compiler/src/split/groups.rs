//! Decides which nodes the ranks divide. A group starts at products, and takes in each node that can go on from its
//! columns without the others'. All of a group is cut at the same fractions.

use std::collections::HashMap;

use kerncast_ir::{Graph, Node, Storage, ValueId};
use kerncast_ops::{Division, DivisionKind, division};

use super::Share;

/// The kernels' strips and panels of columns. A cut between them wastes no lane.
const ALIGNMENTS: [usize; 2] = [64, 16];
/// A coarser cut may give the busiest rank this much more than its share.
const TOLERATED_EXCESS: f64 = 1.07;
/// A router, or the first product of an adapter, is quicker to compute on every rank than to gather.
const NARROW_COLUMNS: usize = 256;
const NARROW_RATIO: usize = 8;

#[derive(Default)]
struct Group {
    /// The one that it has become a part of.
    merged_into: Option<usize>,
    units: usize,
    /// Of each of its products.
    columns: Vec<usize>,
    /// Whether it has a state, or a product that is not narrow.
    repays: bool,
}

/// How a value is divided.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Member {
    pub group: usize,
    pub runs: usize,
}

pub(super) struct Groups<'a> {
    share: &'a Share,
    groups: Vec<Group>,
    /// By the name of the entry, and the result.
    members: HashMap<(&'a str, ValueId), Member>,
    /// None for one that is whole on every rank.
    states: HashMap<usize, Option<usize>>,
}

pub(super) fn gcd(left: usize, right: usize) -> usize {
    if right == 0 { left } else { gcd(right, left % right) }
}

/// The axis of an operand that is divided, if any.
pub(super) fn divided_axis(node: &Node, place: usize, division: &Division) -> Option<usize> {
    node.signature.inputs[place].1.iter().position(|symbol| division.symbols.contains(symbol))
}

impl<'a> Groups<'a> {
    pub fn find(entries: impl Iterator<Item = &'a Graph>, share: &'a Share) -> Self {
        let mut found = Self { share, groups: Vec::new(), members: HashMap::new(), states: HashMap::new() };
        for graph in entries {
            for node in &graph.nodes {
                let member = division(graph, node).and_then(|division| found.join(graph, node, &division));
                found.members.extend(member.map(|member| ((&*graph.name, node.output), member)));
                if let Some(state) = state_of(graph, node) {
                    found.states.entry(state).or_insert(member.map(|member| member.group));
                }
            }
        }
        (0..found.groups.len()).for_each(|group| found.coarsen(group));
        found
    }

    /// None if every rank computes all of it.
    pub fn member(&self, graph: &'a Graph, value: ValueId) -> Option<Member> {
        self.tentative(graph, value).filter(|member| self.groups[member.group].repays)
    }

    pub fn units(&self, member: Member) -> usize {
        self.groups[member.group].units
    }

    fn tentative(&self, graph: &'a Graph, value: ValueId) -> Option<Member> {
        self.members.get(&(&*graph.name, value)).map(|member| Member { group: self.root(member.group), ..*member })
    }

    fn root(&self, mut group: usize) -> usize {
        while let Some(next) = self.groups[group].merged_into {
            group = next;
        }
        group
    }

    fn add(&mut self, group: Group) -> usize {
        self.groups.push(group);
        self.groups.len() - 1
    }

    /// Unless that would leave a rank with nothing.
    fn merge(&mut self, into: usize, other: usize) {
        let other = self.root(other);
        let units = gcd(self.groups[into].units, self.groups[other].units);
        if other == into || units < self.share.ranks() {
            return;
        }
        let taken = std::mem::replace(&mut self.groups[other], Group { merged_into: Some(into), ..Group::default() });
        let group = &mut self.groups[into];
        group.units = units;
        group.columns.extend(taken.columns);
        group.repays |= taken.repays;
    }

    /// What the busiest rank has, over its share.
    fn excess(&self, units: usize) -> f64 {
        let total: usize = self.share.portions.iter().sum();
        let loads = self.share.cut(units).into_iter().zip(&self.share.portions);
        loads.map(|(own, portion)| (own.len() * total) as f64 / (units * portion) as f64).fold(0.0, f64::max)
    }

    fn is_as_even(&self, coarser: usize, finer: usize) -> bool {
        coarser >= self.share.ranks() && self.excess(coarser) <= self.excess(finer).max(TOLERATED_EXCESS)
    }

    fn join(&mut self, graph: &'a Graph, node: &Node, division: &Division) -> Option<Member> {
        if division.units < self.share.ranks() {
            return None;
        }
        if let DivisionKind::Product { columns, depth } = division.kind {
            let repays = columns > NARROW_COLUMNS || columns * NARROW_RATIO > depth;
            let group = self.add(Group { merged_into: None, units: division.units, columns: vec![columns], repays });
            return Some(Member { group, runs: division.result_runs? });
        }
        let is_held = |value: ValueId| matches!(graph.values[value.0].storage, Storage::Weight(_) | Storage::State(_));
        let operands = graph.operands(node).into_iter();
        let operands =
            operands.filter(|&(place, value)| divided_axis(node, place, division).is_some() && !is_held(value));
        let members: Vec<Option<Member>> = operands.map(|(_, value)| self.tentative(graph, value)).collect();
        match state_of(graph, node) {
            Some(state) => self.join_state(state, &members, division),
            None => self.join_operands(&members.into_iter().collect::<Option<Vec<_>>>()?, division),
        }
    }

    /// A state is divided even where its operands are not, since that divides its memory.
    fn join_state(&mut self, state: usize, operands: &[Option<Member>], division: &Division) -> Option<Member> {
        let group = match self.states.get(&state) {
            Some(decided) => self.root((*decided)?),
            None => self.add(Group { units: division.units, repays: true, ..Group::default() }),
        };
        for operand in operands.iter().flatten().filter(|operand| operand.runs == 1) {
            self.merge(group, operand.group);
        }
        Some(Member { group, runs: 1 })
    }

    fn join_operands(&mut self, operands: &[Member], division: &Division) -> Option<Member> {
        let first = *operands.first()?;
        let runs = division.operand_runs.unwrap_or(first.runs);
        let before = operands.iter().fold(0, |units, operand| gcd(units, self.units(*operand)));
        let units = gcd(before, division.units);
        let is_even = division.kind != DivisionKind::Shrinks || self.is_as_even(units, before);
        if operands.iter().any(|operand| operand.runs != runs) || units < self.share.ranks() || !is_even {
            return None;
        }
        operands.iter().for_each(|operand| self.merge(first.group, operand.group));
        self.groups[first.group].units = units;
        Some(Member { group: first.group, runs: division.result_runs.unwrap_or(runs) })
    }

    /// Lets the cuts fall between the strips or panels of its products, where the shares stay about as even.
    fn coarsen(&mut self, group: usize) {
        for columns in self.groups[group].columns.clone() {
            let units = self.groups[group].units;
            let aligned = ALIGNMENTS.into_iter().filter(|&alignment| columns.is_multiple_of(alignment));
            let mut coarser = aligned.map(|alignment| gcd(units, columns / alignment));
            self.groups[group].units = coarser.find(|&coarser| self.is_as_even(coarser, units)).unwrap_or(units);
        }
    }
}

pub(super) fn state_of(graph: &Graph, node: &Node) -> Option<usize> {
    let Storage::State(state) = graph.values[node.inputs[node.signature.state?].0].storage else { return None };
    Some(state)
}
