//! The bytes of one pool in this process: pages of caches, and blocks of recurrent states and rings.
//!
//! Each cache has a run of all the pages. A pool says what happens to them in [`Change`]s, so that every rank can do
//! the same to the states that it holds.

use std::{collections::HashMap, ops::Range};

use kerncast_error::Result;
use kerncast_ir::{Model, State};
use serde::{Deserialize, Serialize};

use super::{mapping::Mapping, pool::PAGE};

/// No step may be using a page or block that it writes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Change {
    PreferHugePages,
    CopyPage {
        from: u32,
        to: u32,
    },
    /// One token over another, in every cache.
    CopyInPage {
        page: u32,
        from: usize,
        to: usize,
    },
    DiscardPage(u32),
    OpenBlock(usize),
    /// As much as a sequence of `longest` tokens has written, and the journals if they count.
    CopyBlock {
        from: usize,
        to: usize,
        longest: usize,
        with_journals: bool,
    },
    /// One token over another of its chunk, in every ring.
    CopyInBlock {
        block: usize,
        from: usize,
        to: usize,
    },
    CloseBlock(usize),
}

pub struct Store {
    /// Each state with its offset.
    states: Vec<(State, usize)>,
    pub(super) page_count: usize,
    pages: Mapping,
    blocks: HashMap<usize, Mapping>,
}

impl Store {
    pub fn new(model: &Model, page_count: usize) -> Result<Self> {
        let page_bytes = PAGE * model.states.iter().map(State::bytes_per_token).sum::<usize>();
        Ok(Self {
            states: model.states.iter().cloned().zip(model.state_offsets()).collect(),
            page_count,
            pages: Mapping::reserve(page_count * page_bytes)?,
            blocks: HashMap::new(),
        })
    }

    /// Where a block starts, and where the pages do.
    pub(super) fn addresses(&self, block: usize) -> [*mut u8; 2] {
        [self.blocks[&block].start(), self.pages.start()]
    }

    fn in_page(&self, (state, offset): &(State, usize), page: u32) -> Range<usize> {
        let bytes = PAGE * state.bytes_per_token();
        let start = offset * PAGE * self.page_count + page as usize * bytes;
        start..start + bytes
    }

    /// One of the states of a sequence that no step is writing, in its layout.
    pub(super) fn read(&self, index: usize, block: usize, pages: impl Iterator<Item = u32>) -> Vec<u8> {
        let placed @ (state, offset) = &self.states[index];
        // SAFETY: a step writes only what the sequence holds alone, and needs that sequence mutably.
        unsafe {
            match state.is_paged() {
                true => pages.map(|page| self.pages.bytes(self.in_page(placed, page))).collect::<Vec<_>>().concat(),
                false => self.blocks[&block].bytes(*offset..offset + state.fixed_bytes()).to_vec(),
            }
        }
    }

    /// Windows needs this before a page is used. It has no MPI here, so ranks are not told.
    pub(super) fn commit_page(&self, page: u32) -> Result<()> {
        let mut caches = self.states.iter().filter(|(state, _)| state.is_paged());
        caches.try_for_each(|cache| self.pages.commit(self.in_page(cache, page)))
    }

    /// Only opening a block can fail.
    pub fn apply(&mut self, change: Change) -> Result<()> {
        let caches = self.states.iter().filter(|(state, _)| state.is_paged());
        // SAFETY, for all: whoever asks for a change holds the one reference to what it writes.
        match change {
            Change::PreferHugePages => self.pages.prefer_huge_pages(),
            Change::CopyPage { from, to } => caches.for_each(|cache| unsafe {
                self.pages.write(self.in_page(cache, to).start, self.pages.bytes(self.in_page(cache, from)));
            }),
            Change::CopyInPage { page, from, to } => caches.for_each(|cache| unsafe {
                self.pages.change(self.in_page(cache, page), |chunk| cache.0.kv_layout().copy_token(chunk, from, to));
            }),
            Change::DiscardPage(page) => {
                caches.for_each(|cache| unsafe { self.pages.discard(self.in_page(cache, page)) })
            }
            Change::OpenBlock(block) => {
                let bytes = self.states.iter().map(|(state, _)| state.fixed_bytes()).sum();
                self.blocks.insert(block, Mapping::committed(bytes)?);
            }
            Change::CopyBlock { from, to, longest, with_journals } => self.copy_block(from, to, longest, with_journals),
            Change::CopyInBlock { block, from, to } => self.copy_in_block(block, from, to),
            Change::CloseBlock(block) => drop(self.blocks.remove(&block)),
        }
        Ok(())
    }

    fn copy_block(&self, from: usize, to: usize, longest: usize, with_journals: bool) {
        assert_ne!(from, to);
        for (state, offset) in self.states.iter().filter(|(state, _)| !state.is_paged()) {
            let written = if state.is_cache() {
                state.fixed_bytes().min(longest.next_multiple_of(PAGE) * state.kv_layout().bytes_per_token())
            } else if with_journals {
                state.fixed_bytes()
            } else {
                state.ty.bytes(&[])
            };
            // SAFETY: as in `apply`, and the two are different blocks.
            unsafe { self.blocks[&to].write(*offset, self.blocks[&from].bytes(*offset..offset + written)) };
        }
    }

    fn copy_in_block(&self, block: usize, from: usize, to: usize) {
        for (state, offset) in self.states.iter().filter(|(state, _)| state.ring.is_some()) {
            let layout = state.kv_layout();
            let chunk = layout.chunk(to);
            let range = offset + chunk.start..offset + chunk.end;
            // SAFETY: as in `apply`.
            unsafe { self.blocks[&block].change(range, |chunk| layout.copy_token(chunk, from, to)) };
        }
    }
}
