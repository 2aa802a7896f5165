//! The split by tensors: a rank computes its columns of each group, and gathers a value where a node needs it whole.

use std::collections::HashMap;

use anyhow::Result;
use kerncast_ir::{Model, Node, Storage, ValueId};
use kerncast_ops::division;

use super::{
    Channel, Share,
    copy::{Copier, Slice},
    groups::{Groups, Member, divided_axis, gcd},
};

pub(super) fn split(whole: &Model, share: &Share, own: &mut Model) -> Result<Vec<Channel>> {
    let groups = Groups::find(whole.entries.iter().filter(|graph| graph.segmented_dim().is_some()), share);
    let mut channels = Vec::new();
    let mut states = HashMap::new();
    for graph in &whole.entries {
        let mut copier = Copier::new(whole, graph, own, &mut states)?;
        if graph.segmented_dim().is_some() {
            Divider { share, groups: &groups, copier, channels: &mut channels, gathered: HashMap::new() }.copy()?;
        } else if share.rank == 0 {
            copier.unchanged(&graph.nodes)?;
            copier.finish_with_outputs();
        }
    }
    Ok(channels)
}

struct Divider<'a, 'c> {
    share: &'a Share,
    groups: &'a Groups<'a>,
    copier: Copier<'c>,
    channels: &'c mut Vec<Channel>,
    gathered: HashMap<ValueId, ValueId>,
}

impl Divider<'_, '_> {
    fn copy(mut self) -> Result<()> {
        let graph = self.copier.from;
        for node in &graph.nodes {
            let inputs = graph.operands(node).into_iter().map(|(place, value)| self.operand(node, place, value));
            let inputs = inputs.collect::<Result<_>>()?;
            self.copier.node(node, inputs)?;
        }
        let last = &graph.nodes[graph.nodes.len() - 1];
        let outputs = graph.outputs.iter().map(|(_, output)| self.whole(*output, last)).collect::<Result<_>>()?;
        self.copier.finish(outputs);
        Ok(())
    }

    fn member(&self, value: ValueId) -> Option<Member> {
        self.groups.member(self.copier.from, value)
    }

    fn operand(&mut self, node: &Node, place: usize, value: ValueId) -> Result<ValueId> {
        let graph = self.copier.from;
        let axis = division(graph, node).and_then(|division| divided_axis(node, place, &division));
        let Some((member, axis)) = self.member(node.output).zip(axis) else { return self.whole(value, node) };
        let units = self.groups.units(member);
        let slice = Slice { axis, own: self.share.cut(units).swap_remove(self.share.rank), units };
        let is_held = matches!(graph.values[value.0].storage, Storage::Weight(_) | Storage::State(_));
        // A node on state takes one run, whatever else has joined its group.
        let fits = |own: Member| own.group == member.group && (node.signature.state.is_none() || own.runs == 1);
        if is_held || self.member(value).is_some_and(fits) {
            return Ok(self.copier.operand(value, Some(&slice)));
        }
        let columns = slice.of(graph.values[value.0].ty.width());
        let whole = self.whole(value, node)?;
        self.copier.moved("columns", whole, &[("first", columns.start), ("count", columns.len())], node)
    }

    fn whole(&mut self, value: ValueId, reader: &Node) -> Result<ValueId> {
        let own = self.copier.operand(value, None);
        let Some(member) = self.member(value) else { return Ok(own) };
        if let Some(&gathered) = self.gathered.get(&value) {
            return Ok(gathered);
        }
        // The largest units that the cuts allow are the quickest to copy.
        let mut held = self.share.cut(self.groups.units(member));
        let common = held.iter().fold(0, |common, range| gcd(common, range.end));
        held.iter_mut().for_each(|range| *range = range.start / common..range.end / common);
        let channel = Channel { held, receivers: 0..self.share.ranks() };
        let units = &channel.held[self.share.rank];
        let attributes = [
            ("channel", self.channels.len()),
            ("runs", member.runs),
            ("units", channel.units()),
            ("first", units.start),
            ("own", units.len()),
        ];
        let gathered = self.copier.moved("all_gather", own, &attributes, reader)?;
        self.channels.push(channel);
        self.gathered.insert(value, gathered);
        Ok(gathered)
    }
}
