//! Writes a checkpoint as transformers saves one: its tensors under their own names, and its side files.

use std::{collections::BTreeMap, io::Write, path::Path};

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::{
    Checkpoint, Container, Tensor, TensorEntry, read_json,
    saving::{self, SideFiles},
    write_safetensors,
};
use kerncast_ir::{Export, Part, Weight, WeightSource};
use kerncast_quant::Format;
use kerncast_text::Text;
use serde_json::{Map, Value};

use super::{
    Source,
    merge::{Change, merged_format, write_tensor},
};
use crate::{Options, compilation::progress_bar};

const CONFIG: &str = "config.json";
const END_TOKENS: &str = "eos_token_id";
const COPIED_AT_ONCE: usize = 1 << 24;

/// The formats that safetensors holds, with PyTorch's names for them.
const FLOATS: [(Format, &str); 3] = [(Format::F32, "float32"), (Format::F16, "float16"), (Format::Bf16, "bfloat16")];

pub struct SafetensorsConversion {
    source: Source,
    /// What `--quant` asks for.
    float: Option<(Format, &'static str)>,
}

/// An adapter's scale, and its factors as they apply to a tensor's stored rows.
type Factors = (f32, [Weight; 2]);

impl SafetensorsConversion {
    pub fn new(path: &Path, options: &Options) -> Result<Self> {
        let float = options.quant.as_ref().map(|recipe| {
            let float = FLOATS.into_iter().find(|(format, _)| format.name() == recipe);
            float.with_context(|| format!("safetensors holds f32, f16 and bf16; for {recipe}, write a .gguf file"))
        });
        let float = float.transpose()?;
        ensure!(options.image_tokens.is_none(), "safetensors keeps the whole image encoder; leave out --image-tokens");
        let source = Source::open(path, &Options { embeds: false, ..options.clone() })?;
        ensure!(
            source.checkpoint.container == Container::Safetensors,
            "{} is GGUF, which has no config.json and its own order of rows, so it converts only to a .gguf file. \
             To merge an adapter into safetensors, give the base's safetensors as the model, with --adapter",
            path.display()
        );
        let is_quantized = |tensor: &Tensor| {
            tensor.dtype == "F8_E4M3" || tensor.format.is_some_and(|format| format.scheme().is_some())
        };
        let has_blocks = source.checkpoint.tensors.values().any(is_quantized);
        ensure!(!has_blocks, "{} has quantized tensors, so it converts only to a .gguf file", path.display());
        Ok(Self { source, float })
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.source.checkpoint
    }

    /// `config.json`, the tokenizer and the rest, by their names in the folder.
    pub fn side_files(&self) -> Result<SideFiles> {
        let checkpoint = self.checkpoint();
        let mut files = saving::side_files(&checkpoint.path)?;
        let mut settings = checkpoint.settings.clone();
        let own = checkpoint.adapter.as_deref().map(saving::side_files).transpose()?;
        if let Some(own) = own.filter(|own| !own.is_empty()) {
            saving::override_side_files(&mut files, own)?;
            self.keep_end_tokens(&mut files, &mut settings)?;
        }
        if let Some((_, dtype)) = self.float {
            saving::set_dtype(&mut settings, dtype);
        }
        if read_json(checkpoint.path.join(CONFIG))?.as_object() != Some(&settings) {
            files.insert(CONFIG.into(), saving::config_text(&settings)?.into());
        }
        Ok(files)
    }

    /// The end tokens of both base and adapter count, so they are listed where transformers looks for them.
    fn keep_end_tokens(&self, files: &mut SideFiles, settings: &mut Map<String, Value>) -> Result<()> {
        if !files.contains_key("tokenizer.json") {
            return Ok(());
        }
        let ends = Value::from(Text::of(self.checkpoint())?.end_tokens());
        match files.get_mut("generation_config.json") {
            Some(file) => {
                let mut generation = self.checkpoint().generation.clone();
                generation.insert(END_TOKENS.into(), ends);
                *file = saving::config_text(&generation)?.into();
            }
            None => drop(settings.insert(END_TOKENS.into(), ends)),
        }
        Ok(())
    }

    pub fn write_weights(&self, out: &mut dyn Write) -> Result<()> {
        let checkpoint = self.checkpoint();
        let factors = self.factors()?;
        let is_factor = |name: &str| name.contains(".lora_") && self.source.model.adapter_tensors.contains(name);
        let tensors: Vec<(&String, &Tensor)> = checkpoint.tensors.iter().filter(|(name, _)| !is_factor(name)).collect();
        let exports: Vec<Option<Export>> =
            tensors.iter().map(|(name, tensor)| self.export(name, tensor, factors.contains_key(*name))).collect();
        let entries = tensors.iter().zip(&exports).map(|(&(name, tensor), export)| {
            let (dtype, bytes) = match export {
                Some(Export { weight, .. }) => {
                    (weight.format.name().to_uppercase(), weight.format.bytes(weight.rows() * weight.width()))
                }
                None => (tensor.dtype.clone(), tensor.bytes as usize),
            };
            TensorEntry { name: name.clone(), dtype, shape: tensor.shape.clone(), bytes }
        });
        let entries: Vec<TensorEntry> = entries.collect();

        let bytes = entries.iter().map(|entry| entry.bytes).sum();
        let bar = progress_bar("Converting", bytes, "{bytes} of {total_bytes}, {eta} left");
        write_safetensors(out, &entries, |index, out| {
            let TensorEntry { name, bytes, .. } = &entries[index];
            let out = &mut bar.wrap_write(out);
            if let Some(export) = &exports[index] {
                let change = factors.get(name).map(|(scale, factors)| Change::read(checkpoint, *scale, factors));
                return write_tensor(checkpoint, export, change.transpose()?, out);
            }
            for start in (0..*bytes).step_by(COPIED_AT_ONCE) {
                out.write_all(&checkpoint.read(name, start..(start + COPIED_AT_ONCE).min(*bytes))?)?;
            }
            Ok(())
        })?;
        checkpoint.ensure_unchanged()
    }

    /// How a tensor is converted, or `None` if its bytes are copied. Vectors keep their format, as in GGUF's recipes.
    fn export(&self, name: &str, tensor: &Tensor, is_adapted: bool) -> Option<Export> {
        let stored = tensor.format.filter(|_| tensor.shape.len() > 1 && tensor.bytes > 0)?;
        let format = match self.float {
            Some((format, _)) => format,
            None if is_adapted => merged_format(stored),
            None => return None,
        };
        let source = WeightSource::Parts(vec![Part::of(name, 0..tensor.shape.iter().product())]);
        let weight = Weight { name: name.to_owned(), format, shape: tensor.shape.clone(), source };
        Some(Export { weight, shape: tensor.shape.clone(), row_order: None, column_order: None })
    }

    /// By the name of each adapted tensor.
    fn factors(&self) -> Result<BTreeMap<String, Factors>> {
        let mut all = BTreeMap::new();
        let adapters = self.source.adapter.iter().flat_map(|fitted| [&fitted.adapter, &fitted.unread]);
        for adapter in adapters {
            for (module, names) in &adapter.factors {
                let is_whole = |part: &Part| {
                    let elements: usize = self.checkpoint().tensors[&part.tensor].shape.iter().product();
                    part.elements == (0..elements) && part.strides.is_none() && part.keeps_values()
                };
                match module.weight.parts() {
                    [part] if is_whole(part) && module.row_order.is_none() && module.column_order.is_none() => {
                        all.insert(
                            part.tensor.clone(),
                            (adapter.scale, stored_factors(&module.weight, names, adapter.rank)),
                        );
                    }
                    _ => bail!("{} is not one whole tensor, so it can be merged only into GGUF", module.names[0]),
                }
            }
        }
        Ok(all)
    }
}

/// The transpose of `up * down` is the transpose of `down` times that of `up`.
fn stored_factors(weight: &Weight, [down, up]: &[String; 2], rank: usize) -> [Weight; 2] {
    let is_transposed = weight.parts()[0].transposed_rows.is_some();
    let view = |name: &String, rows: usize, width: usize| {
        let part = Part { transposed_rows: is_transposed.then_some(rows), ..Part::of(name, 0..rows * width) };
        let shape = if is_transposed { vec![width, rows] } else { vec![rows, width] };
        Weight { name: name.clone(), format: Format::F32, shape, source: WeightSource::Parts(vec![part]) }
    };
    let down = view(down, rank, weight.width());
    let up = view(up, weight.rows(), rank);
    if is_transposed { [up, down] } else { [down, up] }
}
