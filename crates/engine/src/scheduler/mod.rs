//! The decoding loop, with continuous batching.

mod drafting;
mod flights;
mod forking;
mod job;
mod memory;
mod picker;
mod prefix_tree;
mod queues;
mod scoring;
mod sharing;
mod step;
mod task;

pub use self::{
    job::{Capacity, Client, Constraint, Job, Mask, Scope},
    queues::{Counts, Finished, Scheduler},
};
