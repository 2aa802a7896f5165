//! Counts the work that feeding tokens needs, from the graph.

use anyhow::{Context, Result};
use kerncast_engine::Model;
use kerncast_ir::{Dim, Storage};
use serde::Serialize;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Workload {
    /// Weights and state, each read once a step.
    pub bytes: f64,
    pub int8_multiply_adds: f64,
    pub fp32_multiply_adds: f64,
}

/// `feeds` times `rows` tokens after `depth`, each feed with logits for its last token. A matrix costs a multiply-add
/// for each element and row, and a read of state costs two for each visible token and element of the result.
pub fn of(model: &Model, depth: usize, feeds: usize, rows: usize) -> Result<Workload> {
    let circuit = &model.compilation.lowered.model;
    let graph = circuit.entry("forward").context("the model has no forward entry")?;
    let (tokens, steps) = ((feeds * rows) as f64, (feeds * rows.div_ceil(model.max_step())) as f64);
    let mean_visible = depth as f64 + (tokens + 1.0) / 2.0;
    let mut work = Workload::default();
    for node in graph.nodes.iter().filter(|node| !node.signature.writes_state) {
        let result = &graph.values[node.output.0].ty;
        let (rows, steps) = if result.shape[0] == Dim::Run(0) { (tokens, steps) } else { (feeds as f64, feeds as f64) };
        for input in &node.inputs {
            match graph.values[input.0].storage {
                Storage::Weight(index) if circuit.weights[index].shape.len() > 1 => {
                    let weight = &circuit.weights[index];
                    let elements = weight.rows() * weight.width();
                    work.bytes += weight.format.bytes(elements) as f64 * steps;
                    let quantized = weight.format.scheme().is_some();
                    *if quantized { &mut work.int8_multiply_adds } else { &mut work.fp32_multiply_adds } +=
                        elements as f64 * rows;
                }
                Storage::State(index) => {
                    work.bytes += circuit.states[index].bytes_per_token() as f64 * mean_visible * steps;
                    work.fp32_multiply_adds += 2.0 * result.width() as f64 * mean_visible * rows;
                }
                _ => {}
            }
        }
    }
    Ok(work)
}
