//! Seeded operands. Some rows take extreme values, which is where saturation and rounding go wrong.

use half::{bf16, f16};
use kerncast_ir::{DType, Type};
use kerncast_ops::Data;
use kerncast_quant::{Block, Format};
use rand::{RngExt, rngs::StdRng};

fn row(random: &mut StdRng, width: usize) -> Vec<f32> {
    let (kind, scale) = (random.random_range(0..12), [0.01, 1.0, 1.0, 40.0][random.random_range(0..4)]);
    let value = |at: usize| match kind {
        0 => -scale,
        1 if at % 512 < 256 => 0.0,
        2 if at.is_multiple_of(32) => 127.0,
        2 => random.random_range(-200..200) as f32 / 2.0,
        3 => random.random_range(-1e-5..1e-5),
        4 => random.random_range(-1e-39..1e-39),
        _ => random.random_range(-scale..scale),
    };
    (0..width).map(value).collect()
}

pub fn floats(random: &mut StdRng, rows: usize, width: usize) -> Vec<f32> {
    (0..rows).flat_map(|_| row(random, width)).collect()
}

pub fn activation(random: &mut StdRng, ty: &Type, dims: &[usize]) -> Data {
    let (rows, width) = (ty.shape[0].at(dims), ty.width());
    match (ty.dtype, ty.limit) {
        (_, Some(limit)) => {
            let last = limit.at(dims) as u32 - 1;
            Data::Indices(
                (0..rows * width).map(|at| if at == 0 { last } else { random.random_range(0..=last) }).collect(),
            )
        }
        (DType::Q8x32 | DType::Q8x256, _) => {
            let (block, mut codes) = (ty.dtype.block_len(), Vec::new());
            for _ in 0..rows {
                let fixed = [127, -127].get(random.random_range(0..8)).copied();
                codes.extend((0..width).map(|_| fixed.unwrap_or_else(|| random.random_range(-127..=127i8))));
            }
            let steps = (0..codes.len() / block).map(|_| random.random_range(0.001..0.02)).collect();
            Data::Codes { block, codes, steps }
        }
        (DType::F16, _) => Data::Stored(Format::F16, weight(random, Format::F16, rows, width)),
        _ => Data::Floats(floats(random, rows, width)),
    }
}

pub fn weight(random: &mut StdRng, format: Format, rows: usize, width: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for index in 0..rows {
        let plain = |random: &mut StdRng| match rows {
            1 => (0..width).map(|_| random.random_range(-2.0..2.0)).collect(),
            _ => row(random, width),
        };
        match format {
            Format::F32 => bytes.extend(plain(random).into_iter().flat_map(f32::to_le_bytes)),
            Format::F16 => bytes.extend(plain(random).into_iter().flat_map(|value| f16::from_f32(value).to_le_bytes())),
            Format::Bf16 => {
                bytes.extend(plain(random).into_iter().flat_map(|value| bf16::from_f32(value).to_le_bytes()))
            }
            _ => (0..width / format.block_len()).for_each(|_| bytes.extend(block(random, format, index))),
        }
    }
    bytes
}

fn block(random: &mut StdRng, format: Format, row: usize) -> Vec<u8> {
    let fixed = [None, Some(0xff), Some(0x00), Some(0x80), Some(0x7f)].get(row % 11).copied().flatten();
    let mut bytes: Vec<u8> = (0..format.block_bytes()).map(|_| fixed.unwrap_or_else(|| random.random())).collect();
    let scheme = format.scheme().expect("the format has blocks");
    let floats = |bytes: &[u8]| {
        let block = Block::read(format, bytes);
        let steps = (0..format.block_len() / scheme.run).map(|run| block.step_of(&scheme, run));
        Vec::from_iter(steps.chain([block.floor.to_f32()]).map(f32::abs))
    };
    // The bytes that hold steps and floors are drawn until those are of a sensible size.
    let zeros = vec![0; bytes.len()];
    let holds_float = |at: &usize| floats(&[&zeros[..*at], &[0x31], &zeros[at + 1..]].concat()) != floats(&zeros);
    let places: Vec<usize> =
        (0..bytes.len()).filter(|at| *at < 4 || at + 8 >= bytes.len()).filter(holds_float).collect();
    loop {
        places.iter().for_each(|&at| bytes[at] = random.random());
        if floats(&bytes).iter().all(|&float| float == 0.0 || (1e-8..0.5).contains(&float)) {
            return bytes;
        }
    }
}
