//! The memory of sequences: pages of their caches, and a block for each one's recurrent states and rings.
//!
//! Each cache has a run of all the pool's pages, and the lowest free page goes out first. So a sequence that is alone
//! reads each cache front to back.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use kerncast_error::{Result, require};
use kerncast_ir::{KvLayout, Model, Rewinding, State};

use super::mapping::Mapping;

/// The tokens of a page.
pub const PAGE: usize = KvLayout::CHUNK;
/// Huge pages read faster, but each layer's cache leaves one partly empty. Past this much, that is a small share.
const HUGE_PAGES_FROM: usize = 64 << 20;

#[derive(Default)]
struct Ledger {
    /// Pages from this one on have never been given out.
    fresh: u32,
    returned: BTreeSet<u32>,
    used_bytes: usize,
}

pub struct Pool {
    /// Each state with its offset.
    states: Vec<(State, usize)>,
    pub rewinding: Rewinding,
    pub page_bytes: usize,
    pub block_bytes: usize,
    pub page_count: usize,
    pub budget: usize,
    memory: Mapping,
    ledger: Mutex<Ledger>,
}

impl Pool {
    /// It gives out at most `most_pages`, and at most `budget` bytes in all.
    pub fn new(model: &Model, budget: usize, most_pages: usize) -> Result<Arc<Self>> {
        let page_bytes = PAGE * model.states.iter().map(State::bytes_per_token).sum::<usize>();
        let page_count = budget.checked_div(page_bytes).unwrap_or(0).min(most_pages).min(u32::MAX as usize);
        Ok(Arc::new(Self {
            states: model.states.iter().cloned().zip(model.state_offsets()).collect(),
            rewinding: model.rewinding(),
            page_bytes,
            block_bytes: model.states.iter().map(State::fixed_bytes).sum(),
            page_count,
            budget,
            memory: Mapping::new(page_count * page_bytes)?,
            ledger: Mutex::default(),
        }))
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn used_bytes(&self) -> usize {
        self.ledger().used_bytes
    }

    pub fn start(&self) -> *mut u8 {
        self.memory.start()
    }

    pub fn state(&self, index: usize) -> &State {
        &self.states[index].0
    }

    pub fn page(self: &Arc<Self>) -> Result<Page> {
        let mut ledger = self.ledger();
        let is_left = !ledger.returned.is_empty() || (ledger.fresh as usize) < self.page_count;
        require!(
            is_left && self.page_bytes <= self.budget - ledger.used_bytes,
            OutOfMemory,
            "the pool has no free page"
        );
        ledger.used_bytes += self.page_bytes;
        let index = ledger.returned.pop_first().unwrap_or(ledger.fresh);
        if index == ledger.fresh {
            ledger.fresh += 1;
            if ledger.fresh as usize == HUGE_PAGES_FROM.div_ceil(self.page_bytes) {
                self.memory.prefer_huge_pages();
            }
        }
        Ok(Page { pool: self.clone(), index })
    }

    pub fn block(self: &Arc<Self>) -> Result<Block> {
        let mut ledger = self.ledger();
        let fits = self.block_bytes <= self.budget - ledger.used_bytes;
        require!(fits, OutOfMemory, "the pool has no room for another sequence's state");
        let memory = Mapping::new(self.block_bytes)?;
        ledger.used_bytes += self.block_bytes;
        Ok(Block { pool: self.clone(), memory })
    }

    fn paged_states(&self) -> impl Iterator<Item = usize> {
        (0..self.states.len()).filter(|&index| self.state(index).is_paged())
    }
}

/// [`PAGE`] tokens of every cache that is not a ring. Only who holds the one reference to it may write it.
pub struct Page {
    pool: Arc<Pool>,
    pub index: u32,
}

impl Page {
    fn range(&self, state: usize) -> Range<usize> {
        let (state, offset) = &self.pool.states[state];
        let bytes = PAGE * state.bytes_per_token();
        let start = offset * PAGE * self.pool.page_count + self.index as usize * bytes;
        start..start + bytes
    }

    pub fn bytes(&self, state: usize) -> &[u8] {
        // SAFETY: a step writes a page only through the one reference to it, which it holds mutably.
        unsafe { self.pool.memory.bytes(self.range(state)) }
    }

    /// Copies one of its tokens over another, in every cache.
    pub fn copy_token(&mut self, from: usize, to: usize) {
        for state in self.pool.paged_states() {
            let layout = self.pool.state(state).kv_layout();
            // SAFETY: this is the one reference to the page.
            unsafe { self.pool.memory.change(self.range(state), |chunk| layout.copy_token(chunk, from, to)) };
        }
    }

    pub fn copy(&self) -> Result<Self> {
        let copy = self.pool.page()?;
        for state in self.pool.paged_states() {
            // SAFETY: nothing else has the new page.
            unsafe { self.pool.memory.write(copy.range(state).start, self.bytes(state)) };
        }
        Ok(copy)
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        for state in self.pool.paged_states() {
            // SAFETY: this was the last reference, and the page is not free yet.
            unsafe { self.pool.memory.discard(self.range(state)) };
        }
        let mut ledger = self.pool.ledger();
        ledger.returned.insert(self.index);
        ledger.used_bytes -= self.pool.page_bytes;
    }
}

/// One sequence's recurrent states and rings.
pub struct Block {
    pool: Arc<Pool>,
    memory: Mapping,
}

impl Block {
    pub fn start(&mut self) -> *mut u8 {
        self.memory.start()
    }

    pub fn bytes(&self, state: usize) -> &[u8] {
        let (state, offset) = &self.pool.states[state];
        // SAFETY: it is written only through `&mut self`.
        unsafe { self.memory.bytes(*offset..offset + state.fixed_bytes()) }
    }

    /// Copies one token over another of its chunk, in every ring.
    pub fn copy_token(&mut self, from: usize, to: usize) {
        for (state, offset) in self.pool.states.iter().filter(|(state, _)| state.ring.is_some()) {
            let layout = state.kv_layout();
            let chunk = layout.chunk(to);
            let range = offset + chunk.start..offset + chunk.end;
            // SAFETY: it is held mutably.
            unsafe { self.memory.change(range, |chunk| layout.copy_token(chunk, from, to)) };
        }
    }

    /// Copies as much of `other` as a sequence of `longest` tokens has written, and the journals if they count.
    pub fn copy_from(&mut self, other: &Self, longest: usize, with_journals: bool) {
        for (index, (state, offset)) in self.pool.states.iter().enumerate().filter(|(_, (state, _))| !state.is_paged())
        {
            let mut written = other.bytes(index);
            if state.is_cache() {
                let bytes = longest.next_multiple_of(PAGE) * state.kv_layout().bytes_per_token();
                written = &written[..bytes.min(written.len())];
            } else if !with_journals {
                written = &written[..state.ty.bytes(&[])];
            }
            // SAFETY: `self` is held mutably, so it is not `other`.
            unsafe { self.memory.write(*offset, written) };
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.pool.ledger().used_bytes -= self.pool.block_bytes;
    }
}
