//! The interpreter's values as compiled code holds them.

use bytemuck::cast_slice;
use kerncast_ir::{DType, Type};
use kerncast_ops::Data;

/// What memory holds where nothing was written: NaN, as FP32 and as FP16.
pub const POISON: u8 = 0xff;

pub fn encode(data: &Data, ty: &Type) -> Vec<u8> {
    match data {
        Data::Floats(floats) => cast_slice(floats).to_vec(),
        Data::Indices(indices) => cast_slice(indices).to_vec(),
        Data::Codes { block, codes, steps } => records(ty, *block, codes, steps),
        Data::Stored(_, bytes) => bytes.clone(),
        Data::State => Vec::new(),
    }
}

/// `q8_records.v1`, as `kernels/layout/activations.h` declares it.
fn records(ty: &Type, block: usize, codes: &[i8], steps: &[f32]) -> Vec<u8> {
    const LEN: usize = DType::RECORD_LEN;
    let width = ty.width();
    let mut out = Vec::new();
    for start in (0..width).step_by(LEN) {
        for (codes, steps) in codes.chunks(width).zip(steps.chunks(width / block)) {
            let end = width.min(start + LEN);
            let (codes, steps) = (&codes[start..end], cast_slice(&steps[start / block..end / block]));
            let sums = |run: usize| codes.chunks(run).map(|run| run.iter().copied().map(i16::from).sum::<i16>());
            let short = |run: usize| sums(run).flat_map(i16::to_le_bytes).collect::<Vec<u8>>();
            let negated = |run: usize| sums(run).flat_map(|sum| (-i32::from(sum)).to_le_bytes()).collect::<Vec<u8>>();
            let mut record = vec![POISON; ty.dtype.row_bytes(LEN)];
            let mut put = |at: usize, field: &[u8]| record[at..][..field.len()].copy_from_slice(field);
            put(0, cast_slice(codes));
            if ty.dtype == DType::Q8x32 {
                put(256, steps);
                put(288, &negated(32));
            } else {
                put(256, &short(16));
                put(288, &short(32));
                put(304, steps);
                put(320, &negated(16));
            }
            out.extend(record);
        }
    }
    out
}
