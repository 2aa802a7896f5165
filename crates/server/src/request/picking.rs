//! Reads how tokens are to be picked.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
};

use anyhow::{Context, Result, ensure};
use kerncast_engine::Picking;
use kerncast_text::Sampling;

use super::fields::Fields;
use crate::{job::Drawing, server::Server};

const MAX_ALTERNATIVES: usize = 20;

fn sampling(fields: &mut Fields, own: Sampling) -> Result<Sampling> {
    let penalty = fields.number("repetition_penalty", 0.01..=100.0)?;
    let alias = fields.number("repeat_penalty", 0.01..=100.0)?;
    let agree = penalty.is_none() || alias.is_none() || penalty == alias;
    ensure!(agree, "repetition_penalty and repeat_penalty differ: give one");
    Ok(Sampling {
        temperature: fields.number("temperature", 0.0..=100.0)?.unwrap_or(own.temperature),
        top_k: fields.get::<i32>("top_k")?.map_or(own.top_k, |top_k| top_k.max(0) as u32),
        top_p: fields.number("top_p", 0.0..=1.0)?.unwrap_or(own.top_p),
        min_p: fields.number("min_p", 0.0..=1.0)?.unwrap_or(own.min_p),
        repetition_penalty: penalty.or(alias).unwrap_or(own.repetition_penalty),
    })
}

fn seed(fields: &mut Fields) -> Result<u64> {
    let Some(seed) = fields.value("seed") else { return Ok(RandomState::new().hash_one(())) };
    seed.as_u64().or(seed.as_i64().map(i64::cast_unsigned)).context("seed must be a whole number of 64 bits")
}

fn bias(fields: &mut Fields, vocabulary: usize) -> Result<Vec<(u32, f32)>> {
    let bias = Vec::from_iter(fields.get::<BTreeMap<u32, f32>>("logit_bias")?.unwrap_or_default());
    let fits = bias.iter().all(|&(token, bias)| (token as usize) < vocabulary && bias.abs() <= 100.0);
    ensure!(fits, "logit_bias takes tokens below {vocabulary} and biases from -100 to 100");
    Ok(bias)
}

pub fn read(server: &Server, fields: &mut Fields, logprobs: Option<usize>) -> Result<Drawing> {
    ensure!(logprobs <= Some(MAX_ALTERNATIVES), "at most {MAX_ALTERNATIVES} log probabilities can be listed");
    let sampling = sampling(fields, server.text.sampling())?;
    let seed = seed(fields)?;
    let picking = Picking {
        presence_penalty: fields.number("presence_penalty", -2.0..=2.0)?.unwrap_or(0.0),
        frequency_penalty: fields.number("frequency_penalty", -2.0..=2.0)?.unwrap_or(0.0),
        bias: bias(fields, server.model.vocabulary())?,
        forbids_end: fields.get("ignore_eos")?.unwrap_or(false),
        logprobs,
    };
    Ok(Drawing { sampling, seed, picking })
}
