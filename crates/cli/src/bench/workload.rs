//! Counts the work that feeding tokens needs, from the graph.

use anyhow::{Context, Result};
use kerncast_engine::Model;
use kerncast_ir::{DType, Dim, Graph, Node, Storage};
use serde::Serialize;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Workload {
    /// Weights and state, each read once a step.
    pub bytes: f64,
    pub int8_multiply_adds: f64,
    pub fp32_multiply_adds: f64,
}

/// `feeds` times `rows` tokens after `depth`, each feed with logits for its last token. A matrix costs a multiply-add
/// for each input and element of the result. A read of a cache costs two for each visible token and element of the
/// result, and a recurrent state three for each of its elements.
pub fn of(model: &Model, depth: usize, feeds: usize, rows: usize) -> Result<Workload> {
    let graph = model.compilation.lowered.model.entry("forward").context("the model has no forward entry")?;
    Ok(of_nodes(model, graph, graph.nodes.iter(), depth, feeds, rows))
}

/// The share of some nodes in that.
pub fn of_nodes<'a>(
    model: &Model,
    graph: &Graph,
    nodes: impl Iterator<Item = &'a Node>,
    depth: usize,
    feeds: usize,
    rows: usize,
) -> Workload {
    let circuit = &model.compilation.lowered.model;
    let (tokens, steps) = ((feeds * rows) as f64, (feeds * rows.div_ceil(model.max_step())) as f64);
    let mut work = Workload::default();
    for node in nodes.filter(|node| !node.signature.writes_state) {
        let result = &graph.values[node.output.0].ty;
        let (rows, steps) = if result.shape[0] == Dim::Run(0) { (tokens, steps) } else { (feeds as f64, feeds as f64) };
        let width = result.width() as f64;
        let multiplies = node.signature.inputs.iter().any(|(name, _)| *name == "weights");
        for input in &node.inputs {
            match graph.values[input.0].storage {
                Storage::Weight(index) if multiplies => {
                    let weight = &circuit.weights[index];
                    let rows_read = (width * rows / steps).min(weight.rows() as f64); // only some experts, in a short step
                    work.bytes += weight.format.bytes(weight.width()) as f64 * rows_read * steps;
                    let quantized = weight.format.scheme().is_some();
                    *if quantized { &mut work.int8_multiply_adds } else { &mut work.fp32_multiply_adds } +=
                        weight.width() as f64 * width * rows;
                }
                Storage::State(index) if node.signature.recurs => {
                    let bytes = circuit.states[index].ty.bytes(&[]) as f64;
                    work.bytes += bytes * steps;
                    work.fp32_multiply_adds += 3.0 * bytes / 4.0 * rows;
                }
                Storage::State(index) => {
                    let layout = circuit.states[index].kv_layout();
                    let visible = (depth..depth + tokens as usize).map(|token| layout.visible_to(token).len());
                    let mean_visible = visible.sum::<usize>() as f64 / tokens;
                    work.bytes += layout.bytes_per_token() as f64 * mean_visible * steps;
                    let multiply_adds = 2.0 * width * mean_visible * rows;
                    match layout.dtype {
                        DType::F16 => work.fp32_multiply_adds += multiply_adds,
                        // An instruction takes half as many 16-bit pairs as 8-bit ones.
                        codes => work.int8_multiply_adds += multiply_adds * codes.row_bytes(1) as f64,
                    }
                }
                _ => {}
            }
        }
    }
    work
}
