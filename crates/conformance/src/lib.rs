//! Compares compiled code with the reference interpreter, bit for bit, in a process of its own: one provider on the
//! cases of its interface, or a whole model on some tokens.

mod encode;
mod leaf;
mod random;
mod recording;
mod whole;

use anyhow::Result;
use kerncast_engine::{Cache, Toolchain};
use kerncast_registry::Target;
pub use recording::Recording;
pub use whole::record_tokens;

/// Where compiled code is built and run.
pub struct Bench {
    pub cache: Cache,
    pub target: Target,
    pub toolchain: Toolchain,
    /// A command that runs programs of the target, such as an emulator; empty on a CPU that runs them itself.
    pub runner: Vec<String>,
}

impl Bench {
    pub fn new(cache: Cache, target: Target, compiler: &str, runner: &str) -> Result<Self> {
        let runner = runner.split_whitespace().map(String::from).collect();
        Ok(Self { cache, target, toolchain: Toolchain::new(compiler, target)?, runner })
    }
}
