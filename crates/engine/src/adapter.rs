//! Pairs a LoRA adapter's tensors with the modules of a model.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, ensure};
use kerncast_checkpoint::{
    Checkpoint,
    adapter::{Settings, WEIGHTS, tensor_names},
};
use kerncast_compiler::Adapter;
use kerncast_ir::{Fresh, Model, Module};
use serde::{Deserialize, Serialize};

/// An adapter to train.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lora {
    pub rank: usize,
    /// The product of the two factors counts alpha / rank times.
    pub alpha: f64,
    /// The ends of modules' names, such as `q_proj`. None means every matrix in the layers.
    pub targets: Vec<String>,
}

fn shapes(module: &Module, rank: usize) -> [Vec<usize>; 2] {
    [vec![rank, module.weight.width()], vec![module.weight.rows(), rank]]
}

impl Lora {
    pub fn modules<'a>(&self, model: &'a Model) -> Result<Vec<&'a Module>> {
        let is_called =
            |module: &Module, target: &str| format!(".{}", module.names[0]).ends_with(&format!(".{target}"));
        for target in &self.targets {
            let known = BTreeSet::from_iter(model.modules.iter().filter_map(|each| each.names[0].rsplit('.').next()));
            let known = Vec::from_iter(known).join(", ");
            ensure!(
                model.modules.iter().any(|each| is_called(each, target)),
                "no module is {target:?}; there are {known}"
            );
        }
        let is_target = |each: &&Module| self.targets.is_empty() || self.targets.iter().any(|end| is_called(each, end));
        Ok(model.modules.iter().filter(is_target).collect())
    }

    /// Gives the model fresh tensors for it. They start as PEFT's do: with the same spread, and a product of zero.
    pub(crate) fn start(&self, model: &mut Model) -> Result<Adapter> {
        let factors = self.modules(model)?.into_iter().map(|module| (module.clone(), tensor_names(&module.names[0])));
        let factors: Vec<_> = factors.collect();
        for (module, names) in &factors {
            let deviations = [1.0 / (3.0 * module.weight.width() as f32).sqrt(), 0.0];
            for ((name, shape), deviation) in names.iter().zip(shapes(module, self.rank)).zip(deviations) {
                model.fresh.insert(name.clone(), Fresh { shape, mean: 0.0, deviation });
            }
        }
        Ok(Adapter { rank: self.rank, scale: (self.alpha / self.rank as f64) as f32, factors })
    }
}

/// Adds the folder's tensors to the checkpoint. Every one of them must belong to a module.
pub(crate) fn open(folder: &Path, checkpoint: &mut Checkpoint, model: &Model) -> Result<Adapter> {
    let Settings { rank, scale, .. } = Settings::read(folder)?;
    let mut left = BTreeSet::from_iter(checkpoint.add_tensors(&folder.join(WEIGHTS))?);
    let misfit = || format!("the adapter {} does not fit {}", folder.display(), checkpoint.path.display());
    let mut factors = Vec::new();
    for module in &model.modules {
        let mut names = module.names.iter().map(|name| tensor_names(name));
        let Some(names) = names.find(|names| names.iter().all(|name| left.contains(name))) else { continue };
        for (name, wanted) in names.iter().zip(shapes(module, rank)) {
            let tensor = &checkpoint.tensors[name];
            let fits = tensor.shape == wanted && tensor.format.is_some();
            let fault = || format!("{name:?} is {} {:?}, not floats {wanted:?}", tensor.dtype, tensor.shape);
            fits.then(|| left.remove(name)).with_context(fault).with_context(misfit)?;
        }
        factors.push((module.clone(), names));
    }
    ensure!(
        left.is_empty(),
        "{}: its tensor {:?} would have no effect",
        misfit(),
        left.first().map_or("", |name| name)
    );
    ensure!(!factors.is_empty(), "{}: it has no tensors", misfit());
    Ok(Adapter { rank, scale, factors })
}
