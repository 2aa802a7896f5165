//! Runs whole graphs on the contracts' definitions. It proves kernels and wiring, never that a circuit is right.

use std::{ops::Range, sync::Arc};

use anyhow::{Result, ensure};
use kerncast_ir::{Graph, Model, State, Storage, Weight};

use crate::{Call, Data, Draft, Peers, Segment, Tensor, operation};

pub struct Interpreter {
    weights: Vec<Tensor>,
    states: Vec<State>,
    variable_spans: Vec<Range<usize>>,
    /// For a model that is one rank's share.
    pub peers: Option<Arc<dyn Peers + Send + Sync>>,
}

/// The state of one token stream.
#[derive(Clone, Debug)]
pub struct Sequence {
    pub length: usize,
    pub capacity: usize,
    /// Each of the model's states, as the compiled model lays it out.
    pub states: Vec<Vec<u8>>,
    /// Of its next step.
    pub draft: Draft,
}

impl Sequence {
    /// Every byte starts as `fill`.
    pub fn new(model: &Model, capacity: usize, fill: u8) -> Self {
        let states = model.states.iter().map(|state| vec![fill; state.bytes(capacity)]);
        Self { length: 0, capacity, states: states.collect(), draft: Draft::default() }
    }
}

impl Interpreter {
    /// `read` gives all of a weight's bytes, in its format.
    pub fn new(model: &Model, read: impl Fn(&Weight) -> Result<Vec<u8>>) -> Result<Self> {
        let load = |weight: &Weight| {
            Ok(Tensor { shape: weight.shape.clone(), data: Data::weight(weight.format, read(weight)?) })
        };
        let weights = model.weights.iter().map(load).collect::<Result<_>>()?;
        Ok(Self { weights, states: model.states.clone(), variable_spans: model.variable_spans(), peers: None })
    }

    /// Runs one step of a verified graph and gives all its values. Each span is a sequence and its number of rows.
    /// `variables` is the block of them all.
    pub fn run(
        &self,
        graph: &Graph,
        phase: usize,
        dims: &[usize],
        inputs: &[Data],
        spans: &mut [(&mut Sequence, usize)],
        variables: &mut [f32],
    ) -> Result<Vec<Tensor>> {
        let mut values: Vec<Tensor> = (graph.values.iter())
            .map(|value| Tensor {
                shape: value.ty.shape.iter().map(|dim| dim.at(dims)).collect(),
                data: if let Storage::Input(input) = value.storage { inputs[input].clone() } else { Data::State },
            })
            .collect();
        for node in &graph.nodes {
            let mut held = Vec::new();
            for input in &node.inputs {
                let Storage::Variable(index) = graph.values[input.0].storage else { continue };
                held.push(self.variable_spans[index].clone());
                values[input.0].data = Data::Floats(variables[self.variable_spans[index].clone()].to_vec());
            }
            let shape = &values[node.output.0].shape;
            let peers = self.peers.as_deref().map(|peers| peers as _);
            let mut call =
                Call { inputs: Vec::new(), attributes: &node.attributes, shape, segments: Vec::new(), peers };
            let mut state = None;
            for input in &node.inputs {
                let storage = graph.values[input.0].storage;
                call.inputs.push(if let Storage::Weight(at) = storage { &self.weights[at] } else { &values[input.0] });
                if let Storage::State(index) = storage {
                    state = Some(index);
                }
            }
            if let Some(state) = state {
                call.segments = segments(spans, state, &self.states[state]);
            }
            let contract = operation(node.signature.name)?.contract(&node.requires[phase].contract)?;
            let types: Vec<_> = node.inputs.iter().map(|input| &graph.values[input.0].ty).collect();
            let listed = || types.iter().map(|ty| graph.type_text(ty)).collect::<Vec<_>>().join(", ");
            ensure!((contract.admits)(&types), "{}: {} is not defined for {}", node.span, contract.name, listed());
            values[node.output.0].data = (contract.compute)(&mut call);
            for (at, span) in held.into_iter().take(node.signature.updates).enumerate() {
                let updated = &values[node.output.0].floats()[at * span.len()..][..span.len()];
                variables[span].copy_from_slice(updated);
            }
        }
        spans.iter_mut().for_each(|(sequence, rows)| sequence.length += *rows);
        Ok(values)
    }
}

fn segments<'a>(spans: &'a mut [(&mut Sequence, usize)], state: usize, declared: &'a State) -> Vec<Segment<'a>> {
    let mut end = 0;
    let segments = spans.iter_mut().map(|(sequence, rows)| {
        end += *rows;
        Segment {
            rows: end - *rows..end,
            start: sequence.length,
            declared,
            state: &mut sequence.states[state],
            draft: &sequence.draft,
        }
    });
    segments.collect()
}
