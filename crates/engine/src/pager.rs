//! Fills in a sparse file of packed weights as steps choose its experts, so that no start reads the whole checkpoint.
//!
//! A second file has the hash of each piece that has been packed. A process compares a piece with its hash before it
//! first uses it, and packs it if they differ. So neither a crash nor another process, which writes the same bytes, can harm it.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result};
use kerncast_circuit::reading::read_rows;
use kerncast_compiler::{Lowered, Piece};
use kerncast_system::{FileExt, allow_holes};
use rayon::prelude::*;

use crate::{Compilation, cache::cannot_write, compilation::progress_bar};

pub(crate) struct Pager {
    compilation: Arc<Compilation>,
    path: PathBuf,
    weights: File,
    hashes: File,
    pieces: Vec<Piece>,
    /// For each piece, whether this process has checked or packed it.
    is_ready: Vec<Mutex<bool>>,
}

fn open_sparse(path: &Path, bytes: usize) -> Result<File> {
    let open = || -> io::Result<File> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        allow_holes(&file);
        file.set_len(bytes as u64)?;
        Ok(file)
    };
    open().with_context(|| cannot_write(path))
}

impl Pager {
    /// Makes all but the experts ready.
    pub fn open(compilation: Arc<Compilation>, path: &Path, hashes: &Path) -> Result<Self> {
        let Lowered { model, weights, .. } = &compilation.lowered;
        let pieces = weights.pieces_to_page(model);
        let pager = Self {
            path: path.to_owned(),
            weights: open_sparse(path, weights.base.bytes)?,
            hashes: open_sparse(hashes, pieces.len() * blake3::OUT_LEN)?,
            is_ready: pieces.iter().map(|_| Mutex::new(false)).collect(),
            pieces,
            compilation: compilation.clone(),
        };
        pager.weights.write_all_at(&weights.base.header(), 0).with_context(|| cannot_write(path))?;

        let is_always_read = |piece: &&Piece| weights.items[piece.item].expert_bytes.is_none();
        let always_read: Vec<&Piece> = pager.pieces.iter().filter(is_always_read).collect();
        let bytes = always_read.iter().map(|piece| piece.bytes.len()).sum();
        let bar = progress_bar("Loading weights", bytes, "{bytes} of {total_bytes}");
        always_read.par_iter().try_for_each(|piece| {
            bar.inc(piece.bytes.len() as u64);
            pager.page_in(piece.bytes.start)
        })?;
        Ok(pager)
    }

    /// Makes the piece that starts at this offset ready.
    pub fn page_in(&self, offset: usize) -> Result<()> {
        let found = self.pieces.binary_search_by_key(&offset, |piece| piece.bytes.start);
        let index = found.ok().with_context(|| format!("no piece of the weights starts at {offset}"))?;
        let mut is_ready = self.is_ready[index].lock().unwrap_or_else(PoisonError::into_inner);
        if !*is_ready && !self.is_intact(index).with_context(|| format!("cannot read {}", self.path.display()))? {
            self.pack(index)?;
        }
        *is_ready = true;
        Ok(())
    }

    fn is_intact(&self, index: usize) -> io::Result<bool> {
        let mut recorded = [0; blake3::OUT_LEN];
        self.hashes.read_exact_at(&mut recorded, (index * blake3::OUT_LEN) as u64)?;
        if recorded == [0; blake3::OUT_LEN] {
            return Ok(false);
        }
        let place = &self.pieces[index].bytes;
        let mut bytes = vec![0; place.len()];
        self.weights.read_exact_at(&mut bytes, place.start as u64)?;
        Ok(blake3::hash(&bytes) == recorded)
    }

    fn pack(&self, index: usize) -> Result<()> {
        let Compilation { checkpoint, lowered, .. } = &*self.compilation;
        let piece = &self.pieces[index];
        let bytes = lowered.weights.pack(piece, &lowered.model, &|weight, rows| read_rows(checkpoint, weight, rows))?;
        checkpoint.ensure_unchanged()?;
        let write = || {
            self.weights.write_all_at(&bytes, piece.bytes.start as u64)?;
            self.hashes.write_all_at(blake3::hash(&bytes).as_bytes(), (index * blake3::OUT_LEN) as u64)
        };
        write().with_context(|| cannot_write(&self.path))
    }
}
