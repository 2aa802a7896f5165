//! Models that turn texts into vectors, or pairs of texts into scores.

mod embedder;
mod export;
mod inputs;
mod model;

pub(crate) use self::export::frames_in_c;
pub use self::{
    embedder::{Embedder, TokenEmbedder, ranking},
    inputs::{EmbedOptions, EmbeddingInput, Framing},
    model::EmbeddingModel,
};
