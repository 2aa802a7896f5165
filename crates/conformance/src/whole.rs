//! Records a language model reading some tokens.

use anyhow::{Context, Result};
use kerncast_engine::Compilation;
use kerncast_ops::{Data, Interpreter, Sequence};

use crate::Recording;

/// Each of `steps` is fed at once, through the smallest plan that holds it. Also gives the logits of every token.
pub fn record_tokens(compilation: &Compilation, steps: &[&[u32]]) -> Result<(Recording, Vec<f32>)> {
    let lowered = &compilation.lowered;
    let interpreter = Interpreter::new(&lowered.model, |weight| compilation.read_weight(weight))?;
    let mut sequence = Sequence::new(&lowered.model, steps.concat().len(), u16::MAX);
    let (mut recording, mut logits) = (Recording::default(), Vec::new());
    for tokens in steps {
        let (rows, context) = (tokens.len(), (lowered, &interpreter));
        let counting = |from: usize| Data::Indices((from as u32..).take(rows).collect());
        let embed = lowered.tightest_plan("embed", &[rows])?;
        let mut inputs = recording.step(context, embed, &[rows], &[Data::Indices(tokens.to_vec())], &mut [])?;
        inputs.extend([counting(sequence.length), counting(0)]);
        let forward = lowered.tightest_plan("forward", &[rows, rows])?;
        let outputs = recording.step(context, forward, &[rows, rows], &inputs, &mut [(&mut sequence, rows)])?;
        let Some(Data::Floats(floats)) = outputs.first() else { return None.context("the model gives no logits") };
        logits.extend(floats);
    }
    Ok((recording, logits))
}
