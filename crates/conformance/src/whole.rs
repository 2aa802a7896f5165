//! A language model on the interpreter.

use anyhow::{Context, Result};
use kerncast_compiler::Lowered;
use kerncast_engine::Compilation;
use kerncast_ops::{Data, Interpreter, Sequence};

use crate::Recording;

/// Feeds `tokens` in one step, as a session would, and gives the logits of each. `run` interprets one plan: it is
/// given the plan's index, dimensions, inputs and spans, and gives its outputs.
pub fn feed(
    lowered: &Lowered,
    sequence: &mut Sequence,
    tokens: &[u32],
    mut run: impl FnMut(usize, &[usize], &[Data], &mut [(&mut Sequence, usize)]) -> Result<Vec<Data>>,
) -> Result<Vec<f32>> {
    let rows = tokens.len();
    let counting = |from: usize| Data::Indices((from as u32..).take(rows).collect());
    let mut inputs = run(lowered.tightest_plan("embed", &[rows])?, &[rows], &[Data::Indices(tokens.into())], &mut [])?;
    inputs.extend([counting(sequence.length), counting(0), Data::Indices(tokens.into())]);
    let forward = lowered.tightest_plan("forward", &[rows, rows])?;
    match run(forward, &[rows, rows], &inputs, &mut [(sequence, rows)])?.pop() {
        Some(Data::Floats(logits)) => Ok(logits),
        _ => None.context("the model gives no logits"),
    }
}

/// Each of `steps` is fed at once, through the smallest plan that holds it. Also gives the logits of every token.
pub fn record_tokens(compilation: &Compilation, steps: &[&[u32]]) -> Result<(Recording, Vec<f32>)> {
    let lowered = &compilation.lowered;
    let interpreter = Interpreter::new(&lowered.model, |weight| compilation.read_weight(weight))?;
    let mut sequence = Sequence::new(&lowered.model, steps.concat().len(), u16::MAX);
    let (mut recording, mut logits) = (Recording::default(), Vec::new());
    for tokens in steps {
        logits.extend(feed(lowered, &mut sequence, tokens, |plan, dims, inputs, spans| {
            recording.step((lowered, &interpreter), plan, dims, inputs, spans)
        })?);
    }
    Ok((recording, logits))
}
