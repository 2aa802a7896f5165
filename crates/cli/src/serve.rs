//! `kerncast serve`

use std::{ffi::OsString, net::TcpListener, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use kerncast::AnyModel;
use kerncast_server::{Settings, context_within, default_memory_bytes, serve, serve_embeddings};

use crate::draft_args::DraftArgs;
use crate::model_args::{ModelArgs, positive};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; 0.0.0.0 lets other machines in
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// 0 takes any free port
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// What clients must send as a bearer token, or in X-Api-Key
    #[arg(long, value_name = "KEY", env = "KERNCAST_API_KEY", hide_env_values = true, value_parser = NonEmptyStringValueParser::new())]
    api_key: Option<String>,
    /// A web origin whose pages may call the API, such as https://example.com, or *; can be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// How many requests are answered at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = positive())]
    parallel: usize,
    /// How many more may wait
    #[arg(long, value_name = "N", default_value_t = 64)]
    queue: u16,
    /// Memory for the state of all requests [default: three quarters of what the model leaves of the machine or cgroup]
    #[arg(long, value_name = "MB", value_parser = positive())]
    memory: Option<usize>,
    /// How much of that is for finished requests, which later ones may continue; 0 keeps none
    #[arg(long, value_name = "MB", default_value_t = 1024)]
    prefix_cache: u32,
    /// How long a client may take to send a request, or go without reading its answer
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = positive())]
    timeout: usize,
    /// What the API calls the model [default: the name of its file, folder or repository]
    #[arg(long)]
    name: Option<String>,
    /// Describes how the model spells thoughts and tool calls [default: picked from its chat template]
    #[arg(long, value_name = "FILE")]
    chat_syntax: Option<PathBuf>,
    #[command(flatten)]
    drafts: DraftArgs,
    #[command(flatten)]
    model: ModelArgs,
}

/// This program again. On Linux that holds even after an upgrade has replaced its file.
fn grammar_worker() -> Result<Vec<OsString>> {
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    Ok(vec![program.into(), "grammar-worker".into()])
}

impl Args {
    pub fn run(self) -> Result<()> {
        let listener = TcpListener::bind((self.host.as_str(), self.port));
        let listener = listener.with_context(|| format!("cannot listen on {} port {}", self.host, self.port))?;
        let address = listener.local_addr()?;
        let path = self.model.locate_with_projector()?;
        let (options, draft) = self.drafts.settle(self.model.options())?;
        anyhow::ensure!(draft.is_none(), "the server drafts with a model's assistant, but not with a second model");
        let model = kerncast::load_any(path, &options)?;
        let file_name = || self.model.model.file_name().unwrap_or("model".as_ref()).to_string_lossy().into_owned();
        let (memory_bytes, context, wanted) = match &model {
            AnyModel::Generating(loaded) => {
                let memory_bytes = match self.memory {
                    Some(megabytes) => megabytes * 1_000_000,
                    None => default_memory_bytes(&loaded.model),
                };
                let wanted = self.model.context(&loaded.model);
                let fitting = || context_within(&loaded.model, memory_bytes, wanted).max(1);
                (memory_bytes, self.model.context.unwrap_or_else(fitting), wanted)
            }
            // Its requests have no state.
            AnyModel::Embedding(model) => {
                let context = self.model.context.unwrap_or(model.compilation.embedding()?.max_tokens);
                (0, context, context)
            }
        };
        let settings = Settings {
            name: self.name.clone().unwrap_or_else(file_name),
            threads: self.model.threads(),
            context,
            parallel: self.parallel,
            queue: self.queue.into(),
            memory_bytes,
            prefix_cache_bytes: self.prefix_cache as usize * 1_000_000,
            draft_tokens: self.drafts.draft_tokens,
            chat_syntax: self.chat_syntax,
            origins: self.allow_origin.iter().map(|origin| origin.trim_end_matches('/').to_owned()).collect(),
            api_key: self.api_key,
            timeout: Duration::from_secs(self.timeout as u64),
            grammar_worker: grammar_worker()?,
        };
        let mut greeting = format!("Listening on http://{address}\n");
        if !address.ip().is_loopback() && settings.api_key.is_none() {
            greeting += "Anyone who can reach it may use it; --api-key stops that.\n";
        }
        if context < wanted {
            greeting += &format!("The memory holds a context of {context} tokens, of the model's {wanted}.\n");
        }
        let ready = || eprint!("{greeting}");
        match model {
            AnyModel::Generating(loaded) => serve(loaded.model, loaded.text, listener, settings, ready),
            AnyModel::Embedding(model) => serve_embeddings(model, listener, settings, ready),
        }
    }
}
