//! One phase of an entry: its calls in order, and the buffers of its values.

use std::collections::BTreeMap;

use kerncast_ir::{Graph, Layout, Storage, ValueId};
use kerncast_registry::{Choice, Resolution, schema::Access};

use crate::{Buffer, Epilogue};

pub struct Plan {
    pub entry: usize,
    pub phase: usize,
    pub trace: Resolution,
    pub steps: Vec<Step>,
    pub buffers: Vec<Buffer>,
    /// The buffer of each value that lives in the arena.
    pub homes: BTreeMap<ValueId, usize>,
}

pub struct Step {
    pub choice: Choice,
    /// The first; each further stage takes the next.
    pub epoch: usize,
    /// If it reads what other steps of its epoch write.
    pub epilogue: Option<Epilogue>,
    pub thread_scratch: usize,
    pub shared_scratch: Option<usize>,
}

impl Plan {
    /// The step and the port of the matrix that threads fetch while they wait for an epoch to end. Only a plan with
    /// epilogues has so few rows that it waits for memory, and nobody knows beforehand which experts it will read.
    pub fn read_ahead(&self, graph: &Graph, epoch: usize) -> Option<(usize, &str)> {
        self.steps.iter().find(|step| step.epilogue.is_some())?;
        let later = self.steps.iter().enumerate().skip(self.steps.partition_point(|step| step.epoch <= epoch));
        let mut matrices =
            later.flat_map(|(index, step)| step.matrices().map(move |(port, value)| (index, port, value)));
        let (index, port, value) = matrices.next()?;
        (graph.values[value.0].ty.shape.len() == 2).then_some((index, port.as_str()))
    }

    /// The steps that wait for one as its epilogues.
    pub(crate) fn epilogues_of(&self, producer: usize) -> Vec<usize> {
        let epoch = self.steps[producer].last_epoch();
        let later = (producer + 1..self.steps.len()).take_while(|&index| self.steps[index].epoch == epoch);
        let waits = |epilogue: &Epilogue| epilogue.producers.contains(&producer);
        later.filter(|&index| self.steps[index].epilogue.as_ref().is_some_and(waits)).collect()
    }
}

impl Step {
    pub fn is_by_rows(&self) -> bool {
        self.epilogue.as_ref().is_some_and(|epilogue| epilogue.by_rows)
    }

    pub fn last_epoch(&self) -> usize {
        self.epoch + self.choice.provider().map.execution.stages - 1
    }

    pub fn ports(&self, access: Access) -> impl Iterator<Item = (&String, ValueId)> {
        let ports = self.choice.ports().iter().map(|(name, value)| (name, *value));
        ports.filter(move |(name, _)| self.choice.provider().interface.ports[*name].access == access)
    }

    /// The weights that it reads in panels.
    fn matrices(&self) -> impl Iterator<Item = (&String, ValueId)> {
        let ports = &self.choice.provider().interface.ports;
        self.ports(Access::Read).filter(|(port, _)| {
            ports[*port].layout.is_quantized_weights() || ports[*port].layout == Layout::FloatPanels
        })
    }

    /// The port that says which matrices of a stack of weights it reads, if it reads no others.
    pub(crate) fn chosen_experts(&self, graph: &Graph, stack: ValueId) -> Option<(&str, ValueId)> {
        let nodes = self.choice.nodes().iter().map(|&node| &graph.nodes[node]);
        let readers: Vec<_> = nodes.filter(|node| node.inputs.contains(&stack)).collect();
        let [node] = readers[..] else { return None };
        let (operand, symbol) = node.signature.indexes?;
        let place = node.inputs.iter().position(|&input| input == stack)?;
        if !matches!(node.signature.inputs[place].1, [first, _, _] if *first == symbol) {
            return None;
        }
        let (port, &chosen) = self.choice.ports().iter().find(|(_, value)| **value == node.inputs[operand])?;
        Some((port, chosen))
    }

    /// Each variable that it touches, and whether it updates that.
    pub(crate) fn variables(&self, graph: &Graph) -> impl Iterator<Item = (usize, bool)> {
        let ports = [Access::Read, Access::Update]
            .into_iter()
            .flat_map(|access| self.ports(access).map(move |(_, value)| (value, access == Access::Update)));
        ports.filter_map(|(value, updates)| match graph.values[value.0].storage {
            Storage::Variable(index) => Some((index, updates)),
            _ => None,
        })
    }
}
