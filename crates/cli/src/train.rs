//! `kerncast train`

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process,
    sync::atomic::{AtomicBool, AtomicI32, Ordering},
};

use anyhow::{Result, ensure};
use clap::{Args as _, FromArgMatches, builder::BoolishValueParser};
use kerncast_checkpoint::adapter::Settings;
use kerncast_compiler::Split;
use kerncast_error::ErrorKind;
use kerncast_hub::{Need, split_off_revision};
use kerncast_system::{Signal, on_signals};
use kerncast_training::{Choices, Ending, Job, note, train};

use crate::{model_args::ModelArgs, ranks};

/// As a shell reports the signal that interrupted the run.
static EXIT_CODE: AtomicI32 = AtomicI32::new(0);

fn watch_for_interruption() -> Result<&'static AtomicBool> {
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    ranks::wait_however_long();
    on_signals(&Signal::BOTH, |signal| {
        EXIT_CODE.store(signal.exit_code(), Ordering::SeqCst);
        if !INTERRUPTED.swap(true, Ordering::SeqCst) {
            note("\nSaving after this step. Ctrl-C now stops at once.");
        } else if signal == Signal::Interrupt {
            // A second SIGTERM means no haste: `timeout` sends one to the process and one to its group.
            process::exit(signal.exit_code());
        }
    })?;
    Ok(&INTERRUPTED)
}

#[derive(clap::Args)]
#[command(mut_arg("context", |context| context.help(
    "The most tokens in one pass [default: 512, or up to 4096 if a chat needs that]"
)))]
#[command(mut_arg("kv", |kv| kv.hide(true)))]
pub struct Args {
    /// Plain text, or JSON Lines with text, messages, conversations, or prompt and completion
    #[arg(short, long, value_name = "FILE")]
    data: PathBuf,
    /// The folder for the result, the checkpoint and the metrics
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Continues the run in that folder, with its own choices unless others are given
    #[arg(long)]
    resume: bool,
    /// Lets that run go on with data that differs from what it began with
    #[arg(long, requires = "resume")]
    new_data: bool,
    /// Computes each layer twice to save memory, with the same result [default: if activations would pass 1 GiB]
    #[arg(long, value_name = "on|off", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    recompute: Option<bool>,
    /// Has no effect: under mpirun, training always divides a step's passes among the ranks
    #[arg(long, value_name = "tensor|layers")]
    split: Option<Split>,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    model: ModelArgs,
}

/// Trains as the command would with these arguments, for a program that handles signals itself.
pub fn train_with_flags(arguments: Vec<OsString>, watch: fn() -> Result<&'static AtomicBool>) -> Result<Ending> {
    let command = Args::augment_args(clap::Command::new("train").no_binary_name(true));
    let args = command.try_get_matches_from(arguments).and_then(|matches| Args::from_arg_matches(&matches));
    // Only the first paragraph is about the arguments.
    let reason =
        |error: clap::Error| error.to_string().split("\n\n").next().unwrap_or_default().replacen("error: ", "", 1);
    args.map_err(|error| ErrorKind::Input.error(reason(error)))?.train(watch)
}

impl Args {
    /// How an adapter names the base at `path`, and any revision of it.
    fn base(&self, path: &Path, adapter: Option<&Path>) -> Result<(String, Option<String>)> {
        let (mut named, mut revision) = (self.model.model.clone(), None);
        if let Some(adapter) = adapter.filter(|&adapter| self.model.is_adapter() && adapter != path) {
            let settings = Settings::read(adapter)?;
            named = settings.base.unwrap_or(named);
            revision = settings.revision;
        }
        if named.exists() {
            return Ok((std::path::absolute(named)?.to_string_lossy().into_owned(), None));
        }
        let (name, own_revision) = split_off_revision(&named.to_string_lossy())?;
        Ok((name, own_revision.or(revision)))
    }

    fn train(self, watch_for_interruption: fn() -> Result<&'static AtomicBool>) -> Result<Ending> {
        ensure!(
            self.model.options().kv.is_none(),
            "training has no KV cache, and its attention is FP32: leave out --kv"
        );
        let path = self.model.locate_for(if self.choices.from_scratch { Need::Tokenizer } else { Need::Weights })?;
        let options = self.model.options();
        let (base, revision) = self.base(&path, options.adapter.as_deref())?;
        train(&Job {
            model: (&path, &base),
            revision: revision.as_deref(),
            data: &self.data,
            output: &self.output,
            resume: self.resume,
            new_data: self.new_data,
            choices: Choices {
                context: self.model.context,
                quant: options.quant.clone(),
                numerics: self.model.numerics.clone(),
                ..self.choices
            },
            options,
            threads: self.model.threads(),
            recompute: self.recompute,
            watch_for_interruption,
        })
    }

    pub fn run(self) -> Result<()> {
        let output = self.output.clone();
        if let Ending::Interrupted(step) = self.train(watch_for_interruption)? {
            note(&format!("Saved after step {step}. The same command with --resume goes on from there."));
            ranks::exit(EXIT_CODE.load(Ordering::SeqCst));
        }
        note(&format!("Wrote {}, which `run`, `serve` and `convert` take as a model.", output.display()));
        Ok(())
    }
}
