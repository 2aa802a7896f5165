//! Fits an adapter's folder to its base. Every tensor is used, has provably no effect, or is refused.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::{
    Checkpoint, Container, Tensor,
    adapter::{Settings, tensor_names, weights_path},
};
use kerncast_compiler::Adapter;
use kerncast_ir::{Model, Module, Part, Weight, WeightSource};
use kerncast_quant::dequantize;

use super::{
    base_tensors::{BaseTensors, is_of_encoder, weights_of},
    contents::Contents,
    shapes,
};
use crate::{Options, options::run_circuit};

pub(crate) struct Fitted {
    pub adapter: Adapter,
    /// The factors of tensors that the circuit leaves out, such as an audio encoder's.
    pub unread: Adapter,
}

/// Adds the folder's tensors to the checkpoint. If some replace the base's, the model is built again from them.
pub(crate) fn fit(folder: &Path, checkpoint: &mut Checkpoint, model: &mut Model, options: &Options) -> Result<Fitted> {
    let settings = Settings::read(folder)?;
    let names = checkpoint.add_tensors(&weights_path(folder)?)?;
    // The circuit must not see them under these names.
    let tensors = BTreeMap::from_iter(names.iter().filter_map(|name| checkpoint.tensors.remove_entry(name)));
    let misfit = format!("the adapter {} does not fit {}", folder.display(), checkpoint.path.display());
    let fitted = Contents::sort(&tensors).and_then(|contents| {
        let base = replace_tensors(&contents, &settings, checkpoint, model, options)?;
        pair_factors(&contents, &settings, &base, checkpoint, model)
    });
    fitted.context(misfit)
}

fn replace_tensors(
    contents: &Contents,
    settings: &Settings,
    checkpoint: &mut Checkpoint,
    model: &mut Model,
    options: &Options,
) -> Result<BaseTensors> {
    let mut base = BaseTensors::of(model);
    let adapted = contents.factors.keys().map(|module| format!("{module}.weight"));
    let was_tied = adapted.chain(contents.saved.keys().cloned()).any(|name| base.is_tied(checkpoint, &name));
    if was_tied {
        base.untie(checkpoint);
    }
    let mut saved = contents.saved.clone();
    saved.retain(|name, _| !is_of_absent_encoder(name, checkpoint, model));
    let replaced = base.replace(checkpoint, &saved, settings, was_tied)?;
    if was_tied || !replaced.is_empty() {
        *model = run_circuit(checkpoint, options)?;
        model.adapter_tensors.extend(replaced);
    }
    Ok(base)
}

/// GGUF keeps encoders in files of their own, so a model without one has nothing of such a tensor.
fn is_of_absent_encoder(name: &str, checkpoint: &Checkpoint, model: &Model) -> bool {
    checkpoint.container == Container::Gguf && model.vision.is_none() && is_of_encoder(name)
}

fn pair_factors(
    contents: &Contents,
    settings: &Settings,
    base: &BaseTensors,
    checkpoint: &mut Checkpoint,
    model: &mut Model,
) -> Result<Fitted> {
    let empty = || Adapter { rank: settings.rank, scale: settings.scale, factors: Vec::new() };
    let mut fitted = Fitted { adapter: empty(), unread: empty() };
    for (name, tensors) in &contents.factors {
        let names = tensor_names(name);
        checkpoint.tensors.extend(names.iter().cloned().zip(tensors.iter().cloned()));
        model.adapter_tensors.extend(names.iter().cloned());
        // Training on text alone leaves an encoder's second factors at zero, where they start.
        if is_of_absent_encoder(name, checkpoint, model) || is_of_encoder(name) && is_zero(checkpoint, &names[1])? {
            continue;
        }
        let declared = model.modules.iter().find(|module| module.names.contains(name));
        let module = match declared {
            Some(module) => module.clone(),
            None => undeclared_module(name, base, checkpoint, model)?,
        };
        for ((name, tensor), wanted) in names.iter().zip(tensors).zip(shapes(&module, settings.rank)) {
            ensure!(tensor.shape == wanted, "{name:?} has the shape {:?}, not {wanted:?}", tensor.shape);
        }
        let is_read = declared.is_some() || readers(model, &module.weight.name).next().is_some();
        let factors = if is_read { &mut fitted.adapter.factors } else { &mut fitted.unread.factors };
        let twin = factors.iter().find(|(other, _)| other.weight.source == module.weight.source);
        if let Some((_, [twin, _])) = twin {
            bail!("{twin:?} and {:?} adapt the same matrix", names[0]);
        }
        factors.push((module, names));
    }
    Ok(fitted)
}

fn is_zero(checkpoint: &Checkpoint, name: &str) -> Result<bool> {
    let Tensor { format, bytes, .. } = &checkpoint.tensors[name];
    let values = dequantize(format.context("a factor holds floats")?, &checkpoint.read(name, 0..*bytes as usize)?);
    Ok(values.iter().all(|value| *value == 0.0))
}

/// The entry, the operation and the weight of each use of a tensor.
fn readers<'a>(model: &'a Model, tensor: &'a str) -> impl Iterator<Item = (&'a str, &'a str, &'a Weight)> {
    let nodes = model.entries.iter().flat_map(|graph| graph.nodes.iter().map(move |node| (graph, node)));
    let uses = nodes.flat_map(move |(graph, node)| {
        weights_of(model, graph, node).map(move |weight| (graph.name.as_str(), node.signature.name, weight))
    });
    uses.filter(move |(.., weight)| weight.tensors().any(|name| name == tensor))
}

/// Circuits declare the matrices of their text layers. The head and an encoder's matrices are whole tensors.
fn undeclared_module(name: &str, base: &BaseTensors, checkpoint: &Checkpoint, model: &Model) -> Result<Module> {
    let Some(stored) = base.find(checkpoint, &format!("{name}.weight")) else {
        ensure!(
            checkpoint.container != Container::Gguf || !is_of_encoder(name),
            "it adapts the image encoder ({name}), which needs the base as safetensors; \
             --image-tokens 0 runs the text model alone"
        );
        bail!("its factors of {name} would have no effect: the base has no such matrix")
    };
    let tensor = &checkpoint.tensors[&stored];
    let (Some(format), &[rows, width]) = (tensor.format, &tensor.shape[..]) else {
        bail!("it adapts {name}, which is no matrix; LoRA of convolutions is not implemented")
    };
    let is_head = base.head.as_ref() == Some(&stored);
    for (entry, operation, weight) in readers(model, &stored) {
        let is_rows = |part: &Part| part.tensor == stored && part.keeps_order() && part.keeps_values();
        let is_plain_product = operation == "linear" && weight.width() == width && weight.parts().iter().all(is_rows);
        ensure!(
            is_plain_product && (is_head || entry != "forward"),
            "it adapts {name}, and {} lets no adapter add to that",
            model.circuit
        );
    }
    let source = WeightSource::Parts(vec![Part::of(&stored, 0..rows * width)]);
    let weight = Weight { name: stored, format, shape: vec![rows, width], source };
    Ok(Module { names: vec![name.to_owned()], weight, row_order: None, column_order: None })
}
