//! The boundary to the C runtime: `runtime/kerncast.h`, with ownership and buffer sizes checked.
#![allow(unsafe_code)]

mod abi;
mod feeds;
mod library;
mod mapping;
pub mod media;
mod paging;
mod pool;
mod replay;
mod sampler;
mod session;
mod share;
mod state;
mod store;
mod threads;
mod topology;
mod tracing;

/// Declares `Api`, with the functions of a shared library.
macro_rules! api {
    ($(fn $name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Api {
            $(pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Api {
            unsafe fn load(library: &libloading::Library) -> Result<Self> {
                // SAFETY: the types are those of the library's C.
                Ok(Self { $($name: *unsafe { library.get(stringify!($name)) }?,)* })
            }
        }
    };
}
pub(crate) use api;

pub use self::{
    abi::Limits,
    feeds::{Feed, Feeds, View},
    library::Library,
    media::Places,
    pool::{PAGE, Page, Pool},
    replay::ModelledMachine,
    sampler::Sampler,
    session::{Observer, Session},
    share::Step,
    state::{Checkpoint, State},
    store::{Change, Store},
    topology::{Topology, default_threads, share_cores},
};
