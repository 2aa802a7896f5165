//! Writes a checkpoint as a GGUF file, under the names and settings that its circuit gives.

use std::{collections::HashSet, io::Write};

use anyhow::{Result, bail};
use kerncast_checkpoint::{
    Checkpoint, Container,
    gguf::{self, Metadata, TensorInfo, Value},
};
use kerncast_circuit::reading::{read_floats, read_rows, to_format};
use kerncast_ir::{Export, Model, Setting, Weight};
use rayon::prelude::*;

use crate::{
    Options,
    compilation::{hydrate, progress_bar},
    model::Interface,
};

const ROWS_AT_ONCE: usize = 4096;
const ROWS_A_READ: usize = 256;

pub fn convert(checkpoint: &Checkpoint, options: &Options, out: impl Write) -> Result<()> {
    let model = hydrate(checkpoint, options)?;
    if let Some(obstacle) = &model.gguf.obstacle {
        bail!("{}: GGUF cannot describe this model: {obstacle}", checkpoint.path.display());
    }
    let weights = || model.gguf.tensors.iter().map(|export| &export.weight);
    let exported: HashSet<&String> = weights().flat_map(Weight::tensors).collect();
    if let Some(lost) = model.weights.iter().flat_map(Weight::tensors).find(|name| !exported.contains(name)) {
        bail!("the circuit gives no GGUF name for {lost:?}");
    }
    let info =
        |weight: &Weight| TensorInfo { name: weight.name.clone(), format: weight.format, shape: weight.shape.clone() };
    let bytes = weights().map(|weight| weight.format.bytes(weight.rows() * weight.width())).sum();
    let bar = progress_bar("Converting", bytes, "{bytes} of {total_bytes}, {eta} left");
    gguf::write(out, &metadata(checkpoint, &model)?, &weights().map(info).collect::<Vec<_>>(), |index, out| {
        write_tensor(checkpoint, &model.gguf.tensors[index], &mut bar.wrap_write(out))
    })?;
    checkpoint.ensure_unchanged()
}

fn write_tensor(checkpoint: &Checkpoint, export: &Export, out: &mut dyn Write) -> Result<()> {
    let Export { weight, row_order, column_order } = export;
    let read = |run: &&[usize]| {
        let rows = run[0]..run[0] + run.len();
        let Some(order) = column_order else { return read_rows(checkpoint, weight, rows) };
        let values = read_floats(checkpoint, weight, rows)?;
        let reordered: Vec<f32> = values.chunks(order.len()).flat_map(|row| order.iter().map(|&at| row[at])).collect();
        to_format(checkpoint, weight, &reordered)
    };
    for rows in row_order.clone().unwrap_or_else(|| (0..weight.rows()).collect()).chunks(ROWS_AT_ONCE) {
        let runs: Vec<&[usize]> = rows.chunk_by(|a, b| a + 1 == *b).flat_map(|run| run.chunks(ROWS_A_READ)).collect();
        out.write_all(&runs.par_iter().map(read).collect::<Result<Vec<_>>>()?.concat())?;
    }
    Ok(())
}

fn value(setting: &Setting) -> Value {
    match setting {
        Setting::Flag(flag) => Value::Bool(*flag),
        Setting::Count(count) => Value::U32(*count),
        Setting::Float(float) => Value::F32(*float),
        Setting::Text(text) => Value::String(text.clone()),
        Setting::List(items) => Value::Array(items.iter().map(value).collect()),
    }
}

fn metadata(checkpoint: &Checkpoint, model: &Model) -> Result<Metadata> {
    let mut metadata = match checkpoint.container {
        Container::Gguf => gguf::read_metadata(checkpoint.files()[0])?,
        Container::Safetensors => kerncast_text::gguf_metadata(&checkpoint.path, Interface::of(model)?.vocabulary)?,
    };
    metadata.retain(|key, _| !key.starts_with("split.") && key != "general.alignment");
    metadata.insert("general.quantization_version".into(), Value::U32(2));
    metadata.extend(model.gguf.settings.iter().map(|(key, setting)| (key.clone(), value(setting))));
    Ok(metadata)
}
