//! Gives out the memory of sequences within a budget: pages of their caches, and a block for each one's recurrent states
//! and rings. The lowest free page goes out first, so a sequence that is alone reads each cache front to back.

use std::{
    collections::BTreeSet,
    ptr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use kerncast_error::{Result, require};
use kerncast_ir::{KvLayout, Model, Rewinding, State};

use super::store::{Change, Store};
use crate::ranks::{Leader, SharedPool};

/// The tokens of a page.
pub const PAGE: usize = KvLayout::CHUNK;
/// Huge pages read faster, but each layer's cache leaves one partly empty. Past this much, that is a small share.
const HUGE_PAGES_FROM: usize = 64 << 20;

#[derive(Default)]
struct Ledger {
    /// Pages from this one on have never been given out.
    fresh: u32,
    returned: BTreeSet<u32>,
    opened_blocks: usize,
    used_bytes: usize,
}

/// Who has the bytes.
enum Keeper {
    Here(Mutex<Store>),
    Ranks(SharedPool),
}

pub struct Pool {
    pub rewinding: Rewinding,
    pub page_bytes: usize,
    pub block_bytes: usize,
    pub page_count: usize,
    pub budget: usize,
    keeper: Keeper,
    ledger: Mutex<Ledger>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    /// It gives out at most `most_pages`, and at most `budget` bytes in all. With a `leader`, those are of all ranks.
    pub fn new(model: &Model, leader: Option<&'static Leader>, budget: usize, most_pages: usize) -> Result<Arc<Self>> {
        let page_bytes = PAGE * model.states.iter().map(State::bytes_per_token).sum::<usize>();
        let page_count = budget.checked_div(page_bytes).unwrap_or(0).min(most_pages).min(u32::MAX as usize);
        let keeper = match leader {
            Some(leader) => Keeper::Ranks(leader.open_pool(page_count)),
            None => Keeper::Here(Mutex::new(Store::new(model, page_count)?)),
        };
        Ok(Arc::new(Self {
            rewinding: model.rewinding(),
            page_bytes,
            block_bytes: model.states.iter().map(State::fixed_bytes).sum(),
            page_count,
            budget,
            keeper,
            ledger: Mutex::default(),
        }))
    }

    fn try_change(&self, change: Change) -> Result<()> {
        match &self.keeper {
            Keeper::Here(store) => locked(store).apply(change)?,
            Keeper::Ranks(pool) => pool.change(change),
        }
        Ok(())
    }

    fn change(&self, change: Change) {
        self.try_change(change).expect("only opening a block can fail");
    }

    pub fn used_bytes(&self) -> usize {
        locked(&self.ledger).used_bytes
    }

    pub fn page(self: &Arc<Self>) -> Result<Page> {
        let mut ledger = locked(&self.ledger);
        let is_left = !ledger.returned.is_empty() || (ledger.fresh as usize) < self.page_count;
        require!(
            is_left && self.page_bytes <= self.budget - ledger.used_bytes,
            OutOfMemory,
            "the pool has no free page"
        );
        let index = ledger.returned.first().copied().unwrap_or(ledger.fresh);
        if let Keeper::Here(store) = &self.keeper {
            locked(store).commit_page(index)?;
        }
        ledger.returned.remove(&index);
        ledger.used_bytes += self.page_bytes;
        if index == ledger.fresh {
            ledger.fresh += 1;
            if ledger.fresh as usize == HUGE_PAGES_FROM.div_ceil(self.page_bytes) {
                self.change(Change::PreferHugePages);
            }
        }
        Ok(Page { pool: self.clone(), index })
    }

    pub fn block(self: &Arc<Self>) -> Result<Block> {
        let mut ledger = locked(&self.ledger);
        let fits = self.block_bytes <= self.budget - ledger.used_bytes;
        require!(fits, OutOfMemory, "the pool has no room for another sequence's state");
        let number = ledger.opened_blocks;
        self.try_change(Change::OpenBlock(number))?;
        ledger.opened_blocks += 1;
        ledger.used_bytes += self.block_bytes;
        Ok(Block { pool: self.clone(), number })
    }
}

/// [`PAGE`] tokens of every cache that is not a ring. Only who holds the one reference to it may write it.
pub struct Page {
    pool: Arc<Pool>,
    pub index: u32,
}

impl Page {
    /// Copies one of its tokens over another, in every cache.
    pub fn copy_token(&mut self, from: usize, to: usize) {
        self.pool.change(Change::CopyInPage { page: self.index, from, to });
    }

    pub fn copy(&self) -> Result<Self> {
        let copy = self.pool.page()?;
        self.pool.change(Change::CopyPage { from: self.index, to: copy.index });
        Ok(copy)
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        self.pool.change(Change::DiscardPage(self.index));
        let mut ledger = locked(&self.pool.ledger);
        ledger.returned.insert(self.index);
        ledger.used_bytes -= self.pool.page_bytes;
    }
}

/// One sequence's recurrent states and rings.
pub struct Block {
    pool: Arc<Pool>,
    number: usize,
}

impl Block {
    /// Where it starts, and where its pool's pages do. Ranks have addresses of their own, so for them it gives the
    /// numbers of the two, which only a prepared step may take.
    pub(super) fn addresses(&mut self) -> [*mut u8; 2] {
        match &self.pool.keeper {
            Keeper::Here(store) => locked(store).addresses(self.number),
            Keeper::Ranks(pool) => [self.number, pool.number].map(ptr::without_provenance_mut),
        }
    }

    /// One of the model's states, for the sequence that has this block and these pages.
    pub(super) fn read(&self, state: usize, pages: &[Arc<Page>]) -> Vec<u8> {
        let Keeper::Here(store) = &self.pool.keeper else { panic!("a state that ranks hold cannot be read") };
        locked(store).read(state, self.number, pages.iter().map(|page| page.index))
    }

    /// Copies one token over another of its chunk, in every ring.
    pub fn copy_token(&mut self, from: usize, to: usize) {
        self.pool.change(Change::CopyInBlock { block: self.number, from, to });
    }

    /// Copies as much of `other` as a sequence of `longest` tokens has written, and the journals if they count.
    pub fn copy_from(&mut self, other: &Self, longest: usize, with_journals: bool) {
        assert!(Arc::ptr_eq(&self.pool, &other.pool));
        self.pool.change(Change::CopyBlock { from: other.number, to: self.number, longest, with_journals });
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.pool.change(Change::CloseBlock(self.number));
        locked(&self.pool.ledger).used_bytes -= self.pool.block_bytes;
    }
}
