//! Reads the blocks of every quantized format into one form.

use half::{bf16, f16};

use crate::{Format, Scheme, Step};

/// One quantized block. Element `i`, in run `r`, has the value
/// `(step_of(r) * scale(r)) * level(codes[i]) - floor * minimums[r]`, rounded to `f32` after each operation.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub step: f16,
    /// In the place of `step`, where steps are not FP16: [`Block::step_of`] gives the value.
    pub step_bytes: [u8; 4],
    /// Zero where the format has no minimum.
    pub floor: f16,
    /// Unsigned, as stored: [`Block::scale`] gives the value.
    pub scales: [u8; 16],
    pub minimums: [u8; 16],
    /// Unsigned: [`Scheme::level`] gives the value.
    pub codes: [u8; 256],
    /// In a format with a grid, the entries that the codes come from.
    pub indices: [u16; 64],
}

impl Default for Block {
    fn default() -> Self {
        Self {
            step: f16::ZERO,
            step_bytes: [0; 4],
            indices: [0; 64],
            floor: f16::ZERO,
            scales: [1; 16],
            minimums: [1; 16],
            codes: [0; 256],
        }
    }
}

impl Block {
    /// Decodes one block of a quantized format, as GGUF stores it.
    pub fn read(format: Format, bytes: &[u8]) -> Self {
        let half = |at: usize| f16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let mut block = Self::default();
        let Self { step, step_bytes, floor, scales, minimums, codes, .. } = &mut block;
        match format {
            Format::F32 | Format::F16 | Format::Bf16 => panic!("{format} has no quantized blocks"),
            Format::Q4_0 | Format::Iq4Nl => {
                *step = half(0);
                spread::<4, 16>(&bytes[2..18], 0, codes);
            }
            Format::Q4_1 => {
                (*step, *floor) = (half(0), -half(2));
                spread::<4, 16>(&bytes[4..20], 0, codes);
            }
            Format::Q5_0 => {
                *step = half(0);
                spread::<1, 1>(&bytes[2..6], 4, codes);
                spread::<4, 16>(&bytes[6..22], 0, codes);
            }
            Format::Q5_1 => {
                (*step, *floor) = (half(0), -half(2));
                spread::<1, 1>(&bytes[4..8], 4, codes);
                spread::<4, 16>(&bytes[8..24], 0, codes);
            }
            Format::Q8_0 => {
                *step = half(0);
                codes.iter_mut().zip(&bytes[2..34]).for_each(|(code, signed)| *code = signed ^ 128);
            }
            Format::Q2K => {
                (*step, *floor) = (half(80), half(82));
                *scales = std::array::from_fn(|run| bytes[run] & 15);
                *minimums = std::array::from_fn(|run| bytes[run] >> 4);
                spread::<2, 32>(&bytes[16..80], 0, codes);
            }
            Format::Q3K => {
                (*step, *scales) = (half(108), [0; 16]);
                spread::<1, 32>(&bytes[..32], 2, codes);
                spread::<2, 32>(&bytes[32..96], 0, codes);
                spread::<4, 8>(&bytes[96..104], 0, scales);
                spread::<2, 4>(&bytes[104..108], 4, scales);
            }
            Format::Q4K | Format::Q5K => {
                (*step, *floor) = (half(0), half(2));
                for run in 0..4 {
                    let (scale, minimum, rest) = (bytes[4 + run], bytes[8 + run], bytes[12 + run]);
                    (scales[run], scales[run + 4]) = (scale & 63, rest & 15 | scale >> 6 << 4);
                    (minimums[run], minimums[run + 4]) = (minimum & 63, rest >> 4 | minimum >> 6 << 4);
                }
                let (fifth_bits, nibbles) = bytes[16..].split_at(format.block_bytes() - 16 - 128);
                spread::<1, 32>(fifth_bits, 4, codes);
                spread::<4, 32>(nibbles, 0, codes);
            }
            Format::Q6K => {
                *step = half(208);
                *scales = std::array::from_fn(|run| bytes[192 + run] ^ 128);
                spread::<4, 64>(&bytes[..128], 0, codes);
                spread::<2, 32>(&bytes[128..192], 4, codes);
            }
            Format::Iq4Xs => {
                *step = half(0);
                scales[..8].fill(0);
                spread::<2, 1>(&bytes[2..4], 4, scales);
                spread::<4, 1>(&bytes[4..8], 0, scales);
                spread::<4, 16>(&bytes[8..136], 0, codes);
            }
            Format::Iq1S
            | Format::Iq1M
            | Format::Iq2Xxs
            | Format::Iq2Xs
            | Format::Iq2S
            | Format::Iq3Xxs
            | Format::Iq3S => {
                block.read_on_grid(format, bytes);
            }
            Format::Tq1_0 => {
                *step = half(52);
                spread_trits(&bytes[..32], &mut codes[..160]);
                spread_trits(&bytes[32..48], &mut codes[160..240]);
                spread_trits(&bytes[48..52], &mut codes[240..]);
            }
            Format::Tq2_0 => {
                *step = half(64);
                spread::<2, 32>(&bytes[..64], 0, codes);
            }
            Format::Mxfp4 => {
                step_bytes[0] = bytes[0];
                spread::<4, 16>(&bytes[1..], 0, codes);
            }
            Format::Nvfp4 => {
                // The code for NaN counts as zero, and the sign does not count.
                *step_bytes = std::array::from_fn(|run| if bytes[run] == 0x7f { 0 } else { bytes[run] & 0x7f });
                spread::<4, 8>(&bytes[4..], 0, codes);
            }
            Format::Q1_0 => {
                *step = half(0);
                spread::<1, 1>(&bytes[2..], 0, codes);
            }
            Format::Q2_0 => {
                *step = half(0);
                spread::<2, 1>(&bytes[2..], 0, codes);
            }
        }
        block
    }

    /// The integer scale of a run.
    pub fn scale(&self, scheme: &Scheme, run: usize) -> i32 {
        let stored = i32::from(self.scales[run]);
        if scheme.has_odd_scales { 2 * stored + 1 } else { stored - i32::from(scheme.scale_zero_point) }
    }

    /// The float step of a run. No rounding is needed.
    pub fn step_of(&self, scheme: &Scheme, run: usize) -> f32 {
        match scheme.step {
            Step::F16 { halvings } => self.step.to_f32() / f32::from(1u8 << halvings),
            Step::PowerOfTwo => match u32::from(self.step_bytes[0]) {
                subnormal @ 0..2 => f32::from_bits(1 << (21 + subnormal)),
                exponent => f32::from_bits((exponent - 1) << 23),
            },
            Step::E4M3 => match self.step_bytes[run] {
                subnormal @ 0..8 => f32::from(subnormal) / 1024.0,
                byte => f32::from_bits((u32::from(byte) << 20) + (119 << 23)),
            },
        }
    }

    /// Writes the block's values; `out` is one block long.
    pub fn decode(&self, scheme: &Scheme, out: &mut [f32]) {
        for (run, values) in out.chunks_exact_mut(scheme.run).enumerate() {
            let step = self.step_of(scheme, run) * self.scale(scheme, run) as f32;
            let floor = self.floor.to_f32() * f32::from(self.minimums[run]);
            for (value, &code) in values.iter_mut().zip(&self.codes[run * scheme.run..]) {
                *value = step * scheme.level(code) as f32 - floor;
            }
        }
    }
}

/// ORs `BITS`-wide fields into `out` at bit `shift`. Each `STRIDE` bytes hold `STRIDE` values in their lowest field,
/// the next `STRIDE` in the field above, and so on.
pub(crate) fn spread<const BITS: usize, const STRIDE: usize>(bytes: &[u8], shift: usize, out: &mut [u8]) {
    for (group, values) in bytes.chunks_exact(STRIDE).zip(out.chunks_exact_mut(STRIDE * 8 / BITS)) {
        for (field, values) in values.chunks_exact_mut(STRIDE).enumerate() {
            for (value, byte) in values.iter_mut().zip(group) {
                *value |= (byte >> (field * BITS) & ((1 << BITS) - 1)) << shift;
            }
        }
    }
}

/// A byte is a fraction of 256 in base 3. The first digits of all the bytes come first, then the second, and so on.
fn spread_trits(bytes: &[u8], out: &mut [u8]) {
    for (digits, place) in out.chunks_exact_mut(bytes.len()).zip([1, 3, 9, 27, 81]) {
        for (digit, byte) in digits.iter_mut().zip(bytes) {
            *digit = ((u16::from(byte.wrapping_mul(place)) * 3) >> 8) as u8;
        }
    }
}

/// Decodes whole blocks of any format.
pub fn dequantize(format: Format, bytes: &[u8]) -> Vec<f32> {
    let blocks = bytes.chunks_exact(format.block_bytes());
    match (format.scheme(), format) {
        (Some(scheme), _) => {
            let mut out = vec![0.0; blocks.len() * format.block_len()];
            for (block, values) in blocks.zip(out.chunks_exact_mut(format.block_len())) {
                Block::read(format, block).decode(&scheme, values);
            }
            out
        }
        (None, Format::F16) => blocks.map(|b| f16::from_le_bytes([b[0], b[1]]).to_f32()).collect(),
        (None, Format::Bf16) => blocks.map(|b| bf16::from_le_bytes([b[0], b[1]]).to_f32()).collect(),
        (None, _) => blocks.map(|b| f32::from_le_bytes([b[0], b[1], b[2], b[3]])).collect(),
    }
}
