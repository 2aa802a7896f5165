//! The index arithmetic of a cache, as `kernels/layout/kv_cache.h` and `kv_codes.h` draw it.

use std::ops::Range;

use crate::{DType, Layout};

const SCALE_BYTES: usize = 4;

/// Places are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct KvLayout {
    pub dtype: DType,
    pub heads: usize,
    pub head_size: usize,
    pub window: Option<usize>,
    pub ring: Option<usize>,
    /// Without them, the keys stand for the values too.
    pub has_values: bool,
}

impl KvLayout {
    pub const CHUNK: usize = 128;

    pub fn padded_head(self) -> usize {
        self.head_size.next_multiple_of(16)
    }

    pub fn has_codes(self) -> bool {
        self.dtype.cache_layout() == Some(Layout::KvCodes)
    }

    fn element_bytes(self) -> usize {
        self.dtype.row_bytes(1)
    }

    /// How many dimensions of a key lie side by side, and how many tokens of a value.
    fn interleaved(self) -> usize {
        if self.has_codes() { 4 / self.element_bytes() } else { 1 }
    }

    fn key_size(self) -> usize {
        if self.has_codes() { self.padded_head() } else { self.head_size }
    }

    fn keys_bytes(self) -> usize {
        Self::CHUNK * self.key_size() * self.element_bytes()
    }

    fn values_offset(self) -> usize {
        self.keys_bytes() + if self.has_codes() { 2 * Self::CHUNK * SCALE_BYTES } else { 0 }
    }

    fn head_bytes(self) -> usize {
        if !self.has_values {
            return self.keys_bytes() + if self.has_codes() { Self::CHUNK * SCALE_BYTES } else { 0 };
        }
        self.values_offset() + Self::CHUNK * self.padded_head() * self.element_bytes()
    }

    pub fn bytes_per_token(self) -> usize {
        self.heads * self.head_bytes() / Self::CHUNK
    }

    /// The tokens that the query of `token` sees.
    pub fn visible_to(self, token: usize) -> Range<usize> {
        (token + 1).saturating_sub(self.window.unwrap_or(usize::MAX))..token + 1
    }

    /// The chunk that holds a token.
    pub fn chunk(self, token: usize) -> Range<usize> {
        let bytes = self.heads * self.head_bytes();
        let start = token % self.ring.unwrap_or(usize::MAX) / Self::CHUNK * bytes;
        start..start + bytes
    }

    fn start(self, token: usize, head: usize) -> usize {
        self.chunk(token).start + head * self.head_bytes()
    }

    /// Of a number in a matrix of so many lines and columns. Codes lie in panels of 16 columns, and in words of lines.
    fn place(self, line: usize, column: usize, [lines, columns]: [usize; 2]) -> usize {
        let group = self.interleaved();
        let panel = if self.has_codes() { 16 } else { columns };
        let within = (line / group * panel + column % panel) * group + line % group;
        (column / panel * panel * lines + within) * self.element_bytes()
    }

    pub fn key(self, token: usize, head: usize, dimension: usize) -> usize {
        self.start(token, head) + self.place(dimension, token % Self::CHUNK, [self.key_size(), Self::CHUNK])
    }

    pub fn value(self, token: usize, head: usize, dimension: usize) -> usize {
        if !self.has_values {
            return self.key(token, head, dimension);
        }
        let place = self.place(token % Self::CHUNK, dimension, [Self::CHUNK, self.padded_head()]);
        self.start(token, head) + self.values_offset() + place
    }

    /// Of the codes of a key, and of a value.
    pub fn scales(self, token: usize, head: usize) -> [usize; 2] {
        let of_key = self.start(token, head) + self.keys_bytes() + token % Self::CHUNK * SCALE_BYTES;
        [of_key, if self.has_values { of_key + Self::CHUNK * SCALE_BYTES } else { of_key }]
    }

    /// Copies one of a chunk's tokens over another.
    pub fn copy_token(self, chunk: &mut [u8], from: usize, to: usize) {
        let tokens = [from, to].map(|token| token % Self::CHUNK);
        // Where each of the token's numbers lies in the first head, and where the other token's does.
        let keys = (0..self.key_size()).map(|at| tokens.map(|token| self.key(token, 0, at)));
        let values = (0..self.padded_head()).map(|at| tokens.map(|token| self.value(token, 0, at)));
        let numbers = keys.chain(values).map(|places| (places, self.element_bytes()));
        let scales = (0..2).filter(|_| self.has_codes()).map(|side| tokens.map(|token| self.scales(token, 0)[side]));
        let pieces = numbers.chain(scales.map(|places| (places, SCALE_BYTES)));
        let bytes: Vec<[usize; 2]> =
            pieces.flat_map(|(places, bytes)| (0..bytes).map(move |byte| places.map(|at| at + byte))).collect();
        for head in chunk.chunks_mut(self.head_bytes()) {
            bytes.iter().for_each(|&[from, to]| head[to] = head[from]);
        }
    }
}
