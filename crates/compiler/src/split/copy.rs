//! Copies an entry's nodes into a rank's model, with the weights and states that they use.

use std::{collections::HashMap, ops::Range};

use anyhow::{Context, Result};
use kerncast_ir::{Application, Dim, Graph, Model, Node, Requirement, State, Storage, ValueId, Weight, WeightSource};
use kerncast_ops::operation;

/// Some of the equal `units` along an axis.
#[derive(Clone)]
pub(super) struct Slice {
    pub axis: usize,
    pub own: Range<usize>,
    pub units: usize,
}

impl Slice {
    pub fn of(&self, size: usize) -> Range<usize> {
        self.own.start * size / self.units..self.own.end * size / self.units
    }

    fn of_weight(&self, weight: &Weight) -> Weight {
        let size = weight.shape[self.axis];
        let own = self.of(size);
        let inner: usize = weight.shape[self.axis + 1..].iter().product();
        let outer = 0..weight.shape[..self.axis].iter().product();
        let runs = outer.map(|at| weight.source.slice((at * size + own.start) * inner..(at * size + own.end) * inner));
        let source = runs.reduce(|mut all, run| {
            match (&mut all, run) {
                (WeightSource::Parts(all), WeightSource::Parts(parts)) => all.extend(parts),
                (WeightSource::Constant(all), WeightSource::Constant(values)) => all.extend(values),
                _ => unreachable!("both are slices of one source"),
            }
            all
        });
        let mut shape = weight.shape.clone();
        shape[self.axis] = own.len();
        Weight { name: weight.name.clone(), format: weight.format, shape, source: source.expect("no shape is empty") }
    }

    fn of_state(&self, state: &State) -> State {
        let mut state = state.clone();
        let size = &mut state.ty.shape[self.axis];
        *size = Dim::Fixed(self.of(size.at(&[])).len());
        state
    }
}

pub(super) struct Copier<'a> {
    whole: &'a Model,
    pub from: &'a Graph,
    own: &'a mut Model,
    /// For each state of the whole model that the rank has, its index there.
    states: &'a mut HashMap<usize, usize>,
    graph: Graph,
    /// What stands for each input and result.
    pub copies: HashMap<ValueId, ValueId>,
}

impl<'a> Copier<'a> {
    /// The copy has all of the entry's inputs, whether it reads them or not.
    pub fn new(
        whole: &'a Model,
        from: &'a Graph,
        own: &'a mut Model,
        states: &'a mut HashMap<usize, usize>,
    ) -> Result<Self> {
        let Graph { name, dims, phases, .. } = from;
        let mut graph = Graph { name: name.clone(), dims: dims.clone(), phases: phases.clone(), ..Graph::default() };
        let mut copies = HashMap::new();
        for &input in &from.inputs {
            let value = &from.values[input.0];
            copies.insert(input, graph.input(&value.name, value.ty.clone())?);
        }
        Ok(Self { whole, from, own, states, graph, copies })
    }

    /// The `slice` is of a weight, or of a state that the rank does not have yet.
    pub fn operand(&mut self, value: ValueId, slice: Option<&Slice>) -> ValueId {
        match (self.copies.get(&value), self.from.values[value.0].storage) {
            (Some(&copy), _) => copy,
            (None, Storage::Weight(index)) => {
                let weight = &self.whole.weights[index];
                let sliced = slice.map(|slice| slice.of_weight(weight));
                self.graph.shared_weight(&mut self.own.weights, sliced.as_ref().unwrap_or(weight))
            }
            (None, Storage::State(index)) => {
                let state = &self.whole.states[index];
                let index = *self.states.entry(index).or_insert_with(|| {
                    self.own.states.push(slice.map_or_else(|| state.clone(), |slice| slice.of_state(state)));
                    self.own.states.len() - 1
                });
                self.graph.state(index, &self.own.states[index])
            }
            _ => unreachable!("a verified graph computes a value before it reads that"),
        }
    }

    /// Adds the node with other operands.
    pub fn node(&mut self, node: &Node, inputs: Vec<ValueId>) -> Result<()> {
        let Node { signature, attributes, requires, section, span, .. } = node.clone();
        let copy = self.graph.append(Application { signature, inputs, attributes, requires, section, span });
        let copy = copy.with_context(|| format!("{}: cannot split this", node.span))?;
        self.graph.values[copy.0].name.clone_from(&self.from.values[node.output.0].name);
        self.copies.insert(node.output, copy);
        Ok(())
    }

    pub fn unchanged<'n>(&mut self, nodes: impl IntoIterator<Item = &'n Node>) -> Result<()> {
        nodes.into_iter().try_for_each(|node| {
            let inputs = node.inputs.iter().map(|&input| self.operand(input, None)).collect();
            self.node(node, inputs)
        })
    }

    /// Adds an operation that only moves a value, for the node `beside`. No numerics profile has a say in that.
    pub fn moved(
        &mut self,
        name: &str,
        input: ValueId,
        attributes: &[(&str, usize)],
        beside: &Node,
    ) -> Result<ValueId> {
        let operation = operation(name)?;
        let signature = &operation.signature;
        let number = |name: &str| Some(attributes.iter().find(|(own, _)| *own == name)?.1 as f64);
        let contract = operation.contracts[0].name.into();
        let required = Requirement { contract, batching: "rows".into(), threading: None, provider: None };
        self.graph.apply(Application {
            signature,
            inputs: vec![input],
            attributes: signature.read_attributes(number)?,
            requires: vec![required; self.graph.phases.len()],
            section: beside.section.clone(),
            span: beside.span.clone(),
        })
    }

    /// Adds the entry to the rank's model, with these for its first outputs.
    pub fn finish(mut self, outputs: Vec<ValueId>) {
        self.graph.outputs = self.from.outputs.iter().map(|(name, _)| name.clone()).zip(outputs).collect();
        self.own.entries.push(self.graph);
    }

    /// The same, where the outputs are plain copies.
    pub fn finish_with_outputs(self) {
        let outputs = self.from.outputs.iter().map(|(_, output)| self.copies[output]).collect();
        self.finish(outputs);
    }
}
