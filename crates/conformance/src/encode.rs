//! The interpreter's values as compiled code holds them.

use bytemuck::cast_slice;
use kerncast_ir::{DType, Type};
use kerncast_ops::Data;
use kerncast_quant::Format;

/// What memory holds where nothing was written: NaN, as FP32 and as FP16.
pub const POISON: u8 = 0xff;
const LEN: usize = DType::RECORD_LEN;

pub fn encode(data: &Data, ty: &Type) -> Vec<u8> {
    match data {
        Data::Floats(floats) => cast_slice(floats).to_vec(),
        Data::Indices(indices) => cast_slice(indices).to_vec(),
        Data::Codes { block, codes, steps } => records(ty, *block, codes, steps),
        Data::Stored(_, bytes) => bytes.clone(),
        Data::State => Vec::new(),
    }
}

/// The inverse of [`encode`], for the result of an operation.
pub fn decode(bytes: &[u8], ty: &Type) -> Data {
    let (block, width) = (ty.dtype.block_len(), ty.width());
    if ty.dtype == DType::Index {
        return Data::Indices(floats(bytes).map(f32::to_bits).collect());
    } else if ty.dtype == DType::F16 {
        return Data::Stored(Format::F16, bytes.to_vec());
    } else if block == 1 {
        return Data::Floats(floats(bytes).collect());
    }
    let records: Vec<&[u8]> = bytes.chunks(ty.dtype.row_bytes(LEN)).collect();
    let (rows, mut codes, mut steps) = (records.len() / width.div_ceil(LEN), Vec::new(), Vec::new());
    for row in 0..rows {
        for (record, start) in records[row..].iter().step_by(rows).zip((0..width).step_by(LEN)) {
            let count = LEN.min(width - start);
            codes.extend(cast_slice::<u8, i8>(&record[..count]));
            steps.extend(floats(&record[steps_offset(ty.dtype)..][..count / block * 4]));
        }
    }
    Data::Codes { block, codes, steps }
}

fn floats(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes)
}

fn steps_offset(dtype: DType) -> usize {
    if dtype == DType::Q8x32 { 256 } else { 320 }
}

/// `q8_records.v1`, as `kernels/layout/activations.h` declares it.
fn records(ty: &Type, block: usize, codes: &[i8], steps: &[f32]) -> Vec<u8> {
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
            put(steps_offset(ty.dtype), steps);
            if ty.dtype == DType::Q8x32 {
                put(288, &negated(32));
            } else {
                put(256, &short(16));
                put(288, &short(32));
                put(304, &sums(32).flat_map(|sum| (-8 * sum).to_le_bytes()).collect::<Vec<u8>>());
            }
            out.extend(record);
        }
    }
    out
}
