//! Snapshots of compiled code and of the interpreter.

use std::{collections::HashMap, ops::Range};

use anyhow::Result;
use half::f16;
use kerncast_compiler::Lowered;
use kerncast_conformance::{Reading, decode};
use kerncast_engine::{Compilation, Logits, Model, Prompt, Sequence, Session};
use kerncast_ir::{KvLayout, Storage, ValueId};
use kerncast_ops::{Data, Interpreter};

use super::{Rows, Side, Snapshot, checkpoint_names};

/// The checkpoints to capture.
struct Names {
    /// By entry and value.
    results: HashMap<(usize, ValueId), String>,
    /// By the state that they append to.
    appends: Vec<(usize, KvLayout, String)>,
}

impl Names {
    fn of(lowered: &Lowered, wanted: &dyn Fn(&str) -> bool) -> Self {
        let mut names = Self { results: HashMap::new(), appends: Vec::new() };
        for (entry, graph) in lowered.model.entries.iter().enumerate() {
            for (node, name) in graph.nodes.iter().zip(checkpoint_names(graph)).filter(|(_, name)| wanted(name)) {
                match graph.values[node.output.0].storage {
                    Storage::State(state) => names.appends.push((state, lowered.model.states[state].kv_layout(), name)),
                    _ => drop(names.results.insert((entry, node.output), name)),
                }
            }
        }
        names
    }

    fn add_appended(&self, snapshot: &mut Snapshot, tokens: Range<usize>, state_of: impl Fn(usize) -> Vec<u8>) {
        for (state, layout, name) in &self.appends {
            let state = state_of(*state);
            let width = layout.heads * layout.head_size;
            let (keys, values): (Vec<Vec<f32>>, Vec<Vec<f32>>) = tokens
                .clone()
                .map(|token| kerncast_ops::kv_cache::read(*layout, &state, token))
                .map(|[key, value]| (key, value))
                .unzip();
            for (part, rows) in [("keys", keys), ("values", values)] {
                snapshot.insert(format!("{name}.{part}"), Rows { width, values: rows.concat() });
            }
        }
    }
}

/// The rows of a second view in one step follow those of the first.
pub(super) fn add_result(snapshot: &mut Snapshot, name: &str, width: usize, data: Data) {
    let mut add = |part: &str, width: usize, values: Vec<f32>| {
        snapshot.entry(format!("{name}{part}")).or_insert(Rows { width, values: Vec::new() }).values.extend(values);
    };
    match data {
        Data::Floats(values) => add("", width, values),
        Data::Codes { block, codes, steps } => {
            add(".codes", width, codes.into_iter().map(f32::from).collect());
            add(".steps", width / block, steps);
        }
        Data::Indices(indices) => add("", width, indices.into_iter().map(|index| index as f32).collect()),
        Data::Stored(_, bytes) => {
            add("", width, bytes.as_chunks().0.iter().map(|half| f16::from_le_bytes(*half).to_f32()).collect())
        }
        Data::State => {}
    }
}

/// Reads the arena between barriers, so the code, the providers and the fusions are those of any other run. What a
/// fusion keeps in registers is not seen.
pub struct Compiled<'a> {
    lowered: &'a Lowered,
    session: Session,
    sequence: Sequence,
    names: Names,
}

impl<'a> Compiled<'a> {
    pub fn new(model: &'a Model, threads: usize, prompt: &Prompt, wanted: &dyn Fn(&str) -> bool) -> Result<Self> {
        let lowered = &model.compilation.lowered;
        let (session, mut sequence) = (model.session(threads)?, model.sequence(prompt.tokens.len())?);
        sequence.rewind_to(prompt);
        Ok(Self { lowered, session, sequence, names: Names::of(lowered, wanted) })
    }
}

impl Side for Compiled<'_> {
    fn step(&mut self, tokens: &[u32], _: &Snapshot) -> Result<Snapshot> {
        let Self { lowered, session, sequence, names } = self;
        let (mut snapshot, start, model) = (Snapshot::new(), sequence.tokens().len(), &lowered.model);
        let mut observer = |plan: usize, value: ValueId, bytes: &[u8]| {
            let entry = lowered.plans[plan].entry;
            if let Some(name) = names.results.get(&(entry, value)) {
                let ty = &model.entries[entry].values[value.0].ty;
                add_result(&mut snapshot, name, ty.width(), decode(bytes, ty));
            }
        };
        session.observed_step(&mut [(sequence, tokens, Logits::All)], Some(&mut observer))?;
        names.add_appended(&mut snapshot, start..start + tokens.len(), |state| sequence.state(state));
        Ok(snapshot)
    }
}

pub struct Interpreted<'a> {
    lowered: &'a Lowered,
    interpreter: Interpreter,
    reading: Reading<'a>,
    names: Names,
}

impl<'a> Interpreted<'a> {
    pub fn new(compilation: &'a Compilation, prompt: &Prompt, wanted: &dyn Fn(&str) -> bool) -> Result<Self> {
        let lowered = &compilation.lowered;
        let interpreter = Interpreter::new(&lowered.model, |weight| compilation.read_weight(weight))?;
        Ok(Self { lowered, interpreter, reading: Reading::new(lowered, prompt, 0), names: Names::of(lowered, wanted) })
    }
}

impl Side for Interpreted<'_> {
    fn step(&mut self, tokens: &[u32], _: &Snapshot) -> Result<Snapshot> {
        let Self { lowered, interpreter, reading, names } = self;
        let (mut snapshot, start) = (Snapshot::new(), reading.sequence.length);
        reading.step(tokens, |plan, dims, inputs, spans| {
            let plan = &lowered.plans[plan];
            let graph = lowered.graph(plan);
            let values = interpreter.run(graph, plan.phase, dims, inputs, spans, &mut [])?;
            let outputs = graph.outputs.iter().map(|(_, output)| values[output.0].data.clone()).collect();
            for (id, tensor) in values.into_iter().enumerate() {
                if let Some(name) = names.results.get(&(plan.entry, ValueId(id))) {
                    add_result(&mut snapshot, name, tensor.width(), tensor.data);
                }
            }
            Ok(outputs)
        })?;
        names.add_appended(&mut snapshot, start..start + tokens.len(), |state| reading.sequence.states[state].clone());
        Ok(snapshot)
    }
}
