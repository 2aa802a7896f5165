//! Grows a graph one value at a time.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use crate::{
    Attributes, DType, Graph, Node, Requirement, Signature, Span, State, Storage, Type, Value, ValueId, Variable,
    Weight,
};

/// A node before it has a result.
pub struct Application {
    pub signature: &'static Signature,
    pub inputs: Vec<ValueId>,
    pub attributes: Attributes,
    pub requires: Vec<Requirement>,
    pub section: String,
    pub span: Span,
}

impl Graph {
    fn push(&mut self, name: &str, ty: Type, storage: Storage) -> ValueId {
        self.values.push(Value { name: name.to_owned(), ty, storage });
        ValueId(self.values.len() - 1)
    }

    fn first_stored_in(&mut self, storage: Storage, name: &str, ty: Type) -> ValueId {
        let known = self.values.iter().position(|value| value.storage == storage);
        known.map_or_else(|| self.push(name, ty, storage), ValueId)
    }

    pub fn input(&mut self, name: &str, ty: Type) -> Result<ValueId> {
        ty.check()?;
        ensure!(self.inputs.iter().all(|input| self.values[input.0].name != name), "two inputs are named {name}");
        let input = self.push(name, ty, Storage::Input(self.inputs.len()));
        self.inputs.push(input);
        Ok(input)
    }

    pub fn weight(&mut self, index: usize, weight: &Weight) -> ValueId {
        let ty = Type::fixed(DType::Stored(weight.format), &weight.shape);
        self.first_stored_in(Storage::Weight(index), &weight.name, ty)
    }

    /// Like [`Graph::weight`], for one that joins `weights` unless an equal one is there.
    pub fn shared_weight(&mut self, weights: &mut Vec<Weight>, weight: &Weight) -> ValueId {
        let same = |other: &Weight| {
            (other.format, &other.shape, &other.source) == (weight.format, &weight.shape, &weight.source)
        };
        let index = weights.iter().position(same).unwrap_or_else(|| {
            weights.push(weight.clone());
            weights.len() - 1
        });
        self.weight(index, &weights[index])
    }

    /// The state as the step finds it.
    pub fn state(&mut self, index: usize, state: &State) -> ValueId {
        self.first_stored_in(Storage::State(index), &state.name, state.ty.clone())
    }

    /// `shape` may be any that holds the variable's elements.
    pub fn variable(&mut self, index: usize, variable: &Variable, shape: &[usize]) -> ValueId {
        self.first_stored_in(Storage::Variable(index), &variable.name(), Type::fixed(DType::F32, shape))
    }

    /// Adds a node, or gives the result of an equal one: projections share their quantized input this way.
    pub fn apply(&mut self, application: Application) -> Result<ValueId> {
        let Application { signature, inputs, attributes, requires, .. } = &application;
        let mut readers = self.nodes.iter().rev().take_while(|node| !inputs.contains(&node.output));
        if let Some(equal) = readers.find(|node| {
            node.inputs == *inputs
                && node.signature.name == signature.name
                && (&node.attributes, &node.requires) == (attributes, requires)
        }) {
            return Ok(equal.output);
        }
        self.append(application)
    }

    /// Adds a node, even if an equal one is there.
    pub fn append(&mut self, application: Application) -> Result<ValueId> {
        let Application { signature, inputs, attributes, requires, section, span } = application;
        let types: Vec<&Type> = inputs.iter().map(|input| &self.values[input.0].ty).collect();
        let ty = signature.infer(&types, &attributes).context(signature.name)?;
        let output = match signature.written() {
            Some(operand) => {
                let Value { name, storage, .. } = self.values[inputs[operand].0].clone();
                self.push(&name, ty, storage)
            }
            None => self.push(signature.name, ty, Storage::Activation),
        };
        self.nodes.push(Node { signature, inputs, attributes, output, requires, section, span });
        Ok(output)
    }

    /// Drops the nodes that reach no output, state or variable.
    pub fn prune(&mut self) {
        let mut needed: HashSet<ValueId> = self.outputs.iter().map(|(_, value)| *value).collect();
        for node in self.nodes.iter().rev() {
            if node.signature.written().is_some() || needed.contains(&node.output) {
                needed.insert(node.output);
                needed.extend(&node.inputs);
            }
        }
        self.nodes.retain(|node| needed.contains(&node.output));
    }
}
