//! MXFP4 in safetensors: the codes of a tensor X are in `X_blocks`, two neighbours to a byte, and its steps in `X_scales`.

use std::collections::BTreeMap;

use kerncast_quant::Format;

use crate::Tensor;

const FORMAT: Format = Format::Mxfp4;
pub(crate) const CODE_BYTES: usize = FORMAT.block_len() / 2;

/// Puts one tensor in the place of each such pair, with the offset of the codes. Gives the steps of each.
pub(crate) fn join(tensors: &mut BTreeMap<String, Tensor>) -> BTreeMap<String, Tensor> {
    let names: Vec<String> = tensors.keys().filter_map(|name| name.strip_suffix("_blocks")).map(String::from).collect();
    let mut all_steps = BTreeMap::new();
    for name in names {
        let [codes_name, steps_name] = ["blocks", "scales"].map(|part| format!("{name}_{part}"));
        let (codes, Some(steps)) = (tensors[&codes_name].clone(), tensors.get(&steps_name).cloned()) else { continue };
        let Some((blocks, outer)) = steps.shape.split_last() else { continue };
        let is_pair =
            [&codes.dtype, &steps.dtype] == ["U8"; 2] && codes.shape == [&steps.shape[..], &[CODE_BYTES]].concat();
        if is_pair && !tensors.contains_key(&name) {
            let shape = [outer, &[blocks * FORMAT.block_len()]].concat();
            let bytes = codes.bytes + steps.bytes;
            tensors.retain(|own, _| *own != codes_name && *own != steps_name);
            tensors.insert(name.clone(), Tensor { dtype: "MXFP4".into(), format: Some(FORMAT), shape, bytes, ..codes });
            all_steps.insert(name, steps);
        }
    }
    all_steps
}

/// The blocks as GGUF has them.
pub(crate) fn blocks(codes: &[u8], steps: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(codes.len() + steps.len());
    for (codes, step) in codes.as_chunks::<CODE_BYTES>().0.iter().zip(steps) {
        let (first, second) = codes.split_at(CODE_BYTES / 2);
        bytes.push(*step);
        bytes.extend(
            first.iter().zip(second).flat_map(|(first, second)| [first & 15 | second << 4, first >> 4 | second & 0xf0]),
        );
    }
    bytes
}
