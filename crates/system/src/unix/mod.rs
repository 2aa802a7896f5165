//! Linux and macOS.

pub mod files;
pub mod memory;
pub mod process;
