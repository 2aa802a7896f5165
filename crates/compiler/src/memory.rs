//! Places buffers in one arena by their lifetimes.

use std::{cmp::Reverse, ops::RangeInclusive};

use anyhow::{Result, ensure};

const ALIGNMENT: usize = 128;

#[derive(Clone, Debug)]
pub struct Buffer {
    pub bytes: usize,
    /// In epochs, the stretches between barriers: calls in one epoch may run at the same time.
    pub lifetime: RangeInclusive<usize>,
    pub offset: usize,
}

impl Buffer {
    pub fn end(&self) -> usize {
        self.offset + self.bytes
    }

    fn lives_with(&self, other: &Self) -> bool {
        self.lifetime.start() <= other.lifetime.end() && other.lifetime.start() <= self.lifetime.end()
    }
}

/// Gives the largest buffer first the lowest offset that is free throughout its life.
pub fn place(buffers: &mut [Buffer]) {
    let mut order: Vec<usize> = (0..buffers.len()).collect();
    order.sort_by_key(|&index| Reverse(buffers[index].bytes));
    for (placed, &index) in order.iter().enumerate() {
        let others = order[..placed].iter().map(|&other| &buffers[other]);
        let mut taken: Vec<(usize, usize)> =
            others.filter(|other| other.lives_with(&buffers[index])).map(|other| (other.offset, other.end())).collect();
        taken.sort_unstable();
        let mut offset = 0;
        for (start, end) in taken {
            if offset + buffers[index].bytes <= start {
                break;
            }
            offset = offset.max(end.next_multiple_of(ALIGNMENT));
        }
        buffers[index].offset = offset;
    }
}

pub fn verify(buffers: &[Buffer]) -> Result<()> {
    for (index, buffer) in buffers.iter().enumerate() {
        ensure!(buffer.offset % ALIGNMENT == 0, "buffer {index} is not aligned");
        for (earlier, other) in buffers[..index].iter().enumerate() {
            let overlap = buffer.offset < other.end() && other.offset < buffer.end();
            ensure!(!(overlap && buffer.lives_with(other)), "buffers {earlier} and {index} overlap while both live");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn no_byte_has_two_owners_in_any_epoch() {
        let mut random = StdRng::seed_from_u64(3);
        for _ in 0..300 {
            let mut buffers: Vec<Buffer> = (0..random.random_range(1..40))
                .map(|_| {
                    let first = random.random_range(0..20);
                    Buffer {
                        bytes: random.random_range(1..700),
                        lifetime: first..=random.random_range(first..20),
                        offset: 0,
                    }
                })
                .collect();
            place(&mut buffers);
            verify(&buffers).unwrap();
            for epoch in 0..20 {
                let mut owned = vec![false; buffers.iter().map(Buffer::end).max().unwrap()];
                for buffer in buffers.iter().filter(|buffer| buffer.lifetime.contains(&epoch)) {
                    assert!(!owned[buffer.offset..buffer.end()].contains(&true));
                    owned[buffer.offset..buffer.end()].fill(true);
                }
            }
        }
    }

    #[test]
    fn a_chain_needs_two_buffers_and_the_verifier_sees_one_as_too_few() {
        let mut buffers: Vec<Buffer> =
            (0..50).map(|at| Buffer { bytes: 1024, lifetime: at..=at + 1, offset: 0 }).collect();
        assert!(verify(&buffers).is_err());
        place(&mut buffers);
        assert_eq!(buffers.iter().map(Buffer::end).max(), Some(2048));
    }
}
