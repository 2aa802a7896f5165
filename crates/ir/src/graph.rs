//! One entry of a model: its values, its nodes and its phases.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Attributes, Dim, Signature, Type};

/// A way to run an entry, with its own providers and memory plan.
#[derive(Clone, Debug, Serialize)]
pub struct Phase {
    pub name: String,
    /// The largest value of each run-time dimension.
    pub bounds: Vec<usize>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Graph {
    pub name: String,
    /// The names of the run-time dimensions.
    pub dims: Vec<String>,
    pub phases: Vec<Phase>,
    pub values: Vec<Value>,
    /// In an order in which they can run.
    pub nodes: Vec<Node>,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<(String, ValueId)>,
}

impl Graph {
    /// Each operand of a node, with its place among the inputs of its signature.
    pub fn operands(&self, node: &Node) -> Vec<(usize, ValueId)> {
        let types: Vec<&Type> = node.inputs.iter().map(|input| &self.values[input.0].ty).collect();
        node.signature.places(&types).into_iter().zip(node.inputs.iter().copied()).collect()
    }

    /// The dimension that a step's segment table divides among sequences, if the entry has state.
    pub fn segmented_dim(&self) -> Option<Dim> {
        self.nodes.iter().find_map(|node| self.segmented_rows(node))
    }

    pub(crate) fn segmented_rows(&self, node: &Node) -> Option<Dim> {
        let state = node.signature.state?;
        let (_, rows) = node.inputs.iter().enumerate().find(|(at, _)| *at != state)?;
        Some(self.values[rows.0].ty.shape[0])
    }

    pub fn input_types(&self) -> Vec<&Type> {
        self.inputs.iter().map(|input| &self.values[input.0].ty).collect()
    }

    /// Whether a step needs an input: a node reads it, or it is indices, which the runtime checks.
    pub fn reads_input(&self, index: usize) -> bool {
        let input = self.inputs[index];
        self.values[input.0].ty.limit.is_some() || self.nodes.iter().any(|node| node.inputs.contains(&input))
    }

    pub fn output_types(&self) -> Vec<&Type> {
        self.outputs.iter().map(|(_, output)| &self.values[output.0].ty).collect()
    }

    pub fn output_index(&self, value: ValueId) -> Option<usize> {
        self.outputs.iter().position(|(_, output)| *output == value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct ValueId(pub usize);

#[derive(Clone, Debug, Serialize)]
pub struct Value {
    pub name: String,
    pub ty: Type,
    pub storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    Input(usize),
    Weight(usize),
    /// One version of a state: writing it gives the next.
    State(usize),
    /// Nodes read and update it in their order.
    Variable(usize),
    Activation,
}

#[derive(Clone, Debug, Serialize)]
pub struct Node {
    #[serde(rename = "operation")]
    pub signature: &'static Signature,
    pub inputs: Vec<ValueId>,
    pub attributes: Attributes,
    pub output: ValueId,
    /// One for each of the entry's phases.
    pub requires: Vec<Requirement>,
    /// The part of the model, such as a layer.
    pub section: String,
    pub span: Span,
}

/// What a provider must offer. Dtypes and layouts are those of the node's operands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    pub contract: String,
    pub batching: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threading: Option<Threading>,
    /// Asks for one provider by id, which is the only way to get a candidate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Threading {
    Serial,
    Parallel,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Span {
    pub file: String,
    pub line: usize,
    #[serde(skip)]
    pub text: String,
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.file, self.line)
    }
}
