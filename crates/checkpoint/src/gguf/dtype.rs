//! GGUF's tensor types, including those that kerncast can only name and step over.

use anyhow::{Context, Result, bail, ensure};
use kerncast_quant::Format;

use crate::tensor::element_count;

pub(super) struct Dtype {
    pub name: String,
    pub format: Option<Format>,
    block_len: usize,
    block_bytes: usize,
}

impl Dtype {
    pub fn of(format: Format) -> Self {
        let name = format.name().to_ascii_uppercase();
        Self { name, format: Some(format), block_len: format.block_len(), block_bytes: format.block_bytes() }
    }

    pub fn from_id(id: u32) -> Result<Self> {
        if let Some(format) = Format::ALL.into_iter().find(|format| format.gguf_id() == id) {
            return Ok(Self::of(format));
        }
        let (name, block_len, block_bytes) = match id {
            9 => ("Q8_1", 32, 36),
            15 => ("Q8_K", 256, 292),
            24 => ("I8", 1, 1),
            25 => ("I16", 1, 2),
            26 => ("I32", 1, 4),
            27 => ("I64", 1, 8),
            28 => ("F64", 1, 8),
            31 => ("Q4_0_4_4", 32, 18),
            32 => ("Q4_0_4_8", 32, 18),
            33 => ("Q4_0_8_8", 32, 18),
            43 => ("F8_E4M3", 1, 1),
            _ => bail!("its type, number {id}, is unknown"),
        };
        Ok(Self { name: name.to_owned(), format: None, block_len, block_bytes })
    }

    /// The size of a tensor of this type.
    pub fn bytes(&self, shape: &[usize]) -> Result<u64> {
        let Self { name, block_len, block_bytes, .. } = self;
        let row = shape.last().copied().unwrap_or(1);
        ensure!(row.is_multiple_of(*block_len), "its rows of {row} are not whole {name} blocks of {block_len}");
        let blocks = element_count(shape)? / *block_len as u64;
        blocks.checked_mul(*block_bytes as u64).with_context(|| format!("the size of shape {shape:?} overflows"))
    }
}
