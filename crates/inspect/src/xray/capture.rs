//! Snapshots of compiled code and of the interpreter.

use std::{collections::HashMap, ops::Range};

use anyhow::Result;
use bytemuck::cast_slice;
use half::f16;
use kerncast_compiler::Lowered;
use kerncast_conformance::{decode, feed};
use kerncast_engine::{Compilation, Logits, Model, Sequence, Session};
use kerncast_ir::{KvLayout, Storage, ValueId};
use kerncast_ops::{Data, Interpreter};

use super::{Rows, Side, Snapshot};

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
            for (node, name) in graph.nodes.iter().zip(graph.checkpoint_names()).filter(|(_, name)| wanted(name)) {
                match graph.values[node.output.0].storage {
                    Storage::State(state) => names.appends.push((state, lowered.model.states[state].kv_layout(), name)),
                    _ => drop(names.results.insert((entry, node.output), name)),
                }
            }
        }
        names
    }

    fn add_appended<'a>(&self, snapshot: &mut Snapshot, tokens: Range<usize>, state_of: impl Fn(usize) -> &'a [u16]) {
        type Place = fn(KvLayout, usize, usize, usize) -> usize;
        for (state, layout, name) in &self.appends {
            let (state, width) = (state_of(*state), layout.heads * layout.head_size);
            for (part, place) in [("keys", KvLayout::key as Place), ("values", KvLayout::value)] {
                let row = |token| {
                    (0..width).map(move |at| place(*layout, token, at / layout.head_size, at % layout.head_size))
                };
                let values = tokens.clone().flat_map(row).map(|at| f16::from_bits(state[at]).to_f32()).collect();
                snapshot.insert(format!("{name}.{part}"), Rows { width, values });
            }
        }
    }
}

fn add_result(snapshot: &mut Snapshot, name: &str, width: usize, data: Data) {
    match data {
        Data::Floats(values) => drop(snapshot.insert(name.to_owned(), Rows { width, values })),
        Data::Codes { block, codes, steps } => snapshot.extend([
            (format!("{name}.codes"), Rows { width, values: codes.into_iter().map(f32::from).collect() }),
            (format!("{name}.steps"), Rows { width: width / block, values: steps }),
        ]),
        Data::Indices(indices) => {
            add_result(snapshot, name, width, Data::Floats(indices.into_iter().map(|index| index as f32).collect()));
        }
        Data::Stored(..) | Data::State => {}
    }
}

/// Reads the arena between barriers, so the code, the providers and the fusions are those of any other run. What a
/// fusion keeps in registers is not seen.
pub struct Compiled<'a> {
    lowered: &'a Lowered,
    session: Session<'a>,
    sequence: Sequence<'a>,
    names: Names,
}

impl<'a> Compiled<'a> {
    pub fn new(model: &'a Model, threads: usize, length: usize, wanted: &dyn Fn(&str) -> bool) -> Result<Self> {
        let lowered = &model.compilation.lowered;
        let (session, sequence) = (model.session(threads)?, model.sequence(length)?);
        Ok(Self { lowered, session, sequence, names: Names::of(lowered, wanted) })
    }
}

impl Side for Compiled<'_> {
    fn step(&mut self, tokens: &[u32]) -> Result<Snapshot> {
        let Self { lowered, session, sequence, names } = self;
        let (mut snapshot, start, model) = (Snapshot::new(), sequence.tokens().len(), &lowered.model);
        let mut observer = |entry: usize, value: ValueId, bytes: &[u8]| {
            if let Some(name) = names.results.get(&(entry, value)) {
                let ty = &model.entries[entry].values[value.0].ty;
                add_result(&mut snapshot, name, ty.width(), decode(bytes, ty));
            }
        };
        session.observed_step(&mut [(sequence, tokens, Logits::All)], Some(&mut observer))?;
        let spans = model.state_spans(sequence.capacity());
        let state_of = |state: usize| cast_slice(&sequence.state()[spans[state].clone()]);
        names.add_appended(&mut snapshot, start..start + tokens.len(), state_of);
        Ok(snapshot)
    }
}

pub struct Interpreted<'a> {
    lowered: &'a Lowered,
    interpreter: Interpreter,
    sequence: kerncast_ops::Sequence,
    names: Names,
}

impl<'a> Interpreted<'a> {
    pub fn new(compilation: &'a Compilation, length: usize, wanted: &dyn Fn(&str) -> bool) -> Result<Self> {
        let lowered = &compilation.lowered;
        let interpreter = Interpreter::new(&lowered.model, |weight| compilation.read_weight(weight))?;
        let sequence = kerncast_ops::Sequence::new(&lowered.model, length, 0);
        Ok(Self { lowered, interpreter, sequence, names: Names::of(lowered, wanted) })
    }
}

impl Side for Interpreted<'_> {
    fn step(&mut self, tokens: &[u32]) -> Result<Snapshot> {
        let Self { lowered, interpreter, sequence, names } = self;
        let (mut snapshot, start) = (Snapshot::new(), sequence.length);
        feed(lowered, sequence, tokens, |plan, dims, inputs, spans| {
            let plan = &lowered.plans[plan];
            let graph = lowered.graph(plan);
            let values = interpreter.run(graph, plan.phase, dims, inputs, spans)?;
            let outputs = graph.outputs.iter().map(|(_, output)| values[output.0].data.clone()).collect();
            for (id, tensor) in values.into_iter().enumerate() {
                if let Some(name) = names.results.get(&(plan.entry, ValueId(id))) {
                    add_result(&mut snapshot, name, tensor.width(), tensor.data);
                }
            }
            Ok(outputs)
        })?;
        names.add_appended(&mut snapshot, start..start + tokens.len(), |state| &sequence.states[state]);
        Ok(snapshot)
    }
}
