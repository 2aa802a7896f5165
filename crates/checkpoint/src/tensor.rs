//! Where a tensor lies, and the checks that both containers make on it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use kerncast_quant::Format;
use serde::Serialize;

use crate::{diagnose, limits::MAX_DIMENSIONS, weight_file::WeightFile};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Tensor {
    /// As the container spells it: `BF16`, `Q4_K`, `IQ2_XXS`.
    pub dtype: String,
    /// `None` for a dtype that kerncast does not compute with; a circuit may ignore such a tensor.
    pub format: Option<Format>,
    /// Outermost dimension first, as in PyTorch.
    pub shape: Vec<usize>,
    /// An index into [`crate::Checkpoint::files`].
    pub file: usize,
    /// From the start of that file.
    pub offset: u64,
    pub bytes: u64,
}

/// The weight files of a checkpoint and the tensors in them.
#[derive(Default)]
pub(crate) struct Weights {
    pub files: Vec<WeightFile>,
    pub tensors: BTreeMap<String, Tensor>,
}

impl Weights {
    /// Adds a file, if its tensors are new, lie inside it and keep apart.
    pub fn add(&mut self, file: WeightFile, tensors: Vec<(String, Tensor)>) -> Result<()> {
        check_extents(&tensors, file.length).with_context(|| file.name())?;
        for (name, tensor) in tensors {
            if let Some(earlier) = self.tensors.get(&name) {
                match self.files.get(earlier.file) {
                    Some(other) => bail!("{}: duplicate tensor {name:?}: it is also in {}", file.name(), other.name()),
                    None => bail!("{}: duplicate tensor {name:?}", file.name()),
                }
            }
            self.tensors.insert(name, Tensor { file: self.files.len(), ..tensor });
        }
        self.files.push(file);
        Ok(())
    }
}

fn check_extents(tensors: &[(String, Tensor)], length: u64) -> Result<()> {
    let mut ordered: Vec<_> = tensors.iter().filter(|(_, tensor)| tensor.bytes > 0).collect();
    ordered.sort_by_key(|(_, tensor)| tensor.offset);
    let (mut previous, mut end) = ("", 0);
    for (name, tensor) in ordered {
        ensure!(tensor.offset >= end, "tensors {previous:?} and {name:?} overlap");
        end = tensor.offset.checked_add(tensor.bytes).with_context(|| format!("the end of {name:?} overflows"))?;
        previous = name;
    }
    ensure!(end <= length, diagnose::truncated(length, end, "its tensor data"));
    Ok(())
}

/// The number of elements in `shape`.
pub(crate) fn element_count(shape: &[usize]) -> Result<u64> {
    ensure!(shape.len() <= MAX_DIMENSIONS, "it has {} dimensions; the limit is {MAX_DIMENSIONS}", shape.len());
    // Zeros are left out, so that callers can multiply any of the dimensions in any order.
    let product = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
    let product = product.with_context(|| format!("the size of shape {shape:?} overflows"))?;
    Ok(if shape.contains(&0) { 0 } else { product as u64 })
}
