//! Finds a model together with its adapter, either of which may be on the hub.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::adapter::{CONFIG, Settings, is_adapter};

use crate::{Hub, Need, Screen, name::is_revision, select};

#[derive(Clone, Debug)]
pub struct Located {
    /// With an adapter, this is its base.
    pub model: PathBuf,
    pub adapter: Option<PathBuf>,
    /// Whether `model` is the base that the adapter names, and not another copy or format of it.
    pub is_named_base: bool,
}

impl Hub {
    /// `model` may be an adapter itself: its base is then the model in its folder, or the one that it names.
    pub fn locate_adapted(
        &self,
        model: &Path,
        adapter: Option<&Path>,
        need: Need,
        screen: Option<Screen>,
    ) -> Result<Located> {
        // The smaller download comes first.
        let adapter = adapter.map(|adapter| self.locate_adapter(adapter, need)).transpose()?;
        let path = self.locate_screened(model, need, screen)?;
        let (base, adapter) = match adapter {
            Some(adapter) if !is_adapter(&path) => (path, adapter),
            Some(adapter) if !is_same_path(&adapter, &path) => {
                bail!("a model takes one adapter, and this is one already")
            }
            None if !is_adapter(&path) => return Ok(Located { model: path, adapter: None, is_named_base: false }),
            _ if [select::SINGLE, select::INDEX].iter().any(|own| path.join(own).exists()) => (path.clone(), path),
            _ => {
                let base = self.locate_base_of(model, &Settings::read(&path)?, need, screen)?;
                return Ok(Located { model: base, adapter: Some(path), is_named_base: true });
            }
        };
        let named = Settings::read(&adapter)?.base;
        let is_named_base = named.is_some_and(|named| named == model || is_same_path(&named, &base));
        Ok(Located { model: base, adapter: Some(adapter), is_named_base })
    }

    fn locate_adapter(&self, adapter: &Path, need: Need) -> Result<PathBuf> {
        let refuse_model = |_: &str| bail!("this is a whole model, not an adapter");
        let path = self.locate_screened(adapter, need, Some(&refuse_model))?;
        ensure!(is_adapter(&path), "{} is no adapter: it has no {CONFIG}", adapter.display());
        Ok(path)
    }

    fn locate_base_of(
        &self,
        adapter: &Path,
        settings: &Settings,
        need: Need,
        screen: Option<Screen>,
    ) -> Result<PathBuf> {
        let locate = || {
            let named = settings.base.as_ref().context("it names none")?;
            let revision = settings.revision.as_deref();
            ensure!(revision.is_none_or(is_revision), "{:?} is no revision", revision.unwrap_or_default());
            let base = self.locate_at(named, revision, need, screen)?;
            ensure!(!is_adapter(&base), "{} is an adapter too", named.display());
            Ok(base)
        };
        locate().with_context(|| {
            format!("cannot get the base of {0}; give a copy as the model, with --adapter {0}", adapter.display())
        })
    }
}

fn is_same_path(left: &Path, right: &Path) -> bool {
    fs::canonicalize(left).is_ok_and(|left| fs::canonicalize(right).is_ok_and(|right| left == right))
}
