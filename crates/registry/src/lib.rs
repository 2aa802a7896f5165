//! Kernel maps, the catalog derived from them, and the resolver: the only code that chooses a provider.

mod catalog;
mod formula;
mod fuse;
mod matching;
mod resolve;
pub mod schema;
mod validate;

pub use catalog::{Document, Provider, Registry};
pub use formula::Formula;
pub use matching::Choice;
pub use resolve::{Decision, Rejection, Resolution};
pub use schema::Target;
