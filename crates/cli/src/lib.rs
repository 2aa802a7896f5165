//! The `kerncast` command. Results go to stdout and progress to stderr; errors exit 1 and wrong usage 2.

mod bench;
mod cache;
mod chat_args;
mod compile;
mod convert;
mod downloads;
mod draft_args;
mod embed;
mod explain;
mod feeding;
mod logits;
mod media_args;
mod model_args;
mod output;
mod perplexity;
mod ranks;
mod registry;
mod report;
mod run;
mod serve;
mod split_args;
mod tokenize;
mod train;
mod training_args;
mod transcribe;
mod xray;

use std::{ffi::OsString, io, sync::OnceLock};

use clap::{CommandFactory, Parser};

pub use self::train::train_with_flags;

static PROGRAM: OnceLock<Vec<OsString>> = OnceLock::new();

/// Compiles model checkpoints to C and runs them on CPUs, with the same bits on every one.
#[derive(Parser)]
#[command(name = "kerncast", version)]
enum Command {
    /// Answers a prompt, or chats when there is none
    Run(run::Args),
    /// Turns texts into vectors
    Embed(embed::Args),
    /// Scores texts against a query, and prints them best first
    Rerank(embed::rerank::Args),
    /// Turns a recording into text or subtitles
    Transcribe(transcribe::Args),
    /// Serves models over OpenAI's and Anthropic's HTTP APIs
    Serve(serve::Args),
    /// Follows grammars for `serve`, which starts it
    #[command(hide = true)]
    GrammarWorker,
    /// Downloads models from the Hugging Face hub, or brings them up to date
    Pull(downloads::Names),
    /// Lists the downloaded models
    #[command(visible_alias = "ls")]
    List(downloads::ListArgs),
    /// Removes downloaded models, and what was packed from them
    Rm(downloads::Names),
    /// Fine-tunes a model or a LoRA adapter, or trains from random weights
    Train(train::Args),
    /// Writes a model as a C project that builds with make alone
    Compile(compile::Args),
    /// Prints a file's token ids as a JSON array, adding no BOS
    Tokenize(tokenize::Args),
    /// Writes the float32 logits of every position as a NumPy file
    Logits(logits::Args),
    /// Measures prefill and decode speed
    Bench(bench::Args),
    /// Writes a model as GGUF or safetensors, with any adapter merged
    Convert(convert::Args),
    /// Scores a text
    Perplexity(perplexity::Args),
    /// Says which provider computes each operation and why, and shows the IRs and the memory plan
    Explain(explain::Args),
    /// Finds where a model first differs from the interpreter, another target or a dump
    Xray(xray::Args),
    /// Writes one HTML page with the circuit, providers, memory, profile and C of a model
    Report(report::Args),
    /// Lists the kernel maps, or checks them and their evidence
    #[command(subcommand)]
    Registry(registry::Command),
    /// Shows or deletes the compiled models
    Cache(cache::Args),
    /// Prints completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs a command line, and gives its exit code. `program` is the command that starts kerncast again.
pub fn main(program: Vec<OsString>, arguments: impl IntoIterator<Item = OsString>) -> u8 {
    PROGRAM.get_or_init(|| program);
    let result = match Command::try_parse_from(["kerncast".into()].into_iter().chain(arguments))
        .unwrap_or_else(|error| ranks::exit_with_usage(&error))
    {
        Command::Run(args) => args.run(),
        Command::Embed(args) => args.run(),
        Command::Rerank(args) => args.run(),
        Command::Transcribe(args) => args.run(),
        Command::Serve(args) => args.run(),
        Command::GrammarWorker => kerncast_server::run_grammar_worker(),
        Command::Pull(names) => names.pull(),
        Command::List(args) => args.run(),
        Command::Rm(names) => names.remove(),
        Command::Train(args) => ranks::together(|| args.run()),
        Command::Compile(args) => args.run(),
        Command::Tokenize(args) => args.run(),
        Command::Logits(args) => args.run(),
        Command::Bench(args) => args.run(),
        Command::Convert(args) => args.run(),
        Command::Perplexity(args) => args.run(),
        Command::Explain(args) => args.run(),
        Command::Xray(args) => args.run(),
        Command::Report(args) => args.run(),
        Command::Registry(command) => command.run(),
        Command::Cache(args) => args.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "kerncast", &mut script);
            output::say(String::from_utf8_lossy(&script))
        }
    };
    match result {
        Ok(()) => 0,
        // The reader has all it wants, as with `| head`.
        Err(error)
            if kerncast_error::cause_of_type::<io::Error>(&error)
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            0
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            1
        }
    }
}
