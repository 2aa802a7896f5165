//! Weight element formats: their block layouts, exact decoding and quantizers.

mod block;
mod format;
mod grid_blocks;
mod quantize;
mod scheme;
mod write;

pub use block::{Block, dequantize};
pub use format::Format;
pub use quantize::quantize;
pub use scheme::{Coding, Grid, Scheme, Step};

/// The text of this crate. A cache of quantized weights hashes it, so that it never outlives the quantizer.
pub const SOURCES: &[&str] = &[
    include_str!("block.rs"),
    include_str!("format.rs"),
    include_str!("grid_blocks.rs"),
    include_str!("grids/iq1.txt"),
    include_str!("grids/iq2_s.txt"),
    include_str!("grids/iq2_xs.txt"),
    include_str!("grids/iq2_xxs.txt"),
    include_str!("grids/iq3_s.txt"),
    include_str!("grids/iq3_xxs.txt"),
    include_str!("lib.rs"),
    include_str!("quantize/lanes.rs"),
    include_str!("quantize/levels.rs"),
    include_str!("quantize/mod.rs"),
    include_str!("quantize/search.rs"),
    include_str!("quantize/snap.rs"),
    include_str!("quantize/tile.rs"),
    include_str!("scheme.rs"),
    include_str!("write.rs"),
];
