//! Rearranges weights for the kernels, changing no value. `kernels/layout/weights.h` reads these layouts.

use kerncast_ir::Layout;
use kerncast_quant::{Block, Coding, Format, Grid, Scheme, Step};

const COLUMNS: usize = 16;
const FLOAT_COLUMNS: usize = 64;
const LINE: usize = 64;
const CHUNK: usize = 256;
const SLAB: usize = 32;

/// How the rows of one weight become panels. A weight's rows are a product's output columns.
#[derive(Clone, Copy)]
pub struct Packing {
    pub layout: Layout,
    pub format: Format,
    pub depth: usize,
}

impl Packing {
    pub fn panel_rows(self) -> usize {
        match self.layout {
            Layout::QuantizedPanels | Layout::QuantizedPairs => COLUMNS,
            Layout::FloatPanels => FLOAT_COLUMNS,
            _ => 1,
        }
    }

    /// Of this many packed rows.
    pub fn bytes(self, rows: usize) -> usize {
        rows.div_ceil(self.panel_rows()) * self.panel_bytes()
    }

    fn panel_bytes(self) -> usize {
        match self.chunks() {
            Some(chunks) => self.depth / CHUNK * chunks.bytes(CHUNK) + chunks.bytes(self.depth % CHUNK),
            None => self.panel_rows() * self.format.bytes(self.depth),
        }
    }

    fn chunks(self) -> Option<Chunks> {
        let scheme = self.format.scheme().filter(|_| self.layout.is_quantized_weights())?;
        Some(Chunks { format: self.format, scheme, in_pairs: self.layout == Layout::QuantizedPairs })
    }

    /// Packs whole rows; the last panel is padded with zeros.
    pub fn pack(self, rows: &[u8]) -> Vec<u8> {
        let row_bytes = self.format.bytes(self.depth);
        let panels = rows.chunks(self.panel_rows() * row_bytes);
        let mut packed = vec![0; panels.len() * self.panel_bytes()];
        for (rows, panel) in panels.zip(packed.chunks_mut(self.panel_bytes())) {
            match (self.chunks(), self.layout, self.format.block_bytes()) {
                (Some(chunks), ..) => chunks.pack_panel(rows, row_bytes, panel),
                (None, Layout::FloatPanels, 2) => transpose::<2>(rows, row_bytes, panel),
                (None, Layout::FloatPanels, _) => transpose::<4>(rows, row_bytes, panel),
                _ => panel.copy_from_slice(rows),
            }
        }
        packed
    }
}

fn transpose<const BYTES: usize>(rows: &[u8], row_bytes: usize, panel: &mut [u8]) {
    let panel = panel.as_chunks_mut::<BYTES>().0;
    for (column, row) in rows.chunks(row_bytes).enumerate() {
        for (across, element) in panel.chunks_exact_mut(FLOAT_COLUMNS).zip(row.as_chunks::<BYTES>().0) {
            across[column] = *element;
        }
    }
}

#[derive(Clone, Copy)]
struct Chunks {
    format: Format,
    scheme: Scheme,
    in_pairs: bool,
}

impl Chunks {
    /// Of one FP16 step for each column, and any floor.
    fn halves_bytes(self) -> usize {
        2 * COLUMNS * (1 + usize::from(self.scheme.has_minimum))
    }

    fn runs(self) -> usize {
        CHUNK / self.scheme.run
    }

    fn scales_offset(self, depth: usize) -> usize {
        let steps = depth / self.format.step_len();
        match self.scheme.step {
            Step::F16 { .. } => (steps * self.halves_bytes()).next_multiple_of(LINE),
            Step::PowerOfTwo | Step::E4M3 => steps.div_ceil(4) * LINE,
        }
    }

    fn codes_offset(self, depth: usize) -> usize {
        let factors = self.runs() * (1 + usize::from(self.scheme.has_minimum));
        self.scales_offset(depth) + planes_bytes(factors, self.scheme.scale_bits)
    }

    fn bytes(self, depth: usize) -> usize {
        let codes = match self.scheme.coding {
            _ if depth == 0 => return 0,
            Coding::Plain => depth / SLAB * planes_bytes(SLAB, self.scheme.code_bits),
            Coding::Ternary => planes_bytes(CHUNK / 4, 5) + planes_bytes(CHUNK / 4, 2),
            Coding::Grid(grid) => {
                planes_bytes(CHUNK / grid.len, grid.index_bits()) + plane_bytes(CHUNK, grid.has_signs.into())
            }
        };
        self.codes_offset(depth) + codes
    }

    fn pack_panel(self, rows: &[u8], row_bytes: usize, panel: &mut [u8]) {
        for (column, row) in rows.chunks(row_bytes).enumerate() {
            for (blocks, chunk) in row.chunks(self.format.bytes(CHUNK)).zip(panel.chunks_mut(self.bytes(CHUNK))) {
                self.pack_chunk(blocks, column, chunk);
            }
        }
    }

    fn pack_chunk(self, blocks: &[u8], column: usize, chunk: &mut [u8]) {
        let Self { format, scheme, in_pairs } = self;
        let depth = blocks.len() / format.block_bytes() * format.block_len();
        let (header, codes) = chunk.split_at_mut(self.codes_offset(depth));
        for (index, bytes) in blocks.chunks(format.block_bytes()).enumerate() {
            let block = Block::read(format, bytes);
            self.pack_steps(&block, index, column, header);
            if scheme.scale_bits > 0 {
                let minimums = &block.minimums[..if scheme.has_minimum { self.runs() } else { 0 }];
                let factors = [&block.scales[..self.runs()], minimums].concat();
                write_planes(&mut header[self.scales_offset(depth)..], column, &factors, scheme.scale_bits);
            }
            match scheme.coding {
                Coding::Plain => {
                    let slabs =
                        codes.chunks_mut(planes_bytes(SLAB, scheme.code_bits)).skip(index * format.block_len() / SLAB);
                    for (codes, slab) in block.codes[..format.block_len()].chunks(SLAB).zip(slabs) {
                        match in_pairs {
                            true => place_in_planes(slab, codes, scheme.code_bits, |group| paired_place(group, column)),
                            false => write_planes(slab, column, codes, scheme.code_bits),
                        }
                    }
                }
                Coding::Ternary => pack_ternary(&block, column, codes),
                Coding::Grid(grid) => pack_on_grid(&block, grid, column, codes),
            }
        }
    }

    /// For the block with this `index` in its chunk.
    fn pack_steps(self, block: &Block, index: usize, column: usize, header: &mut [u8]) {
        if !matches!(self.scheme.step, Step::F16 { .. }) {
            let count = self.format.block_len() / self.format.step_len();
            for (at, byte) in (index * count..).zip(&block.step_bytes[..count]) {
                header[at / 4 * LINE + 4 * column + at % 4] = *byte;
            }
            return;
        }
        let halves = &mut header[index * self.halves_bytes() + 2 * column..];
        halves[..2].copy_from_slice(&block.step.to_le_bytes());
        if self.scheme.has_minimum {
            halves[2 * COLUMNS..][..2].copy_from_slice(&block.floor.to_le_bytes());
        }
    }
}

/// Of the four codes that would share a byte, three become one number in base 3.
fn pack_ternary(block: &Block, column: usize, planes: &mut [u8]) {
    let code = |byte: usize, field: usize| block.codes[byte / 4 * 16 + 4 * field + byte % 4];
    let triples: [u8; CHUNK / 4] = std::array::from_fn(|byte| code(byte, 0) + 3 * code(byte, 1) + 9 * code(byte, 2));
    let fourths: [u8; CHUNK / 4] = std::array::from_fn(|byte| code(byte, 3));
    write_planes(planes, column, &triples, 5);
    write_planes(&mut planes[planes_bytes(triples.len(), 5)..], column, &fourths, 2);
}

/// The low bytes of the indices, their other bits, and a line of signs for each slab with its even groups first.
fn pack_on_grid(block: &Block, grid: &Grid, column: usize, planes: &mut [u8]) {
    let count = CHUNK / grid.len;
    let [low, high] = [0, 1].map(|byte| block.indices.map(|index| index.to_le_bytes()[byte]));
    write_planes(planes, column, &low[..count], 8);
    write_planes(&mut planes[plane_bytes(count, 8)..], column, &high[..count], grid.index_bits() - 8);
    if grid.has_signs {
        let signs: [u8; CHUNK] = std::array::from_fn(|at| {
            let place = at % SLAB / 4;
            let group = place % 4 * 2 + place / 4;
            block.codes[at - at % SLAB + 4 * group + at % 4] / Grid::SIGN
        });
        write_planes(&mut planes[planes_bytes(count, grid.index_bits())..], column, &signs, 1);
    }
}

/// The widths of the low and the high plane.
fn plane_bits(bits: usize) -> [usize; 2] {
    let low = if bits == 0 { 0 } else { 1 << bits.ilog2() };
    [low, bits - low]
}

fn plane_bytes(values: usize, bits: usize) -> usize {
    (values / 4 * bits).div_ceil(8) * LINE
}

fn planes_bytes(values: usize, bits: usize) -> usize {
    plane_bits(bits).into_iter().map(|bits| plane_bytes(values, bits)).sum()
}

/// The group and the column in whose lane a group of a column lies, in the layout of pairs.
fn paired_place(group: usize, column: usize) -> (usize, usize) {
    (group / 2 * 2 + column % 4 / 2, column / 4 * 4 + column % 2 * 2 + group % 2)
}

fn write_planes(planes: &mut [u8], column: usize, values: &[u8], bits: usize) {
    place_in_planes(planes, values, bits, |group| (group, column));
}

fn place_in_planes(planes: &mut [u8], values: &[u8], bits: usize, place: impl Fn(usize) -> (usize, usize)) {
    let [low, high] = plane_bits(bits);
    for (start, bits, from) in [(0, low, 0), (plane_bytes(values.len(), low), high, low)] {
        if bits == 0 {
            continue;
        }
        let (lanes, mask) = (planes[start..].as_chunks_mut::<4>().0, 0x0101_0101 * ((1u32 << bits) - 1));
        for (group, values) in values.as_chunks::<4>().0.iter().enumerate() {
            let (group, column) = place(group);
            let lane = &mut lanes[group * bits / 8 * COLUMNS + column];
            let field = (u32::from_le_bytes(*values) >> from & mask) << (group * bits % 8);
            *lane = (u32::from_le_bytes(*lane) | field).to_le_bytes();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_format_grows_by_more_than_15_percent() {
        let (rows, depth) = (64, 2048);
        for format in Format::ALL.into_iter().filter(|format| format.scheme().is_some()) {
            let packed = Packing { layout: Layout::QuantizedPanels, format, depth }.bytes(rows);
            assert!(packed * 100 <= format.bytes(rows * depth) * 115, "{format}: {packed}");
        }
    }
}
