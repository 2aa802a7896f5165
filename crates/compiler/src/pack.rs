//! Rearranges weights for the kernels, changing no value. `kernels/layout/weights.h` reads these layouts.

use kerncast_ir::Layout;
use kerncast_quant::{Block, Format, Scheme};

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
            Layout::QuantizedPanels => COLUMNS,
            Layout::FloatPanels => FLOAT_COLUMNS,
            _ => 1,
        }
    }

    pub fn panel_bytes(self) -> usize {
        match self.chunks() {
            Some(chunks) => self.depth / CHUNK * chunks.bytes(CHUNK) + chunks.bytes(self.depth % CHUNK),
            None => self.panel_rows() * self.format.bytes(self.depth),
        }
    }

    fn chunks(self) -> Option<Chunks> {
        let scheme = self.format.scheme().filter(|_| self.layout == Layout::QuantizedPanels)?;
        Some(Chunks { format: self.format, scheme })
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
}

impl Chunks {
    fn step_bytes(self) -> usize {
        2 * COLUMNS * (1 + usize::from(self.scheme.has_minimum))
    }

    fn runs(self) -> usize {
        CHUNK / self.scheme.run
    }

    fn scales_offset(self, depth: usize) -> usize {
        (depth / self.format.block_len() * self.step_bytes()).next_multiple_of(LINE)
    }

    fn codes_offset(self, depth: usize) -> usize {
        let factors = self.runs() * (1 + usize::from(self.scheme.has_minimum));
        self.scales_offset(depth) + planes_bytes(factors, self.scheme.scale_bits)
    }

    fn bytes(self, depth: usize) -> usize {
        if depth == 0 { 0 } else { self.codes_offset(depth) + depth / SLAB * planes_bytes(SLAB, self.scheme.code_bits) }
    }

    fn pack_panel(self, rows: &[u8], row_bytes: usize, panel: &mut [u8]) {
        for (column, row) in rows.chunks(row_bytes).enumerate() {
            for (blocks, chunk) in row.chunks(self.format.bytes(CHUNK)).zip(panel.chunks_mut(self.bytes(CHUNK))) {
                self.pack_chunk(blocks, column, chunk);
            }
        }
    }

    fn pack_chunk(self, blocks: &[u8], column: usize, chunk: &mut [u8]) {
        let Self { format, scheme } = self;
        let depth = blocks.len() / format.block_bytes() * format.block_len();
        let (header, codes) = chunk.split_at_mut(self.codes_offset(depth));
        let mut slabs = codes.chunks_mut(planes_bytes(SLAB, scheme.code_bits));
        for (index, bytes) in blocks.chunks(format.block_bytes()).enumerate() {
            let block = Block::read(format, bytes);
            let steps = &mut header[index * self.step_bytes() + 2 * column..];
            steps[..2].copy_from_slice(&block.step.to_le_bytes());
            if scheme.has_minimum {
                steps[2 * COLUMNS..][..2].copy_from_slice(&block.floor.to_le_bytes());
            }
            if scheme.scale_bits > 0 {
                let minimums = &block.minimums[..if scheme.has_minimum { self.runs() } else { 0 }];
                let factors = [&block.scales[..self.runs()], minimums].concat();
                write_planes(&mut header[self.scales_offset(depth)..], column, &factors, scheme.scale_bits);
            }
            for (codes, slab) in block.codes[..format.block_len()].chunks(SLAB).zip(&mut slabs) {
                write_planes(slab, column, codes, scheme.code_bits);
            }
        }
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

fn write_planes(planes: &mut [u8], column: usize, values: &[u8], bits: usize) {
    let [low, high] = plane_bits(bits);
    for (start, bits, from) in [(0, low, 0), (plane_bytes(values.len(), low), high, low)] {
        if bits == 0 {
            continue;
        }
        let (lanes, mask) = (planes[start..].as_chunks_mut::<4>().0, 0x0101_0101 * ((1u32 << bits) - 1));
        for (group, values) in values.as_chunks::<4>().0.iter().enumerate() {
            let lane = &mut lanes[group * bits / 8 * COLUMNS + column];
            let field = (u32::from_le_bytes(*values) >> from & mask) << (group * bits % 8);
            *lane = (u32::from_le_bytes(*lane) | field).to_le_bytes();
        }
    }
}
