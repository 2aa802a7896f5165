//! The KV cache, and causal attention over it.

use std::ops::Range;

use anyhow::{Result, ensure};
use kerncast_ir::{Attribute, AttributeKind, DType, KvLayout, Operands, Signature, State};

use crate::{
    Call, Contract, Data, Gradient, Operation, ggml, integer_attention, kv_cache, math, packed_attention,
    query::{Partial, each_query},
};

const CACHE: &[&str] = &["kv_heads", "head_size"];

/// As [`State::value_size`], or 0 for a cache that holds values too.
const VALUE_SIZE: (&str, AttributeKind) = (State::VALUE_SIZE, AttributeKind::Offset);

pub static KV_APPEND: Operation = Operation {
    signature: Signature {
        name: "kv_append",
        inputs: &[("cache", CACHE), ("keys", &["rows", "width"]), ("values", &["rows", "width"])],
        optional: 1,
        attributes: &[VALUE_SIZE],
        optional_attributes: 1,
        output: CACHE,
        state: Some(0),
        writes_state: true,
        check: |operands| {
            let (width, held) = (operands.size("width")?, operands.size("kv_heads")? * operands.size("head_size")?);
            ensure!(width == held, "rows of {width} do not fit a cache of {held} a token");
            let has_values = operands.types.len() == 3;
            ensure!(has_values == (operands.size(State::VALUE_SIZE)? == 0), "takes either values or a value_size");
            operands.floats(&Vec::from_iter(1..operands.types.len())).map(|_| operands.types[0].dtype)
        },
        ..Signature::PLAIN
    },
    contracts: &[
        Contract::new("kv_append.f16_nearest.v1", append).only_for(|types| types[0].dtype == DType::F16),
        Contract::new("kv_append.exact.v1", append).only_for(|types| types[0].dtype == DType::F32),
        Contract::new("kv_append.i16.v1", append).only_for(|types| types[0].dtype == DType::I16),
        Contract::new("kv_append.q8.v1", append).only_for(|types| types[0].dtype == DType::Q8),
    ],
    gradient: Gradient::Becomes(|_, node| Ok(node.inputs.clone())),
};

fn append(call: &mut Call) -> Data {
    for segment in &mut call.segments {
        let layout = segment.declared.kv_layout();
        for (token, row) in (segment.start..).zip(segment.rows.clone()) {
            let values = call.inputs.get(2).map(|values| values.row(row));
            kv_cache::write(layout, segment.state, token, &call.inputs[1].row(row), values.as_deref());
        }
    }
    Data::State
}

/// A row sees the tokens of its sequence up to its own, within the cache's window if it has one. Consecutive query
/// heads share a KV head.
///
/// With `joined`, a row also sees the rest of its span. A row whose `joined` is 1 shares a span with the next one of
/// its sequence in this step. A draft has no such rows.
///
/// With a `score_cap`, a score s becomes cap * tanh(s / cap). With `sinks`, each query head has one more score, which
/// takes its share of the softmax and has no value.
pub static ATTENTION: Operation = Operation {
    signature: Signature {
        name: "attention",
        inputs: &[("q", &["rows", "width"]), ("cache", CACHE), ("joined", &["rows"]), ("sinks", &["heads"])],
        optional: 2,
        indexes: Some((2, "2")),
        attributes: &[("scale", AttributeKind::Float), ("score_cap", AttributeKind::Float), VALUE_SIZE],
        optional_attributes: 2,
        output: &["rows", "result"],
        result: Some(|operands| match operands.size(State::VALUE_SIZE)? {
            0 => operands.size("width"),
            value_size => Ok(operands.ratio("width", "head_size")? * value_size),
        }),
        state: Some(1),
        check: against_a_cache,
        ..Signature::PLAIN
    },
    contracts: &[
        Contract::new("attention.chunks_of_128.v1", chunks_of_128)
            .only_for(|types| matches!(types[1].dtype, DType::F16 | DType::F32)),
        Contract::new("attention.i16.v1", integer_attention::cached).only_for(|types| types[1].dtype == DType::I16),
        Contract::new("attention.q8.v1", integer_attention::cached).only_for(|types| types[1].dtype == DType::Q8),
        ggml::attention::ONLINE,
        ggml::attention::TILED,
        ggml::attention::SPLIT,
        ggml::attention::ROUTED,
    ],
    gradient: Gradient::Becomes(packed_attention::in_place_of_cached),
};

fn against_a_cache(operands: &Operands) -> Result<DType> {
    let (width, held) = (operands.size("width")?, operands.size("kv_heads")? * operands.size("head_size")?);
    ensure!(width % held == 0, "query heads ({width} elements) must be a multiple of KV heads ({held})");
    if let Ok(sinks) = operands.size("heads") {
        ensure!(sinks == operands.ratio("width", "head_size")?, "each query head needs one sink");
        operands.floats(&[operands.types.len() - 1])?;
    }
    ensure!(matches!(operands.attributes["score_cap"], Attribute::Float(cap) if cap >= 0.0), "score_cap is negative");
    let rotated = kv_cache::rotation_size(operands.types[1].dtype, operands.size("head_size")?);
    let is_apart = operands.size(State::VALUE_SIZE)? % rotated == 0;
    ensure!(is_apart, "this cache rotates runs of {rotated} elements, and the values end inside one");
    positive_scale(operands)
}

/// FP32, once the queries are too.
pub(crate) fn positive_scale(operands: &Operands) -> Result<DType> {
    ensure!(matches!(operands.attributes["scale"], Attribute::Float(scale) if scale > 0.0), "scale must be positive");
    operands.floats(&[0])
}

fn merge(old: Partial, new: Partial) -> Partial {
    let largest = old.largest.max(new.largest);
    let (kept, added) = (math::exp(old.largest - largest), math::exp(new.largest - largest));
    let mix = |old: f32, new: f32| new.mul_add(added, old * kept);
    let weighted = old.weighted.into_iter().zip(new.weighted).map(|(old, new)| mix(old, new)).collect();
    Partial { largest, total: mix(old.total, new.total), weighted }
}

fn chunks_of_128(call: &mut Call) -> Data {
    each_query(call, |query| {
        let score = |token| query.chained_score(token);
        let whole = in_chunks(query.visible.clone(), query.value_size, score, |token, at| query.value(token, at));
        whole.with_sink(query.sink).mean()
    })
}

/// Each 128 keys, counted from the start of the sequence, get a softmax of their own; these merge in order.
/// `softmax` gives the largest score of some tokens and their weights, and `weighted` then sums their values.
pub(crate) fn over_chunks(
    visible: Range<usize>,
    softmax: impl Fn(Range<usize>) -> (f32, Vec<f32>),
    weighted: impl Fn(Range<usize>, &[f32]) -> Vec<f32>,
) -> Partial {
    const CHUNK: usize = KvLayout::CHUNK;
    let partial = |first: usize| {
        let tokens = first.max(visible.start)..visible.end.min(first + CHUNK);
        let (largest, weights) = softmax(tokens.clone());
        let weighted = weighted(tokens, &weights);
        let in_place = [vec![0.0; visible.start.saturating_sub(first)], weights].concat();
        Partial { largest, total: math::row_sum(&in_place, |sum, weight| sum + weight), weighted }
    };
    let chunks = (visible.start / CHUNK * CHUNK..visible.end).step_by(CHUNK);
    chunks.map(partial).reduce(merge).expect("a query sees a key")
}

/// With queries, scores and weights in FP32, and a chain in order for each element of the values.
pub(crate) fn in_chunks(
    visible: Range<usize>,
    head_size: usize,
    score: impl Fn(usize) -> f32,
    value: impl Fn(usize, usize) -> f32,
) -> Partial {
    let softmax = |tokens: Range<usize>| {
        let scores: Vec<f32> = tokens.map(&score).collect();
        let largest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        (largest, scores.iter().map(|score| math::exp(score - largest)).collect())
    };
    over_chunks(visible, softmax, |tokens, weights| {
        let chain =
            |at| math::chain(0.0, tokens.clone().zip(weights).map(|(token, weight)| (*weight, value(token, at))));
        (0..head_size).map(chain).collect()
    })
}
