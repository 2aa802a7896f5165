//! What a cache holds of a token, in each of its types.

use half::f16;
use kerncast_ir::{DType, KvLayout};

use crate::math;

/// Of the codes of a value at 16 bits.
const LARGEST_VALUE: f32 = 16383.0;

/// A vector as integers, and what to multiply them by.
pub(crate) struct Codes {
    pub codes: Vec<i32>,
    pub scale: f32,
}

impl Codes {
    /// `most` stands for the largest magnitude, unless `lowered` finds a smaller factor than that one. A vector below
    /// 2^-55 is zero. One that is not finite has zero codes and a NaN scale, which carries the fault on to the logits.
    pub fn new(values: &[f32], most: f32, lowered: impl FnOnce(f32) -> Option<f32>) -> Self {
        const NEGLIGIBLE: f32 = f32::from_bits(72 << 23);
        let largest = values.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
        let (inverse, scale) = match values.iter().all(|value| value.is_finite()) {
            false => (f32::NAN, f32::NAN),
            true if largest < NEGLIGIBLE => (0.0, 0.0),
            true => lowered(most / largest).map_or((most / largest, largest / most), |lower| (lower, 1.0 / lower)),
        };
        Self { codes: values.iter().map(|value| (value * inverse).round_ties_even() as i32).collect(), scale }
    }

    pub fn of_key(dtype: DType, head: &[f32]) -> Self {
        Self::of_bounded_length(dtype, head, 32767.0)
    }

    fn of_key_and_value(dtype: DType, head: &[f32]) -> Self {
        Self::of_bounded_length(dtype, head, LARGEST_VALUE)
    }

    /// At 16 bits its length is at most 46,000, so that the dot product of two fits in 32.
    fn of_bounded_length(dtype: DType, head: &[f32], most: f32) -> Self {
        let head = prepared(dtype, head);
        if dtype == DType::Q8 {
            return Self::new(&head, 127.0, |_| None);
        }
        let by_length = 46000.0 / math::row_sum(&head, |sum, value| value.mul_add(value, sum)).sqrt();
        Self::new(&head, most, |inverse| (by_length < inverse).then_some(by_length))
    }

    pub fn of_value(dtype: DType, head: &[f32]) -> Self {
        Self::new(&prepared(dtype, head), if dtype == DType::Q8 { 127.0 } else { LARGEST_VALUE }, |_| None)
    }
}

/// Padded with zeros to a multiple of 16, and at 8 bits rotated.
fn prepared(dtype: DType, head: &[f32]) -> Vec<f32> {
    let mut head = head.to_vec();
    head.resize(head.len().next_multiple_of(16), 0.0);
    rotate(dtype, &mut head);
    head
}

/// What rotating twice multiplies by: the largest power of two that divides the length.
pub(crate) fn rotation_size(dtype: DType, padded: usize) -> usize {
    if dtype == DType::Q8 { 1 << padded.trailing_zeros() } else { 1 }
}

/// The Hadamard transform of each run of that size, from the nearest pairs to the farthest.
pub(crate) fn rotate(dtype: DType, head: &mut [f32]) {
    for stage in 0..rotation_size(dtype, head.len()).ilog2() {
        for run in head.chunks_mut(2 << stage) {
            let (low, high) = run.split_at_mut(1 << stage);
            low.iter_mut().zip(high).for_each(|(low, high)| (*low, *high) = (*low + *high, *low - *high));
        }
    }
}

type Place = fn(KvLayout, usize, usize, usize) -> usize;
const PLACES: [Place; 2] = [KvLayout::key, KvLayout::value];

fn bytes_at<const N: usize>(state: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|byte| state[at + byte])
}

/// In a cache of floats.
pub(crate) fn number_at(dtype: DType, state: &[u8], at: usize) -> f32 {
    match dtype {
        DType::F16 => f16::from_le_bytes(bytes_at(state, at)).to_f32(),
        _ => float_at(state, at),
    }
}

pub(crate) fn float_at(state: &[u8], at: usize) -> f32 {
    f32::from_le_bytes(bytes_at(state, at))
}

/// Stores a token's keys and any values, each with all its heads.
pub fn write(layout: KvLayout, state: &mut [u8], token: usize, keys: &[f32], values: Option<&[f32]>) {
    let of_key = if layout.has_values { Codes::of_key } else { Codes::of_key_and_value };
    let mut put = |at: usize, bytes: &[u8]| state[at..][..bytes.len()].copy_from_slice(bytes);
    for (side, (row, place)) in [keys].into_iter().chain(values).zip(PLACES).enumerate() {
        for (head, floats) in row.chunks(layout.head_size).enumerate() {
            let place = |dimension: usize| place(layout, token, head, dimension);
            if !layout.has_codes() {
                for (at, float) in floats.iter().enumerate() {
                    match layout.dtype {
                        DType::F16 => put(place(at), &f16::from_f32(*float).to_le_bytes()),
                        _ => put(place(at), &float.to_le_bytes()),
                    }
                }
                continue;
            }
            let Codes { codes, scale } = [of_key, Codes::of_value][side](layout.dtype, floats);
            put(layout.scales(token, head)[side], &scale.to_le_bytes());
            for (at, code) in codes.into_iter().enumerate() {
                match layout.dtype {
                    DType::Q8 => put(place(at), &[(code + 128) as u8]),
                    _ => put(place(at), &(code as i16).to_le_bytes()),
                }
            }
        }
    }
}

/// One head of a key and of its value, in a cache of integers.
pub(crate) fn codes(layout: KvLayout, state: &[u8], token: usize, head: usize) -> [Codes; 2] {
    std::array::from_fn(|side| {
        let places = (0..layout.padded_head()).map(|at| PLACES[side](layout, token, head, at));
        let codes = places.map(|at| match layout.dtype {
            DType::Q8 => i32::from(state[at]) - 128,
            _ => i16::from_le_bytes(bytes_at(state, at)).into(),
        });
        Codes { codes: codes.collect(), scale: float_at(state, layout.scales(token, head)[side]) }
    })
}

/// The keys and the values that a token's bytes stand for.
pub fn read(layout: KvLayout, state: &[u8], token: usize) -> [Vec<f32>; 2] {
    let head_of = |side: usize, head: usize| -> Vec<f32> {
        if !layout.has_codes() {
            let places = (0..layout.head_size).map(|at| PLACES[side](layout, token, head, at));
            return places.map(|at| number_at(layout.dtype, state, at)).collect();
        }
        let Codes { codes, scale } = &codes(layout, state, token, head)[side];
        let scale = scale / rotation_size(layout.dtype, codes.len()) as f32;
        let mut floats: Vec<f32> = codes.iter().map(|&code| code as f32 * scale).collect();
        rotate(layout.dtype, &mut floats);
        floats.truncate(layout.head_size);
        floats
    };
    std::array::from_fn(|side| (0..layout.heads).flat_map(|head| head_of(side, head)).collect())
}
