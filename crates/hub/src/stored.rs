//! Lists and removes the models in the cache, whichever program downloaded them.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Result, bail};
use kerncast_checkpoint::{PartName, adapter, gguf, is_side_file, projector};

use crate::{
    Hub,
    cache::{RepositoryCache, Snapshot, delete, files_in},
    name::{Choice, MAIN, Name},
    select::{INDEX, has_tag},
};

/// Enough of a commit to tell it from the others.
const COMMIT_DIGITS: usize = 12;

/// A downloaded model or adapter, or the unfinished downloads of a repository.
pub struct Stored {
    /// One that finds it.
    pub name: String,
    pub path: PathBuf,
    pub bytes: u64,
    pub downloaded: SystemTime,
    /// `None` if it is unfinished.
    commit: Option<String>,
    /// Its first GGUF file, unless it is a folder of safetensors.
    gguf: Option<String>,
    /// Within the snapshot.
    files: Vec<String>,
}

impl Stored {
    fn new(name: String, folder: &Path, gguf: Option<String>, files: Vec<String>, commit: Option<String>) -> Self {
        let statuses: Vec<fs::Metadata> = files.iter().filter_map(|file| folder.join(file).metadata().ok()).collect();
        let downloaded = statuses.iter().filter_map(|status| status.modified().ok()).max();
        Self {
            name,
            path: gguf.as_ref().map_or(folder.to_owned(), |file| folder.join(file)),
            bytes: statuses.iter().map(fs::Metadata::len).sum(),
            downloaded: downloaded.unwrap_or(SystemTime::UNIX_EPOCH),
            commit,
            gguf,
            files,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.commit.is_some()
    }
}

fn models_in(cache: &RepositoryCache, snapshot: &Snapshot) -> Vec<Stored> {
    let revisions = cache.revisions_at(snapshot);
    let repository = match revisions.first() {
        _ if revisions.iter().any(|revision| revision == MAIN) => cache.id.clone(),
        Some(revision) => format!("{}@{revision}", cache.id),
        None => format!("{}@{:.COMMIT_DIGITS$}", cache.id, snapshot.commit),
    };
    let stored = |name, gguf, files| Stored::new(name, &snapshot.folder, gguf, files, Some(snapshot.commit.clone()));
    let contents = snapshot.contents();
    let ggufs = gguf::model_names(contents.names()).into_iter();
    let mut models: Vec<Stored> =
        ggufs.map(|file| stored(format!("{repository}/{file}"), Some(file.clone()), PartName::family(&file))).collect();
    if !contents.root_safetensors().is_empty() {
        let weights = contents.names().filter(|file| file.ends_with(".safetensors") && !file.contains('/'));
        models.push(stored(repository, None, weights.map(String::from).collect()));
    }
    models
}

fn unfinished_in(cache: &RepositoryCache) -> Option<Stored> {
    let folder = cache.unfinished_downloads();
    let files = files_in(&folder);
    (!files.is_empty()).then(|| Stored::new(cache.id.clone(), &folder, None, files, None))
}

fn stored_in(cache: &RepositoryCache) -> Vec<Stored> {
    cache.snapshots().iter().flat_map(|snapshot| models_in(cache, snapshot)).chain(unfinished_in(cache)).collect()
}

/// Whether a file is of no use without the weights beside it.
fn only_serves_weights(file: &str) -> bool {
    let describes_weights = [INDEX, adapter::CONFIG, adapter::TRAINING_RECORD].contains(&file);
    is_side_file(file) || describes_weights || projector::is_projector_name(file)
}

/// With no revision, a name means the model in every one. With no file or tag, it means what `run` would take.
fn named(cache: &RepositoryCache, name: &Name) -> Result<Vec<Stored>> {
    let (mut models, unfinished): (Vec<_>, Vec<_>) = stored_in(cache).into_iter().partition(Stored::is_finished);
    if let Some(revision) = name.revision {
        let commit = cache.at(revision).map(|snapshot| snapshot.commit);
        models.retain(|model| model.commit == commit);
    }
    let has_folder = models.iter().any(|model| model.gguf.is_none());
    models.retain(|model| match (name.choice, &model.gguf) {
        (Choice::File(named), Some(file)) => named == file,
        (Choice::Quantization(tag), Some(file)) => has_tag(file, tag),
        (Choice::Default, file) => file.is_none() == has_folder,
        _ => false,
    });
    if BTreeSet::from_iter(models.iter().map(|model| &model.gguf)).len() > 1 {
        let names: Vec<&str> = models.iter().map(|model| model.name.as_str()).collect();
        bail!("that could mean several models; name one of {}", names.join(", "));
    }
    let means_repository = matches!(name.choice, Choice::Default) && name.revision.is_none();
    // The unfinished download may be meant, and the model not.
    Ok(if means_repository && !unfinished.is_empty() { unfinished } else { models })
}

fn linked_blobs(cache: &RepositoryCache) -> BTreeSet<PathBuf> {
    let links = cache
        .snapshots()
        .into_iter()
        .flat_map(|snapshot| files_in(&snapshot.folder).into_iter().map(move |file| snapshot.folder.join(file)));
    links.filter_map(|link| Some(cache.blob(link.read_link().ok()?.file_name()?.to_str()?))).collect()
}

fn remove(cache: &RepositoryCache, model: &Stored) -> Result<()> {
    let Some(commit) = &model.commit else { return delete(&model.path) };
    let snapshot = cache.snapshot(commit);
    model.files.iter().try_for_each(|file| delete(&snapshot.folder.join(file)))?;
    if snapshot.contents().names().all(only_serves_weights) {
        let revisions = cache.revisions_at(&snapshot);
        revisions.iter().try_for_each(|revision| delete(&cache.root.join("refs").join(revision)))?;
        snapshot.delete()?;
    }
    Ok(())
}

impl Hub {
    /// The latest download first.
    pub fn stored(&self) -> Vec<Stored> {
        let mut all: Vec<Stored> = RepositoryCache::all(&self.cache).iter().flat_map(stored_in).collect();
        all.sort_by_key(|model| (Reverse(model.downloaded), model.name.clone()));
        all
    }

    /// Removes the named model's files, but for those that anything else in the cache needs. Gives what it has removed.
    pub fn remove(&self, text: &str) -> Result<Vec<Stored>> {
        let name = Name::on_the_hub(text)?;
        let cache = RepositoryCache::new(&self.cache, &name);
        let models = named(&cache, &name).map_err(|error| error.context(text.to_owned()))?;
        if models.is_empty() {
            bail!("{text} is not among the downloaded models; `kerncast list` shows them");
        }
        let lock = cache.lock()?;
        let linked_before = linked_blobs(&cache);
        models.iter().try_for_each(|model| remove(&cache, model))?;
        linked_before.difference(&linked_blobs(&cache)).try_for_each(|blob| delete(blob))?;
        if cache.snapshots().is_empty() && unfinished_in(&cache).is_none() {
            if !kerncast_system::DELETES_FILES_IN_USE {
                drop(lock);
            }
            delete(&cache.root)?;
        }
        Ok(models)
    }
}
