//! An embedding model on the interpreter, and the texts of its trials.

use anyhow::Result;
use kerncast_engine::{Compilation, EmbeddingInput};
use kerncast_ir::Embedding;
use kerncast_ops::{Data, Interpreter};
use serde::Deserialize;

use crate::{Recording, hashed::hashed_bytes};

/// Its tokens are hashed bytes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrialText {
    length: u16,
    second_type_from: u16,
    /// What the oracle made of it, before any normalizing.
    pub vector: Vec<f32>,
}

impl TrialText {
    pub fn input(&self, index: usize, vocabulary: u8) -> EmbeddingInput {
        let bytes = hashed_bytes(&format!("text {index}"), self.length.into());
        EmbeddingInput {
            tokens: bytes.into_iter().map(|byte| u32::from(byte % vocabulary)).collect(),
            second_type_from: self.second_type_from.into(),
            pooled_from: 0,
            dimensions: self.vector.len(),
            normalizes: false,
        }
    }
}

/// All the inputs in one step, laid out as `runtime/embed.c` does it.
pub fn record_texts(compilation: &Compilation, inputs: &[EmbeddingInput]) -> Result<Recording> {
    let [mut tokens, mut positions, mut token_types, mut firsts, mut lasts] = <[Vec<u32>; 5]>::default();
    for input in inputs {
        firsts.push((tokens.len() + input.pooled_from) as u32);
        tokens.extend(&input.tokens);
        positions.extend(0..input.tokens.len() as u32);
        token_types.extend((0..input.tokens.len()).map(|at| u32::from(at >= input.second_type_from)));
        lasts.push((tokens.len() as u32).saturating_sub(1));
    }
    let lowered = &compilation.lowered;
    let dims = [tokens.len(), inputs.len()];
    let plan = lowered.tightest_plan(Embedding::ENTRY, &dims)?;
    let interpreter = Interpreter::new(&lowered.model, |weight| compilation.read_weight(weight))?;
    let mut recording = Recording::default();
    let indices = [tokens, positions, token_types, firsts, lasts].map(Data::Indices);
    recording.step((lowered, &interpreter), plan, &dims, &indices, &mut [])?;
    Ok(recording)
}
