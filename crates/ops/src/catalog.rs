//! Every operation, by name.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use kerncast_ir::{Application, Graph, Model, ValueId};

use crate::{
    Operation, Tape, attention, collective, elementwise, expert_gradients, experts, full_attention, gather, grid,
    layer_norm, linear, loss, optimizer, packed_attention, packed_recurrent, pooling, quantize, recurrent, rms_norm,
    rope, routing, routing_gradients, slopes, tape::Catalog, vectors,
};

pub static OPERATIONS: &[&Operation] = &[
    &optimizer::ADAMW,
    &elementwise::ADD,
    &elementwise::ADD_BIAS,
    &vectors::ADD_COLUMN_SUMS,
    &gather::ADD_EMBEDDING_GRADIENT,
    &routing::ADD_EXPERT_BIAS,
    &routing::SCALE_EXPERTS,
    &expert_gradients::ADD_EXPERT_WEIGHTS_GRADIENT,
    &packed_recurrent::ADD_TAPS_GRADIENT,
    &linear::ADD_WEIGHTS_GRADIENT,
    &collective::ALL_GATHER,
    &attention::ATTENTION,
    &rope::AXIAL_ROTATIONS,
    &recurrent::CAUSAL_CONV,
    &recurrent::CAUSAL_CONV_SILU,
    &routing::CHOSEN_SCORES,
    &routing_gradients::CHOSEN_SCORES_GRADIENT,
    &elementwise::CLAMP,
    &elementwise::CLAMPED_SWIGLU,
    &slopes::CLAMPED_SWIGLU_GRADIENT,
    &gather::COLUMNS,
    &full_attention::CROSS_ATTENTION,
    &loss::CROSS_ENTROPY,
    &loss::CROSS_ENTROPY_GRADIENT,
    &gather::EMBEDDING,
    &routing::EVERY_EXPERT,
    &experts::EXPERT_LINEAR,
    &expert_gradients::EXPERT_LINEAR_GRADIENT,
    &full_attention::FULL_ATTENTION,
    &recurrent::GATED_DELTA,
    &elementwise::GELU,
    &elementwise::GELU_TANH,
    &slopes::GELU_TANH_GRADIENT,
    &gather::HEAD_COLUMNS,
    &gather::JOIN_HEADS,
    &attention::KV_APPEND,
    &full_attention::KV_PANELS,
    &layer_norm::LAYER_NORM,
    &linear::LINEAR,
    &linear::LINEAR_GRADIENT,
    &elementwise::LOG10,
    &experts::MIX_EXPERTS,
    &routing_gradients::MIX_EXPERTS_GRADIENT,
    &routing_gradients::MIX_WEIGHTS_GRADIENT,
    &elementwise::MUL,
    &rms_norm::NORM_GRADIENT,
    &packed_attention::PACKED_ATTENTION,
    &packed_attention::PACKED_ATTENTION_GRADIENT,
    &packed_recurrent::PACKED_CONV,
    &packed_recurrent::PACKED_SCAN,
    &packed_recurrent::PACKED_SCAN_GRADIENT,
    &gather::PAD_COLUMNS,
    &pooling::POOL_ROWS,
    &quantize::QUANTIZE,
    &vectors::READ_VECTOR,
    &collective::RECEIVE,
    &elementwise::RELU_SQUARED,
    &slopes::RELU_SQUARED_GRADIENT,
    &rms_norm::RMS_NORM,
    &rope::ROPE,
    &rope::ROPE_GRADIENT,
    &rope::ROTATIONS,
    &experts::ROUTE_WEIGHTS,
    &routing_gradients::ROUTE_WEIGHTS_GRADIENT,
    &elementwise::SCALE,
    &elementwise::SCALE_COLUMNS,
    &recurrent::SELECTIVE_SCAN,
    &gather::SELECT_ROWS,
    &collective::SEND,
    &elementwise::SIGMOID,
    &slopes::SIGMOID_GRADIENT,
    &elementwise::SILU,
    &slopes::SILU_GRADIENT,
    &elementwise::SOFTPLUS,
    &elementwise::SOFT_CAP,
    &slopes::SOFT_CAP_GRADIENT,
    &gather::SPREAD_ROWS,
    &optimizer::SQUARE_SUMS,
    &rope::STEPPED_ROTATIONS,
    &grid::STRETCHED_EMBEDDING,
    &expert_gradients::SUM_SLOTS,
    &full_attention::TEXT_ATTENTION,
    &experts::TOP_K,
    &gather::UNFOLD,
];

/// What an operation, contract or provider is called now, given the name that a stored circuit or map has for it.
pub fn current_name(name: &str) -> &str {
    match name {
        "span_attention" => "attention",
        "span_attention.chunks_of_128.v1" => "attention.chunks_of_128.v1",
        "span_attention.split" => "attention.split",
        "span_attention.tiled" => "attention.tiled",
        _ => name,
    }
}

pub fn operation(name: &str) -> Result<&'static Operation> {
    OPERATIONS.iter().copied().find(|operation| operation.signature.name == name).ok_or_else(|| {
        let names: Vec<&str> = OPERATIONS.iter().map(|operation| operation.signature.name).collect();
        anyhow!("unknown operation {name:?}; the operations are {}", names.join(", "))
    })
}

/// A node that the compiler adds of itself, for a graph of one phase.
pub fn derived(model: &Model, name: &str, inputs: &[ValueId], attributes: &[(&str, f64)]) -> Result<Application> {
    let operation = operation(name)?;
    let required = model.derived.get(name).with_context(|| {
        format!("training and adapters need a contract for {name}, and this circuit's numerics profile has none")
    })?;
    operation.contract(&required.contract)?;
    let signature = &operation.signature;
    let attributes = signature.read_attributes(|name| Some(attributes.iter().find(|(own, _)| *own == name)?.1))?;
    let (section, span) = Default::default();
    Ok(Application { signature, inputs: inputs.to_vec(), attributes, requires: vec![required.clone()], section, span })
}

impl<'a> Tape<'a> {
    pub fn new(model: &'a mut Model, graph: Graph, positions: ValueId, trained: &'a HashMap<usize, usize>) -> Self {
        let catalog = Catalog { gradient: |name| Ok(&operation(name)?.gradient), derived };
        Self::with_catalog(catalog, model, graph, positions, trained)
    }
}
