//! Computes `kc_checksum` of `runtime/standalone/machine.c` over what is written.

use std::io::{self, Write};

const BLOCK: usize = 32;

pub(crate) struct Checksummed<W> {
    out: W,
    lanes: [u64; 4],
    pending: Vec<u8>,
}

fn mix(state: u64, word: u64) -> u64 {
    (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
}

impl<W: Write> Checksummed<W> {
    pub fn new(out: W) -> Self {
        Self { out, lanes: [1, 2, 3, 4], pending: Vec::new() }
    }

    fn absorb(&mut self) {
        for block in self.pending.as_chunks::<BLOCK>().0 {
            let words = block.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
            self.lanes.iter_mut().zip(words).for_each(|(lane, word)| *lane = mix(*lane, word));
        }
        self.pending.drain(..self.pending.len() / BLOCK * BLOCK);
    }

    pub fn finish(mut self) -> io::Result<u64> {
        self.pending.resize(self.pending.len().next_multiple_of(BLOCK), 0);
        self.absorb();
        self.out.flush().map(|()| self.lanes.into_iter().fold(0, mix))
    }
}

impl<W: Write> Write for Checksummed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.pending.extend(&bytes[..written]);
        self.absorb();
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
