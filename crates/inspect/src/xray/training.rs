//! Snapshots of steps of training.

use std::collections::HashMap;

use anyhow::Result;
use kerncast_compiler::Lowered;
use kerncast_conformance::decode;
use kerncast_engine::{
    Compilation,
    training::{Batch, Machine, Native, Trainable, Trainer, Update},
};
use kerncast_ir::{Storage, ValueId};
use kerncast_ops::{Data, Interpreter};

use super::{Side, Snapshot, capture::add_result, checkpoint_names};

/// Large enough for a second step to see the first, and so every factor of an adapter.
const LEARNING_RATE: f64 = 1e-3;
const WEIGHT_DECAY: f64 = 0.01;

enum Executor {
    Compiled(Native),
    Interpreted { interpreter: Interpreter, variables: Vec<f32> },
}

/// The checkpoints to capture in one entry.
#[derive(Default)]
struct Names {
    results: HashMap<ValueId, String>,
    /// By variable: the last node that writes it stands for what it then holds.
    updated: HashMap<usize, String>,
}

struct Capturing {
    executor: Executor,
    /// By entry.
    names: Vec<Names>,
    snapshot: Snapshot,
}

impl Capturing {
    fn new(executor: Executor, lowered: &Lowered, wanted: &dyn Fn(&str) -> bool) -> Self {
        let names = lowered.model.entries.iter().map(|graph| {
            let mut names = Names::default();
            for (node, name) in graph.nodes.iter().zip(checkpoint_names(graph)) {
                match graph.values[node.output.0].storage {
                    Storage::Variable(index) => names.updated.insert(index, name),
                    _ => names.results.insert(node.output, name),
                };
            }
            names.results.retain(|_, name| wanted(name));
            names.updated.retain(|_, name| wanted(name));
            names
        });
        Self { executor, names: names.collect(), snapshot: Snapshot::new() }
    }
}

impl Machine for Capturing {
    fn run(&mut self, lowered: &Lowered, plan: usize, dims: &[usize], inputs: &[&[u8]]) -> Result<Vec<f32>> {
        let graph = lowered.graph(&lowered.plans[plan]);
        let names = &self.names[lowered.plans[plan].entry];
        let snapshot = &mut self.snapshot;
        let outputs = match &mut self.executor {
            Executor::Compiled(native) => {
                let mut observer = |_: usize, value: ValueId, bytes: &[u8]| {
                    if let Some(name) = names.results.get(&value) {
                        let ty = &graph.values[value.0].ty;
                        add_result(snapshot, name, ty.width(), decode(bytes, ty));
                    }
                };
                native.observed_run(lowered, plan, dims, inputs, Some(&mut observer))?
            }
            Executor::Interpreted { interpreter, variables } => {
                let inputs =
                    Vec::from_iter(inputs.iter().zip(graph.input_types()).map(|(bytes, ty)| decode(bytes, ty)));
                let values = interpreter.run(graph, lowered.plans[plan].phase, dims, &inputs, &mut [], variables)?;
                let outputs = graph.outputs.iter().flat_map(|(_, output)| values[output.0].floats()).copied().collect();
                for (id, tensor) in values.into_iter().enumerate() {
                    if let Some(name) = names.results.get(&ValueId(id)) {
                        add_result(snapshot, name, tensor.width(), tensor.data);
                    }
                }
                outputs
            }
        };
        let spans = lowered.model.variable_spans();
        for (&index, name) in &names.updated {
            let values = self.executor.variables()[spans[index].clone()].to_vec();
            add_result(snapshot, name, lowered.model.variables[index].weight.width(), Data::Floats(values));
        }
        // A piece of the logits may have no rows.
        snapshot.retain(|_, rows| !rows.values.is_empty());
        Ok(outputs)
    }

    fn variables(&mut self) -> &mut [f32] {
        self.executor.variables()
    }
}

impl Executor {
    fn variables(&mut self) -> &mut [f32] {
        match self {
            Self::Compiled(native) => native.variables(),
            Self::Interpreted { variables, .. } => variables,
        }
    }
}

/// Each step learns its tokens as one example: the loss, the gradients, their norm and an update.
pub struct Training<'a> {
    trainer: Trainer<'a, Capturing>,
    steps: usize,
}

impl<'a> Training<'a> {
    pub fn compiled(trainable: &'a Trainable, threads: usize, wanted: &dyn Fn(&str) -> bool) -> Result<Self> {
        let Trainer { compilation, machine, .. } = trainable.trainer(threads)?;
        Self::new(compilation, Executor::Compiled(machine), wanted)
    }

    pub fn interpreted(compilation: &'a Compilation, wanted: &dyn Fn(&str) -> bool) -> Result<Self> {
        let model = &compilation.lowered.model;
        let interpreter = Interpreter::new(model, |weight| compilation.read_weight(weight))?;
        let variables = vec![0.0; model.variable_bytes() / size_of::<f32>()];
        Self::new(compilation, Executor::Interpreted { interpreter, variables }, wanted)
    }

    fn new(compilation: &'a Compilation, executor: Executor, wanted: &dyn Fn(&str) -> bool) -> Result<Self> {
        let mut trainer = Trainer::new(compilation, Capturing::new(executor, &compilation.lowered, wanted))?;
        trainer.start(0)?;
        Ok(Self { trainer, steps: 0 })
    }
}

impl Side for Training<'_> {
    fn step(&mut self, tokens: &[u32], _: &Snapshot) -> Result<Snapshot> {
        let mut batch = Batch::default();
        batch.push(tokens, |_| true);
        let (_, norm) = self.trainer.differentiate(&[batch])?;
        self.steps += 1;
        let update =
            Update { step: self.steps, learning_rate: LEARNING_RATE, weight_decay: WEIGHT_DECAY, most_norm: 1.0 };
        self.trainer.update(update, norm)?;
        Ok(std::mem::take(&mut self.trainer.machine.snapshot))
    }
}
