//! Carries a step's channels over MPI.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use kerncast_compiler::Channel;

use crate::{Sending, Tag, World};

pub(super) struct Link {
    world: &'static World,
    channels: Vec<Channel>,
    /// Orders that a rank is waiting for. Over a network, MPI moves them only while it is being called.
    urgent: Mutex<Vec<Sending>>,
}

impl Link {
    pub fn new(world: &'static World, channels: Vec<Channel>) -> Self {
        Self { world, channels, urgent: Mutex::default() }
    }

    pub fn hasten(&self, order: Sending) {
        self.urgent.lock().unwrap_or_else(PoisonError::into_inner).push(order);
    }

    pub fn deliver_urgent(&self) -> Result<()> {
        self.urgent.lock().unwrap_or_else(PoisonError::into_inner).drain(..).try_for_each(|mut order| order.wait())
    }

    /// Each part goes straight to each rank that needs it, so a slow link's delay counts once.
    pub fn exchange(&self, number: usize, value: &mut [u8]) -> Result<()> {
        let channel = &self.channels[number];
        let rank = self.world.rank();
        let unit = value.len() / channel.units();
        let part_of = |holder: usize| channel.held[holder].start * unit..channel.held[holder].end * unit;
        let receivers = channel.receivers.clone().filter(|&receiver| receiver != rank);
        let holders = (0..self.world.size()).filter(|&holder| holder != rank && channel.receivers.contains(&rank));
        let sends = receivers.map(|receiver| (receiver, part_of(rank))).filter(|(_, part)| !part.is_empty());
        let receives = holders.map(|holder| (holder, part_of(holder))).filter(|(_, part)| !part.is_empty());
        self.world.trade(Tag::Channel(number), value, &Vec::from_iter(sends), &Vec::from_iter(receives))?;
        // In a pipeline, only now can the first stage move on to its next order, and this rank is about to compute.
        if number + 1 == self.channels.len() { self.deliver_urgent() } else { Ok(()) }
    }
}
