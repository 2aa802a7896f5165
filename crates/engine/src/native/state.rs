//! What the model keeps of one token stream. Pages may be shared, and are copied before they are written.

use std::sync::Arc;

use kerncast_error::Result;

use super::{
    abi::RawSpan,
    pool::{Block, PAGE, Page, Pool},
};

/// A copy of the recurrent states and rings, from which a sequence can go on.
pub struct Checkpoint {
    pool: Arc<Pool>,
    block: Block,
    length: usize,
    longest: usize,
    accepted: u32,
}

impl Checkpoint {
    /// Whether it holds all that the tokens after `length` need.
    pub fn reaches(&self, length: usize) -> bool {
        length <= self.length && self.pool.rewinding.reaches(self.longest, length)
    }
}

pub struct State {
    pool: Arc<Pool>,
    /// After a cut, those past the length are kept for the tokens to come.
    pages: Vec<Arc<Page>>,
    /// Their indices, for the kernels.
    table: Vec<u32>,
    block: Block,
    length: usize,
    /// How far the block has been written.
    longest: usize,
    /// The rows of the last draft that the recurrent states have yet to take in from their journals.
    accepted: u32,
}

impl State {
    pub fn new(pool: &Arc<Pool>) -> Result<Self> {
        Ok(Self {
            pool: pool.clone(),
            pages: Vec::new(),
            table: Vec::new(),
            block: pool.block()?,
            length: 0,
            longest: 0,
            accepted: 0,
        })
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    pub fn pages(&self) -> &[Arc<Page>] {
        &self.pages
    }

    /// One of the model's states, in its layout.
    pub fn read(&self, state: usize) -> Vec<u8> {
        self.block.read(state, &self.pages)
    }

    fn pages_for(&self, tokens: usize) -> usize {
        if self.pool.page_bytes == 0 { 0 } else { tokens.div_ceil(PAGE) }
    }

    /// Makes the pages of the next `rows` tokens its own.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        for index in self.length / PAGE..self.pages_for(self.length + rows) {
            match self.pages.get_mut(index) {
                None => self.pages.push(Arc::new(self.pool.page()?)),
                Some(page) if Arc::strong_count(page) > 1 => *page = Arc::new(page.copy()?),
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// For a step that writes the next `rows` tokens, the last of which have `paths`. It is valid until `self` is next used.
    pub(super) fn span(&mut self, rows: usize, paths: &[u32]) -> Result<RawSpan> {
        self.reserve(rows)?;
        self.table.clear();
        self.table.extend(self.pages.iter().map(|page| page.index));
        let [fixed, pool] = self.block.addresses();
        Ok(RawSpan {
            fixed,
            pool,
            pool_pages: self.pool.page_count,
            pages: self.table.as_ptr(),
            page_count: self.table.len(),
            start: self.length,
            rows,
            drafted: paths.len(),
            paths: paths.as_ptr(),
            accepted: self.accepted,
        })
    }

    fn is_recurrent(&self) -> bool {
        self.pool.rewinding.reach == 0
    }

    /// After a step that has written a draft too.
    pub(super) fn advance(&mut self, rows: usize, drafted: usize) {
        self.length += rows;
        self.longest = self.longest.max(self.length + if self.is_recurrent() { 0 } else { drafted });
        self.accepted = 0;
    }

    /// Goes on with the rows on a path through the last step's draft.
    pub fn accept(&mut self, path: u32) {
        let rows = (0..u32::BITS as usize).filter(|row| path >> row & 1 == 1);
        for (from, to) in rows.map(|row| self.length + row).zip(self.length..).filter(|(from, to)| from != to) {
            self.block.copy_token(from, to);
            if let Some(page) = self.pages.get_mut(to / PAGE) {
                Arc::get_mut(page).expect("a step has just written it").copy_token(from, to);
            }
        }
        self.advance(path.count_ones() as usize, 0);
        self.accepted = if self.is_recurrent() { path } else { 0 };
    }

    /// Whether it could go back to `length` once it has grown by `rows`.
    pub fn reaches_after(&self, rows: usize, length: usize) -> bool {
        self.pool.rewinding.reaches(self.longest.max(self.length + rows), length)
    }

    /// Goes back to 0, or to a length that it or the `checkpoint` reaches.
    pub fn cut(&mut self, length: usize, checkpoint: Option<&Checkpoint>) {
        if let Some(checkpoint) = checkpoint {
            self.block.copy_from(&checkpoint.block, checkpoint.longest, checkpoint.accepted != 0);
            self.longest = checkpoint.longest;
            self.accepted = checkpoint.accepted;
        }
        if length == 0 {
            self.longest = 0;
            self.accepted = 0;
        }
        self.length = length;
        let needed = self.pages_for(length);
        let spare = self.pages[needed..].iter().take_while(|page| Arc::strong_count(page) == 1).count();
        self.pages.truncate(needed + spare);
    }

    /// Becomes the first `length` tokens of another stream of the pool, given their pages.
    pub fn resume(&mut self, pages: Vec<Arc<Page>>, length: usize, checkpoint: Option<&Checkpoint>) {
        self.pages = pages;
        self.longest = length;
        self.cut(length, checkpoint);
    }

    fn copy_of_block(&self) -> Result<Block> {
        let mut block = self.pool.block()?;
        block.copy_from(&self.block, self.longest, self.accepted != 0);
        Ok(block)
    }

    pub fn checkpoint(&self) -> Result<Checkpoint> {
        Ok(Checkpoint {
            pool: self.pool.clone(),
            block: self.copy_of_block()?,
            length: self.length,
            longest: self.longest,
            accepted: self.accepted,
        })
    }

    pub fn into_checkpoint(self) -> Checkpoint {
        Checkpoint {
            pool: self.pool,
            block: self.block,
            length: self.length,
            longest: self.longest,
            accepted: self.accepted,
        }
    }

    pub fn fork(&self) -> Result<Self> {
        Ok(Self {
            pool: self.pool.clone(),
            pages: self.pages[..self.pages_for(self.length)].to_vec(),
            table: Vec::new(),
            block: self.copy_of_block()?,
            length: self.length,
            longest: self.longest,
            accepted: self.accepted,
        })
    }
}
