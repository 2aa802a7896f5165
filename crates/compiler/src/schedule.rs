//! Puts a plan's calls between barriers.

use std::collections::BTreeMap;

use kerncast_ir::{Graph, ValueId};
use kerncast_registry::{Resolution, schema::Access};

use crate::{
    Step,
    epilogue::{self, FreshOperand},
};

/// For each variable, the first epoch after its latest update, and after its latest use of any kind.
#[derive(Default)]
pub(crate) struct VariableUses(BTreeMap<usize, [usize; 2]>);

impl VariableUses {
    pub fn earliest_epoch(&self, graph: &Graph, step: &Step) -> usize {
        let free = step.variables(graph).filter_map(|(index, updates)| Some(self.0.get(&index)?[usize::from(updates)]));
        free.max().unwrap_or(0)
    }

    pub fn note(&mut self, graph: &Graph, step: &Step) {
        for (index, updates) in step.variables(graph) {
            self.0.entry(index).or_default()[usize::from(!updates)..].fill(step.last_epoch() + 1);
        }
    }
}

/// The operands of `step` that no barrier parts from their `writers` among the `earlier` steps.
pub(crate) fn fresh_operands<'a>(
    step: &'a Step,
    earlier: &[Step],
    writers: &BTreeMap<ValueId, usize>,
) -> Vec<FreshOperand<'a>> {
    let written = step
        .ports(Access::Read)
        .filter_map(|(port, value)| Some(FreshOperand { port, value, producer: *writers.get(&value)? }));
    written.filter(|operand| earlier[operand.producer].last_epoch() >= step.epoch).collect()
}

/// Keeps the circuit's order. A barrier comes only before a call that updates what was read since the last one, or
/// that reads what was written since and cannot be an epilogue.
pub(crate) fn schedule(graph: &Graph, bounds: &[usize], trace: &Resolution) -> Vec<Step> {
    let mut uses = VariableUses::default();
    let mut steps: Vec<Step> = Vec::new();
    let mut writers = BTreeMap::new();
    for choice in trace.calls() {
        let epoch = steps.last().map_or(0, Step::last_epoch);
        let mut step = Step { choice: choice.clone(), epoch, epilogue: None, thread_scratch: 0, shared_scratch: None };
        step.epoch = epoch.max(uses.earliest_epoch(graph, &step));
        let operands = fresh_operands(&step, &steps, &writers);
        if !operands.is_empty() {
            match epilogue::attach(graph, bounds, &steps, &step, &operands) {
                Some(epilogue) => step.epilogue = Some(epilogue),
                None => step.epoch += 1,
            }
        }
        uses.note(graph, &step);
        writers.extend(step.ports(Access::Write).map(|(_, value)| (value, steps.len())));
        steps.push(step);
    }
    epilogue::share_rows(&mut steps);
    steps
}
