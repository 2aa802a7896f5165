//! The operations. Each has one file, with its signature and the executable definition of each of its contracts.
//! A provider that claims a contract must match that definition in every bit.

mod attention;
mod elementwise;
mod experts;
mod full_attention;
mod gather;
mod ggml;
mod grid;
mod interpreter;
mod layer_norm;
mod linear;
mod loss;
pub mod math;
mod optimizer;
mod packed_attention;
mod packed_recurrent;
mod quantize;
mod recurrent;
mod rms_norm;
mod rope;
mod slopes;
mod tape;
mod tensor;
mod vectors;

use anyhow::{Context, Result, anyhow};
pub use interpreter::{Interpreter, Sequence};
use kerncast_ir::{Application, Attribute, Attributes, Model, Signature, State, Type, ValueId};
pub use tape::{Gradient, Tape};
pub use tensor::{Data, Tensor};

pub struct Operation {
    pub signature: Signature,
    pub contracts: &'static [Contract],
    pub gradient: Gradient,
}

/// One exact arithmetic for an operation.
pub struct Contract {
    pub name: &'static str,
    /// For an operation that updates variables, it gives their new values one after another.
    pub compute: fn(&mut Call) -> Data,
    /// Whether it is defined for these operands, which the signature has accepted.
    pub admits: fn(&[&Type]) -> bool,
    /// Whether a row's bits depend on how many rows share its step.
    pub depends_on_step: bool,
}

impl Contract {
    const fn new(name: &'static str, compute: fn(&mut Call) -> Data) -> Self {
        Self { name, compute, admits: |_| true, depends_on_step: false }
    }

    const fn only_for(self, admits: fn(&[&Type]) -> bool) -> Self {
        Self { admits, ..self }
    }

    const fn routed_by_rows(self) -> Self {
        Self { depends_on_step: true, ..self }
    }
}

pub static OPERATIONS: &[&Operation] = &[
    &optimizer::ADAMW,
    &elementwise::ADD,
    &elementwise::ADD_BIAS,
    &vectors::ADD_COLUMN_SUMS,
    &gather::ADD_EMBEDDING_GRADIENT,
    &packed_recurrent::ADD_TAPS_GRADIENT,
    &linear::ADD_WEIGHTS_GRADIENT,
    &attention::ATTENTION,
    &rope::AXIAL_ROTATIONS,
    &recurrent::CAUSAL_CONV_SILU,
    &elementwise::CLAMP,
    &gather::COLUMNS,
    &full_attention::CROSS_ATTENTION,
    &loss::CROSS_ENTROPY,
    &loss::CROSS_ENTROPY_GRADIENT,
    &gather::EMBEDDING,
    &experts::EXPERT_LINEAR,
    &full_attention::FULL_ATTENTION,
    &recurrent::GATED_DELTA,
    &elementwise::GELU,
    &elementwise::GELU_TANH,
    &slopes::GELU_TANH_GRADIENT,
    &attention::KV_APPEND,
    &full_attention::KV_PANELS,
    &layer_norm::LAYER_NORM,
    &linear::LINEAR,
    &linear::LINEAR_GRADIENT,
    &elementwise::LOG10,
    &experts::MIX_EXPERTS,
    &elementwise::MUL,
    &rms_norm::NORM_GRADIENT,
    &packed_attention::PACKED_ATTENTION,
    &packed_attention::PACKED_ATTENTION_GRADIENT,
    &packed_recurrent::PACKED_CONV,
    &packed_recurrent::PACKED_SCAN,
    &packed_recurrent::PACKED_SCAN_GRADIENT,
    &quantize::QUANTIZE,
    &vectors::READ_VECTOR,
    &elementwise::RELU_SQUARED,
    &slopes::RELU_SQUARED_GRADIENT,
    &rms_norm::RMS_NORM,
    &rope::ROPE,
    &rope::ROPE_GRADIENT,
    &rope::ROTATIONS,
    &experts::ROUTE_WEIGHTS,
    &elementwise::SCALE,
    &elementwise::SCALE_COLUMNS,
    &recurrent::SELECTIVE_SCAN,
    &gather::SELECT_ROWS,
    &elementwise::SIGMOID,
    &slopes::SIGMOID_GRADIENT,
    &elementwise::SILU,
    &slopes::SILU_GRADIENT,
    &elementwise::SOFTPLUS,
    &elementwise::SOFT_CAP,
    &slopes::SOFT_CAP_GRADIENT,
    &attention::SPAN_ATTENTION,
    &gather::SPREAD_ROWS,
    &optimizer::SQUARE_SUMS,
    &rope::STEPPED_ROTATIONS,
    &grid::STRETCHED_EMBEDDING,
    &experts::TOP_K,
    &gather::UNFOLD,
];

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

impl Operation {
    pub fn contract(&self, name: &str) -> Result<&'static Contract> {
        self.contracts.iter().find(|contract| contract.name == name).ok_or_else(|| {
            let names: Vec<&str> = self.contracts.iter().map(|contract| contract.name).collect();
            anyhow!("{} has no contract {name:?}; it has {}", self.signature.name, names.join(", "))
        })
    }
}

/// The operands of one node in one step.
pub struct Call<'a> {
    pub inputs: Vec<&'a Tensor>,
    pub attributes: &'a Attributes,
    /// Of the result.
    pub shape: &'a [usize],
    /// Empty unless the operation has state.
    pub segments: Vec<Segment<'a>>,
}

/// The rows of a step that continue one sequence.
pub struct Segment<'a> {
    pub rows: std::ops::Range<usize>,
    /// The index in the sequence of the first row.
    pub start: usize,
    pub declared: &'a State,
    /// In the state's layout: FP16 bits, or the halves of FP32 values.
    pub state: &'a mut [u16],
}

impl Call<'_> {
    fn size(&self, name: &str) -> usize {
        let Attribute::Size(size) = self.attributes[name] else { unreachable!("{name} is a size") };
        size
    }

    fn float(&self, name: &str) -> f32 {
        let Attribute::Float(float) = self.attributes[name] else { unreachable!("{name} is a float") };
        float
    }

    fn flag(&self, name: &str) -> bool {
        self.attributes[name] == Attribute::Flag(true)
    }
}
