//! Speculative decoding: drafters propose a tree of next tokens, which the model checks in one step. A draft can change
//! the speed, never the output.

mod candidates;
mod costs;
mod drafter;
mod head;
mod levels;
mod lookup;
mod model;
mod ngrams;
mod tree;

pub(crate) use self::{
    costs::{MOST_ROWS, Prices, RowCosts},
    drafter::Target,
    head::HeadDrafter,
    tree::Layout,
};
pub use self::{
    drafter::{Drafter, Drafting},
    lookup::Lookup,
    model::DraftModel,
    ngrams::Ngrams,
    tree::Draft,
};
