//! FP8 in safetensors: a tensor X holds E4M3 numbers, and `X_scale_inv` a factor for each of its blocks, or one for all.
//! It is read as BF16, which is what transformers makes of it on a CPU.

use std::{collections::BTreeMap, ops::Range};

use anyhow::Result;
use kerncast_quant::{Format, dequantize, quantize};
use serde_json::{Map, Value};

use crate::{Tensor, weight_file::WeightFile};

const FORMAT: Format = Format::Bf16;

#[derive(Debug)]
pub(crate) struct Scales {
    tensor: Tensor,
    format: Format,
    /// The rows and columns of a matrix of X, and those that share a factor.
    matrix: [usize; 2],
    block: [usize; 2],
}

impl Scales {
    /// None, unless `scales` has the shape that blocks of the stated size give it.
    fn of(codes: &Tensor, scales: &Tensor, stated: Option<[usize; 2]>) -> Option<Self> {
        let (stack, &matrix) = codes.shape.split_last_chunk::<2>()?;
        let block = stated.unwrap_or(matrix);
        if codes.dtype != "F8_E4M3" || block.contains(&0) {
            return None;
        }
        let grid = [matrix[0].div_ceil(block[0]), matrix[1].div_ceil(block[1])];
        let significant = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&size| size != 1));
        let fits = significant(&scales.shape) == significant(&[stack, &grid].concat());
        fits.then_some(Self { tensor: scales.clone(), format: scales.format?, matrix, block })
    }

    /// Which factor an element has.
    fn index(&self, element: usize) -> usize {
        let [rows, columns] = self.matrix;
        let row = element / columns;
        let block_row = row / rows * rows.div_ceil(self.block[0]) + row % rows / self.block[0];
        block_row * columns.div_ceil(self.block[1]) + element % columns / self.block[1]
    }

    /// Some bytes of `codes`, as [`join`] presents it.
    pub fn read(&self, files: &[WeightFile], codes: &Tensor, bytes: Range<usize>) -> Result<Vec<u8>> {
        let width = FORMAT.block_bytes();
        let elements = bytes.start / width..bytes.end.div_ceil(width);
        let stored = files[codes.file].read(codes.offset + elements.start as u64, elements.len())?;
        let factors = files[self.tensor.file].read(self.tensor.offset, self.tensor.bytes as usize)?;
        let factors = dequantize(self.format, &factors);
        let values: Vec<f32> = elements.zip(stored).map(|(at, code)| e4m3(code) * factors[self.index(at)]).collect();
        Ok(quantize(FORMAT, &values)?[bytes.start % width..][..bytes.len()].to_vec())
    }
}

/// A sign, four bits of exponent and three of fraction. It has no infinity.
fn e4m3(code: u8) -> f32 {
    let fraction = u32::from(code & 7);
    let magnitude = match u32::from(code >> 3 & 15) {
        0 => fraction as f32 / 512.0,
        15 if fraction == 7 => f32::NAN,
        exponent => ((8 + fraction) << exponent) as f32 / 1024.0,
    };
    if code & 0x80 == 0 { magnitude } else { -magnitude }
}

/// Puts one tensor in the place of each such pair, and gives the scales of each. Activations are not rounded to FP8, so
/// their own scales go too.
pub(crate) fn join(tensors: &mut BTreeMap<String, Tensor>, settings: &Map<String, Value>) -> BTreeMap<String, Scales> {
    let mut all = BTreeMap::new();
    let Some(stated) = settings.get("quantization_config").filter(|stated| stated["quant_method"] == "fp8") else {
        return all;
    };
    let block = serde_json::from_value(stated["weight_block_size"].clone()).ok();
    for (name, codes) in tensors.iter() {
        let scales = tensors.get(&format!("{name}_scale_inv")).and_then(|scales| Scales::of(codes, scales, block));
        all.extend(scales.map(|scales| (name.clone(), scales)));
    }
    for name in all.keys() {
        tensors.remove(&format!("{name}_scale_inv"));
        tensors.remove(&format!("{}activation_scale", name.trim_end_matches("weight")));
        tensors.entry(name.clone()).and_modify(|codes| {
            codes.format = Some(FORMAT);
            codes.bytes *= FORMAT.block_bytes() as u64;
        });
    }
    all
}
