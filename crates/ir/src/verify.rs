//! The graph IR's verifier.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use crate::{DType, Dim, Graph, Layout, Model, Node, Storage, Type, ValueId};

impl Model {
    /// Positions are converted to FP32, which counts exactly up to here.
    pub const MAX_LENGTH: usize = 1 << 24;
    /// The largest bound of a run-time dimension.
    pub const MAX_BOUND: usize = 1 << 16;

    pub fn verify(&self) -> Result<()> {
        ensure!(
            (1..=Self::MAX_LENGTH).contains(&self.max_length),
            "a context length of {} is outside 1 to {}",
            self.max_length,
            Self::MAX_LENGTH
        );
        ensure!(!self.entries.is_empty(), "the circuit defines no entry");
        for weight in &self.weights {
            let ty = Type::fixed(DType::Stored(weight.format), &weight.shape);
            ty.check().with_context(|| format!("weight {:?}", weight.name))?;
        }
        for state in &self.states {
            let is_cache =
                state.layout == Layout::KvChunks && state.ty.dtype == DType::F16 && state.ty.shape.len() == 2;
            ensure!(is_cache, "state {:?} must be f16 [heads, head size] in {}", state.name, Layout::KvChunks);
            state.ty.check().with_context(|| format!("state {:?}", state.name))?;
        }
        let mut names = HashSet::new();
        for entry in &self.entries {
            ensure!(names.insert(&entry.name), "two entries are named {:?}", entry.name);
            entry.verify().with_context(|| format!("entry {:?}", entry.name))?;
        }
        Ok(())
    }
}

impl Graph {
    fn verify(&self) -> Result<()> {
        ensure!(!self.phases.is_empty(), "has no phase");
        for phase in &self.phases {
            let bounded = phase.bounds.iter().all(|bound| (1..=Model::MAX_BOUND).contains(bound));
            ensure!(
                bounded && phase.bounds.len() == self.dims.len(),
                "phase {:?} must bound every dimension, by 1 to {}",
                phase.name,
                Model::MAX_BOUND
            );
        }
        let (mut computed, mut appended, segmented) = (HashSet::new(), HashSet::new(), self.segmented_dim());
        for node in &self.nodes {
            self.verify_node(node, &computed, &mut appended, segmented)
                .with_context(|| format!("{}: {}", node.span, node.signature.name))?;
            ensure!(computed.insert(node.output), "{}: a value is computed twice", node.span);
        }
        for (index, (name, value)) in self.outputs.iter().enumerate() {
            let own = computed.contains(value) && self.values[value.0].storage == Storage::Activation;
            ensure!(own && self.output_index(*value) == Some(index), "output {name:?} must be a result of its own");
        }
        Ok(())
    }

    fn verify_node(
        &self,
        node: &Node,
        computed: &HashSet<ValueId>,
        appended: &mut HashSet<usize>,
        segmented: Option<Dim>,
    ) -> Result<()> {
        ensure!(node.requires.len() == self.phases.len(), "needs a requirement for each phase");
        for (at, input) in node.inputs.iter().enumerate() {
            let storage = self.values[input.0].storage;
            ensure!(storage != Storage::Activation || computed.contains(input), "reads a value before it is computed");
            let takes_state = node.signature.state == Some(at);
            ensure!(takes_state == matches!(storage, Storage::State(_)), "operand {} mixes up state and data", at + 1);
            let Storage::State(state) = storage else { continue };
            if node.signature.writes_state {
                ensure!(appended.insert(state), "appends to a state twice in one step");
            } else {
                let written = self.nodes.iter().find(|other| self.values[other.output.0].storage == storage);
                ensure!(
                    written.is_none_or(|writer| writer.output == *input),
                    "must read the state that this step's append returns"
                );
            }
        }
        if let Some(rows) = self.segmented_rows(node) {
            let shared = matches!(rows, Dim::Run(_)) && Some(rows) == segmented;
            ensure!(shared, "all operations on state must share one run-time dimension for their rows");
        }
        let types: Vec<&Type> = node.inputs.iter().map(|input| &self.values[input.0].ty).collect();
        let inferred = node.signature.infer(&types, &node.attributes)?;
        ensure!(inferred == self.values[node.output.0].ty, "its result has the wrong type");
        Ok(())
    }
}
