//! Evaluates a Starlark circuit against a checkpoint. The result is pure data: the hydrated circuit.

mod builtins;
mod hydration;
mod known;
mod library;
mod loader;
pub mod reading;
mod views;

use std::cell::RefCell;

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::Checkpoint;
use kerncast_ir::Model;
use serde_json::json;
use starlark::{
    environment::{FrozenModule, Module},
    values::{UnpackValue, list::UnpackList, structs::AllocStruct},
};

pub use crate::library::Library;
use crate::{hydration::Hydration, known::Known, loader::Loader};

/// The source of all that decides what is read for a weight, for cache keys.
pub const READING_SOURCES: &[&str] = &[include_str!("reading.rs")];

const ARCHITECTURES: &str = "ARCHITECTURES";
const ASSISTANTS: &str = "ASSISTANTS";
const OPTIONAL_ENCODERS: &str = "OPTIONAL_ENCODERS";

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// A path in the library. Without one, the family that lists the checkpoint's architecture is used.
    pub circuit: Option<&'a str>,
    /// The profile that `load("@numerics", ...)` gives.
    pub numerics: &'a str,
    /// The type of the KV cache, which profiles know as `REQUESTED_KV`.
    pub kv: Option<&'a str>,
    /// A recipe for converting the weights.
    pub quant: Option<&'a str>,
    /// The most rows that an image may take. 0 leaves the image encoder out.
    pub image_tokens: Option<usize>,
    /// The most tokens that a sequence will hold, if that is known.
    pub context: Option<usize>,
    /// Whether a draft head that the checkpoint has is wanted.
    pub speculates: bool,
    /// Whether a language model that says how to pool its rows is taken as an embedding model.
    pub embeds: bool,
}

impl Library {
    pub fn hydrate(&self, checkpoint: &Checkpoint, request: Request) -> Result<Model> {
        let model = self.evaluate(checkpoint, request)?;
        // A circuit that was written when FP16 was the only cache may name its contracts, and then keeps that cache.
        let keeps_f16 = request.circuit.is_some() && request.kv.is_none() && misreads_a_cache(&model);
        if keeps_f16 { self.evaluate(checkpoint, Request { kv: Some("f16"), ..request }) } else { Ok(model) }
    }

    fn evaluate(&self, checkpoint: &Checkpoint, request: Request) -> Result<Model> {
        let loader = Loader::new(self, request.numerics, request.kv)?;
        let path = match request.circuit {
            Some(path) => path,
            None => {
                let family = self.family_of(&architecture(checkpoint)?, &loader);
                family.with_context(|| checkpoint.path.display().to_string())?
            }
        };
        let circuit = loader.module(path)?;
        if let Some(assistant) = &checkpoint.assistant {
            let name = assistant.architecture()?;
            let is_listed = listed(&circuit, ASSISTANTS)?.iter().any(|listed| listed == name);
            ensure!(is_listed, "{}: {path} has no assistant of the architecture {name:?}", assistant.path.display());
        }
        let mut known = Known { listed: listed(&circuit, "NO_EFFECT")?, own_source: loader.own_source() };
        // Which settings are harmless is a fact about the architecture, whoever writes its circuit.
        if request.circuit.is_some()
            && let Ok(built_in) = architecture(checkpoint).and_then(|name| self.family_of(&name, &loader))
        {
            known.listed.extend(listed(&loader.module(built_in)?, "NO_EFFECT")?);
        }
        let hydration = builtins::Context(RefCell::new(Hydration::new(checkpoint, known)));
        let model = build(&circuit, checkpoint, request, &hydration)
            .and_then(|()| hydration.0.into_inner().finish())
            .and_then(|model| model.verify().map(|()| Model { circuit: path.to_owned(), ..model }));
        let optional = listed(&circuit, OPTIONAL_ENCODERS)?;
        let is_optional = architecture(checkpoint).is_ok_and(|name| optional.contains(&name));
        match model {
            // If the text model alone is sound, the refusal waits for an image.
            Err(error) if is_optional && request.image_tokens != Some(0) => {
                let text_model = self.evaluate(checkpoint, Request { image_tokens: Some(0), ..request })?;
                Ok(Model { image_obstacle: Some(format!("{error:#}")), ..text_model })
            }
            _ => model.with_context(|| format!("{} does not fit {path}", checkpoint.path.display())),
        }
    }

    /// Whether a family lists the checkpoint's architecture together with its projector.
    pub fn knows_projector(&self, checkpoint: &Checkpoint) -> Result<bool> {
        let (architecture, claims) =
            (architecture(checkpoint)?, self.claims(&Loader::for_lists(self)?, ARCHITECTURES)?);
        Ok(claims.iter().any(|(name, _)| *name == architecture))
    }

    /// Whether a family lists the architecture as that of its draft head.
    pub fn is_assistant(&self, architecture: &str) -> Result<bool> {
        Ok(self.claims(&Loader::for_lists(self)?, ASSISTANTS)?.iter().any(|(name, _)| name == architecture))
    }

    /// Each architecture that a family has in such a list, and that family.
    fn claims(&self, loader: &Loader, list: &str) -> Result<Vec<(String, &str)>> {
        let mut claims = Vec::new();
        for path in self.files.keys().filter(|path| !path.contains('/')) {
            let names = listed(&loader.module(path)?, list).with_context(|| path.clone())?;
            claims.extend(names.into_iter().map(|name| (name, path.as_str())));
        }
        Ok(claims)
    }

    /// Fails unless one family lists the architecture.
    pub fn ensure_supported(&self, architecture: &str) -> Result<()> {
        if self.is_assistant(architecture)? {
            return Ok(());
        }
        self.family_of(architecture, &Loader::for_lists(self)?).map(drop)
    }

    fn family_of(&self, architecture: &str, loader: &Loader) -> Result<&str> {
        let claims = self.claims(loader, ARCHITECTURES)?;
        let mut matches =
            Vec::from_iter(claims.iter().filter(|(name, _)| *name == architecture).map(|(_, path)| *path));
        ensure!(matches.len() <= 1, "{} all claim the architecture {architecture:?}", matches.join(" and "));
        let Some(path) = matches.pop() else {
            ensure!(!self.is_assistant(architecture)?, "this is only a draft head: give it to its model with --draft");
            bail!(
                "the architecture {architecture:?} is not supported. Supported: {}. \
                 To add one, write a circuit (docs/circuits.md) and pass it with --circuit",
                Vec::from_iter(claims.iter().map(|(name, _)| name.as_str())).join(", ")
            )
        };
        Ok(path)
    }
}

/// Whether a node on a cache asks for a contract that is not defined for its type.
fn misreads_a_cache(model: &Model) -> bool {
    model.entries.iter().any(|graph| {
        graph.nodes.iter().filter(|node| node.signature.state.is_some()).any(|node| {
            let types: Vec<_> = node.inputs.iter().map(|input| &graph.values[input.0].ty).collect();
            let contracts = kerncast_ops::operation(node.signature.name).map_or(&[][..], |found| found.contracts);
            let is_required = |name: &str| node.requires.iter().any(|required| required.contract == name);
            contracts.iter().any(|contract| is_required(contract.name) && !(contract.admits)(&types))
        })
    })
}

/// The list of strings that a circuit defines under this name, which is empty if it defines none.
fn listed(circuit: &FrozenModule, name: &str) -> Result<Vec<String>> {
    let Some(value) = circuit.get_option(name)? else { return Ok(Vec::new()) };
    let list = UnpackList::<String>::unpack_value_err(value.value()).map_err(loader::explain);
    Ok(list.with_context(|| name.to_owned())?.items)
}

/// With a projector, both names, joined by `+`.
fn architecture(checkpoint: &Checkpoint) -> Result<String> {
    let own = checkpoint.architecture()?;
    Ok(checkpoint.projector.as_ref().map_or(own.to_owned(), |projector| format!("{own}+{projector}")))
}

/// Calls the circuit's `build(checkpoint)`.
fn build(circuit: &FrozenModule, checkpoint: &Checkpoint, request: Request, context: &builtins::Context) -> Result<()> {
    let function = circuit.get("build").context("a circuit must define build(checkpoint)")?;
    let tensors = checkpoint
        .tensors
        .iter()
        .map(|(name, tensor)| (name.clone(), json!({"format": tensor.format, "shape": tensor.shape})));
    let assistant = checkpoint.assistant.as_ref();
    let assistant = assistant
        .map(|own| json!({"container": own.container, "settings": own.settings, "prefix": Checkpoint::ASSISTANT}));
    let fields = [
        ("container", json!(checkpoint.container)),
        ("settings", checkpoint.settings.clone().into()),
        ("processor", checkpoint.processor.clone().into()),
        ("generation", checkpoint.generation.clone().into()),
        ("projector", json!(checkpoint.projector)),
        ("tensors", tensors.collect()),
        ("blank", json!(checkpoint.is_blank())),
        ("image_tokens", json!(request.image_tokens)),
        ("context", json!(request.context)),
        ("quant", json!(request.quant)),
        ("speculates", json!(request.speculates)),
        ("embeds", json!(request.embeds)),
        ("modules", json!(checkpoint.modules)),
        ("assistant", json!(assistant)),
    ];
    Module::with_temp_heap(|module| {
        let mut evaluator = loader::evaluator(&module)?;
        evaluator.extra = Some(context);
        let heap = module.heap();
        let argument = heap.alloc(AllocStruct(fields));
        evaluator
            .eval_function(heap.access_owned_frozen_value(&function), &[argument], &[])
            .map(drop)
            .map_err(loader::explain)
    })
}
