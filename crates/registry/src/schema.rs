//! Schema 1, the full form of an interface and a map, with a file for each. The JSON Schemas derive from these types.

use std::collections::BTreeMap;

use anyhow::{Error, Result, bail};
use kerncast_ir::{DType, Layout, Signature, Threading};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Formula, Partition, Target};

pub const VERSION: u32 = 1;

/// What all providers of one kind have in common. Its file name ends in `.interface.toml`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Interface {
    pub schema: u32,
    pub id: String,
    /// The operations it stands for, in order. More than one is a fusion, which must give the same bits.
    pub computes: Vec<PatternStep>,
    /// The first parameters of the C function.
    pub call: Vec<Parameter>,
    /// Edge cases on which every provider is compared with its contracts.
    pub cases: Vec<Case>,
    pub ports: BTreeMap<String, Port>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PatternStep {
    pub operation: String,
    /// Ports, or the outputs of earlier steps.
    pub inputs: Vec<String>,
    /// A port, or a name for a value that never reaches memory. An operation that updates variables names the first.
    pub output: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Port {
    #[schemars(with = "Vec<String>")]
    pub dtypes: Vec<DType>,
    /// Symbols or numbers, outermost first.
    pub shape: Vec<String>,
    /// For a weight, this is the packing that the compiler gives it.
    #[schemars(with = "String")]
    pub layout: Layout,
    pub access: Access,
    pub storage: StorageClass,
    /// The input whose memory this output may take over; for state, must.
    pub alias_of: Option<String>,
    /// Whether it is NULL for a node that leaves its operand out. Only schema 2 can say so.
    #[serde(skip)]
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    Write,
    /// A recurrent state or a variable, which is read and then written in place.
    Update,
}

impl Access {
    /// What an operation does to one of its operands.
    pub(crate) fn of_operand(signature: &Signature, operand: usize) -> Self {
        let is_recurrent_state = signature.recurs && signature.state == Some(operand);
        if is_recurrent_state || operand < signature.updates { Self::Update } else { Self::Read }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StorageClass {
    /// In `rows.v1`, it also takes a variable, or a result of fixed shape.
    Weight,
    Activation,
    State,
    /// FP32 that training changes: a weight, its gradient, or the optimizer's state for it.
    Variable,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    /// The C type.
    #[serde(rename = "type")]
    pub ty: String,
    /// `port.NAME`, `dim.SYMBOL`, `attribute.NAME`, `dtype.PORT`, `selector`, `segments`, `scratch`, `shared_scratch`
    /// or `stage`.
    #[schemars(with = "String")]
    pub from: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Source {
    Port(String),
    Dim(String),
    Attribute(String),
    /// The C constant that names a port's dtype, such as `KC_Q4_K`.
    DType(String),
    /// The C constant that the map gives for the contract asked for.
    Selector,
    Segments,
    Scratch,
    SharedScratch,
    Stage,
}

impl TryFrom<String> for Source {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Ok(match (text.split_once('.'), text.as_str()) {
            (Some(("port", name)), _) => Self::Port(name.to_owned()),
            (Some(("dim", name)), _) => Self::Dim(name.to_owned()),
            (Some(("attribute", name)), _) => Self::Attribute(name.to_owned()),
            (Some(("dtype", name)), _) => Self::DType(name.to_owned()),
            (_, "selector") => Self::Selector,
            (_, "segments") => Self::Segments,
            (_, "scratch") => Self::Scratch,
            (_, "shared_scratch") => Self::SharedScratch,
            (_, "stage") => Self::Stage,
            (_, "" | "null" | "NULL") => bail!("a parameter is never null: bind it to a port or to scratch"),
            _ => bail!("a parameter cannot come from {text:?}"),
        })
    }
}

/// One test of a provider. It is skipped for a provider whose shape gates exclude it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Case {
    /// Every symbol and attribute; `window` if the cache has one; if need be, an index port's limit under its name, and
    /// `largest` to bound the floats.
    pub with: BTreeMap<String, f64>,
    /// For an operation on state, each sequence's length before the step and its rows in it.
    #[serde(default)]
    pub segments: Vec<[usize; 2]>,
}

/// What one C function offers.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Map {
    pub schema: u32,
    pub id: String,
    pub interface: String,
    pub provides: Provides,
    pub numerics: Numerics,
    pub selection: Selection,
    pub execution: Execution,
    #[serde(rename = "impl")]
    pub implementation: Implementation,
    /// For each phase, the trials that run this provider in it. It is not eligible in a phase that has none.
    #[serde(default)]
    pub evidence: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Provides {
    pub phases: Vec<String>,
    pub batching: Vec<String>,
    /// Narrows the interface's dtypes, by port.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Vec<String>>")]
    pub dtypes: BTreeMap<String, Vec<DType>>,
    /// By symbol.
    #[serde(default)]
    pub multiple_of: BTreeMap<String, std::num::NonZeroUsize>,
    /// By symbol; a run-time dimension counts at its phase's bound.
    #[serde(default)]
    pub at_most: BTreeMap<String, usize>,
    /// Whether it honours the window and the ring of a cache.
    #[serde(default)]
    pub windows: bool,
    /// Whether it takes a draft of rows in a tree. Only schema 2 can say so.
    #[serde(skip)]
    pub trees: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Numerics {
    /// At least one for each operation of the interface.
    pub contracts: Vec<String>,
    /// Where one function has several contracts for an operation, the C constant that selects each.
    #[serde(default)]
    pub selectors: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    pub lifecycle: Lifecycle,
    /// Providers that may stand in for each other. Priority counts only inside one group.
    pub group: String,
    pub priority: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lifecycle {
    /// Chosen only where a circuit names it.
    Candidate,
    Production,
    /// Likewise.
    Deprecated,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Execution {
    /// Each is compiled apart, with its `KC_TARGET_*` macro defined.
    pub targets: Vec<Target>,
    /// `parallel` functions get a last parameter `kc_work *` and take tiles from it; `serial` ones run on one thread.
    #[schemars(with = "String", extend("enum" = ["serial", "parallel"]))]
    pub threading: Threading,
    /// What a tile is, in words.
    pub partition: String,
    /// The same for the compiler. Only schema 2 can say it.
    #[serde(skip)]
    pub declared_partition: Option<Partition>,
    /// Whether the number of threads can change the order of a sum.
    pub reorders_reductions: bool,
    /// How many times the function is called, with a barrier between.
    #[serde(default = "one")]
    pub stages: usize,
}

fn one() -> usize {
    1
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Implementation {
    pub symbol: String,
    /// C files beside the map.
    pub sources: Vec<String>,
    /// What the declaration needs, by include path.
    #[serde(default)]
    pub headers: Vec<String>,
    /// Parameters after the interface's.
    #[serde(default)]
    pub call: Vec<Parameter>,
    /// Bytes for each thread, as a formula of symbols, size attributes and `max_length` with `+`, `*`, brackets and `/`
    /// rounding up.
    #[schemars(with = "Option<String>")]
    pub scratch: Option<Formula>,
    /// Bytes that the threads share, kept from stage to stage.
    #[schemars(with = "Option<String>")]
    pub shared_scratch: Option<Formula>,
}

pub fn map_schema() -> serde_json::Value {
    schemars::schema_for!(Map).to_value()
}

pub fn interface_schema() -> serde_json::Value {
    schemars::schema_for!(Interface).to_value()
}
