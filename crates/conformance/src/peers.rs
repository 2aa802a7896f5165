//! Stands in for the other ranks of a recording, and notes each exchange for its replay.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        mpsc::{self, Receiver, Sender},
    },
};

use kerncast_compiler::Channel;
use kerncast_ir::{DType, Type};
use kerncast_ops::{Data, Peers, Tensor};
use rand::{SeedableRng, rngs::StdRng};

use crate::{encode::encode, random};

const UNPOISONED: &str = "no holder panics";

fn type_of(sample: &Tensor) -> Type {
    let dtype = match sample.data {
        Data::Codes { block, .. } if block == DType::Q8x32.block_len() => DType::Q8x32,
        Data::Codes { .. } => DType::Q8x256,
        _ => DType::F32,
    };
    Type::fixed(dtype, &sample.shape)
}

/// Sends whatever is asked for.
pub(crate) struct RandomPeers;

impl Peers for RandomPeers {
    fn exchange(&self, channel: usize, units: &mut [Option<Data>], sample: &Tensor) {
        let mut random = StdRng::seed_from_u64(channel as u64);
        for unit in units {
            unit.get_or_insert_with(|| random::activation(&mut random, &type_of(sample), &[]));
        }
    }
}

/// One rank among others that are interpreted on threads of their own.
pub(crate) struct InterpretedPeers {
    rank: usize,
    channels: Vec<Channel>,
    /// Both by the other rank.
    senders: BTreeMap<usize, Sender<Data>>,
    receivers: Mutex<BTreeMap<usize, Receiver<Data>>>,
}

impl InterpretedPeers {
    pub fn of_each(ranks: usize, channels: &[Channel]) -> Vec<Self> {
        let alone =
            |rank| Self { rank, channels: channels.into(), senders: BTreeMap::new(), receivers: Mutex::default() };
        let mut all: Vec<Self> = (0..ranks).map(alone).collect();
        for (from, to) in (0..ranks).flat_map(|from| (0..ranks).map(move |to| (from, to))) {
            let (sender, receiver) = mpsc::channel();
            all[from].senders.insert(to, sender);
            all[to].receivers.get_mut().expect(UNPOISONED).insert(from, receiver);
        }
        all
    }
}

impl Peers for InterpretedPeers {
    fn exchange(&self, channel: usize, units: &mut [Option<Data>], _: &Tensor) {
        let Channel { held, receivers } = &self.channels[channel];
        for receiver in receivers.clone() {
            for unit in held[self.rank].clone() {
                self.senders[&receiver]
                    .send(units[unit].clone().expect("it holds this"))
                    .expect("the ranks end together");
            }
        }
        let from = self.receivers.lock().expect(UNPOISONED);
        for (holder, own) in held.iter().enumerate().filter(|_| receivers.contains(&self.rank)) {
            own.clone().for_each(|unit| units[unit] = from[&holder].recv().ok());
        }
    }
}

/// What `replay.c` needs to stand in for the peers: all of a channel's value, and which bytes of it this rank brings.
pub(crate) struct Exchange {
    pub channel: usize,
    pub own: [usize; 2],
    pub bytes: Vec<u8>,
}

pub(crate) struct Noted {
    peers: Box<dyn Peers + Send + Sync>,
    exchanges: Mutex<Vec<Exchange>>,
}

impl Noted {
    pub fn new(peers: impl Peers + Send + Sync + 'static) -> Self {
        Self { peers: Box::new(peers), exchanges: Mutex::default() }
    }

    pub fn take(&self) -> Vec<Exchange> {
        std::mem::take(&mut self.exchanges.lock().expect(UNPOISONED))
    }
}

impl Peers for Noted {
    fn exchange(&self, channel: usize, units: &mut [Option<Data>], sample: &Tensor) {
        let ty = type_of(sample);
        let first = units.iter().position(Option::is_some).unwrap_or(0);
        let own = [first, first + units.iter().flatten().count()].map(|unit| unit * ty.bytes(&[]));
        self.peers.exchange(channel, units, sample);
        let bytes = units.iter().flatten().flat_map(|unit| encode(unit, &ty)).collect();
        self.exchanges.lock().expect(UNPOISONED).push(Exchange { channel, own, bytes });
    }
}
