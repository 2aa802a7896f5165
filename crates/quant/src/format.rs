//! The table of weight formats. The kernels' copy of it, and their maps for each format, are generated from this one.

use std::{fmt, str::FromStr};

use anyhow::{Error, Result, anyhow};
use serde::{Serialize, Serializer};

use crate::{Coding, Grid, Scheme, Step};

struct Description {
    name: &'static str,
    gguf_id: u32,
    block_len: usize,
    block_bytes: usize,
    scheme: Option<Scheme>,
}

/// What a scheme has unless its row says otherwise.
const PLAIN: Scheme = Scheme {
    step: Step::F16 { halvings: 0 },
    run: 32,
    code_bits: 4,
    zero_point: 0,
    codebook: None,
    coding: Coding::Plain,
    has_odd_scales: false,
    scale_bits: 0,
    scale_zero_point: 0,
    has_minimum: false,
};

const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice the values of E2M1.
const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
const FP4: Scheme = Scheme { codebook: Some(&FP4_LEVELS), zero_point: 16, ..PLAIN };
const BINARY_LEVELS: [i8; 16] = [-1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
const TERNARY: Scheme = Scheme { code_bits: 2, zero_point: 1, ..PLAIN };

/// In eighths: -1, 0 and 1, with an eighth added or, under a sign, taken off.
const IQ1_LEVELS: [i8; 16] = [-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0];
const IQ2_LEVELS: [i8; 16] = [8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43, 0, 0, 0, 0, 0];
const IQ3_XXS_LEVELS: [i8; 16] = [4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62];
const IQ3_S_LEVELS: [i8; 16] = [1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15];

const IQ1_GRID: Grid = Grid { digits: include_str!("grids/iq1.txt"), len: 8, has_signs: false };
const IQ2_XXS_GRID: Grid = Grid { digits: include_str!("grids/iq2_xxs.txt"), len: 8, has_signs: true };
const IQ2_XS_GRID: Grid = Grid { digits: include_str!("grids/iq2_xs.txt"), len: 8, has_signs: true };
const IQ2_S_GRID: Grid = Grid { digits: include_str!("grids/iq2_s.txt"), len: 8, has_signs: true };
const IQ3_XXS_GRID: Grid = Grid { digits: include_str!("grids/iq3_xxs.txt"), len: 4, has_signs: true };
const IQ3_S_GRID: Grid = Grid { digits: include_str!("grids/iq3_s.txt"), len: 4, has_signs: true };

const ON_A_GRID: Scheme = Scheme { step: Step::F16 { halvings: 3 }, scale_bits: 4, has_odd_scales: true, ..PLAIN };
const IQ1: Scheme = Scheme { codebook: Some(&IQ1_LEVELS), zero_point: 9, coding: Coding::Grid(&IQ1_GRID), ..ON_A_GRID };
const IQ2: Scheme = Scheme { codebook: Some(&IQ2_LEVELS), zero_point: 43, ..ON_A_GRID };

/// Makes a variant and its description from each row, so that no list of formats can miss one.
macro_rules! formats {
    ($($variant:ident { $($description:tt)* })*) => {
        /// How a tensor's elements are stored.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Format {
            $($variant),*
        }

        impl Format {
            pub const ALL: [Self; [$(Self::$variant),*].len()] = [$(Self::$variant),*];

            const fn description(self) -> Description {
                match self {
                    $(Self::$variant => Description { $($description)* }),*
                }
            }
        }
    };
}

formats! {
    F32 { name: "f32", gguf_id: 0, block_len: 1, block_bytes: 4, scheme: None }
    F16 { name: "f16", gguf_id: 1, block_len: 1, block_bytes: 2, scheme: None }
    Bf16 { name: "bf16", gguf_id: 30, block_len: 1, block_bytes: 2, scheme: None }
    Q4_0 {
        name: "q4_0", gguf_id: 2, block_len: 32, block_bytes: 18,
        scheme: Some(Scheme { code_bits: 4, zero_point: 8, ..PLAIN }),
    }
    Q4_1 {
        name: "q4_1", gguf_id: 3, block_len: 32, block_bytes: 20,
        scheme: Some(Scheme { code_bits: 4, has_minimum: true, ..PLAIN }),
    }
    Q5_0 {
        name: "q5_0", gguf_id: 6, block_len: 32, block_bytes: 22,
        scheme: Some(Scheme { code_bits: 5, zero_point: 16, ..PLAIN }),
    }
    Q5_1 {
        name: "q5_1", gguf_id: 7, block_len: 32, block_bytes: 24,
        scheme: Some(Scheme { code_bits: 5, has_minimum: true, ..PLAIN }),
    }
    Q8_0 {
        name: "q8_0", gguf_id: 8, block_len: 32, block_bytes: 34,
        scheme: Some(Scheme { code_bits: 8, zero_point: 128, ..PLAIN }),
    }
    Q2K {
        name: "q2_k", gguf_id: 10, block_len: 256, block_bytes: 84,
        scheme: Some(Scheme { run: 16, code_bits: 2, scale_bits: 4, has_minimum: true, ..PLAIN }),
    }
    Q3K {
        name: "q3_k", gguf_id: 11, block_len: 256, block_bytes: 110,
        scheme: Some(Scheme { run: 16, code_bits: 3, zero_point: 4, scale_bits: 6, scale_zero_point: 32, ..PLAIN }),
    }
    Q4K {
        name: "q4_k", gguf_id: 12, block_len: 256, block_bytes: 144,
        scheme: Some(Scheme { code_bits: 4, scale_bits: 6, has_minimum: true, ..PLAIN }),
    }
    Q5K {
        name: "q5_k", gguf_id: 13, block_len: 256, block_bytes: 176,
        scheme: Some(Scheme { code_bits: 5, scale_bits: 6, has_minimum: true, ..PLAIN }),
    }
    Q6K {
        name: "q6_k", gguf_id: 14, block_len: 256, block_bytes: 210,
        scheme: Some(Scheme { run: 16, code_bits: 6, zero_point: 32, scale_bits: 8, scale_zero_point: 128, ..PLAIN }),
    }
    Iq4Nl {
        name: "iq4_nl", gguf_id: 20, block_len: 32, block_bytes: 18,
        scheme: Some(Scheme { code_bits: 4, codebook: Some(&IQ4_LEVELS), ..PLAIN }),
    }
    Iq4Xs {
        name: "iq4_xs", gguf_id: 23, block_len: 256, block_bytes: 136,
        scheme: Some(Scheme { code_bits: 4, codebook: Some(&IQ4_LEVELS), scale_bits: 6, scale_zero_point: 32, ..PLAIN }),
    }
    // From here on they are only read.
    Iq1S { name: "iq1_s", gguf_id: 19, block_len: 256, block_bytes: 50, scheme: Some(IQ1) }
    Iq1M { name: "iq1_m", gguf_id: 29, block_len: 256, block_bytes: 56, scheme: Some(Scheme { run: 16, ..IQ1 }) }
    Iq2Xxs {
        name: "iq2_xxs", gguf_id: 16, block_len: 256, block_bytes: 66,
        scheme: Some(Scheme { coding: Coding::Grid(&IQ2_XXS_GRID), ..IQ2 }),
    }
    Iq2Xs {
        name: "iq2_xs", gguf_id: 17, block_len: 256, block_bytes: 74,
        scheme: Some(Scheme { run: 16, coding: Coding::Grid(&IQ2_XS_GRID), ..IQ2 }),
    }
    Iq2S {
        name: "iq2_s", gguf_id: 22, block_len: 256, block_bytes: 82,
        scheme: Some(Scheme { run: 16, coding: Coding::Grid(&IQ2_S_GRID), ..IQ2 }),
    }
    Iq3Xxs {
        name: "iq3_xxs", gguf_id: 18, block_len: 256, block_bytes: 98,
        scheme: Some(Scheme {
            step: Step::F16 { halvings: 2 }, codebook: Some(&IQ3_XXS_LEVELS), zero_point: 62,
            coding: Coding::Grid(&IQ3_XXS_GRID), ..ON_A_GRID
        }),
    }
    Iq3S {
        name: "iq3_s", gguf_id: 21, block_len: 256, block_bytes: 110,
        scheme: Some(Scheme {
            step: PLAIN.step, codebook: Some(&IQ3_S_LEVELS), zero_point: 15, coding: Coding::Grid(&IQ3_S_GRID), ..ON_A_GRID
        }),
    }
    Tq1_0 {
        name: "tq1_0", gguf_id: 34, block_len: 256, block_bytes: 54,
        scheme: Some(Scheme { coding: Coding::Ternary, ..TERNARY }),
    }
    Tq2_0 { name: "tq2_0", gguf_id: 35, block_len: 256, block_bytes: 66, scheme: Some(TERNARY) }
    Mxfp4 { name: "mxfp4", gguf_id: 39, block_len: 32, block_bytes: 17, scheme: Some(Scheme { step: Step::PowerOfTwo, ..FP4 }) }
    Nvfp4 {
        name: "nvfp4", gguf_id: 40, block_len: 64, block_bytes: 36,
        scheme: Some(Scheme { step: Step::E4M3, run: 16, ..FP4 }),
    }
    Q1_0 {
        name: "q1_0", gguf_id: 41, block_len: 128, block_bytes: 18,
        scheme: Some(Scheme { code_bits: 1, codebook: Some(&BINARY_LEVELS), zero_point: 1, ..PLAIN }),
    }
    Q2_0 { name: "q2_0", gguf_id: 42, block_len: 64, block_bytes: 18, scheme: Some(TERNARY) }
}

impl Format {
    pub const fn name(self) -> &'static str {
        self.description().name
    }

    pub const fn gguf_id(self) -> u32 {
        self.description().gguf_id
    }

    /// Elements in one block.
    pub const fn block_len(self) -> usize {
        self.description().block_len
    }

    /// How many activations share a step in a product with such weights; 1 if they stay floats.
    pub const fn activation_block_len(self) -> usize {
        match self.block_len() {
            32..256 => 32,
            other => other,
        }
    }

    /// Elements that share a float step.
    pub const fn step_len(self) -> usize {
        match self.scheme() {
            Some(Scheme { step: Step::E4M3, run, .. }) => run,
            _ => self.block_len(),
        }
    }

    /// Whether [`crate::quantize`] writes it. The others are only read.
    pub fn can_be_written(self) -> bool {
        self <= Self::Iq4Xs
    }

    pub const fn block_bytes(self) -> usize {
        self.description().block_bytes
    }

    /// Bytes that `elements` take; they must be whole blocks.
    pub const fn bytes(self, elements: usize) -> usize {
        elements / self.block_len() * self.block_bytes()
    }

    /// `None` for the float formats.
    pub const fn scheme(self) -> Option<Scheme> {
        self.description().scheme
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
