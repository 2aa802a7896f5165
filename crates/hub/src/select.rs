//! Picks the files of one model from those of a repository.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use kerncast_checkpoint::{OLD_TOKENIZER_FILES, PartName, adapter, gguf, is_side_file, projector, shard_names};

use crate::{Need, name::Choice};

pub(crate) const SINGLE: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";
const PICKLES: &str = "the repository's weights are PyTorch pickles, which can hold code and are not read";

/// The files of a repository at one commit.
pub(crate) struct Listing(pub Vec<String>);

impl Listing {
    pub fn has(&self, file: &str) -> bool {
        self.names().any(|name| name == file)
    }

    /// Calls `obtain` for each file of the chosen model; it gives the file's local path.
    /// Returns the model's GGUF file, or `None` if the model is the whole folder.
    pub fn gather(
        &self,
        choice: Choice,
        need: Need,
        mut obtain: impl FnMut(&str) -> Result<PathBuf>,
    ) -> Result<Option<PathBuf>> {
        let Some(file) = self.choose_gguf(choice)? else {
            return self.gather_folder(need, obtain).map(|()| None);
        };
        let mut parts = PartName::family(&file);
        if need == Need::Tokenizer {
            parts.truncate(1);
        }
        if need == Need::WeightsAndProjector {
            parts.extend(projector::choose(&file, &Vec::from_iter(self.names())).map(String::from));
        }
        self.ensure_parts(&parts)?;
        let paths = parts.iter().map(|part| obtain(part)).collect::<Result<Vec<_>>>()?;
        Ok(paths.into_iter().next())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn root_safetensors(&self) -> Vec<String> {
        PartName::models(self.names().filter(|name| name.ends_with(".safetensors") && !name.contains('/')))
    }

    /// A repository that also has a whole model means that model, into which the adapter is as a rule merged.
    pub fn is_adapter(&self) -> bool {
        self.has(adapter::CONFIG) && !self.has(SINGLE) && !self.has(INDEX)
    }

    pub fn choose_gguf(&self, choice: Choice) -> Result<Option<String>> {
        let models = gguf::model_names(self.names());
        let on_offer = match &models[..] {
            [] => "it has no GGUF files".to_owned(),
            models => format!("it has {}", models.join(", ")),
        };
        match choice {
            Choice::File(file) if self.has(file) => Ok(Some(file.to_owned())),
            Choice::File(file) => bail!("the repository has no {file}; {on_offer}"),
            Choice::Quantization(tag) => {
                let matching: Vec<&str> = models.iter().map(String::as_str).filter(|name| has_tag(name, tag)).collect();
                match matching[..] {
                    [model] => Ok(Some(model.to_owned())),
                    [] => bail!("the repository has no {tag} model; {on_offer}"),
                    _ => bail!("several files are {tag}; name one as org/repo/file.gguf: {}", matching.join(", ")),
                }
            }
            Choice::Default if models.is_empty() || self.has(INDEX) || !self.root_safetensors().is_empty() => Ok(None),
            Choice::Default if models.len() == 1 => Ok(models.into_iter().next()),
            Choice::Default => bail!("name one model, as org/repo:Q4_K_M or org/repo/file.gguf; {on_offer}"),
        }
    }

    fn gather_folder(&self, need: Need, mut obtain: impl FnMut(&str) -> Result<PathBuf>) -> Result<()> {
        let weights = match need {
            _ if self.is_adapter() => self.adapter_files(need)?,
            Need::Weights | Need::WeightsAndProjector => self.weight_files(&mut obtain)?,
            Need::Tokenizer => Vec::new(),
        };
        let is_needless = |name: &str| OLD_TOKENIZER_FILES.contains(&name) && self.has("tokenizer.json");
        let side_files: Vec<&str> = self.names().filter(|name| is_side_file(name) && !is_needless(name)).collect();
        ensure!(self.is_adapter() || !side_files.is_empty(), "the repository has no tokenizer or config.json");
        side_files.into_iter().chain(weights.iter().map(String::as_str)).try_for_each(|file| obtain(file).map(drop))
    }

    fn adapter_files(&self, need: Need) -> Result<Vec<String>> {
        if need == Need::Tokenizer {
            return Ok(vec![adapter::CONFIG.to_owned()]);
        }
        if !self.has(adapter::WEIGHTS) {
            ensure!(!self.has(adapter::PICKLED_WEIGHTS), PICKLES);
            bail!("the repository has no {}", adapter::WEIGHTS);
        }
        let files = [adapter::CONFIG, adapter::TRAINING_RECORD, adapter::WEIGHTS];
        Ok(files.into_iter().filter(|file| self.has(file)).map(String::from).collect())
    }

    /// Makes the same choice as `Checkpoint::open` will in the folder.
    fn weight_files(&self, obtain: &mut impl FnMut(&str) -> Result<PathBuf>) -> Result<Vec<String>> {
        let files = match &self.root_safetensors()[..] {
            _ if self.has(SINGLE) => vec![SINGLE.to_owned()],
            _ if self.has(INDEX) => shard_names(&obtain(INDEX)?)?,
            [model] => PartName::family(model),
            [] if self.names().any(|name| name.starts_with("pytorch_model") || name.ends_with(".pth")) => {
                bail!(PICKLES)
            }
            [] => bail!("the repository has no safetensors or GGUF weights"),
            models => bail!("the repository has several models and no {INDEX}: {}", models.join(", ")),
        };
        ensure!(self.has("config.json"), "the repository has no config.json");
        self.ensure_parts(&files)?;
        Ok(files)
    }

    fn ensure_parts(&self, parts: &[String]) -> Result<()> {
        parts.iter().try_for_each(|part| {
            ensure!(self.has(part), "the repository lacks {part}, which is part of the model");
            Ok(())
        })
    }
}

/// An underscore may come before a tag but not after it, where it would continue the tag: `Q4_K` is not `Q4_K_M`.
pub(crate) fn has_tag(file: &str, tag: &str) -> bool {
    let (file, tag) = (file.to_ascii_lowercase(), tag.to_ascii_lowercase());
    file.match_indices(&tag).any(|(at, _)| {
        let (before, after) = (&file[..at], &file[at + tag.len()..]);
        (before.is_empty() || before.ends_with(['-', '.', '_', '/'])) && after.starts_with(['-', '.', '/'])
    })
}
