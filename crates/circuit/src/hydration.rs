//! The model that a circuit is building, and which of the checkpoint's tensors it has accounted for.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::{Checkpoint, Tensor};
use kerncast_ir::{
    Application, DType, Dim, DraftHead, Export, Fresh, Gguf, Graph, Model, Module, Phase, Requirement, Span, Storage,
    Type, Value, ValueId, Weight,
};
use kerncast_ops::current_name;
use kerncast_quant::Format;
use serde::{Deserialize, Serialize};

use crate::{known::Known, reading, views};

/// What a circuit holds in place of a value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handle {
    pub kind: Kind,
    pub id: usize,
    pub entry: usize,
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Extent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Weight,
    State,
    Value,
}

/// A size, or the name of a run-time dimension.
pub type Extent = serde_json::Value;

pub struct Hydration<'a> {
    pub checkpoint: &'a Checkpoint,
    /// The checkpoint's, and the fresh ones.
    pub tensors: views::Tensors,
    views: Vec<Weight>,
    pub model: Model,
    pub section: String,
    accounted: BTreeSet<String>,
    pub known: Known,
}

impl<'a> Hydration<'a> {
    pub fn new(checkpoint: &'a Checkpoint, known: Known) -> Self {
        Self {
            checkpoint,
            tensors: checkpoint.tensors.clone(),
            views: Vec::new(),
            model: Model::default(),
            section: String::new(),
            accounted: BTreeSet::new(),
            known,
        }
    }

    pub fn ignore(&mut self, tensor: &str) {
        self.accounted.insert(tensor.to_owned());
    }

    pub fn add_fresh(&mut self, name: String, fresh: Fresh) -> Result<()> {
        ensure!(self.checkpoint.is_blank(), "only a model that is trained from scratch has fresh tensors");
        let (shape, bytes) = (fresh.shape.clone(), (views::elements(&fresh.shape)? as u64).saturating_mul(4));
        let tensor = Tensor { dtype: "F32".into(), format: Some(Format::F32), shape, file: 0, offset: 0, bytes };
        self.tensors.insert(name.clone(), tensor);
        self.model.fresh.insert(name, fresh);
        Ok(())
    }

    /// One that is declared again, as those of a looping model are, counts once.
    pub fn add_module(&mut self, module: Module) -> Result<()> {
        ensure!(!module.names.is_empty() && module.weight.shape.len() == 2, "a module is a matrix with a name");
        views::check_order(module.row_order.as_ref(), module.weight.rows(), "row")?;
        views::check_order(module.column_order.as_ref(), module.weight.width(), "column")?;
        if self.model.modules.iter().all(|known| known.names != module.names) {
            self.model.modules.push(module);
        }
        Ok(())
    }

    /// Gives the circuit a handle to a weight.
    pub fn hold(&mut self, weight: Weight) -> Handle {
        let (name, dtype) = (weight.name.clone(), DType::Stored(weight.format));
        let shape = weight.shape.iter().map(|&size| size.into()).collect();
        self.views.push(weight);
        Handle { kind: Kind::Weight, id: self.views.len() - 1, entry: 0, name, dtype, shape }
    }

    pub fn view(&self, handle: &Handle) -> Result<&Weight> {
        self.views.get(handle.id).filter(|_| handle.kind == Kind::Weight).context("this is not a weight")
    }

    pub fn file(&mut self, projector: bool) -> &mut Gguf {
        if projector { &mut self.model.projector } else { &mut self.model.gguf }
    }

    /// A name that is asked for again, as tied weights are, is written once.
    pub fn export(&mut self, export: Export, projector: bool) -> Result<()> {
        let is_whole = views::elements(&export.shape)? == views::elements(&export.weight.shape)?;
        let has_blocks = export.shape.last().is_some_and(|width| width % export.weight.format.block_len() == 0);
        ensure!(is_whole && has_blocks, "{:?} cannot have the shape {:?}", export.weight.name, export.shape);
        views::check_order(export.row_order.as_ref(), export.weight.rows(), "row")?;
        views::check_order(export.column_order.as_ref(), export.weight.width(), "column")?;
        let tensors = &mut self.file(projector).tensors;
        match tensors.iter().find(|other| other.weight.name == export.weight.name) {
            Some(other) => {
                ensure!(other.weight.source == export.weight.source, "two weights are {:?} in GGUF", other.weight.name)
            }
            None => tensors.push(export),
        }
        Ok(())
    }

    /// A small weight's values, for arithmetic at compile time.
    pub fn read(&mut self, handle: &Handle) -> Result<Vec<f32>> {
        const MAX_VALUES: usize = 1 << 20;
        let weight = self.view(handle)?.clone();
        ensure!(
            weight.rows() * weight.width() <= MAX_VALUES,
            "a circuit can read at most {MAX_VALUES} values of a weight"
        );
        ensure!(weight.tensors().all(|name| !self.model.fresh.contains_key(name)), "a fresh tensor cannot be read");
        self.accounted.extend(weight.tensors().cloned());
        reading::read_floats(self.checkpoint, &weight, 0..weight.rows())
    }

    /// `phases` gives the bound of each run-time dimension in each phase.
    pub fn entry(&mut self, name: &str, phases: Vec<(String, Vec<(String, usize)>)>) -> Result<()> {
        let dims: Vec<String> =
            phases.first().into_iter().flat_map(|(_, bounds)| bounds).map(|(dim, _)| dim.clone()).collect();
        let phases = phases.into_iter().map(|(name, bounds)| {
            ensure!(
                bounds.iter().map(|(dim, _)| dim).eq(&dims),
                "all phases must bound the same dimensions, in one order"
            );
            Ok(Phase { name, bounds: bounds.into_iter().map(|(_, bound)| bound).collect() })
        });
        let phases = phases.collect::<Result<_>>()?;
        self.model.entries.push(Graph { name: name.to_owned(), dims, phases, ..Graph::default() });
        self.section.clear();
        Ok(())
    }

    fn graph(&mut self) -> Result<&mut Graph> {
        self.model.entries.last_mut().context("call entry() first")
    }

    fn handle(&self, value: ValueId) -> Handle {
        let entry = self.model.entries.len() - 1;
        let graph = &self.model.entries[entry];
        let extent = |dim: &Dim| match *dim {
            Dim::Fixed(size) => size.into(),
            Dim::Run(index) => graph.dims[index].clone().into(),
        };
        let Value { name, ty, .. } = &graph.values[value.0];
        let shape = ty.shape.iter().map(extent).collect();
        Handle { kind: Kind::Value, id: value.0, entry, name: name.clone(), dtype: ty.dtype, shape }
    }

    fn value(&mut self, handle: &Handle) -> Result<ValueId> {
        let Model { weights, states, entries, .. } = &mut self.model;
        let current = handle.entry + 1 == entries.len();
        let graph = entries.last_mut().context("call entry() first")?;
        let value = match handle.kind {
            Kind::Weight => self.views.get(handle.id).map(|view| graph.shared_weight(weights, view)),
            Kind::State => states.get(handle.id).map(|state| graph.state(handle.id, state)),
            Kind::Value => (current && handle.id < graph.values.len()).then_some(ValueId(handle.id)),
        };
        value.context("this value belongs to another entry")
    }

    pub fn input(&mut self, name: &str, dtype: DType, shape: &[Extent], limit: Option<&Extent>) -> Result<Handle> {
        let graph = self.graph()?;
        let dim = |extent: &Extent| match (extent.as_u64(), graph.dims.iter().position(|dim| extent == dim)) {
            (Some(size), _) => Ok(Dim::Fixed(size as usize)),
            (_, Some(index)) => Ok(Dim::Run(index)),
            _ => bail!("{extent} is neither a size nor a dimension of this entry"),
        };
        let ty =
            Type { dtype, shape: shape.iter().map(dim).collect::<Result<_>>()?, limit: limit.map(dim).transpose()? };
        let input = graph.input(name, ty)?;
        Ok(self.handle(input))
    }

    pub fn name(&mut self, name: &str, handle: &Handle) -> Result<Handle> {
        let id = self.value(handle)?;
        let value = &mut self.graph()?.values[id.0];
        ensure!(value.storage == Storage::Activation, "only the result of an operation can be named");
        value.name = name.to_owned();
        Ok(self.handle(id))
    }

    pub fn output(&mut self, name: &str, handle: &Handle) -> Result<()> {
        let value = ValueId(self.name(name, handle)?.id);
        self.graph()?.outputs.push((name.to_owned(), value));
        Ok(())
    }

    /// `requires` is keyed by phase, with `*` for every phase not named.
    pub fn apply(
        &mut self,
        operation: &str,
        operands: &[Handle],
        attributes: &BTreeMap<String, f64>,
        requires: &BTreeMap<String, Requirement>,
        span: Span,
    ) -> Result<Handle> {
        let operation = kerncast_ops::operation(current_name(operation))?;
        let signature = &operation.signature;
        let unknown = attributes.keys().find(|name| signature.attributes.iter().all(|(known, _)| known != name));
        ensure!(unknown.is_none(), "{} has no attribute {}", signature.name, unknown.map_or("", |name| name));
        let inputs = operands.iter().map(|operand| self.value(operand)).collect::<Result<_>>()?;
        let section = self.section.clone();
        let graph = self.graph()?;
        let requires = graph.phases.iter().map(|phase| {
            let required = requires.get(&phase.name).or(requires.get("*"));
            let required =
                required.with_context(|| format!("{} has no requirement for {}", signature.name, phase.name))?;
            let contract = operation.contract(current_name(&required.contract))?.name.to_owned();
            let provider = required.provider.as_deref().map(current_name).map(String::from);
            Ok(Requirement { contract, provider, ..required.clone() })
        });
        let requires = requires.collect::<Result<_>>()?;
        let attributes = signature.read_attributes(|name| attributes.get(name).copied())?;
        let output = graph.apply(Application { signature, inputs, attributes, requires, section, span })?;
        Ok(self.handle(output))
    }

    /// Refuses a checkpoint with a tensor that the circuit neither uses nor ignores.
    pub fn finish(mut self) -> Result<Model> {
        for graph in &mut self.model.entries {
            graph.prune();
            let only_reads =
                graph.name == DraftHead::ENTRY && graph.nodes.iter().all(|node| !node.signature.writes_state);
            for node in graph.nodes.iter().filter(|node| !node.signature.writes_state && !node.signature.recurs) {
                let appended = |state: usize| graph.nodes.iter().any(|writer| writer.output == node.inputs[state]);
                ensure!(
                    only_reads || node.signature.state.is_none_or(appended),
                    "{}: this step's rows must be appended to the state first",
                    node.span
                );
            }
            for input in graph.nodes.iter().flat_map(|node| &node.inputs) {
                if let Storage::Weight(weight) = graph.values[input.0].storage {
                    self.accounted.extend(self.model.weights[weight].tensors().cloned());
                }
            }
        }
        self.model.size_rings();
        let unused: Vec<&String> =
            self.checkpoint.tensors.keys().filter(|name| !self.accounted.contains(*name)).collect();
        ensure!(
            unused.is_empty(),
            "{} of its tensors would have no effect, such as {:?}",
            unused.len(),
            &unused[..unused.len().min(3)]
        );
        Ok(self.model)
    }
}
