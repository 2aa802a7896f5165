//! Packs a compilation's weights: into one file, or into the cache, where adapters share their base's.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    slice,
    sync::Arc,
};

use anyhow::{Context, Result};
use kerncast_checkpoint::{WeightFile, identity};
use kerncast_circuit::reading::read_rows;
use kerncast_compiler::{Lowered, PACKING_SOURCES, Section};
use kerncast_ir::{Model, Weight};
use serde_json::json;

use crate::{
    Cache, Compilation, NamedWriter, Pinned,
    cache::{Key, Label, cannot_write},
    compilation::progress_bar,
    pager::Pager,
};

const WEIGHTS: &str = "weights.bin";
/// Hidden files are under no seal. These two check each other.
const PAGED_WEIGHTS: &str = ".weights.bin";
const PIECE_HASHES: &str = ".hashes";

/// The files that a compiled model maps.
pub struct PackedWeights {
    pub file: Pinned,
    /// An adapter's weights, unless they follow the others in `file`.
    pub adapter: Option<Pinned>,
    /// What fills in `file` as steps choose its experts, if it lacks them.
    pub(crate) pager: Option<Pager>,
}

/// For a file from [`Compilation::write_weights`].
impl From<PathBuf> for PackedWeights {
    fn from(file: PathBuf) -> Self {
        Self { file: file.into(), adapter: None, pager: None }
    }
}

impl Compilation {
    /// All the packed weights, as one file.
    pub fn write_weights(&self, out: &mut dyn Write) -> Result<()> {
        self.lowered.weights.sections().try_for_each(|section| self.write_section(section, out))
    }

    /// Packs what the cache lacks.
    pub fn weights(&self, cache: &Cache) -> Result<PackedWeights> {
        let file = self.cached_section(&self.lowered.weights.base, cache)?;
        Ok(PackedWeights { file, adapter: self.cached_adapter(cache)?, pager: None })
    }

    /// The same, or if experts are paged, all but those.
    pub(crate) fn weights_for_steps(self: &Arc<Self>, cache: &Cache) -> Result<PackedWeights> {
        if self.pages_experts() { self.paged_weights(cache) } else { self.weights(cache) }
    }

    /// Reads and packs all but the experts, which wait until a step chooses them.
    fn paged_weights(self: &Arc<Self>, cache: &Cache) -> Result<PackedWeights> {
        let section = &self.lowered.weights.base;
        // A hash of the contents would read them all.
        let stamp_of = |files: &[WeightFile]| {
            files.iter().for_each(WeightFile::wait_until_a_change_would_show);
            Ok(identity(files))
        };
        let key = self.key_of(section, stamp_of)?.with(PAGED_WEIGHTS);
        let entry = cache.entry("weights", &key, |folder| {
            let items = self.lowered.weights.items[section.items.clone()].iter();
            let always_read = items.filter(|item| item.expert_bytes.is_none());
            cache.make_room(always_read.map(|item| item.bytes as u64).sum())?;
            self.write_manifest(section, folder)
        })?;
        entry.set_label(&self.label(section));
        let pager = Pager::open(self.clone(), &entry.join(PAGED_WEIGHTS), &entry.join(PIECE_HASHES))?;
        let file = entry.into_file(PAGED_WEIGHTS);
        Ok(PackedWeights { file, adapter: self.cached_adapter(cache)?, pager: Some(pager) })
    }

    fn cached_adapter(&self, cache: &Cache) -> Result<Option<Pinned>> {
        self.lowered.weights.adapter.as_ref().map(|section| self.cached_section(section, cache)).transpose()
    }

    fn write_section(&self, section: &Section, out: &mut dyn Write) -> Result<()> {
        let Lowered { model, weights, .. } = &self.lowered;
        weights.write(section, model, &|weight, rows| read_rows(&self.checkpoint, weight, rows), out)?;
        Ok(out.flush()?)
    }

    fn weights_in(&self, section: &Section) -> impl Iterator<Item = &Weight> {
        let Lowered { model, weights, .. } = &self.lowered;
        weights.items[section.items.clone()].iter().map(|item| &model.weights[item.weight])
    }

    /// Covers the code that packs, what it is asked to pack, and the `digest_of` each file that it reads.
    fn key_of(&self, section: &Section, digest_of: impl Fn(&[WeightFile]) -> Result<String>) -> Result<Key> {
        let code = PACKING_SOURCES.iter().chain(kerncast_quant::SOURCES).chain(kerncast_circuit::READING_SOURCES);
        let mut key = code.fold(Key::default(), |key, code| key.with(code)).with(section.layout_id);
        let mut digests = BTreeMap::new();
        for name in BTreeSet::from_iter(self.weights_in(section).flat_map(Weight::tensors)) {
            let tensor = &self.checkpoint.tensors[name];
            let digest = match digests.entry(tensor.file) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => {
                    place.insert(digest_of(slice::from_ref(&self.checkpoint.open_files()[tensor.file]))?)
                }
            };
            key = key.with(digest).with(tensor.offset.to_le_bytes());
        }
        Ok(key)
    }

    /// Found by the contents that it was packed from. No path or date counts.
    fn cached_section(&self, section: &Section, cache: &Cache) -> Result<Pinned> {
        let key = self.key_of(section, |files| cache.digest(files))?;
        let entry = cache.entry("weights", &key, |folder| {
            cache.make_room(section.bytes as u64)?;
            let bar = progress_bar("Packing weights", section.bytes, "{bytes} of {total_bytes}");
            let out = HugePageWriter { out: create(&folder.join(WEIGHTS))?, pending: Vec::new() };
            self.write_section(section, &mut bar.wrap_write(out))?;
            self.write_manifest(section, folder)?;
            self.checkpoint.ensure_unchanged()
        })?;
        entry.set_label(&self.label(section));
        Ok(entry.into_file(WEIGHTS))
    }

    fn write_manifest(&self, section: &Section, folder: &Path) -> Result<()> {
        let mut out = BufWriter::new(create(&folder.join("manifest.json"))?);
        serde_json::to_writer(&mut out, &self.manifest(section))?;
        Ok(out.flush()?)
    }

    fn label(&self, section: &Section) -> Label {
        let formats = BTreeSet::from_iter(self.weights_in(section).map(|weight| weight.format.name().to_owned()));
        Label { checkpoint: self.origin(section), formats: Vec::from_iter(formats) }
    }

    /// The checkpoint, or the adapter's folder.
    fn origin(&self, section: &Section) -> String {
        let is_adapter = self.lowered.weights.adapter.as_ref() == Some(section);
        let path = self.checkpoint.adapter.as_ref().filter(|_| is_adapter).unwrap_or(&self.checkpoint.path);
        std::path::absolute(path).unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Describes the load that packed the section, for people and tools. kerncast never reads it.
    fn manifest(&self, section: &Section) -> Manifest<'_> {
        let Lowered { model, weights, .. } = &self.lowered;
        let mut formats = BTreeMap::<&str, usize>::new();
        let mut packed = Vec::new();
        for item in &weights.items[section.items.clone()] {
            let weight = &model.weights[item.weight];
            *formats.entry(weight.format.name()).or_default() += weight.rows() * weight.width();
            packed.push(json!({
                "name": weight.name, "format": weight.format, "layout": item.layout,
                "offset": item.offset - section.offset, "bytes": item.bytes,
            }));
        }
        let checkpoint = &self.checkpoint;
        let facts = json!({
            "checkpoint": self.origin(section),
            "container": checkpoint.container,
            "files": checkpoint.files().iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>(),
            "settings": checkpoint.settings,
            "tensors": checkpoint.tensors,
            "quantization": formats,
            "packed": packed,
        });
        Manifest { facts, circuit: model }
    }
}

fn create(path: &Path) -> Result<impl Write + use<>> {
    let file = File::create(path).with_context(|| cannot_write(path))?;
    Ok(NamedWriter::new(file, cannot_write(path)))
}

/// The circuit is written straight out, since a tree of its JSON can take much memory.
#[derive(serde::Serialize)]
struct Manifest<'a> {
    #[serde(flatten)]
    facts: serde_json::Value,
    circuit: &'a Model,
}

/// Writes whole, aligned huge pages. A file system can then keep the file in huge pages, which read faster.
struct HugePageWriter<W> {
    out: W,
    pending: Vec<u8>,
}

impl<W: Write> Write for HugePageWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const HUGE_PAGE: usize = 2 << 20;
        let taken = bytes.len().min(HUGE_PAGE - self.pending.len());
        self.pending.extend_from_slice(&bytes[..taken]);
        if self.pending.len() == HUGE_PAGE {
            self.flush()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }
}
