//! The index arithmetic of a cache, as `kernels/layout/kv_cache.h` and `kv_codes.h` draw it.

use std::ops::Range;

use crate::DType;

const SCALE_BYTES: usize = 4;

/// Places are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct KvLayout {
    pub dtype: DType,
    pub heads: usize,
    pub head_size: usize,
    pub window: Option<usize>,
    pub ring: Option<usize>,
}

impl KvLayout {
    pub const CHUNK: usize = 128;

    pub fn padded_head(self) -> usize {
        self.head_size.next_multiple_of(16)
    }

    fn has_codes(self) -> bool {
        self.dtype != DType::F16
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

    pub fn key(self, token: usize, head: usize, dimension: usize) -> usize {
        let group = self.interleaved();
        let element = (dimension / group * Self::CHUNK + token % Self::CHUNK) * group + dimension % group;
        self.start(token, head) + element * self.element_bytes()
    }

    pub fn value(self, token: usize, head: usize, dimension: usize) -> usize {
        let group = self.interleaved();
        let element = (token % Self::CHUNK / group * self.padded_head() + dimension) * group + token % group;
        self.start(token, head) + self.values_offset() + element * self.element_bytes()
    }

    /// Of the codes of a key, and of a value.
    pub fn scales(self, token: usize, head: usize) -> [usize; 2] {
        let of_key = self.start(token, head) + self.keys_bytes() + token % Self::CHUNK * SCALE_BYTES;
        [of_key, of_key + Self::CHUNK * SCALE_BYTES]
    }

    /// Copies one of a chunk's tokens over another.
    pub fn copy_token(self, chunk: &mut [u8], from: usize, to: usize) {
        let tokens = [from, to].map(|token| token % Self::CHUNK);
        let word = self.interleaved() * self.element_bytes();
        for head in 0..self.heads {
            let keys = tokens.map(|token| self.key(token, head, 0));
            copy_strided(chunk, keys, word, Self::CHUNK * word, self.key_size() / self.interleaved());
            let values = tokens.map(|token| self.value(token, head, 0));
            copy_strided(chunk, values, self.element_bytes(), word, self.padded_head());
            if self.has_codes() {
                let scales = tokens.map(|token| self.scales(token, head)[0]);
                copy_strided(chunk, scales, SCALE_BYTES, Self::CHUNK * SCALE_BYTES, 2);
            }
        }
    }
}

fn copy_strided(chunk: &mut [u8], [from, to]: [usize; 2], bytes: usize, stride: usize, count: usize) {
    for byte in 0..bytes {
        for at in (byte..count * stride).step_by(stride) {
            chunk[to + at] = chunk[from + at];
        }
    }
}
