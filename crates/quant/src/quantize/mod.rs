//! One quantizer for every format: a least-squares search for each run's grid, then for the best one to store.
//!
//! It uses only exactly rounded `f32` operations in a fixed order, so every CPU writes the same bytes.

mod lanes;
mod levels;
mod search;
mod snap;
mod tile;

use anyhow::{Result, anyhow, bail, ensure};
use half::{bf16, f16};

use self::{
    lanes::LANES,
    levels::{Codebook, Even, Levels},
    search::search,
    tile::{Grid, Tile},
};
use crate::{Block, Format, Scheme};

/// The values handled at once: one block of the long formats, or eight of the short ones.
const SPAN: usize = 256;

/// Encodes whole blocks. Blocks do not affect one another, so a tensor can be cut between any two and done in pieces.
pub fn quantize(format: Format, values: &[f32]) -> Result<Vec<u8>> {
    let (count, block_len) = (values.len(), format.block_len());
    ensure!(count.is_multiple_of(block_len), "{count} values are not whole {format} blocks of {block_len}");
    ensure!(format.can_be_written(), "{format} is only read; choose another format with --quant");
    if let Some(value) = values.iter().find(|value| !value.is_finite()) {
        bail!("{value} cannot be stored as {format}: weights must be finite");
    }
    let Some(scheme) = format.scheme() else { return to_floats(format, values) };
    match scheme.codebook {
        Some(levels) => to_blocks(format, &scheme, &Codebook::new(levels), values),
        None => to_blocks(format, &scheme, &Even::new(&scheme), values),
    }
}

fn to_floats(format: Format, values: &[f32]) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(format.bytes(values.len()));
    for &value in values {
        let fits = match format {
            Format::F16 => Some(f16::from_f32(value)).filter(|half| half.is_finite()).map(f16::to_le_bytes),
            Format::Bf16 => Some(bf16::from_f32(value)).filter(|half| half.is_finite()).map(bf16::to_le_bytes),
            _ => return Ok(values.iter().flat_map(|value| value.to_le_bytes()).collect()),
        };
        out.extend(fits.ok_or_else(|| anyhow!("{value:e} overflows {format}"))?);
    }
    Ok(out)
}

fn to_blocks(format: Format, scheme: &Scheme, levels: &impl Levels, values: &[f32]) -> Result<Vec<u8>> {
    let mut out = vec![0; format.bytes(values.len())];
    let mut tiles: Vec<Tile> = (0..SPAN / (LANES * scheme.run)).map(|_| Tile::default()).collect();
    let mut ideals = vec![Grid::default(); tiles.len()];
    for (span, out) in values.chunks(SPAN).zip(out.chunks_mut(format.bytes(SPAN))) {
        for ((tile, ideal), values) in tiles.iter_mut().zip(&mut ideals).zip(span.chunks(LANES * scheme.run)) {
            tile.load(values, scheme.run, scheme.has_minimum);
            *ideal = search(tile, scheme, levels);
        }
        let written = match scheme.scale_bits {
            0 => write_short_blocks(format, &tiles[0], levels, ideals[0], out),
            _ => snap::to_multiples(&tiles, &ideals, scheme, levels).map(|block| block.write(format, out)),
        };
        written.map_err(|cause| {
            let largest = span.iter().fold(0.0, |largest, value| value.abs().max(largest));
            anyhow!("values as large as {largest:e} cannot be stored as {format}: {cause}")
        })?;
    }
    Ok(out)
}

fn write_short_blocks(format: Format, tile: &Tile, levels: &impl Levels, ideal: Grid, out: &mut [u8]) -> Result<()> {
    let halves = snap::to_halves(tile, levels, ideal)?;
    let mut codes = [0; SPAN];
    tile.codes(levels, snap::grid_of(&halves), &mut codes);
    let mut block = Block::default();
    let runs = halves.into_iter().zip(codes.chunks_exact(format.block_len()));
    for (([step, floor], codes), out) in runs.zip(out.chunks_exact_mut(format.block_bytes())) {
        (block.step, block.floor) = (step, floor);
        block.codes[..codes.len()].copy_from_slice(codes);
        block.write(format, out);
    }
    Ok(())
}
