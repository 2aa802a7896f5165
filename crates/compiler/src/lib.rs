//! From a graph to C: `adapt, differentiate -> resolve -> fuse -> pack weights, plan memory -> bind calls -> emit`.
//! Does no I/O of its own.

mod adapt;
mod bind;
mod descriptors;
mod differentiate;
mod emit;
mod epilogue;
mod lower;
mod memory;
mod pack;
mod plan;
mod schedule;
mod split;
mod weight_file;

pub use adapt::Adapter;
pub use bind::{Argument, Call, Function, PageIn, Program, Statement, bind};
pub use differentiate::{Differentiation, ties_embeddings};
pub use emit::{emit, includes};
pub use epilogue::{Epilogue, Grid};
pub use lower::{Lowered, lower};
pub use memory::Buffer;
pub use plan::{Plan, Step};
pub use split::{Channel, Share, Split};
pub use weight_file::{PackedWeight, Piece, Section, WeightFile};

/// The source of all that decides a weight file's bytes, for cache keys.
pub const PACKING_SOURCES: &[&str] = &[include_str!("pack.rs"), include_str!("weight_file.rs")];
