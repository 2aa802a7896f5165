//! Gathers the parts of a GGUF model. The first part holds the metadata.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{Metadata, Value, reader};
use crate::{Container, PartName, resolve, tensor::Weights, weight_file::WeightFile};

/// All the metadata of a GGUF model, given any of its parts. Tensors are neither needed nor checked.
pub fn read_metadata(path: &Path) -> Result<Metadata> {
    let (Container::Gguf, path) = resolve(path)? else { bail!("{}: this is not a GGUF file", path.display()) };
    let read = |file: WeightFile| reader::read_metadata(&file).with_context(|| file.name());
    let metadata = read(WeightFile::open(&path)?)?;
    match place(&metadata) {
        (1, _) => Ok(metadata),
        _ => read(open_part(&part_paths(&path, &metadata)?, 0)?),
    }
}

/// The weights of a GGUF model and its metadata without the vocabulary, given any of its parts.
pub(crate) fn open(path: &Path) -> Result<(Metadata, Weights)> {
    let read = |file: &WeightFile| reader::read_model(file).with_context(|| file.name());
    let mut weights = Weights::default();
    let file = WeightFile::open(path)?;
    let (mut metadata, tensors) = read(&file)?;
    if place(&metadata).1 == 1 {
        weights.add(file, tensors)?;
        return Ok((metadata, weights));
    }

    let paths = part_paths(path, &metadata)?;
    for index in 0..paths.len() {
        let file = open_part(&paths, index)?;
        let (part_metadata, tensors) = read(&file)?;
        let (number, count) = place(&part_metadata);
        ensure!((number, count) == (index + 1, paths.len()), "{}: it holds part {number} of {count}", file.name());
        if index == 0 {
            metadata = part_metadata;
        }
        weights.add(file, tensors)?;
    }
    if let Some(expected) = metadata.get("split.tensors.count").and_then(Value::as_u64) {
        let found = weights.tensors.len() as u64;
        ensure!(found == expected, "{}: the parts hold {found} tensors, not {expected}", paths[0].display());
    }
    Ok((metadata, weights))
}

/// Which part a file is, counting from 1, and of how many. A file that was merged from parts has a count of 0.
fn place(metadata: &Metadata) -> (usize, usize) {
    let get = |key: &str| metadata.get(key).and_then(Value::as_u64).unwrap_or(0) as usize;
    match get("split.count") {
        0 | 1 => (1, 1),
        count => (get("split.no").saturating_add(1), count),
    }
}

fn part_paths(path: &Path, metadata: &Metadata) -> Result<Vec<PathBuf>> {
    let (number, count) = place(metadata);
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    ensure!(
        PartName::parse(name).is_some_and(|part| (part.number, part.count) == (number, count)),
        "{}: it holds part {number} of {count}, so its name must end in -{number:05}-of-{count:05}.gguf",
        path.display()
    );
    Ok(PartName::family(name).iter().map(|part| path.with_file_name(part)).collect())
}

fn open_part(paths: &[PathBuf], index: usize) -> Result<WeightFile> {
    let path = &paths[index];
    ensure!(path.exists(), "{}: part {} of {} is missing", path.display(), index + 1, paths.len());
    WeightFile::open(path)
}
