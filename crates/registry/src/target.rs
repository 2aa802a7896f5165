//! The instruction sets that kernels are built for.

use std::{fmt, str::FromStr};

use anyhow::{Error, Result, anyhow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Scalar,
    Avx2,
    AvxVnni,
    Avx512,
    Amx,
    Neon,
    I8mm,
}

impl Target {
    /// Of the targets that one CPU runs, the last is the fastest.
    pub const ALL: [Self; 7] =
        [Self::Scalar, Self::Avx2, Self::AvxVnni, Self::Avx512, Self::Amx, Self::Neon, Self::I8mm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Scalar => "scalar",
            Self::Avx2 => "avx2",
            Self::AvxVnni => "avx_vnni",
            Self::Avx512 => "avx512",
            Self::Amx => "amx",
            Self::Neon => "neon",
            Self::I8mm => "i8mm",
        }
    }

    /// The target whose vectors it has, and whose providers serve it too. Most are their own.
    pub fn base(self) -> Self {
        match self {
            Self::Amx => Self::Avx512,
            Self::I8mm => Self::Neon,
            other => other,
        }
    }

    /// Whether it is used only on request. Asking for it admits the candidates that need it.
    pub fn is_candidate(self) -> bool {
        self == Self::Amx
    }

    /// What it needs of the CPU, under the names that GCC, Clang and Rust share.
    pub fn features(self) -> &'static [&'static str] {
        const AMX: [&str; 10] = [
            "avx2",
            "fma",
            "f16c",
            "avx512f",
            "avx512bw",
            "avx512dq",
            "avx512vl",
            "avx512vnni",
            "amx-tile",
            "amx-int8",
        ];
        match self {
            Self::Scalar => &[],
            Self::Avx2 => &["avx2", "fma", "f16c"],
            Self::AvxVnni => &["avx2", "fma", "f16c", "avxvnni"],
            Self::Avx512 => &["avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"],
            Self::Amx => &AMX,
            Self::Neon => &["neon", "dotprod"],
            Self::I8mm => &["neon", "dotprod", "i8mm"],
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|target| target.name() == name);
        known
            .ok_or_else(|| anyhow!("unknown target {name:?}; the targets are {}", Self::ALL.map(Self::name).join(", ")))
    }
}
