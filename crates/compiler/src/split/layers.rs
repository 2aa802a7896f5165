//! The split by layers: `forward` becomes a pipeline of stages, each of which hands its live values to the next.
//!
//! Rank 0 has the last stage. So logits never cross the network, and a tied head shares its embeddings.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use kerncast_ir::{DType, Decoder, Graph, Model, Node, Storage, ValueId};

use super::{Channel, Share, copy::Copier, groups::state_of};

/// A value that only positions and this many bytes of weights decide is computed again by each stage that reads it.
const CHEAP_BYTES: usize = 16 << 10;

/// A place before a node, where one stage can end and the next begin.
struct Cut {
    node: usize,
    /// Each value that is live there, with an input that has as many rows.
    crossing: Vec<(ValueId, ValueId)>,
}

pub(super) fn split(whole: &Model, share: &Share, own: &mut Model) -> Result<Vec<Channel>> {
    let forward = whole.entry(Decoder::FORWARD).context("the circuit has no forward entry")?;
    let cheap = cheap_values(forward);
    let cuts = choose(possible_cuts(whole, forward, &cheap), forward, share)?;
    let ranks = share.ranks();
    let rank_of = |stage: usize| (stage + 1) % ranks;
    let mut channels = Vec::new();
    let mut first_channels = Vec::new();
    for (stage, cut) in cuts.iter().enumerate() {
        let held = Vec::from_iter((0..ranks).map(|rank| 0..usize::from(rank == rank_of(stage))));
        let receiver = rank_of(stage + 1);
        first_channels.push(channels.len());
        channels.extend(vec![Channel { held, receivers: receiver..receiver + 1 }; cut.crossing.len()]);
    }

    let stage = (share.rank + ranks - 1) % ranks;
    let bounds = Vec::from_iter(cuts.iter().zip(first_channels));
    let inward = stage.checked_sub(1).map(|before| bounds[before]);
    let outward = bounds.get(stage).copied();
    let mut states = HashMap::new();
    for graph in &whole.entries {
        let mut copier = Copier::new(whole, graph, own, &mut states)?;
        if graph.name == forward.name {
            copy_stage(copier, &cheap, inward, outward)?;
        } else if share.rank == 0 {
            copier.unchanged(&graph.nodes)?;
            copier.finish_with_outputs();
        }
    }
    Ok(channels)
}

/// The bytes of the weights that a node reads.
fn weight_bytes(graph: &Graph, node: &Node) -> usize {
    let operands = node.inputs.iter().map(|input| &graph.values[input.0]);
    operands.filter(|value| matches!(value.storage, Storage::Weight(_))).map(|weight| weight.ty.bytes(&[])).sum()
}

/// Such as RoPE's rotations.
fn cheap_values(graph: &Graph) -> HashSet<ValueId> {
    let mut cheap = HashSet::new();
    for node in graph.nodes.iter().filter(|node| weight_bytes(graph, node) <= CHEAP_BYTES) {
        let is_at_hand = |input: &ValueId| match graph.values[input.0].storage {
            Storage::Input(_) => graph.values[input.0].ty.dtype == DType::Index,
            Storage::Weight(_) => true,
            _ => cheap.contains(input),
        };
        if node.inputs.iter().all(is_at_hand) {
            cheap.insert(node.output);
        }
    }
    cheap
}

/// Each cut comes with its first channel.
fn copy_stage(
    mut copier: Copier,
    cheap: &HashSet<ValueId>,
    inward: Option<(&Cut, usize)>,
    outward: Option<(&Cut, usize)>,
) -> Result<()> {
    let graph = copier.from;
    let start = inward.map_or(0, |(cut, _)| cut.node);
    let end = outward.map_or(graph.nodes.len(), |(cut, _)| cut.node);
    let mut nodes = Vec::new();
    let mut read = HashSet::new();
    for (index, node) in graph.nodes[..end].iter().enumerate().rev() {
        let is_needed = if cheap.contains(&node.output) { read.contains(&node.output) } else { index >= start };
        if is_needed {
            read.extend(node.inputs.iter().copied());
            nodes.push(node);
        }
    }
    for (channel, &(value, like)) in inward.into_iter().flat_map(|(cut, first)| (first..).zip(&cut.crossing)) {
        let attributes = [("channel", channel), ("count", graph.values[value.0].ty.width())];
        let received = copier.moved("receive", copier.copies[&like], &attributes, &graph.nodes[start])?;
        copier.copies.insert(value, received);
    }
    copier.unchanged(nodes.into_iter().rev())?;
    let Some((cut, first)) = outward else {
        copier.finish_with_outputs();
        return Ok(());
    };
    for (channel, (value, _)) in (first..).zip(&cut.crossing) {
        copier.moved("send", copier.copies[value], &[("channel", channel)], &graph.nodes[end - 1])?;
    }
    copier.finish(Vec::new());
    Ok(())
}

/// Those that no state straddles, and that only rows of floats cross.
fn possible_cuts(whole: &Model, graph: &Graph, cheap: &HashSet<ValueId>) -> Vec<Cut> {
    let mut last_reads = HashMap::new();
    let mut last_touches = HashMap::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        last_reads.extend(node.inputs.iter().map(|&input| (input, index)));
        last_touches.extend(state_of(graph, node).map(|state| (state, index)));
    }
    // The last stage has the outputs, some state, and all state that a draft head shares.
    let mut last_cut = last_touches.values().copied().max().unwrap_or(0);
    for other in whole.entries.iter().filter(|other| other.name != graph.name) {
        last_touches.extend(other.nodes.iter().filter_map(|node| Some((state_of(other, node)?, usize::MAX))));
    }
    let gives_output = graph.nodes.iter().position(|node| graph.output_index(node.output).is_some());
    last_cut = last_cut.min(gives_output.unwrap_or(0));

    let like = |value: ValueId| {
        let ty = &graph.values[value.0].ty;
        let input = graph.inputs.iter().find(|input| graph.values[input.0].ty.is_indices(ty.shape[0]))?;
        (ty.dtype == DType::F32 && ty.shape.len() == 2).then_some((value, *input))
    };
    let mut cuts = Vec::new();
    let mut live = BTreeMap::new();
    let mut state_in_use_until = 0;
    for (index, node) in graph.nodes[..last_cut].iter().enumerate() {
        if graph.values[node.output.0].storage == Storage::Activation && !cheap.contains(&node.output) {
            live.extend(last_reads.get(&node.output).map(|&last| (node.output, last)));
        }
        live.retain(|_, last| *last > index);
        state_in_use_until = state_of(graph, node).map_or(0, |state| last_touches[&state]).max(state_in_use_until);
        let crossing = live.keys().map(|&value| like(value)).collect::<Option<_>>();
        cuts.extend(crossing.filter(|_| state_in_use_until <= index).map(|crossing| Cut { node: index + 1, crossing }));
    }
    cuts
}

/// For each node and for the end, the bytes of the weights that the nodes before it read.
fn bytes_before(graph: &Graph) -> Vec<usize> {
    let mut totals = vec![0];
    graph.nodes.iter().for_each(|node| totals.push(totals[totals.len() - 1] + weight_bytes(graph, node)));
    totals
}

/// Those that share out the weights most nearly as asked: between layers, unless there are too few.
fn choose(mut cuts: Vec<Cut>, graph: &Graph, share: &Share) -> Result<Vec<Cut>> {
    let needed = share.ranks() - 1;
    let bytes = bytes_before(graph);
    let ends_layer = |cut: &Cut| graph.nodes[cut.node - 1].section != graph.nodes[cut.node].section;
    if cuts.iter().filter(|cut| ends_layer(cut)).count() > needed {
        cuts.retain(ends_layer);
    }
    ensure!(cuts.len() >= needed, "this model's layers cannot be split among more ranks than {}", cuts.len() + 1);

    let total: usize = share.portions.iter().sum();
    let mut chosen = Vec::new();
    let mut before = 0;
    for (stage, portion) in share.portions[1..].iter().enumerate() {
        before += portion;
        let due = (bytes[graph.nodes.len()] as f64 * before as f64 / total as f64) as usize;
        let open = 0..=cuts.len() - (needed - stage);
        let nearest = open.min_by_key(|&at| bytes[cuts[at].node].abs_diff(due)).expect("the range is not empty");
        chosen.extend(cuts.drain(..=nearest).next_back());
    }
    Ok(chosen)
}
