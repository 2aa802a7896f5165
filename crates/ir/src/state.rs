//! Storage that lasts between steps, once for each sequence.

use serde::Serialize;

use crate::{KvLayout, Layout, Type};

const ALIGNMENT: usize = 64;

/// A KV cache, or else an FP32 array that each token updates in place.
#[derive(Clone, Debug, Serialize)]
pub struct State {
    pub name: String,
    /// Of one token of a cache, or of the whole array.
    pub ty: Type,
    pub layout: Layout,
    /// How many of a cache's latest tokens a query sees, its own included.
    pub window: Option<usize>,
    /// The tokens that a cache with a window holds before it writes over the oldest.
    /// [`Model::size_rings`](crate::Model::size_rings) sets it.
    pub ring: Option<usize>,
    /// If given, a cache holds keys alone, and this many of a key's first elements are its value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_size: Option<usize>,
}

impl State {
    /// The attribute by which an operation on a cache states its `value_size`.
    pub const VALUE_SIZE: &str = "value_size";
    /// The most rows of a draft that a cache takes.
    pub const MAX_DRAFT: usize = 15;
    /// And that an array does. Its journal notes what each would do to each of its matrices.
    pub const JOURNAL_ROWS: usize = 7;

    pub fn is_cache(&self) -> bool {
        matches!(self.layout, Layout::KvChunks | Layout::KvCodes)
    }

    pub fn max_draft(&self) -> usize {
        if self.is_cache() { Self::MAX_DRAFT } else { Self::JOURNAL_ROWS }
    }

    /// An array as so many matrices, lines and columns.
    fn matrices(&self) -> [usize; 3] {
        let mut sizes = self.ty.shape.iter().rev().map(|dim| dim.at(&[]));
        let columns = sizes.next().unwrap_or(1);
        let lines = sizes.next().unwrap_or(1);
        [sizes.product(), lines, columns]
    }

    /// Where an entry of the journal starts, in floats. It has room for a number for each column and line, and one more.
    pub fn journal_entry(&self, matrix: usize, row: usize) -> usize {
        const UNIT: usize = ALIGNMENT / 4;
        let [matrices, lines, columns] = self.matrices();
        let entry = (columns + lines + 1).next_multiple_of(UNIT);
        (matrices * lines * columns).next_multiple_of(UNIT) + (matrix * Self::JOURNAL_ROWS + row) * entry
    }

    pub fn kv_layout(&self) -> KvLayout {
        KvLayout {
            dtype: self.ty.dtype,
            heads: self.ty.shape[0].at(&[]),
            head_size: self.ty.width(),
            window: self.window,
            ring: self.ring,
            has_values: self.value_size.is_none(),
        }
    }

    /// What it takes whatever the sequence's length.
    pub fn fixed_bytes(&self) -> usize {
        match self.is_cache() {
            true => self.ring.unwrap_or(0) * self.kv_layout().bytes_per_token(),
            false => 4 * self.journal_entry(self.matrices()[0], 0),
        }
    }

    /// Whether it grows with the sequence, a page at a time.
    pub fn is_paged(&self) -> bool {
        self.is_cache() && self.ring.is_none()
    }

    pub fn bytes_per_token(&self) -> usize {
        if self.is_paged() { self.kv_layout().bytes_per_token() } else { 0 }
    }

    /// What it takes in a sequence of this many tokens.
    pub fn bytes(&self, tokens: usize) -> usize {
        self.fixed_bytes() + self.bytes_per_token() * tokens.next_multiple_of(KvLayout::CHUNK)
    }
}

/// How far a sequence can go back without recomputing: by `reach` tokens, or anywhere while it has never been longer
/// than `intact_length`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rewinding {
    pub reach: usize,
    pub intact_length: usize,
}

impl Rewinding {
    /// Whether state that was written up to `longest` still holds all that the tokens after `length` need.
    pub fn reaches(self, longest: usize, length: usize) -> bool {
        longest <= self.intact_length || longest - length <= self.reach
    }
}
