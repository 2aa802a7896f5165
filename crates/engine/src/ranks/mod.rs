//! One language model on several ranks. Rank 0 leads: it has the scheduler, and gives orders. Every rank, that one too,
//! obeys them in order on its own share of the weights and the state.

mod handshake;
mod leader;
mod link;
mod order;
mod worker;

use anyhow::Result;
use kerncast_compiler::{Channel, Share};
use kerncast_ir::Model;

pub(crate) use self::{
    handshake::{agree, meet},
    leader::{Leader, SharedPool},
};
use self::{order::Order, worker::Worker};
use crate::{Cache, Compilation, Tag, Toolchain, model::load};

/// What a compilation is a share of.
pub struct SplitModel {
    pub share: Share,
    pub whole: Model,
    pub channels: Vec<Channel>,
}

/// What a rank other than 0 does with its share: it obeys until it is dismissed.
pub fn follow(compilation: Compilation, cache: &Cache, toolchain: &Toolchain, threads: usize) -> Result<()> {
    let compilation = std::sync::Arc::new(compilation);
    let world = agree(&compilation, cache)?;
    let library = load(&compilation, cache, toolchain, |_| compilation.weights_for_steps(cache))?;
    let mut session = library.session(threads)?;
    meet(world, &compilation.lowered)?;
    let mut worker = Worker::new(world, compilation);
    while let Some(order) = Order::decode(&world.receive_message(0, Tag::Command)?)? {
        worker.obey(&mut session, order)?;
    }
    Ok(())
}

/// Lets the other ranks go, if this one leads any. Its model can take no more steps.
pub fn dismiss_followers() -> Result<()> {
    Leader::of_this_process().map_or(Ok(()), Leader::dismiss)
}
