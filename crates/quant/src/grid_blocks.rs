//! Reads the blocks whose codes come from a grid: IQ1, IQ2 and IQ3.

use half::f16;

use crate::{Block, Coding, Format, Grid, block::spread};

/// Seven signs are stored, and the eighth makes the number of negative elements even.
fn with_parity(seven: u32) -> u8 {
    let seven = (seven & 127) as u8;
    seven | (seven.count_ones() as u8 & 1) << 7
}

impl Block {
    pub(crate) fn read_on_grid(&mut self, format: Format, bytes: &[u8]) {
        let Some(Coding::Grid(grid)) = format.scheme().map(|scheme| scheme.coding) else {
            panic!("{format} has no grid")
        };
        let short = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let word = |at: usize| u32::from(short(at)) | u32::from(short(at + 2)) << 16;
        // The low and the high bits of each index, and a byte of signs for each 8 elements.
        let (mut low, mut high, mut signs) = ([0u8; 64], [0u8; 64], [0u8; 32]);
        self.step = f16::from_bits(short(0));
        self.scales = [0; 16];
        let mut read_signs_and_scale = |run: usize, word: u32| {
            signs[4 * run..][..4].copy_from_slice(&[0, 7, 14, 21].map(|shift| with_parity(word >> shift)));
            self.scales[run] = (word >> 28) as u8;
        };
        match format {
            Format::Iq2Xxs => {
                for run in 0..8 {
                    low[4 * run..][..4].copy_from_slice(&bytes[2 + 8 * run..][..4]);
                    read_signs_and_scale(run, word(6 + 8 * run));
                }
            }
            Format::Iq3Xxs => {
                low.copy_from_slice(&bytes[2..66]);
                (0..8).for_each(|run| read_signs_and_scale(run, word(66 + 4 * run)));
            }
            Format::Iq2Xs => {
                for entry in 0..32 {
                    let both = short(2 + 2 * entry);
                    low[entry] = both as u8;
                    high[entry] = (both >> 8 & 1) as u8;
                    signs[entry] = with_parity((both >> 9).into());
                }
                spread::<4, 1>(&bytes[66..74], 0, &mut self.scales);
            }
            Format::Iq2S => {
                low[..32].copy_from_slice(&bytes[2..34]);
                signs.copy_from_slice(&bytes[34..66]);
                spread::<2, 1>(&bytes[66..74], 0, &mut high);
                spread::<4, 1>(&bytes[74..82], 0, &mut self.scales);
            }
            Format::Iq3S => {
                low.copy_from_slice(&bytes[2..66]);
                spread::<1, 1>(&bytes[66..74], 0, &mut high);
                signs.copy_from_slice(&bytes[74..106]);
                spread::<4, 1>(&bytes[106..110], 0, &mut self.scales);
            }
            Format::Iq1S => {
                low[..32].copy_from_slice(&bytes[2..34]);
                for run in 0..8 {
                    let rest = short(34 + 2 * run);
                    let sign = (rest >> 15 << 3) as u8;
                    high[4 * run..][..4].copy_from_slice(&[0, 3, 6, 9].map(|shift| (rest >> shift & 7) as u8 | sign));
                    self.scales[run] = (rest >> 12 & 7) as u8;
                }
            }
            Format::Iq1M => {
                low[..32].copy_from_slice(&bytes[..32]);
                spread::<4, 1>(&bytes[32..48], 0, &mut high);
                // Each of the last four shorts has four scales, and a quarter of the step.
                self.scales = std::array::from_fn(|run| (short(48 + run / 4 * 2) >> (run % 4 * 3) & 7) as u8);
                self.step = f16::from_bits((0..4).map(|quarter| short(48 + 2 * quarter) >> 12 << (4 * quarter)).sum());
            }
            _ => unreachable!("{format} has a grid"),
        }
        for (entry, codes) in self.codes.chunks_exact_mut(grid.len).enumerate() {
            self.indices[entry] = u16::from_le_bytes([low[entry], high[entry]]);
            codes.iter_mut().zip(grid.entry(self.indices[entry].into())).for_each(|(code, listed)| *code = listed);
        }
        spread::<1, 1>(&signs, Grid::SIGN.ilog2() as usize, &mut self.codes);
    }
}
