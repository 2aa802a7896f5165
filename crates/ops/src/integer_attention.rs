//! Attention whose two products are exact sums of integers.

use std::{cell::OnceCell, ops::Range};

use kerncast_ir::{DType, KvLayout};

use crate::{
    Call, Data,
    attention::over_chunks,
    kv_cache::{self, Codes, rotate, rotation_size},
    query::{each_query_of, squashed},
};

/// 2^(x * factor) for x <= 0, within 4e-6; and zero below 2^-80.
fn weight_of(x: f32, factor: f32) -> f32 {
    const ROUNDER: f32 = 12_582_912.0;
    let shifted = x.mul_add(factor, ROUNDER);
    if shifted < ROUNDER - 80.0 {
        return 0.0;
    }
    let r = x.mul_add(factor, ROUNDER - shifted);
    let high = (r * r).mul_add(0.009582853, r.mul_add(0.055906426, 0.24024099));
    let series = (r * r).mul_add(high, r.mul_add(0.6931242, 1.0));
    series * f32::from_bits((shifted.to_bits() << 23).wrapping_add(1f32.to_bits()))
}

/// At 16 bits the codes sum to about 130,000 at most, so that with values of 14 bits they fit in 32.
fn weight_codes(dtype: DType, weights: &[f32]) -> Codes {
    if dtype == DType::Q8 {
        return Codes::new(weights, 255.0, |_| None);
    }
    let sum: i32 = Codes::new(weights, 32767.0, |_| None).codes.iter().sum();
    Codes::new(weights, 32767.0, |inverse| (sum > 130_000).then_some(inverse * (129_900.0 / sum as f32)))
}

struct Scoring {
    scale: f32,
    cap: Option<f32>,
    sink: Option<f32>,
}

/// `held` gives a token's key and value. Each chunk's weights take in the scales of their values, and then become codes.
fn attend<'a>(
    dtype: DType,
    q: &[f32],
    Scoring { scale, cap, sink }: Scoring,
    visible: Range<usize>,
    held: impl Fn(usize) -> &'a [Codes; 2],
) -> Vec<f32> {
    let query = Codes::of_key(dtype, q);
    let rotated = rotation_size(dtype, query.codes.len()) as f32;
    // The codes of a negligible query are zeros, whatever their scale.
    let factor = if query.scale == 0.0 { 1.0 } else { query.scale } * (scale / rotated);
    let score = |token: usize| {
        let [key, _] = held(token);
        let dot: i32 = query.codes.iter().zip(&key.codes).map(|(query, key)| query * key).sum();
        let score = dot as f32 * key.scale;
        cap.map_or(score, |cap| squashed(score, factor / cap))
    };
    let factor = cap.unwrap_or(factor);
    let softmax = |tokens: Range<usize>| {
        let scores: Vec<f32> = tokens.map(score).collect();
        let most = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        (most * factor, scores.iter().map(|score| weight_of(score - most, factor * std::f32::consts::LOG2_E)).collect())
    };
    let weighted = |tokens: Range<usize>, weights: &[f32]| {
        let values: Vec<&Codes> = tokens.map(|token| &held(token)[1]).collect();
        let scaled: Vec<f32> = weights.iter().zip(&values).map(|(weight, value)| weight * value.scale).collect();
        let weights = weight_codes(dtype, &scaled);
        let mut sums = vec![0; query.codes.len()];
        for (weight, value) in weights.codes.iter().zip(values) {
            sums.iter_mut().zip(&value.codes).for_each(|(sum, code)| *sum += weight * code);
        }
        sums.into_iter().map(|sum| sum as f32 * weights.scale).collect()
    };
    let mut whole = over_chunks(visible, softmax, weighted).with_sink(sink);
    rotate(dtype, &mut whole.weighted);
    whole.weighted[..q.len()].iter().map(|value| value / (whole.total * rotated)).collect()
}

pub(crate) fn cached(call: &mut Call) -> Data {
    let mut y = Vec::new();
    for segment in &call.segments {
        let layout: KvLayout = segment.declared.kv_layout();
        let places = (segment.start + segment.rows.len()) * layout.heads;
        let read: Vec<OnceCell<[Codes; 2]>> = (0..places).map(|_| OnceCell::new()).collect();
        y.extend(each_query_of(call, segment, |query| {
            let scoring = Scoring { scale: query.scale, cap: query.score_cap, sink: query.sink };
            let mut mean = attend(layout.dtype, query.q, scoring, query.visible.clone(), |token| {
                let place = query.place_of(token);
                read[place * layout.heads + query.head]
                    .get_or_init(|| kv_cache::codes(layout, segment.state, place, query.head))
            });
            mean.truncate(query.value_size);
            mean
        }));
    }
    Data::Floats(y)
}

/// Every row sees every row, as a cache of this type would hold it.
pub(crate) fn full(call: &Call, dtype: DType) -> Data {
    let head_size = call.size("head_size");
    let [queries, keys, values] = [0, 1, 2].map(|operand| call.inputs[operand].floats().chunks(head_size));
    let held = keys.zip(values).map(|(key, value)| [Codes::of_key(dtype, key), Codes::of_value(dtype, value)]);
    let held: Vec<[Codes; 2]> = held.collect();
    let [heads, kv_heads] = [0, 1].map(|operand| call.inputs[operand].width() / head_size);
    let results = queries.enumerate().flat_map(|(index, q)| {
        let kv_head = index % heads / (heads / kv_heads);
        let scoring = Scoring { scale: call.float("scale"), cap: None, sink: None };
        attend(dtype, q, scoring, 0..call.shape[0], |token| &held[token * kv_heads + kv_head])
    });
    Data::Floats(results.collect())
}
