//! `kerncast serve`

use std::{
    ffi::OsString,
    net::TcpListener,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use kerncast::{AnyModel, Loaded, Model};
use kerncast_engine::{Compilation, World};
use kerncast_server::{
    Abilities, Offer, Servable, Settings, context_within, default_memory_bytes, default_total_bytes, serve,
    serve_several, share_of_total_bytes,
};

use crate::draft_args::DraftArgs;
use crate::model_args::{ModelArgs, positive};
use crate::split_args::SplitArgs;

const MEGABYTE: usize = 1_000_000;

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
    /// Memory for the state of a model's requests [default: three quarters of what it leaves; less among several]
    #[arg(long, value_name = "MB", value_parser = positive())]
    memory: Option<usize>,
    /// With several models, the memory for all that are loaded [default: three quarters of the machine or cgroup]
    #[arg(long, value_name = "MB", value_parser = positive(), requires = "more")]
    total_memory: Option<usize>,
    /// How much of --memory is for finished requests, which later ones may continue; 0 keeps none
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
    #[command(flatten)]
    split: SplitArgs,
    /// More models, which requests choose by name. NAME=MODEL gives one another name
    #[arg(value_name = "MORE", conflicts_with_all = ["adapter", "mmproj", "circuit", "draft", "chat_syntax"])]
    more: Vec<PathBuf>,
}

/// This program again.
pub fn grammar_worker() -> Result<Vec<OsString>> {
    Ok([crate::PROGRAM.get().context("no command is running")?, &["grammar-worker".into()][..]].concat())
}

/// A model, and what the API calls it.
struct Named {
    name: String,
    args: ModelArgs,
}

impl Args {
    /// `NAME=` may come before a model, unless a file is called so.
    fn models(&self) -> Result<Vec<Named>> {
        let named = |given: &PathBuf| {
            let pair = given.to_str().filter(|_| !given.exists()).and_then(|text| text.split_once('='));
            let pair = pair.filter(|(name, _)| !name.is_empty());
            let path = pair.map_or(given.as_path(), |(_, model)| Path::new(model));
            let file_name = path.file_name().unwrap_or("model".as_ref()).to_string_lossy();
            Named { name: pair.map_or(&*file_name, |(name, _)| name).to_owned(), args: self.model.for_another(path) }
        };
        let mut models: Vec<Named> = [&self.model.model].into_iter().chain(&self.more).map(named).collect();
        if let Some(name) = &self.name {
            models[0].name.clone_from(name);
        }
        for (index, Named { name, .. }) in models.iter().enumerate() {
            let is_new = models[..index].iter().all(|earlier| earlier.name != *name);
            ensure!(is_new, "two models are called {name}; write NAME=MODEL for one");
        }
        Ok(models)
    }

    fn total_bytes(&self) -> usize {
        self.total_memory.map_or_else(default_total_bytes, |megabytes| megabytes * MEGABYTE)
    }

    fn prefix_cache_bytes(&self) -> usize {
        self.prefix_cache as usize * MEGABYTE
    }

    /// For the state of a model's requests.
    fn memory_bytes(&self, model: &Model, context: usize) -> usize {
        if let Some(megabytes) = self.memory {
            return megabytes * MEGABYTE;
        }
        if self.more.is_empty() {
            return default_memory_bytes(model);
        }
        let one_request = model.state_bytes(context);
        let most_needed = one_request.saturating_mul(self.parallel).saturating_add(self.prefix_cache_bytes());
        let share = share_of_total_bytes(model, self.total_bytes(), most_needed);
        if self.model.context.is_some() { share.max(one_request) } else { share }
    }

    /// With no room for any request yet.
    fn settings(&self, name: &str) -> Result<Settings> {
        Ok(Settings {
            name: name.to_owned(),
            threads: self.model.threads(),
            context: 0,
            parallel: self.parallel,
            queue: self.queue.into(),
            memory_bytes: 0,
            prefix_cache_bytes: self.prefix_cache_bytes(),
            draft_tokens: self.drafts.draft_tokens,
            chat_syntax: self.chat_syntax.clone(),
            origins: self.allow_origin.iter().map(|origin| origin.trim_end_matches('/').to_owned()).collect(),
            api_key: self.api_key.clone(),
            timeout: Duration::from_secs(self.timeout as u64),
            grammar_worker: grammar_worker()?,
        })
    }

    /// Among several models, --context is only a limit, since an embedding model's own is short.
    fn context(&self, limit: usize) -> usize {
        self.model.context.filter(|&context| self.more.is_empty() || context < limit).unwrap_or(limit)
    }

    fn load(&self, Named { name, args }: &Named, path: &Path) -> Result<(Servable, Settings)> {
        let (options, draft) = self.drafts.settle(args.options())?;
        ensure!(draft.is_none(), "the server drafts with a model's assistant, but not with a second model");
        let mut settings = self.settings(name)?;
        let Loaded { model, text } = match kerncast::load_any(path, &options)? {
            AnyModel::Generating(loaded) => *loaded,
            // Its requests have no state.
            AnyModel::Embedding(model) => {
                settings.context = self.context(model.compilation.embedding()?.max_tokens);
                return Ok((Servable::Embedding(model), settings));
            }
        };
        let wanted = self.context(model.max_context());
        settings.memory_bytes = self.memory_bytes(&model, wanted);
        settings.context = match self.model.context {
            Some(_) => wanted,
            None => context_within(&model, settings.memory_bytes, wanted).max(1),
        };
        if settings.context < wanted {
            eprintln!("The memory holds a context of {} tokens, of the model's {wanted}.", settings.context);
        }
        Ok((Servable::Generating(model, Arc::new(text)), settings))
    }

    /// Downloads what is missing now, so that no request causes a download.
    fn offer(self: &Arc<Self>, model: Named) -> Result<Offer> {
        let path = model.args.locate_with_projector()?;
        // A model that does not compile is reported when a request names it.
        let compilation = Compilation::new(&path, &model.args.options()).ok();
        let args = self.clone();
        Ok(Offer {
            name: model.name.clone(),
            alias: model.args.model.to_string_lossy().into_owned(),
            abilities: compilation.as_ref().map(Abilities::of),
            load: Box::new(move || args.load(&model, &path)),
        })
    }

    pub fn run(self) -> Result<()> {
        let is_one_model = self.more.is_empty() || World::launched_size().is_none();
        ensure!(is_one_model, "under mpirun, a server has one model; serve the others from a process of their own");
        let args = Arc::new(self);
        let locate = || {
            let only = args.models()?.swap_remove(0).args;
            Ok((only.locate_with_projector()?, args.drafts.settle(only.options())?.0))
        };
        args.split.run(&args.model, locate, || args.listen())
    }

    fn listen(self: &Arc<Self>) -> Result<()> {
        let listener = TcpListener::bind((self.host.as_str(), self.port));
        let listener = listener.with_context(|| format!("cannot listen on {} port {}", self.host, self.port))?;
        let address = listener.local_addr()?;
        let mut greeting = format!("Listening on http://{address}\n");
        if !address.ip().is_loopback() && self.api_key.is_none() {
            greeting += "Anyone who can reach it may use it; --api-key stops that.\n";
        }
        let ready = || eprint!("{greeting}");
        let models = self.models()?;
        if let [only] = &models[..] {
            let (model, settings) = self.load(only, &only.args.locate_with_projector()?)?;
            return serve(model, listener, settings, ready);
        }
        let offers = models.into_iter().map(|model| self.offer(model)).collect::<Result<_>>()?;
        serve_several(offers, self.total_bytes(), listener, self.settings("")?, ready)
    }
}
