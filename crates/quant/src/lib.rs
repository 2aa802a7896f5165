//! Weight element formats: their block layouts, exact decoding and quantizers.

mod block;
mod format;
mod quantize;
mod write;

pub use block::{Block, dequantize};
pub use format::{Format, Scheme};
pub use quantize::quantize;

/// The text of this crate. A cache of quantized weights hashes it, so that it never outlives the quantizer.
pub const SOURCES: &[&str] = &[
    include_str!("block.rs"),
    include_str!("format.rs"),
    include_str!("lib.rs"),
    include_str!("quantize/lanes.rs"),
    include_str!("quantize/levels.rs"),
    include_str!("quantize/mod.rs"),
    include_str!("quantize/search.rs"),
    include_str!("quantize/snap.rs"),
    include_str!("quantize/tile.rs"),
    include_str!("write.rs"),
];
