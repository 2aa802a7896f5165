//! Writes a checkpoint as a GGUF file, under the names and settings that its circuit gives.

use std::io::Write;

use anyhow::{Result, ensure};
use kerncast_checkpoint::{
    Checkpoint, Container,
    gguf::{self, Metadata, TensorInfo, Value},
};
use kerncast_ir::{Model, Setting, Weight};
use rayon::prelude::*;

use crate::{
    Options,
    compilation::{hydrate, progress_bar, weight_rows},
    model::Interface,
};

const ROWS_AT_ONCE: usize = 4096;

pub fn convert(checkpoint: &Checkpoint, options: &Options, out: impl Write) -> Result<()> {
    let model = hydrate(checkpoint, options)?;
    let unnamed =
        model.weights.iter().find(|weight| weight.export.is_none() && checkpoint.tensors.contains_key(&weight.name));
    ensure!(unnamed.is_none(), "the circuit gives no GGUF name for {:?}", unnamed.map_or("", |weight| &weight.name));
    let (weights, tensors): (Vec<&Weight>, Vec<TensorInfo>) = (model.weights.iter())
        .filter_map(|weight| {
            let name = weight.export.as_ref()?.name.clone();
            Some((weight, TensorInfo { name, format: weight.format, shape: weight.shape.clone() }))
        })
        .unzip();
    let bytes = weights.iter().map(|weight| weight.format.bytes(weight.rows() * weight.width())).sum();
    let bar = progress_bar("Converting", bytes, "{bytes} of {total_bytes}, {eta} left");
    gguf::write(out, &metadata(checkpoint, &model)?, &tensors, |index, out| {
        let weight = weights[index];
        let order = weight.export.as_ref().and_then(|export| export.row_order.clone());
        for rows in order.unwrap_or_else(|| (0..weight.rows()).collect()).chunks(ROWS_AT_ONCE) {
            let rows: Vec<Vec<u8>> =
                rows.par_iter().map(|&row| weight_rows(checkpoint, weight, row..row + 1)).collect::<Result<_>>()?;
            bar.wrap_write(&mut *out).write_all(&rows.concat())?;
        }
        Ok(())
    })?;
    checkpoint.ensure_unchanged()
}

fn metadata(checkpoint: &Checkpoint, model: &Model) -> Result<Metadata> {
    let mut metadata = match checkpoint.container {
        Container::Gguf => gguf::read_metadata(checkpoint.files()[0])?,
        Container::Safetensors => kerncast_text::gguf_metadata(&checkpoint.path, Interface::of(model)?.vocabulary)?,
    };
    metadata.retain(|key, _| !key.starts_with("split.") && key != "general.alignment");
    metadata.insert("general.quantization_version".into(), Value::U32(2));
    metadata.extend(model.gguf_settings.iter().map(|(key, setting)| {
        let value = match setting.clone() {
            Setting::Flag(flag) => Value::Bool(flag),
            Setting::Count(count) => Value::U32(count),
            Setting::Float(float) => Value::F32(float),
            Setting::Text(text) => Value::String(text),
        };
        (key.clone(), value)
    }));
    Ok(metadata)
}
