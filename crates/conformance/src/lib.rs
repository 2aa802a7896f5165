//! Compares compiled code with the reference interpreter, bit for bit, in a process of its own: one provider on the
//! cases of its interface, or a whole model on some tokens. Trials add an outside oracle.

mod audit;
mod encode;
mod hashed;
mod leaf;
mod lesson;
mod peers;
mod random;
mod ranks;
mod recording;
mod references;
mod state_memory;
mod step;
mod texts;
mod trial;
mod whole;

use anyhow::Result;
pub use audit::{Audit, Passed, Route, Verdict};
pub use encode::decode;
use kerncast_engine::{Builder, Cache, Compilation, Sources, Toolchain};
use kerncast_registry::{Provider, Target, schema::Lifecycle};
pub use lesson::Lesson;
pub use ranks::Shares;
pub use recording::Recording;
pub use references::References;
pub use trial::Trial;
pub use whole::{Reading, record_prompt};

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

    /// With the standard cache and compiler.
    pub fn on_this_cpu(target: Target) -> Result<Self> {
        Ok(Self { cache: Cache::standard()?, target, toolchain: Toolchain::for_this_cpu(target)?, runner: Vec::new() })
    }

    fn builder<'a>(&'a self, sources: &'a Sources) -> Builder<'a> {
        Builder { cache: &self.cache, toolchain: &self.toolchain, sources, progress: &|_, _| {} }
    }

    /// Fails unless each provider of the model that is a user's, or not in production, passes its leaf test.
    /// A pass is cached.
    pub fn vet(&self, Compilation { sources, program, .. }: &Compilation) -> Result<()> {
        let is_proven = |provider: &Provider| {
            sources.is_built_in(provider) && provider.map.selection.lifecycle == Lifecycle::Production
        };
        program.providers.iter().filter(|provider| !is_proven(provider)).try_for_each(|provider| {
            self.builder(sources)
                .check_once(provider, || self.check_provider(sources, provider, &References::default()).map(drop))
        })
    }
}
