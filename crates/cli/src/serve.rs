//! `kerncast serve`

use std::net::TcpListener;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use kerncast_server::{Settings, serve};

use crate::model_args::{ModelArgs, positive};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on; 0.0.0.0 lets other machines in
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// 0 takes any free port
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// What clients must send as a bearer token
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
    /// Memory for the state of finished requests, which later ones may continue; 0 keeps none
    #[arg(long, value_name = "MB", default_value_t = 1024)]
    prefix_cache: u32,
    /// What the API calls the model [default: the name of its file, folder or repository]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    model: ModelArgs,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let listener = TcpListener::bind((self.host.as_str(), self.port));
        let listener = listener.with_context(|| format!("cannot listen on {} port {}", self.host, self.port))?;
        let (address, loaded) =
            (listener.local_addr()?, kerncast::load(self.model.locate_with_projector()?, &self.model.options())?);
        let file_name = || self.model.model.file_name().unwrap_or("model".as_ref()).to_string_lossy().into_owned();
        let settings = Settings {
            name: self.name.clone().unwrap_or_else(file_name),
            threads: self.model.threads(),
            context: self.model.context(&loaded.model),
            parallel: self.parallel,
            queue: self.queue.into(),
            prefix_cache_bytes: self.prefix_cache as usize * 1_000_000,
            origins: self.allow_origin.iter().map(|origin| origin.trim_end_matches('/').to_owned()).collect(),
            api_key: self.api_key,
        };
        let is_open = !address.ip().is_loopback() && settings.api_key.is_none();
        let warning = if is_open { "\nAnyone who can reach it may use it; --api-key stops that." } else { "" };
        serve(loaded.model, loaded.text, listener, settings, || eprintln!("Listening on http://{address}{warning}"))
    }
}
