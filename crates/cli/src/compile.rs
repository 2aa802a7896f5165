//! `kerncast compile`

use std::path::PathBuf;

use anyhow::{Result, bail};
use kerncast_conformance::Bench;
use kerncast_engine::{Compilation, Project, native_target};
use kerncast_ir::Vision;
use kerncast_text::Text;

use crate::{chat_args::ChatArgs, model_args::ModelArgs, output::write_folder};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write; it must be new or empty
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The prefix of the library and of its C names; two models in one program need different ones
    #[arg(long, default_value = "model")]
    name: String,
    #[command(flatten)]
    chat: ChatArgs,
    #[command(flatten)]
    model: ModelArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        write_folder(&self.output, |folder| {
            let path = self.model.locate_with_projector()?;
            let target = self.model.target.for_export();
            let options = kerncast::Options { target, speculates: false, ..self.model.options() };
            let compilation = Compilation::new(&path, &options)?;
            let text = Text::of(&compilation.checkpoint)?;
            if !options.kernels.is_empty() {
                Bench::on_this_cpu(native_target())?.vet(&compilation)?;
            }
            let model = &compilation.lowered.model;
            let marks = model.vision.as_ref().map(Vision::marks).unwrap_or_default();
            let tables = text.tables(&self.chat.opening(), &self.chat.options(&text)?, &marks)?;
            match &tables.no_chat {
                Some(reason) if !self.chat.opening().is_empty() => bail!("--system would have no effect: {reason}"),
                Some(reason) if model.speech.is_none() && model.embedding.is_none() => {
                    eprintln!("The program will need --raw: {reason}.")
                }
                _ => {}
            }
            if let Some(reason) = tables.no_dialogue.as_ref().filter(|_| model.embedding.is_none()) {
                eprintln!("The program's chats will have one turn: {reason}.");
            }
            let context =
                self.model.context.or(model.embedding.as_ref().map(|own| own.max_tokens)).unwrap_or(model.max_length);
            Project { name: &self.name, compilation: &compilation, text: &text, tables: &tables, context }
                .write(|file, contents| folder.write(file, contents))
        })?;
        eprintln!("Wrote {}. Build it there with `make -j`, then try `./run --help`.", self.output.display());
        Ok(())
    }
}
