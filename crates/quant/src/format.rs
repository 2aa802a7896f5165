//! The table of weight formats.

use std::{fmt, str::FromStr};

use anyhow::{Error, Result, anyhow};
use serde::{Serialize, Serializer};

/// How a tensor's elements are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Format {
    F32,
    F16,
    Bf16,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Iq4Nl,
    Iq4Xs,
}

/// The structure that all quantized formats share. See [`crate::Block`] for the formula.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheme {
    /// Elements that share one integer scale and minimum.
    pub run: usize,
    /// Bits in one element's code.
    pub code_bits: usize,
    /// The code that stands for zero, where levels are evenly spaced.
    pub zero_code: u8,
    /// The level of each code, where they are not.
    pub codebook: Option<&'static [i8; 16]>,
    /// Bits in a run's integer scale; 0 when the block is a single run.
    pub scale_bits: usize,
    /// The stored scale that stands for zero.
    pub zero_scale: u8,
    pub has_minimum: bool,
}

const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

impl Scheme {
    /// The integer that `code` stands for.
    pub fn level(&self, code: u8) -> i32 {
        match self.codebook {
            Some(levels) => levels[usize::from(code)].into(),
            None => i32::from(code) - i32::from(self.zero_code),
        }
    }
}

impl Format {
    pub const ALL: [Format; 15] = {
        use Format::*;
        [F32, F16, Bf16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K, Iq4Nl, Iq4Xs]
    };

    /// Name, GGUF type id, elements in a block, bytes in a block.
    const fn facts(self) -> (&'static str, u32, usize, usize) {
        match self {
            Self::F32 => ("f32", 0, 1, 4),
            Self::F16 => ("f16", 1, 1, 2),
            Self::Bf16 => ("bf16", 30, 1, 2),
            Self::Q4_0 => ("q4_0", 2, 32, 18),
            Self::Q4_1 => ("q4_1", 3, 32, 20),
            Self::Q5_0 => ("q5_0", 6, 32, 22),
            Self::Q5_1 => ("q5_1", 7, 32, 24),
            Self::Q8_0 => ("q8_0", 8, 32, 34),
            Self::Q2K => ("q2_k", 10, 256, 84),
            Self::Q3K => ("q3_k", 11, 256, 110),
            Self::Q4K => ("q4_k", 12, 256, 144),
            Self::Q5K => ("q5_k", 13, 256, 176),
            Self::Q6K => ("q6_k", 14, 256, 210),
            Self::Iq4Nl => ("iq4_nl", 20, 32, 18),
            Self::Iq4Xs => ("iq4_xs", 23, 256, 136),
        }
    }

    pub const fn name(self) -> &'static str {
        self.facts().0
    }

    pub const fn gguf_id(self) -> u32 {
        self.facts().1
    }

    /// Elements in one block.
    pub const fn block_len(self) -> usize {
        self.facts().2
    }

    pub const fn block_bytes(self) -> usize {
        self.facts().3
    }

    /// Bytes that `elements` take; they must be whole blocks.
    pub const fn bytes(self, elements: usize) -> usize {
        elements / self.block_len() * self.block_bytes()
    }

    /// `None` for the float formats.
    pub const fn scheme(self) -> Option<Scheme> {
        let (run, code_bits, zero_code, scale_bits, zero_scale, has_minimum) = match self {
            Self::F32 | Self::F16 | Self::Bf16 => return None,
            Self::Q4_0 => (32, 4, 8, 0, 0, false),
            Self::Q4_1 => (32, 4, 0, 0, 0, true),
            Self::Q5_0 => (32, 5, 16, 0, 0, false),
            Self::Q5_1 => (32, 5, 0, 0, 0, true),
            Self::Q8_0 => (32, 8, 128, 0, 0, false),
            Self::Q2K => (16, 2, 0, 4, 0, true),
            Self::Q3K => (16, 3, 4, 6, 32, false),
            Self::Q4K => (32, 4, 0, 6, 0, true),
            Self::Q5K => (32, 5, 0, 6, 0, true),
            Self::Q6K => (16, 6, 32, 8, 128, false),
            Self::Iq4Nl => (32, 4, 0, 0, 0, false),
            Self::Iq4Xs => (32, 4, 0, 6, 32, false),
        };
        let codebook = if matches!(self, Self::Iq4Nl | Self::Iq4Xs) { Some(&IQ4_LEVELS) } else { None };
        Some(Scheme { run, code_bits, zero_code, codebook, scale_bits, zero_scale, has_minimum })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|format| format.name() == name).ok_or_else(|| {
            anyhow!("unknown weight format {name:?}; the formats are {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}

impl Serialize for Format {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
