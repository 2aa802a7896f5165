//! Compiles a checkpoint to C, builds that with the system's compiler, caches it, loads it and generates with it.

mod artifacts;
mod cache;
mod checksum;
mod compilation;
mod convert;
mod draft;
mod export;
mod generate;
mod logits;
mod model;
mod native;
mod session;
mod sources;
mod toolchain;

pub use artifacts::Builder;
pub use cache::{Cache, CachedModel};
pub use compilation::{Compilation, Options};
pub use convert::convert;
pub use draft::{DraftModel, Drafter, Lookup};
pub use export::Project;
pub use generate::{Finish, Generator, Outcome, Request};
pub use logits::{all_finite, softmax_terms};
pub use model::Model;
pub use native::{Limits, Sampler};
pub use session::{Logits, Observer, Sequence, Session};
pub use sources::Sources;
pub use toolchain::{Toolchain, missing_feature, native_target};
