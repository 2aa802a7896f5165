//! The graph IR's verifier.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use crate::{Attribute, DType, Dim, Graph, Layout, Model, Node, State, Storage, Type, ValueId};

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
            let State { name, ty, layout, window, ring, value_size } = state;
            let is_cache = ty.dtype.cache_layout() == Some(*layout) && ty.shape.len() == 2;
            let is_array = *layout == Layout::Rows && ty.dtype == DType::F32 && window.is_none();
            ensure!(
                is_cache || is_array,
                "state {name:?} must be [heads, head size] of f16 or f32 in {} or of i16 or q8 in {}, or f32 in {} with no window",
                Layout::KvChunks,
                Layout::KvCodes,
                Layout::Rows
            );
            ensure!(
                window.is_none_or(|window| (1..=Self::MAX_LENGTH).contains(&window)),
                "{name:?} has an empty or huge window"
            );
            let holds = |ring: usize| window.is_some_and(|window| ring + 1 >= window + self.largest_step());
            ensure!(ring.is_none_or(holds), "the ring of {name:?} cannot hold its window and a step");
            state.ty.check().with_context(|| format!("state {:?}", state.name))?;
            let is_aligned = |size: usize| size.is_multiple_of(16) && ty.width().is_multiple_of(16);
            let fits = |size: usize| is_cache && (1..=ty.width()).contains(&size) && is_aligned(size);
            ensure!(
                value_size.is_none_or(fits),
                "the values of {name:?} must lie in its keys, both in multiples of 16"
            );
        }
        let mut names = HashSet::new();
        for entry in &self.entries {
            ensure!(names.insert(&entry.name), "two entries are named {:?}", entry.name);
            entry.verify().with_context(|| format!("entry {:?}", entry.name))?;
            entry.nodes.iter().try_for_each(|node| self.verify_use_of_state(entry, node))?;
        }
        ensure!(self.vision.is_none() || self.speech.is_none(), "a model takes images or speech, not both");
        self.embedding.iter().try_for_each(|embedding| embedding.verify(self)).context("embedding_model()")?;
        self.vision.iter().try_for_each(|vision| vision.verify(self)).context("vision()")?;
        self.speech.iter().try_for_each(|speech| speech.verify(self)).context("speech()")
    }

    fn verify_use_of_state(&self, graph: &Graph, node: &Node) -> Result<()> {
        let stated = node.attributes.get(State::VALUE_SIZE).copied().unwrap_or(Attribute::Size(0));
        for input in &node.inputs {
            let Storage::State(state) = graph.values[input.0].storage else { continue };
            let is_array = !self.states[state].is_cache();
            ensure!(is_array == node.signature.recurs, "{}: mixes up a cache and a recurrent state", node.span);
            let held = Attribute::Size(self.states[state].value_size.unwrap_or(0));
            ensure!(stated == held, "{}: a value_size of {stated} is not its cache's {held}", node.span);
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
            let may_update = at >= node.signature.updates || matches!(storage, Storage::Variable(_));
            ensure!(may_update, "operand {} must be a variable", at + 1);
            let Storage::State(state) = storage else { continue };
            if node.signature.writes_state || node.signature.recurs {
                ensure!(appended.insert(state), "changes a state twice in one step");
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
