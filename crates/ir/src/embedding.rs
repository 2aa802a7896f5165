//! A model that turns each of many texts into a vector, or each pair of texts into a score.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{DType, Dim, Model, Type};

/// The steps around its entry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Embedding {
    /// It reads a query and a document together, and gives one number.
    pub scores_pairs: bool,
    /// Such a pair is written by a template, and not joined by the tokenizer's separators.
    pub templated: bool,
    /// Its vectors are scaled to a length of 1.
    pub normalizes: bool,
    /// How many of the first numbers of a vector are kept, if not all.
    pub dimensions: Option<usize>,
    /// The most tokens that it is meant for. Its positions may reach further.
    pub max_tokens: usize,
    /// Texts that go before an input, by name.
    pub prompts: BTreeMap<String, String>,
    pub default_prompt: Option<String>,
    /// A prompt's tokens are left out of the pooling.
    pub skips_prompt: bool,
    /// Its tokenizer must put texts in lower case.
    pub lowercases: bool,
}

/// What the ports of its entry say.
#[derive(Clone, Copy, Debug)]
pub struct EmbeddingSizes {
    pub vocabulary: usize,
    pub token_types: usize,
    /// Of a vector, before it is cut.
    pub width: usize,
}

impl Embedding {
    /// It takes the `tokens`, `positions` and `token_types` of texts that lie one after another, and for each text the
    /// `firsts` and the `lasts` of the rows to pool.
    pub const ENTRY: &str = "encode";

    pub fn sizes(model: &Model) -> Result<EmbeddingSizes> {
        const ROWS: Dim = Dim::Run(0);
        const TEXTS: Dim = Dim::Run(1);
        let graph = model.entry(Self::ENTRY).with_context(|| format!("there is no entry {:?}", Self::ENTRY))?;
        let misfit = || format!("the entry {:?} does not have the ports of an embedding model", Self::ENTRY);
        let (&[tokens, positions, token_types, firsts, lasts], &[vectors], [phase]) =
            (&graph.input_types()[..], &graph.output_types()[..], &graph.phases[..])
        else {
            return None.with_context(misfit);
        };
        let limit_of = |indices: &Type| match indices.limit {
            Some(Dim::Fixed(limit)) if indices.is_indices(ROWS) => Ok(limit),
            _ => None.with_context(misfit),
        };
        let row_of_each_text = Type { dtype: DType::Index, shape: vec![TEXTS], limit: Some(ROWS) };
        let fits = limit_of(positions)? == model.max_length
            && [firsts, lasts] == [&row_of_each_text; 2]
            && *vectors == Type::floats(TEXTS, vectors.width())
            && phase.bounds.len() == 2
            && phase.bounds[0] >= model.max_length
            && model.states.is_empty();
        ensure!(fits, misfit());
        Ok(EmbeddingSizes {
            vocabulary: limit_of(tokens)?,
            token_types: limit_of(token_types)?,
            width: vectors.width(),
        })
    }

    pub(crate) fn verify(&self, model: &Model) -> Result<()> {
        let EmbeddingSizes { width, .. } = Self::sizes(model)?;
        ensure!(!self.scores_pairs || width == 1, "a score is one number, and this model gives {width}");
        ensure!(self.dimensions.is_none_or(|kept| (1..=width).contains(&kept)), "dimensions must be 1 to {width}");
        ensure!((1..=model.max_length).contains(&self.max_tokens), "max_tokens must be 1 to {}", model.max_length);
        if let Some(name) = &self.default_prompt {
            ensure!(self.prompts.contains_key(name), "the default prompt {name:?} is none of the prompts");
        }
        Ok(())
    }
}
