//! Lays a block out as GGUF stores it.

use half::f16;

use crate::{Block, Format};

impl Block {
    /// The inverse of [`Block::read`]; `out` is one block long.
    pub fn write(&self, format: Format, out: &mut [u8]) {
        let Self { step, floor, scales, minimums, codes, .. } = self;
        let put = |out: &mut [u8], at: usize, half: f16| out[at..at + 2].copy_from_slice(&half.to_le_bytes());
        match format {
            Format::Q4_0 | Format::Iq4Nl => {
                put(out, 0, *step);
                gather::<4, 16>(codes, 0, &mut out[2..18]);
            }
            Format::Q4_1 => {
                put(out, 0, *step);
                put(out, 2, -*floor);
                gather::<4, 16>(codes, 0, &mut out[4..20]);
            }
            Format::Q5_0 => {
                put(out, 0, *step);
                gather::<1, 1>(codes, 4, &mut out[2..6]);
                gather::<4, 16>(codes, 0, &mut out[6..22]);
            }
            Format::Q5_1 => {
                put(out, 0, *step);
                put(out, 2, -*floor);
                gather::<1, 1>(codes, 4, &mut out[4..8]);
                gather::<4, 16>(codes, 0, &mut out[8..24]);
            }
            Format::Q8_0 => {
                put(out, 0, *step);
                out[2..34].iter_mut().zip(codes).for_each(|(signed, code)| *signed = code ^ 128);
            }
            Format::Q2K => {
                out[..16].copy_from_slice(&std::array::from_fn::<_, 16, _>(|run| scales[run] | minimums[run] << 4));
                gather::<2, 32>(codes, 0, &mut out[16..80]);
                put(out, 80, *step);
                put(out, 82, *floor);
            }
            Format::Q3K => {
                gather::<1, 32>(codes, 2, &mut out[..32]);
                gather::<2, 32>(codes, 0, &mut out[32..96]);
                gather::<4, 8>(scales, 0, &mut out[96..104]);
                gather::<2, 4>(scales, 4, &mut out[104..108]);
                put(out, 108, *step);
            }
            Format::Q4K | Format::Q5K => {
                put(out, 0, *step);
                put(out, 2, *floor);
                for run in 0..4 {
                    out[4 + run] = scales[run] | scales[run + 4] >> 4 << 6;
                    out[8 + run] = minimums[run] | minimums[run + 4] >> 4 << 6;
                    out[12 + run] = scales[run + 4] & 15 | minimums[run + 4] << 4;
                }
                let (fifth_bits, nibbles) = out[16..].split_at_mut(format.block_bytes() - 16 - 128);
                gather::<1, 32>(codes, 4, fifth_bits);
                gather::<4, 32>(codes, 0, nibbles);
            }
            Format::Q6K => {
                gather::<4, 64>(codes, 0, &mut out[..128]);
                gather::<2, 32>(codes, 4, &mut out[128..192]);
                out[192..208].copy_from_slice(&scales.map(|scale| scale ^ 128));
                put(out, 208, *step);
            }
            Format::Iq4Xs => {
                put(out, 0, *step);
                gather::<2, 1>(scales, 4, &mut out[2..4]);
                gather::<4, 1>(scales, 0, &mut out[4..8]);
                gather::<4, 16>(codes, 0, &mut out[8..136]);
            }
            _ => panic!("{format} has no quantized blocks that can be written"),
        }
    }
}

/// Fills `bytes` with the `BITS` bits of each value from bit `shift` up: the inverse of `spread`.
fn gather<const BITS: usize, const STRIDE: usize>(values: &[u8], shift: usize, bytes: &mut [u8]) {
    bytes.fill(0);
    for (group, values) in bytes.chunks_exact_mut(STRIDE).zip(values.chunks_exact(STRIDE * 8 / BITS)) {
        for (field, values) in values.chunks_exact(STRIDE).enumerate() {
            for (byte, value) in group.iter_mut().zip(values) {
                *byte |= (value >> shift & ((1 << BITS) - 1)) << (field * BITS);
            }
        }
    }
}
