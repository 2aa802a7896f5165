//! A language model on the interpreter.

use anyhow::Result;
use kerncast_compiler::Lowered;
use kerncast_engine::{Compilation, History, Prompt};
use kerncast_ops::{Data, Interpreter, Sequence};

use crate::{
    Recording, decode,
    encode::{POISON, encode},
    step::step,
};

/// Reads a prompt as a session would.
pub struct Reading<'a> {
    lowered: &'a Lowered,
    history: History,
    pub sequence: Sequence,
}

impl<'a> Reading<'a> {
    /// Every byte of the state starts as `fill`.
    pub fn new(lowered: &'a Lowered, prompt: &Prompt, fill: u8) -> Self {
        let sequence = Sequence::new(&lowered.model, prompt.tokens.len(), fill);
        Self { lowered, history: History::expecting(prompt), sequence }
    }

    /// Feeds the next `tokens` in one step, and gives the logits of each. `run` interprets one plan: it is given the
    /// plan's index, dimensions, inputs and spans, and gives its outputs.
    pub fn step(
        &mut self,
        tokens: &[u32],
        mut run: impl FnMut(usize, &[usize], &[Data], &mut [(&mut Sequence, usize)]) -> Result<Vec<Data>>,
    ) -> Result<Vec<f32>> {
        let Self { lowered, history, sequence } = self;
        step(lowered, history, tokens, &mut |plan, dims, inputs, outputs| {
            let graph = lowered.graph(&lowered.plans[plan]);
            let inputs: Vec<Data> =
                inputs.iter().zip(graph.input_types()).map(|(bytes, ty)| decode(bytes, ty)).collect();
            let mut spans = Vec::from_iter(graph.segmented_dim().map(|_| (&mut *sequence, tokens.len())));
            let results = run(plan, dims, &inputs, &mut spans)?;
            for ((output, result), ty) in outputs.iter_mut().zip(&results).zip(graph.output_types()) {
                output.copy_from_slice(&encode(result, ty));
            }
            Ok(())
        })
    }
}

/// Feeds a prompt in steps of so many rows, each through the smallest plan that holds it. Also gives the logits of every
/// token.
pub fn record_prompt(compilation: &Compilation, prompt: &Prompt, steps: &[usize]) -> Result<(Recording, Vec<f32>)> {
    let lowered = &compilation.lowered;
    let interpreter = Interpreter::new(&lowered.model, |weight| compilation.read_weight(weight))?;
    let (mut reading, mut recording) = (Reading::new(lowered, prompt, POISON), Recording::default());
    let (mut logits, mut fed) = (Vec::new(), 0);
    for rows in steps {
        logits.extend(reading.step(&prompt.tokens[fed..fed + rows], |plan, dims, inputs, spans| {
            recording.step((lowered, &interpreter), plan, dims, inputs, spans)
        })?);
        fed += rows;
    }
    Ok((recording, logits))
}
