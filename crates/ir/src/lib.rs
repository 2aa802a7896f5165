//! The graph IR: what a model means, with no word of how it is computed.

mod builder;
mod decoder;
mod embedding;
mod graph;
mod kv_layout;
mod model;
mod print;
mod signature;
mod size_formula;
mod speech;
mod state;
mod training;
mod types;
mod verify;
mod verify_media;
mod vision;
mod weight;

pub use builder::Application;
pub use decoder::{Decoder, DraftHead, InputRole};
pub use embedding::{Embedding, EmbeddingSizes};
pub use graph::{Graph, Node, Phase, Requirement, Span, Storage, Threading, Value, ValueId};
pub use kv_layout::KvLayout;
pub use model::Model;
pub use signature::{Attribute, AttributeKind, Attributes, Operands, Signature, Symbols};
pub use speech::{Alignment, Speech};
pub use state::{Rewinding, State};
pub use training::{Fresh, Module, Role, Variable};
pub use types::{DType, Dim, Layout, Type};
pub use vision::{Filter, Vision};
pub use weight::{Export, Gguf, Part, Setting, Strides, Weight, WeightSource};
