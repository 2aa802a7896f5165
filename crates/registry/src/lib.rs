//! Kernel maps, the catalog derived from them, and the resolver: the only code that chooses a provider.

mod catalog;
mod decision;
mod document;
mod formats;
mod formula;
mod fuse;
mod load;
mod matching;
mod partition;
mod provider;
mod rejection;
mod resolve;
pub mod schema;
mod short;
mod target;
mod validate;

pub use catalog::Registry;
pub use decision::Decision;
pub use document::Document;
pub use formats::format_table;
pub use formula::Formula;
pub use matching::Choice;
pub use partition::{Cut, Partition};
pub use provider::Provider;
pub use rejection::Rejection;
pub use resolve::Resolution;
pub use short::kernels_schema;
pub use target::Target;
