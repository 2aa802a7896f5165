//! The operations. Each has one file, with its signature and the executable definition of each of its contracts.
//! A provider that claims a contract must match that definition in every bit.

mod attention;
mod catalog;
mod collective;
mod definition;
mod division;
mod elementwise;
mod expert_gradients;
mod experts;
mod full_attention;
mod gather;
mod ggml;
mod grid;
mod integer_attention;
mod interpreter;
pub mod kv_cache;
mod layer_norm;
mod linear;
mod loss;
pub mod math;
mod optimizer;
mod packed_attention;
mod packed_recurrent;
mod pooling;
mod quantize;
mod quantized_linear;
mod query;
mod recurrent;
mod rms_norm;
mod rope;
mod routing;
mod routing_gradients;
mod slopes;
mod tape;
mod tensor;
mod vectors;

pub use catalog::{OPERATIONS, current_name, derived, operation};
pub use collective::Peers;
pub use definition::{Call, Contract, Draft, Operation, Segment};
pub use division::{Division, DivisionKind, division};
pub use interpreter::{Interpreter, Sequence};
pub use tape::{Gradient, Tape};
pub use tensor::{Data, Tensor};
