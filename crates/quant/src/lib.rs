//! Weight element formats: their block layouts, exact decoding and quantizers.

mod block;
mod format;

pub use block::{Block, dequantize};
pub use format::{Format, Scheme};
