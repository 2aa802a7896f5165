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
pub mod math;
mod quantize;
mod recurrent;
mod rms_norm;
mod rope;
mod tensor;

use anyhow::{Result, anyhow};
pub use interpreter::{Interpreter, Sequence};
use kerncast_ir::{Attribute, Attributes, Signature, State, Type};
pub use tensor::{Data, Tensor};

pub struct Operation {
    pub signature: Signature,
    pub contracts: &'static [Contract],
}

/// One exact arithmetic for an operation.
pub struct Contract {
    pub name: &'static str,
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
    &elementwise::ADD,
    &elementwise::ADD_BIAS,
    &attention::ATTENTION,
    &rope::AXIAL_ROTATIONS,
    &recurrent::CAUSAL_CONV_SILU,
    &elementwise::CLAMP,
    &gather::COLUMNS,
    &full_attention::CROSS_ATTENTION,
    &gather::EMBEDDING,
    &experts::EXPERT_LINEAR,
    &full_attention::FULL_ATTENTION,
    &recurrent::GATED_DELTA,
    &elementwise::GELU,
    &elementwise::GELU_TANH,
    &attention::KV_APPEND,
    &full_attention::KV_PANELS,
    &layer_norm::LAYER_NORM,
    &linear::LINEAR,
    &elementwise::LOG10,
    &experts::MIX_EXPERTS,
    &elementwise::MUL,
    &quantize::QUANTIZE,
    &elementwise::RELU_SQUARED,
    &rms_norm::RMS_NORM,
    &rope::ROPE,
    &rope::ROTATIONS,
    &experts::ROUTE_WEIGHTS,
    &elementwise::SCALE,
    &elementwise::SCALE_COLUMNS,
    &gather::SELECT_ROWS,
    &recurrent::SELECTIVE_SCAN,
    &elementwise::SIGMOID,
    &elementwise::SILU,
    &elementwise::SOFT_CAP,
    &attention::SPAN_ATTENTION,
    &gather::SPREAD_ROWS,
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
