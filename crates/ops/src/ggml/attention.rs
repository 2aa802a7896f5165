//! The three reductions of ggml's flash attention, and the rule that picks among them.

use std::ops::Range;

use kerncast_ir::DType;

use super::{glibc, math};
use crate::{
    Call, Contract, Data,
    query::{Partial, Query, each_query},
};

const fn contract(name: &'static str, compute: fn(&mut Call) -> Data) -> Contract {
    Contract::new(name, compute).only_for(|types| types[1].dtype == DType::F16 && types[1].width() % SCORE_LANES == 0)
}

pub const ONLINE: Contract = contract("attention.ggml_online.v1", |call| each_query(call, online));
pub const TILED: Contract = contract("attention.ggml_tiled.v1", |call| each_query(call, tiled));
pub const SPLIT: Contract = contract("attention.ggml_split_kv.v1", |call| each_query(call, split));
pub const ROUTED: Contract = contract("attention.ggml_routed.v1", |call| each_query(call, routed)).routed_by_rows();

const SCORE_LANES: usize = 32;
/// Keys in a tile, and the fewest rows that take the tiled route.
const TILE: usize = 64;
/// ggml rounds the cache's length up to a multiple of this.
const PADDING: usize = 256;
const THREADS: usize = 2;

fn routed(query: &Query) -> Vec<f32> {
    match query.rows {
        1 if query.visible.end > PADDING => split(query),
        TILE.. => tiled(query),
        _ => online(query),
    }
}

fn empty(query: &Query) -> Partial {
    Partial { largest: f32::NEG_INFINITY, total: 0.0, weighted: vec![0.0; query.q.len()] }
}

/// Makes `score` the largest if it is larger, and gives the factor by which the values were shrunk.
fn raise(partial: &mut Partial, score: f32) -> f32 {
    let decay = if score > partial.largest { glibc::exp(partial.largest - score) } else { 1.0 };
    partial.largest = partial.largest.max(score);
    partial.weighted.iter_mut().for_each(|value| *value *= decay);
    decay
}

fn finish(partial: Partial) -> Vec<f32> {
    partial.weighted.iter().map(|value| value * (1.0 / partial.total)).collect()
}

/// A score is summed in 32 lanes, straight from the FP16 keys, and the softmax advances one key at a time.
fn key_by_key(query: &Query, tokens: Range<usize>) -> Partial {
    let mut partial = empty(query);
    for token in tokens {
        let mut lanes = [0.0; SCORE_LANES];
        for (at, q) in query.q.iter().enumerate() {
            lanes[at % SCORE_LANES] = q.mul_add(query.key(token, at), lanes[at % SCORE_LANES]);
        }
        let eight = std::array::from_fn(|at| (lanes[at] + lanes[at + 8]) + (lanes[at + 16] + lanes[at + 24]));
        let score = math::fold::<8>(eight) * query.scale;
        let decay = raise(&mut partial, score);
        let weight = glibc::exp(score - partial.largest);
        query.add_value(&mut partial.weighted, token, weight);
        partial.total = partial.total.mul_add(decay, weight);
    }
    partial
}

fn online(query: &Query) -> Vec<f32> {
    finish(key_by_key(query, query.visible.clone()))
}

/// Each of ggml's threads takes an equal part of the padded cache; the parts merge in order.
fn split(query: &Query) -> Vec<f32> {
    let (part, mut whole) = (query.visible.end.next_multiple_of(PADDING) / THREADS, empty(query));
    for first in (query.visible.clone()).step_by(part) {
        let next = key_by_key(query, first..query.visible.end.min(first + part));
        let largest = whole.largest.max(next.largest);
        let (kept, added) = (glibc::exp(whole.largest - largest), glibc::exp(next.largest - largest));
        let mix = |old: f32, new: f32| old.mul_add(kept, new * added);
        let weighted = whole.weighted.into_iter().zip(next.weighted).map(|(old, new)| mix(old, new)).collect();
        whole = Partial { largest, total: mix(whole.total, next.total), weighted };
    }
    finish(whole)
}

/// A score is one chain, and the softmax advances a tile at a time. Weights are summed in eights, and those in
/// double precision.
fn tiled(query: &Query) -> Vec<f32> {
    let mut partial = empty(query);
    for first in (query.visible.clone()).step_by(TILE) {
        let tokens = first..query.visible.end.min(first + TILE);
        let scores: Vec<f32> = tokens.clone().map(|token| query.chained_score(token)).collect();
        let decay = raise(&mut partial, scores.iter().copied().fold(f32::NEG_INFINITY, f32::max));
        let mut weights = [0.0; TILE];
        for ((token, score), weight) in tokens.zip(scores).zip(&mut weights) {
            *weight = math::exp(score - partial.largest);
            query.add_value(&mut partial.weighted, token, *weight);
        }
        let sum = weights.as_chunks::<8>().0.iter().fold(0.0, |sum, eight| sum + f64::from(math::fold(*eight)));
        partial.total = (f64::from(partial.total * decay) + sum) as f32;
    }
    finish(partial)
}
