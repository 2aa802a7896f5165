//! Finds the patterns that maps declare, and puts them to the resolver.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use kerncast_ir::{Graph, ValueId};

use crate::{Decision, matching::Query, schema::Interface};

/// Longer patterns get the first pick of nodes.
pub(crate) fn fuse(query: Query) -> Result<Vec<Decision>> {
    let mut edges = Edges::of(query.graph);
    let lengths: BTreeSet<usize> = query.providers.iter().map(|provider| provider.interface.computes.len()).collect();
    let mut decisions = Vec::new();
    for length in lengths.into_iter().rev().filter(|&length| length > 1) {
        for root in 0..query.graph.nodes.len() {
            let offers = (query.providers.iter())
                .filter(|provider| provider.interface.computes.len() == length)
                .filter_map(|provider| Some(query.fit(provider, edges.find(&provider.interface, root)?)));
            let decision = query.decide(root, offers)?;
            if let Some(winner) = &decision.winner {
                winner.nodes().iter().for_each(|&node| edges.taken[node] = true);
            }
            if decision.winner.is_some() || !decision.losers.is_empty() {
                decisions.push(decision);
            }
        }
    }
    decisions.sort_by_key(|decision| decision.node);
    Ok(decisions)
}

struct Edges<'a> {
    graph: &'a Graph,
    producer: HashMap<ValueId, usize>,
    readers: HashMap<ValueId, Vec<usize>>,
    taken: Vec<bool>,
}

impl<'a> Edges<'a> {
    fn of(graph: &'a Graph) -> Self {
        let (mut producer, mut readers) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (index, node) in graph.nodes.iter().enumerate() {
            producer.insert(node.output, index);
            node.inputs.iter().for_each(|&input| readers.entry(input).or_default().push(index));
        }
        Self { graph, producer, readers, taken: vec![false; graph.nodes.len()] }
    }

    /// The nodes that the pattern covers when it ends at `root`, if they can all run there.
    fn find(&self, interface: &Interface, root: usize) -> Option<Vec<usize>> {
        let mut named = HashMap::from([(&interface.computes.last()?.output, self.graph.nodes[root].output)]);
        let mut nodes = Vec::new();
        for step in interface.computes.iter().rev() {
            let index = *self.producer.get(named.get(&step.output)?)?;
            let node = &self.graph.nodes[index];
            if self.taken[index] || nodes.contains(&index) || node.signature.name != step.operation {
                return None;
            }
            let operands = self.graph.operands(node).into_iter();
            let mut wired = operands.filter_map(|(place, input)| Some((step.inputs.get(place)?, input)));
            if !wired.all(|(name, input)| *named.entry(name).or_insert(input) == input) {
                return None;
            }
            nodes.insert(0, index);
        }
        let movable = interface.computes.iter().zip(&nodes).all(|(step, &index)| {
            let output = self.graph.nodes[index].output;
            let mut outside = self.readers.get(&output).into_iter().flatten().filter(|reader| !nodes.contains(reader));
            let also_a_port = named.iter().any(|(name, value)| *value == output && **name != step.output);
            !also_a_port
                && match interface.ports.contains_key(&step.output) {
                    true => outside.all(|&reader| reader > root),
                    false => outside.next().is_none() && self.graph.output_index(output).is_none(),
                }
        });
        movable.then_some(nodes)
    }
}
