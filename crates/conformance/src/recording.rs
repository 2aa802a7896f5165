//! Steps with the interpreter's results, and their replay on compiled code.

use std::{
    io::{Seek, Write},
    path::Path,
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use bytemuck::cast_slice;
use kerncast_compiler::{Lowered, Program};
use kerncast_engine::Sources;
use kerncast_ir::KvLayout;
use kerncast_ops::{Data, Interpreter, Peers, Sequence};

use crate::{
    Bench,
    encode::encode,
    peers::{Exchange, Noted},
    state_memory::excerpts,
};

/// One thread meets the guard page behind its scratch; three share the work unevenly.
const THREADS: [usize; 2] = [1, 3];

struct Expected {
    what: String,
    element_bytes: usize,
    bytes: Vec<u8>,
}

/// It holds for every target, since plans are numbered alike on all.
#[derive(Default)]
pub struct Recording {
    steps: usize,
    /// What `replay.c` reads.
    script: Vec<u8>,
    expected: Vec<Expected>,
    /// As the next step finds them.
    pub(crate) variables: Vec<f32>,
    peers: Option<Arc<Noted>>,
}

impl Recording {
    pub(crate) fn with_variables(model: &kerncast_ir::Model) -> Self {
        Self { variables: vec![0.0; model.variable_bytes() / 4], ..Self::default() }
    }

    /// Gives the interpreter its peers, for which a replay then stands in.
    pub(crate) fn link(&mut self, interpreter: &mut Interpreter, peers: impl Peers + Send + Sync + 'static) {
        interpreter.peers = Some(self.peers.insert(Arc::new(Noted::new(peers))).clone());
    }

    fn put(&mut self, sizes: &[usize]) {
        self.script.extend(sizes.iter().flat_map(|&size| (size as u64).to_le_bytes()));
    }

    fn put_buffer(&mut self, bytes: &[u8]) {
        self.put(&[bytes.len()]);
        self.script.extend(bytes);
    }

    /// Interprets one step of a plan, records it, and gives its outputs.
    pub(crate) fn step(
        &mut self,
        (lowered, interpreter): (&Lowered, &Interpreter),
        plan: usize,
        dims: &[usize],
        inputs: &[Data],
        spans: &mut [(&mut Sequence, usize)],
    ) -> Result<Vec<Data>> {
        let (graph, name) = (lowered.graph(&lowered.plans[plan]), lowered.plan_name(&lowered.plans[plan]));
        self.steps += 1;
        self.put(&[&[plan, dims.len()], dims, &[inputs.len()]].concat());
        for (data, input) in inputs.iter().zip(&graph.inputs) {
            self.put_buffer(&encode(data, &graph.values[input.0].ty));
        }
        self.put(&[graph.outputs.len()]);
        graph.outputs.iter().for_each(|(_, output)| self.put(&[graph.values[output.0].ty.bytes(dims)]));
        self.put(&[spans.len()]);
        for (sequence, rows) in spans.iter() {
            self.put(&[*rows, sequence.length, sequence.draft.accepted as usize]);
            self.put_buffer(cast_slice(&sequence.draft.paths));
            self.put(&[sequence.capacity.div_ceil(KvLayout::CHUNK)]);
            for excerpt in excerpts(sequence, &lowered.model, graph) {
                self.put(&[excerpt.whole_bytes, excerpt.start]);
                self.put_buffer(&excerpt.bytes);
            }
        }

        self.script.extend_from_slice(cast_slice(&self.variables));

        let values = interpreter.run(graph, lowered.plans[plan].phase, dims, inputs, spans, &mut self.variables)?;
        let exchanges = self.peers.as_deref().map(Noted::take).unwrap_or_default();
        self.put(&[exchanges.len()]);
        for Exchange { channel, own, bytes } in exchanges {
            self.put(&[channel, own[0], own[1]]);
            self.put_buffer(&bytes);
        }
        let bytes = cast_slice(&self.variables).to_vec();
        self.expected.push(Expected { what: format!("the variables after {name}"), element_bytes: 4, bytes });
        let outputs: Vec<Data> = graph.outputs.iter().map(|(_, output)| values[output.0].data.clone()).collect();
        for (data, (port, output)) in outputs.iter().zip(&graph.outputs) {
            let bytes = encode(data, &graph.values[output.0].ty);
            self.expected.push(Expected { what: format!("{port} of {name}"), element_bytes: 4, bytes });
        }
        for (sequence, _) in spans.iter() {
            let bytes = excerpts(sequence, &lowered.model, graph).map(|excerpt| excerpt.bytes).concat();
            self.expected.push(Expected { what: format!("the state after {name}"), element_bytes: 2, bytes });
        }
        Ok(outputs)
    }

    pub fn steps(&self) -> usize {
        self.steps
    }

    fn compare(&self, mut results: &[u8]) -> Result<()> {
        for Expected { what, element_bytes, bytes } in &self.expected {
            let got = results.split_off(..bytes.len()).with_context(|| format!("it crashed computing {what}"))?;
            if got == bytes {
                continue;
            }
            let mut pairs = got.chunks(*element_bytes).zip(bytes.chunks(*element_bytes)).enumerate();
            if let Some((at, (got, wanted))) = pairs.find(|(_, (got, wanted))| got != wanted) {
                let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
                let (got, wanted) = (bits(got), bits(wanted));
                bail!(
                    "element {at} of {what} has the bits {got:#x}, not {wanted:#x}: {} ULP off",
                    got.abs_diff(wanted)
                );
            }
        }
        Ok(())
    }
}

impl Bench {
    /// Builds a model for this bench's target, and fails unless it gives every recorded bit.
    pub fn replay(
        &self,
        recording: &Recording,
        sources: &Sources,
        (lowered, program): (&Lowered, &Program),
        weights: &Path,
    ) -> Result<()> {
        ensure!(recording.steps > 0, "there is no case to test");
        let executable = self.builder(sources).executable(lowered, program, include_str!("replay.c"), "pages.c")?;
        let mut script = tempfile::tempfile()?;
        // Windows would give a C program its arguments in a code page.
        let weights = weights.as_os_str().as_encoded_bytes();
        script.write_all(&(weights.len() as u64).to_le_bytes())?;
        script.write_all(weights)?;
        script.write_all(&(recording.steps as u64).to_le_bytes())?;
        script.write_all(&recording.script)?;
        for threads in THREADS {
            script.rewind()?;
            let words: Vec<&Path> = self.runner.iter().map(Path::new).chain([&*executable]).collect();
            let output =
                Command::new(words[0]).args(&words[1..]).arg(threads.to_string()).stdin(script.try_clone()?).output();
            let output = output.with_context(|| format!("cannot run {}", words[0].display()))?;
            let messages = String::from_utf8_lossy(&output.stderr);
            let ending = if output.status.success() {
                String::new()
            } else {
                format!(" ({}) {}", output.status, messages.trim())
            };
            let place = || format!("on {} with {threads} threads{ending}", self.target);
            recording.compare(&output.stdout).with_context(place)?;
            ensure!(output.status.success(), "it failed {}", place());
        }
        Ok(())
    }
}
