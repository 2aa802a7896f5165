//! Rank 0: sends each step on its way, and does its own share only once it must. So a pipeline has several in flight.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use anyhow::{Result, ensure};
use kerncast_compiler::Split;

use super::{
    handshake::Abilities,
    order::{Order, Upkeep},
    worker::Worker,
};
use crate::{
    Compilation, Sending, Tag, World,
    native::{Change, Library, Session, Step},
};

/// A pipeline cuts a step into this many pieces for each stage, so that it spends little time filling and draining.
const PIECES_PER_STAGE: usize = 4;
/// With fewer rows, a product waits for its weights.
const LEAST_PIECE_ROWS: usize = 64;

static LEADER: OnceLock<Leader> = OnceLock::new();

pub(crate) struct Leader {
    world: &'static World,
    library: Arc<Library>,
    /// Of each rank.
    abilities: Vec<Abilities>,
    /// How many steps keep every rank busy.
    pub stages: usize,
    books: Mutex<Books>,
}

struct Books {
    worker: Worker,
    opened_pools: usize,
    /// Since the last step that the followers were sent, and since the last one at all.
    unsent_upkeep: Vec<Upkeep>,
    own_upkeep: Vec<Upkeep>,
    sending: Vec<Sending>,
    /// Those that it has yet to obey itself. The first has the number `obeyed`.
    pending: VecDeque<Order>,
    obeyed: usize,
    /// Of the steps with logits that nobody has asked for yet.
    outputs: HashMap<usize, Vec<Vec<f32>>>,
    is_dismissed: bool,
}

/// A pool of which each rank holds its own states.
pub(crate) struct SharedPool {
    leader: &'static Leader,
    pub number: usize,
}

impl SharedPool {
    pub fn change(&self, change: Change) {
        self.leader.books().note(Upkeep::Change(self.number, change));
    }
}

impl Drop for SharedPool {
    fn drop(&mut self) {
        self.leader.books().note(Upkeep::Close(self.number));
    }
}

impl Books {
    fn note(&mut self, upkeep: Upkeep) {
        self.unsent_upkeep.push(upkeep);
        self.own_upkeep.push(upkeep);
    }

    /// Until so many have been obeyed.
    fn obey(&mut self, session: &mut Session, count: usize) -> Result<()> {
        while self.obeyed < count
            && let Some(order) = self.pending.pop_front()
        {
            let is_wanted = order.step.wants_logits();
            let outputs = self.worker.obey(session, order)?;
            if is_wanted {
                self.outputs.insert(self.obeyed, outputs);
            }
            self.obeyed += 1;
        }
        Ok(())
    }
}

/// The ranks cannot go on from a step that has failed on one, so that ends the job.
impl Leader {
    pub fn appoint(
        world: &'static World,
        compilation: Arc<Compilation>,
        library: Arc<Library>,
        abilities: Vec<Abilities>,
    ) -> Result<&'static Self> {
        ensure!(world.rank() == 0 && LEADER.get().is_none(), "the ranks run one model, which rank 0 leads");
        let is_pipeline = compilation.split.as_ref().is_some_and(|split| split.share.split == Split::Layers);
        let books = Books {
            worker: Worker::new(world, compilation),
            opened_pools: 0,
            unsent_upkeep: Vec::new(),
            own_upkeep: Vec::new(),
            sending: Vec::new(),
            pending: VecDeque::new(),
            obeyed: 0,
            outputs: HashMap::new(),
            is_dismissed: false,
        };
        let stages = if is_pipeline { world.size() } else { 1 };
        Ok(LEADER.get_or_init(|| Self { world, library, abilities, stages, books: Mutex::new(books) }))
    }

    pub(super) fn of_this_process() -> Option<&'static Self> {
        LEADER.get()
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn or_fail<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.world.fail(&error))
    }

    pub fn open_pool(&'static self, page_count: usize) -> SharedPool {
        let mut books = self.books();
        let pool = books.opened_pools;
        books.opened_pools += 1;
        books.note(Upkeep::Open { pool, page_count });
        SharedPool { leader: self, number: pool }
    }

    /// Into how long pieces to cut a step, where that changes no bit.
    pub fn piece_rows(&self, rows: usize) -> usize {
        if self.stages == 1 { rows } else { rows.div_ceil(PIECES_PER_STAGE * self.stages).max(LEAST_PIECE_ROWS) }
    }

    /// Gives the numbers of the steps.
    pub fn start(&self, session: &mut Session, steps: Vec<Step>) -> Result<Range<usize>> {
        let mut books = self.books();
        ensure!(!books.is_dismissed, "the other ranks have left");
        let first = books.obeyed + books.pending.len();
        let numbers = first..first + steps.len();
        for (number, step) in numbers.clone().zip(steps) {
            self.or_fail(books.obey(session, (number + 1).saturating_sub(self.stages)));
            self.or_fail(self.send(&mut books, &step));
            let upkeep = std::mem::take(&mut books.own_upkeep);
            books.pending.push_back(Order { upkeep, step });
        }
        if self.stages == 1 {
            self.or_fail(books.obey(session, numbers.end));
        }
        Ok(numbers)
    }

    /// Unless the followers lack its entry, as they do a pipeline's draft head.
    fn send(&self, books: &mut Books, step: &Step) -> Result<()> {
        if !self.abilities[1].reads.contains_key(&step.entry) {
            return Ok(());
        }
        let upkeep = std::mem::take(&mut books.unsent_upkeep);
        for (rank, abilities) in self.abilities.iter().enumerate().skip(1) {
            let order = Order::encode(&upkeep, step, &abilities.reads[&step.entry])?;
            let sending = self.world.start_send(rank, Tag::Command, order)?;
            let is_first_stage = rank == 1 || self.stages == 1;
            if is_first_stage { books.worker.link.hasten(sending) } else { books.sending.push(sending) }
        }
        for mut sending in std::mem::take(&mut books.sending) {
            if !sending.is_done()? {
                books.sending.push(sending);
            }
        }
        if self.stages == 1 { books.worker.link.deliver_urgent() } else { Ok(()) }
    }

    /// Each output of those steps, with their rows one after another; none if they have no logits.
    pub fn finish(&self, session: &mut Session, steps: Range<usize>) -> Vec<Vec<f32>> {
        let mut books = self.books();
        self.or_fail(books.obey(session, steps.end));
        let pieces = steps.filter_map(|step| books.outputs.remove(&step));
        let joined = pieces.reduce(|mut all, piece| {
            all.iter_mut().zip(piece).for_each(|(output, rows)| output.extend(rows));
            all
        });
        joined.unwrap_or_default()
    }

    /// Finishes every step, so that no rank is left waiting to hand one on.
    pub fn settle(&self, session: &mut Session) {
        self.or_fail(self.books().obey(session, usize::MAX));
    }

    pub(super) fn dismiss(&self) -> Result<()> {
        self.settle(&mut self.library.session(1)?);
        let mut books = self.books();
        books.is_dismissed = true;
        for rank in 1..self.world.size() {
            let dismissal = self.world.start_send(rank, Tag::Command, Order::DISMISSAL)?;
            books.sending.push(dismissal);
        }
        books.sending.iter_mut().try_for_each(Sending::wait)
    }
}
