//! What rank 0 tells a rank to do, and its bytes on the way.

use anyhow::{Context, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use serde::{Deserialize, Serialize};

use crate::native::{Change, Step};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Upkeep {
    Open { pool: usize, page_count: usize },
    Change(usize, Change),
    Close(usize),
}

/// A step, after all that has happened to the pools since the last one.
pub(super) struct Order {
    pub upkeep: Vec<Upkeep>,
    pub step: Step,
}

impl Order {
    /// The message that ends a rank's work.
    pub const DISMISSAL: Vec<u8> = Vec::new();

    /// A line of JSON, and then the inputs that the rank `reads`.
    pub fn encode(upkeep: &[Upkeep], step: &Step, reads: &[bool]) -> Result<Vec<u8>> {
        let inputs = step.inputs.iter().zip(reads).map(|(input, &is_read)| if is_read { &input[..] } else { &[] });
        let lengths: Vec<usize> = inputs.clone().map(<[u32]>::len).collect();
        let mut bytes = serde_json::to_vec(&(upkeep, step, lengths))?;
        bytes.push(b'\n');
        inputs.for_each(|input| bytes.extend_from_slice(cast_slice(input)));
        Ok(bytes)
    }

    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
        let (upkeep, mut step, lengths): (_, Step, Vec<usize>) = serde_json::from_slice(&bytes[..end])?;
        let mut rest = &bytes[end + 1..];
        for length in lengths {
            let mut input = vec![0; length];
            cast_slice_mut(&mut input).copy_from_slice(rest.split_off(..4 * length).context("an order is cut short")?);
            step.inputs.push(input);
        }
        Ok(Some(Self { upkeep, step }))
    }
}
