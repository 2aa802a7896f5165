//! Element types, shapes and memory layouts.

use std::{fmt, str::FromStr};

use anyhow::{Error, Result, anyhow, ensure};
use kerncast_quant::Format;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum DType {
    /// Unsigned 32-bit, below the type's limit.
    Index,
    /// 8-bit activations with an FP32 step for each 32.
    Q8x32,
    /// 8-bit activations with an FP32 step for each 256.
    Q8x256,
    /// The codes of a cache, with an FP32 scale for each head of a token.
    I16,
    Q8,
    Stored(Format),
}

impl DType {
    pub const F32: Self = Self::Stored(Format::F32);
    pub const F16: Self = Self::Stored(Format::F16);
    /// Elements in a record of quantized activations.
    pub const RECORD_LEN: usize = 256;

    /// Elements that share a step.
    pub fn block_len(self) -> usize {
        match self {
            Self::Index | Self::I16 | Self::Q8 => 1,
            Self::Q8x32 => 32,
            Self::Q8x256 => 256,
            Self::Stored(format) => format.block_len(),
        }
    }

    /// Bytes in an activation's row of `width` elements.
    pub fn row_bytes(self, width: usize) -> usize {
        match self {
            Self::Index => 4 * width,
            Self::I16 => 2 * width,
            Self::Q8 => width,
            Self::Q8x32 => 320 * width.div_ceil(Self::RECORD_LEN),
            Self::Q8x256 => 324 * width.div_ceil(Self::RECORD_LEN),
            Self::Stored(format) => format.bytes(width),
        }
    }

    /// The layout of a cache of this type, if there can be one.
    pub fn cache_layout(self) -> Option<Layout> {
        match self {
            Self::F16 | Self::F32 => Some(Layout::KvChunks),
            Self::I16 | Self::Q8 => Some(Layout::KvCodes),
            _ => None,
        }
    }

    /// The one layout that activations of this type have.
    pub fn activation_layout(self) -> Layout {
        if matches!(self, Self::Q8x32 | Self::Q8x256) { Layout::Q8Records } else { Layout::Rows }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Index => "index",
            Self::Q8x32 => "q8x32",
            Self::Q8x256 => "q8x256",
            Self::I16 => "i16",
            Self::Q8 => "q8",
            Self::Stored(format) => format.name(),
        })
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut all = [Self::Index, Self::Q8x32, Self::Q8x256, Self::I16, Self::Q8]
            .into_iter()
            .chain(Format::ALL.map(Self::Stored));
        all.find(|dtype| dtype.to_string() == name).ok_or_else(|| anyhow!("unknown dtype {name:?}"))
    }
}

/// An arrangement in memory. A change to one takes a new version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Layout {
    Rows,
    Q8Records,
    QuantizedPanels,
    QuantizedPairs,
    FloatPanels,
    KvChunks,
    KvCodes,
}

impl Layout {
    pub const ALL: [Self; 7] = [
        Self::Rows,
        Self::Q8Records,
        Self::QuantizedPanels,
        Self::QuantizedPairs,
        Self::FloatPanels,
        Self::KvChunks,
        Self::KvCodes,
    ];

    pub fn is_quantized_weights(self) -> bool {
        matches!(self, Self::QuantizedPanels | Self::QuantizedPairs)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Rows => "rows.v1",
            Self::Q8Records => "q8_records.v1",
            Self::QuantizedPanels => "quantized_panels.v1",
            Self::QuantizedPairs => "quantized_pairs.v1",
            Self::FloatPanels => "float_panels.v1",
            Self::KvChunks => "kv_chunks.v1",
            Self::KvCodes => "kv_codes.v1",
        })
    }
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|layout| layout.to_string() == name)
            .ok_or_else(|| anyhow!("unknown layout {name:?}"))
    }
}

macro_rules! named_by_strings {
    ($($named:ty),*) => {$(
        impl From<$named> for String {
            fn from(value: $named) -> Self {
                value.to_string()
            }
        }

        impl TryFrom<String> for $named {
            type Error = Error;

            fn try_from(name: String) -> Result<Self> {
                name.parse()
            }
        }
    )*};
}
named_by_strings!(DType, Layout);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Dim {
    Fixed(usize),
    /// One of the entry's run-time dimensions; each phase bounds it.
    Run(usize),
}

impl Dim {
    /// The size when the run-time dimensions are `dims`.
    pub fn at(self, dims: &[usize]) -> usize {
        match self {
            Self::Fixed(size) => size,
            Self::Run(index) => dims[index],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Type {
    pub dtype: DType,
    /// Outermost first. Only the first may be a run-time dimension.
    pub shape: Vec<Dim>,
    /// What every element of an index stays below.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Dim>,
}

impl Type {
    /// No size computed from a shape within this can overflow.
    pub const MAX_ELEMENTS: usize = 1 << 36;

    pub fn fixed(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: shape.iter().copied().map(Dim::Fixed).collect(), limit: None }
    }

    pub fn floats(rows: Dim, width: usize) -> Self {
        Self { dtype: DType::F32, shape: vec![rows, Dim::Fixed(width)], limit: None }
    }

    /// Whether it is one index for each of `rows`.
    pub fn is_indices(&self, rows: Dim) -> bool {
        self.dtype == DType::Index && self.shape == [rows]
    }

    /// Elements for each index of the first dimension.
    pub fn width(&self) -> usize {
        self.shape[1..].iter().map(|dim| dim.at(&[])).product()
    }

    /// Bytes that an activation of this type takes when the run-time dimensions are `dims`.
    pub fn bytes(&self, dims: &[usize]) -> usize {
        self.shape[0].at(dims) * self.dtype.row_bytes(self.width())
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(!self.shape.is_empty(), "a shape needs a dimension");
        let mut elements = 1usize;
        for (axis, dim) in self.shape.iter().enumerate() {
            match *dim {
                Dim::Fixed(size) => elements = elements.saturating_mul(size),
                Dim::Run(_) => ensure!(axis == 0, "only the first dimension may vary at run time"),
            }
        }
        ensure!((1..=Self::MAX_ELEMENTS).contains(&elements), "a shape must hold 1 to 2^36 elements");
        ensure!((self.dtype == DType::Index) == self.limit.is_some(), "indices have a limit, and nothing else has");
        let block = self.dtype.block_len();
        let whole = matches!(self.shape.last(), Some(Dim::Fixed(last)) if last % block == 0);
        ensure!(block == 1 || whole, "rows of {} must be whole blocks of {block}", self.dtype);
        Ok(())
    }
}
