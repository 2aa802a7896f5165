//! The processes that `mpirun` has started together, and messages among them. MPI is loaded only then.

mod heartbeat;
mod shim;
mod world;

pub use self::{
    shim::{Sending, Tag},
    world::World,
};
