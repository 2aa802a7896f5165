//! The graph IR: what a model means, with no word of how it is computed.

mod builder;
mod graph;
mod print;
mod signature;
mod types;
mod verify;

pub use builder::Application;
pub use graph::{
    Export, Graph, Model, Node, Phase, Requirement, Setting, Span, State, Storage, Threading, Value, ValueId, Weight,
    WeightSource,
};
pub use signature::{Attribute, AttributeKind, Attributes, Operands, Signature, Symbols};
pub use types::{DType, Dim, KvLayout, Layout, Type};
