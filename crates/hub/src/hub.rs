//! Decides between the cache and the network.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kerncast_checkpoint::{PartName, gguf, read_json};

use crate::{
    Need, Screen,
    cache::{RepositoryCache, Snapshot},
    download::download,
    environment,
    name::{Choice, MAIN, Name},
    remote::{Remote, Unreachable},
    select::Listing,
};

/// Where models come from and where they are kept.
pub struct Hub {
    pub cache: PathBuf,
    pub endpoint: String,
    pub token: Option<String>,
    pub offline: bool,
}

impl Hub {
    /// Follows `HF_HOME`, `HF_TOKEN` and the other variables, as the hub's own clients do.
    pub fn from_environment() -> Self {
        Self {
            cache: environment::cache(),
            endpoint: environment::endpoint(),
            token: environment::token(),
            offline: environment::is_offline(),
        }
    }

    /// See [`crate::locate`].
    pub fn locate(&self, model: &Path, need: Need) -> Result<PathBuf> {
        self.locate_screened(model, need, None)
    }

    pub fn locate_screened(&self, model: &Path, need: Need, screen: Option<Screen>) -> Result<PathBuf> {
        self.locate_at(model, None, need, screen)
    }

    /// `revision` counts if the model is on the hub, and its name has none.
    pub(crate) fn locate_at(
        &self,
        model: &Path,
        revision: Option<&str>,
        need: Need,
        screen: Option<Screen>,
    ) -> Result<PathBuf> {
        let context = || model.display().to_string();
        if model.try_exists().with_context(context)? {
            return Ok(model.to_owned());
        }
        let mut name = Name::of(model)?;
        name.revision = name.revision.or(revision);
        let cache = RepositoryCache::new(&self.cache, &name);
        let known = cache.at(name.revision_or_main());
        if let Some(path) = known.and_then(|snapshot| certainly_complete(&snapshot, name.choice, need)) {
            return Ok(path);
        }
        match self.download(&name, need, screen, &cache) {
            Err(error) if error.is::<Unreachable>() => {
                let least = if need == Need::WeightsAndProjector { Need::Weights } else { need };
                let missing = || format!("no such file or folder, no complete copy in the cache, and {error}");
                without_hub(&cache, &name, least).with_context(missing)
            }
            result => result,
        }
        .with_context(context)
    }

    /// Downloads what the hub has under this name now, even if the cache has an earlier commit.
    pub fn pull(&self, text: &str, screen: Option<Screen>) -> Result<PathBuf> {
        let name = Name::on_the_hub(text)?;
        let cache = RepositoryCache::new(&self.cache, &name);
        self.download(&name, Need::WeightsAndProjector, screen, &cache).with_context(|| text.to_owned())
    }

    fn download(&self, name: &Name, need: Need, screen: Option<Screen>, cache: &RepositoryCache) -> Result<PathBuf> {
        ensure!(!self.offline, Unreachable("HF_HUB_OFFLINE is set".to_owned()));
        let remote = Remote::new(&self.endpoint, self.token.clone(), name);
        let (commit, listing) = remote.list(name.revision_or_main())?;
        let snapshot = cache.snapshot(&commit);
        let _lock = cache.lock()?;
        cache.save_listing(&snapshot, &listing)?;
        let obtain = |file: &str| snapshot.complete(file).map_or_else(|| download(&remote, cache, &snapshot, file), Ok);
        if let Some(screen) = screen.filter(|_| need != Need::Tokenizer) {
            // A file that names no architecture here is downloaded, and loading says what is wrong with it.
            let architecture = match listing.choose_gguf(name.choice)? {
                Some(file) => remote
                    .start_of(&commit, &PartName::family(&file)[0])
                    .and_then(|start| gguf::architecture_in(&start)),
                None if listing.is_adapter() || !listing.has("config.json") => None,
                None => read_json(obtain("config.json")?)?["model_type"].as_str().map(String::from),
            };
            architecture.as_deref().map_or(Ok(()), screen)?;
        }
        let file = listing.gather(name.choice, need, obtain)?;
        cache.set_revision(name.revision_or_main(), &snapshot)?;
        Ok(file.unwrap_or(snapshot.folder))
    }
}

/// A named file speaks for itself. Any other choice depends on what else the repository has.
fn certainly_complete(snapshot: &Snapshot, choice: Choice, need: Need) -> Option<PathBuf> {
    let is_named = matches!(choice, Choice::File(_)) && need != Need::WeightsAndProjector;
    let listing = if is_named { snapshot.contents() } else { snapshot.listing()? };
    cached(snapshot, &listing, choice, need)
}

/// With no hub to ask, an earlier commit of the main branch will do, and so will another program's download that lacks nothing essential.
fn without_hub(cache: &RepositoryCache, name: &Name, need: Need) -> Option<PathBuf> {
    let choice = name.choice;
    let revision = name.revision_or_main();
    let earlier = cache.snapshots().into_iter().filter(|snapshot| revision == MAIN && snapshot.may_be_of_main());
    cache.at(revision).into_iter().chain(earlier).find_map(|snapshot| {
        if snapshot.listing().is_some() {
            return certainly_complete(&snapshot, choice, need);
        }
        let contents = snapshot.contents();
        let has_tokenizer = contents.has("tokenizer.json") && contents.has("tokenizer_config.json");
        let is_whole = |path: &PathBuf| has_tokenizer || contents.is_adapter() || path.is_file();
        let path = cached(&snapshot, &contents, choice, need).filter(is_whole)?;
        if !matches!(choice, Choice::File(_)) {
            eprintln!("using {}, which could not be checked against the hub's list of files", path.display());
        }
        Some(path)
    })
}

fn cached(snapshot: &Snapshot, listing: &Listing, choice: Choice, need: Need) -> Option<PathBuf> {
    let file = listing.gather(choice, need, |file| snapshot.complete(file).context("not in the cache")).ok()?;
    Some(file.unwrap_or_else(|| snapshot.folder.clone()))
}
