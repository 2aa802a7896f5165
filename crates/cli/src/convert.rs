//! `kerncast convert`

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use kerncast_checkpoint::{
    Container, adapter, projector,
    saving::{SideFiles, side_files},
};
use kerncast_engine::{GgufConversion, SafetensorsConversion};
use kerncast_system::is_same_file;

use crate::{
    model_args::ModelArgs,
    output::{Inputs, folder_of, write_file, write_folder},
};

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, with any image encoder in mmproj-FILE beside it; FILE.safetensors, with its settings and tokenizer
    /// beside it; or DIR/, for all that transformers loads
    #[arg(short, long, value_name = "FILE|DIR/")]
    output: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let is_folder = self.output.is_dir() || self.output.to_string_lossy().ends_with('/');
        if is_folder {
            self.write_safetensors_folder()
        } else if self.output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("safetensors")) {
            self.write_safetensors_file()
        } else {
            self.write_gguf()
        }
    }

    fn write_gguf(&self) -> Result<()> {
        let mut conversion = GgufConversion::new(&self.model.locate()?, &self.model.options())?;
        let inputs = self.model.inputs(conversion.checkpoint())?;
        let projector = projector::path_for(&self.output);
        if let Some(obstacle) = conversion.image_obstacle() {
            eprintln!("Only the text model is written, since the image encoder is refused: {obstacle}");
        }
        let is_stream = self.output.exists() && !self.output.is_file();
        if conversion.has_projector() {
            ensure!(!is_stream, "the image encoder needs a second file; --image-tokens 0 leaves it out");
            inputs.ensure_spared_by(&projector)?;
        } else if !is_stream && self.would_find_a_foreign_projector(&conversion)? {
            conversion.disown_projectors();
        }
        // Neither replaces an older file until both are whole.
        write_file(&self.output, &inputs, |out| {
            conversion.write_model(out)?;
            if conversion.has_projector() {
                write_file(&projector, &inputs, |out| conversion.write_projector(out))?;
                eprintln!("Wrote the image encoder to {}.", projector.display());
            }
            Ok(())
        })
    }

    /// Such a file stays, since other models in the folder may use it.
    fn would_find_a_foreign_projector(&self, conversion: &GgufConversion) -> Result<bool> {
        let Some(found) = projector::beside(&self.output)? else { return Ok(false) };
        let source = conversion.checkpoint();
        let own = if source.container == Container::Gguf { projector::of(source)? } else { None };
        Ok(!own.is_some_and(|own| is_same_file(&own, &found)))
    }

    fn write_safetensors_folder(&self) -> Result<()> {
        write_folder(&self.output, |folder| {
            let conversion = SafetensorsConversion::new(&self.model.locate()?, &self.model.options())?;
            for (name, bytes) in conversion.side_files()? {
                folder.write(&name, |out| Ok(out.write_all(&bytes)?))?;
            }
            folder.write("model.safetensors", |out| conversion.write_weights(out))
        })
    }

    fn write_safetensors_file(&self) -> Result<()> {
        let conversion = SafetensorsConversion::new(&self.model.locate()?, &self.model.options())?;
        let inputs = self.model.inputs(conversion.checkpoint())?;
        inputs.ensure_spared_by(&self.output)?;
        let folder = folder_of(&self.output);
        let missing = missing_side_files(folder, conversion.side_files()?)?;
        missing.keys().try_for_each(|name| inputs.ensure_spared_by(&folder.join(name)))?;
        write_file(&self.output, &inputs, |out| {
            conversion.write_weights(out)?;
            write_side_files(folder, &missing, &inputs)
        })
    }
}

/// Those of the `wanted` files that the folder lacks. Any others there belong to another model, and are left alone.
fn missing_side_files(folder: &Path, mut wanted: SideFiles) -> Result<SideFiles> {
    let advice = "safetensors needs its own settings and tokenizer beside it, so write to a new folder with -o DIR/";
    ensure!(!adapter::is_adapter(folder), "{} holds an adapter; {advice}", folder.display());
    for (name, bytes) in side_files(folder)? {
        ensure!(wanted.remove(&name) == Some(bytes), "{} is not this model's; {advice}", folder.join(name).display());
    }
    Ok(wanted)
}

fn write_side_files(folder: &Path, files: &SideFiles, inputs: &Inputs) -> Result<()> {
    for (name, bytes) in files {
        let path = folder.join(name);
        fs::create_dir_all(folder_of(&path)).with_context(|| format!("cannot write {}", path.display()))?;
        write_file(&path, inputs, |out| Ok(out.write_all(bytes)?))?;
        eprintln!("Wrote {}.", path.display());
    }
    Ok(())
}
