//! The layout of a model's packed weights: a section of its own, and then one for any adapter's.

use std::{collections::BTreeMap, io::Write, ops::Range};

use anyhow::{Result, ensure};
use kerncast_ir::{Layout, Model, Storage, Weight};
use rayon::prelude::*;

use crate::{Plan, pack::Packing};

const MAGIC: &[u8; 8] = b"kerncast";
const ALIGNMENT: usize = 64;
/// Weights are converted in pieces of about this many elements, so packing needs little memory.
const PIECE_ELEMENTS: usize = 1 << 18;
const PIECES_AT_ONCE: usize = 32;

#[derive(Clone, Debug)]
pub struct PackedWeight {
    pub weight: usize,
    pub layout: Layout,
    pub offset: usize,
    pub bytes: usize,
    /// The size of each matrix, if this is a stack of experts of which a step reads only those that it chooses.
    pub expert_bytes: Option<usize>,
}

/// Rows of an item that are packed at once.
#[derive(Clone, Debug)]
pub struct Piece {
    pub item: usize,
    pub rows: Range<usize>,
    /// Where they lie in the file.
    pub bytes: Range<usize>,
}

/// Gives some rows of a weight, in its format.
pub type ReadRows<'a> = &'a (dyn Fn(&Weight, Range<usize>) -> Result<Vec<u8>> + Sync);

/// A header and some items. It can also be a file by itself, so that adapters share the section of their base.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Section {
    pub items: Range<usize>,
    pub offset: usize,
    pub bytes: usize,
    /// A hash of the items. The header and the generated code both carry it.
    pub layout_id: [u8; 32],
}

impl Section {
    pub fn header(&self) -> Vec<u8> {
        let mut header = [MAGIC, &self.layout_id[..]].concat();
        header.resize(ALIGNMENT, 0);
        header
    }
}

#[derive(Clone, Debug, Default)]
pub struct WeightFile {
    /// Within a section in the order of first use, so that a step reads it front to back.
    pub items: Vec<PackedWeight>,
    pub bytes: usize,
    pub base: Section,
    pub adapter: Option<Section>,
    index: BTreeMap<(usize, Layout), usize>,
}

fn packing(weight: &Weight, layout: Layout) -> Packing {
    Packing { layout, format: weight.format, depth: weight.width() }
}

struct Use {
    weight: usize,
    /// The one that its provider wants.
    layout: Layout,
    reads_chosen_experts: bool,
}

fn uses(model: &Model, plans: &[Plan]) -> Vec<Use> {
    let mut uses = Vec::new();
    for plan in plans {
        let graph = &model.entries[plan.entry];
        for step in &plan.steps {
            for (port, &value) in step.choice.ports() {
                if let Storage::Weight(weight) = graph.values[value.0].storage {
                    let layout = step.choice.provider().interface.ports[port].layout;
                    let reads_chosen_experts = step.chosen_experts(graph, value).is_some();
                    uses.push(Use { weight, layout, reads_chosen_experts });
                }
            }
        }
    }
    uses
}

/// Unless a panel has rows of two experts.
fn expert_bytes(weight: &Weight, layout: Layout) -> Option<usize> {
    let packing = packing(weight, layout);
    let rows = weight.rows() / weight.shape[0];
    rows.is_multiple_of(packing.panel_rows()).then(|| packing.bytes(rows))
}

impl WeightFile {
    pub(crate) fn plan(model: &Model, plans: &[Plan]) -> Self {
        let is_adapters = |weight: &Weight| weight.tensors().any(|name| model.adapter_tensors.contains(name));
        let (adapter, base): (Vec<_>, Vec<_>) =
            uses(model, plans).into_iter().partition(|each| is_adapters(&model.weights[each.weight]));
        let mut file = Self::default();
        file.base = file.add_section(model, &base);
        if !adapter.is_empty() {
            file.adapter = Some(file.add_section(model, &adapter));
        }
        let read_whole = base.iter().filter(|each| !each.reads_chosen_experts).chain(&adapter);
        for each in read_whole {
            let item = file.find(each.weight, each.layout);
            file.items[item].expert_bytes = None;
        }
        file
    }

    fn add_section(&mut self, model: &Model, uses: &[Use]) -> Section {
        let first_item = self.items.len();
        let offset = self.bytes;
        let mut hasher = blake3::Hasher::new();
        self.bytes += ALIGNMENT;
        for &Use { weight: index, layout, reads_chosen_experts } in uses {
            self.index.entry((index, layout)).or_insert_with(|| {
                let weight = &model.weights[index];
                let bytes = packing(weight, layout).bytes(weight.rows());
                let expert_bytes = reads_chosen_experts.then(|| expert_bytes(weight, layout)).flatten();
                let description = (&weight.source, weight.format, &weight.shape, layout.to_string());
                hasher.update(format!("{description:?}").as_bytes());
                self.items.push(PackedWeight { weight: index, layout, offset: self.bytes, bytes, expert_bytes });
                self.bytes += bytes.next_multiple_of(ALIGNMENT);
                self.items.len() - 1
            });
        }
        let items = first_item..self.items.len();
        Section { items, offset, bytes: self.bytes - offset, layout_id: hasher.finalize().into() }
    }

    pub(crate) fn find(&self, weight: usize, layout: Layout) -> usize {
        self.index[&(weight, layout)]
    }

    /// In the order of the file.
    pub fn sections(&self) -> impl Iterator<Item = &Section> {
        [&self.base].into_iter().chain(&self.adapter)
    }

    fn cut(&self, model: &Model, item: usize, piece_rows: usize) -> Vec<Piece> {
        let PackedWeight { weight, layout, offset, .. } = self.items[item];
        let weight = &model.weights[weight];
        let packing = packing(weight, layout);
        let piece_rows = piece_rows.next_multiple_of(packing.panel_rows());
        let pieces = (0..weight.rows()).step_by(piece_rows).map(|start| {
            let end = weight.rows().min(start + piece_rows);
            Piece { item, rows: start..end, bytes: offset + packing.bytes(start)..offset + packing.bytes(end) }
        });
        pieces.collect()
    }

    fn small_pieces(&self, model: &Model, item: usize) -> Vec<Piece> {
        self.cut(model, item, PIECE_ELEMENTS.div_ceil(model.weights[self.items[item].weight].width()))
    }

    /// The base section in order, cut so that each expert is a piece.
    pub fn pieces_to_page(&self, model: &Model) -> Vec<Piece> {
        let pieces = self.base.items.clone().flat_map(|item| {
            let weight = &model.weights[self.items[item].weight];
            match self.items[item].expert_bytes {
                Some(_) => self.cut(model, item, weight.rows() / weight.shape[0]),
                None => self.small_pieces(model, item),
            }
        });
        pieces.collect()
    }

    pub fn pack(&self, piece: &Piece, model: &Model, read: ReadRows) -> Result<Vec<u8>> {
        let item = &self.items[piece.item];
        let weight = &model.weights[item.weight];
        let rows = read(weight, piece.rows.clone())?;
        let expected = weight.format.bytes(piece.rows.len() * weight.width());
        ensure!(rows.len() == expected, "{:?} has the wrong size", weight.name);
        Ok(packing(weight, item.layout).pack(&rows))
    }

    /// Writes a section front to back.
    pub fn write(&self, section: &Section, model: &Model, read: ReadRows, out: &mut dyn Write) -> Result<()> {
        out.write_all(&section.header())?;
        for item in section.items.clone() {
            for pieces in self.small_pieces(model, item).chunks(PIECES_AT_ONCE) {
                let packed = pieces.par_iter().map(|piece| self.pack(piece, model, read));
                packed.collect::<Result<Vec<_>>>()?.iter().try_for_each(|bytes| out.write_all(bytes))?;
            }
            let bytes = self.items[item].bytes;
            out.write_all(&[0; ALIGNMENT][..bytes.next_multiple_of(ALIGNMENT) - bytes])?;
        }
        Ok(())
    }
}
