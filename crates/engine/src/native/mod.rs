//! The boundary to the C runtime: `runtime/kerncast.h`, with ownership and buffer sizes checked.
#![allow(unsafe_code)]

mod abi;
mod library;
mod mapping;
pub mod media;
mod paging;
mod pool;
mod sampler;
mod session;
mod state;

pub use self::{
    abi::Limits,
    library::Library,
    media::Places,
    pool::{PAGE, Page, Pool},
    sampler::Sampler,
    session::{Feed, Observer, Session, View},
    state::{Checkpoint, State},
};
