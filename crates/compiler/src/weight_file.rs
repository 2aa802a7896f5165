//! The one file that holds a model's packed weights.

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
}

#[derive(Clone, Debug)]
pub struct WeightFile {
    /// In the order of first use, so that a step reads the file front to back.
    pub items: Vec<PackedWeight>,
    pub bytes: usize,
    /// A hash of the items. The file and the generated code both carry it.
    pub layout_id: [u8; 32],
    index: BTreeMap<(usize, Layout), usize>,
}

fn packing(weight: &Weight, layout: Layout) -> Packing {
    Packing { layout, format: weight.format, depth: weight.width() }
}

impl WeightFile {
    pub(crate) fn plan(model: &Model, plans: &[Plan]) -> Self {
        let mut file = Self { items: Vec::new(), bytes: ALIGNMENT, layout_id: [0; 32], index: BTreeMap::new() };
        let mut hasher = blake3::Hasher::new();
        for plan in plans {
            for (choice, (port, value)) in
                plan.steps.iter().flat_map(|step| std::iter::repeat(&step.choice).zip(step.choice.ports()))
            {
                let Storage::Weight(index) = model.entries[plan.entry].values[value.0].storage else { continue };
                let (weight, layout) = (&model.weights[index], choice.provider().interface.ports[port].layout);
                file.index.entry((index, layout)).or_insert_with(|| {
                    let packing = packing(weight, layout);
                    let bytes = weight.rows().div_ceil(packing.panel_rows()) * packing.panel_bytes();
                    hasher.update(
                        format!("{:?}", (&weight.source, weight.format, &weight.shape, layout.to_string())).as_bytes(),
                    );
                    file.items.push(PackedWeight { weight: index, layout, offset: file.bytes, bytes });
                    file.bytes += bytes.next_multiple_of(ALIGNMENT);
                    file.items.len() - 1
                });
            }
        }
        Self { layout_id: hasher.finalize().into(), ..file }
    }

    pub(crate) fn find(&self, weight: usize, layout: Layout) -> usize {
        self.index[&(weight, layout)]
    }

    /// Writes the file front to back. `read` gives some rows of a weight, in its format.
    pub fn write(
        &self,
        model: &Model,
        read: impl Fn(&Weight, Range<usize>) -> Result<Vec<u8>> + Sync,
        out: &mut dyn Write,
    ) -> Result<()> {
        out.write_all(&[MAGIC, &self.layout_id[..], &[0; ALIGNMENT - 40]].concat())?;
        for item in &self.items {
            let weight = &model.weights[item.weight];
            let packing = packing(weight, item.layout);
            let piece_rows = PIECE_ELEMENTS.div_ceil(weight.width()).next_multiple_of(packing.panel_rows());
            let starts: Vec<usize> = (0..weight.rows()).step_by(piece_rows).collect();
            for starts in starts.chunks(PIECES_AT_ONCE) {
                let pieces = starts.par_iter().map(|&start| {
                    let rows = start..weight.rows().min(start + piece_rows);
                    let bytes = read(weight, rows.clone())?;
                    ensure!(
                        bytes.len() == weight.format.bytes(rows.len() * weight.width()),
                        "{:?} has the wrong size",
                        weight.name
                    );
                    Ok(packing.pack(&bytes))
                });
                pieces.collect::<Result<Vec<_>>>()?.iter().try_for_each(|piece| out.write_all(piece))?;
            }
            out.write_all(&[0; ALIGNMENT][..item.bytes.next_multiple_of(ALIGNMENT) - item.bytes])?;
        }
        Ok(())
    }
}
