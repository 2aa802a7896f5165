//! Finds the base's tensor that a name in transformers stands for, and puts an adapter's whole tensors in their places.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::{Checkpoint, Container, Tensor, adapter::Settings, saving::set_for_text_model};
use kerncast_ir::{Graph, Model, Node, Storage, Weight};
use serde_json::Value;

/// The modules that PEFT knows as the ends of a language model.
const HEAD: &str = "lm_head";
const EMBEDDING: &str = "embed_tokens";
/// Parts of a name that transformers adds, drops or moves as it loads a checkpoint.
const WRAPPERS: [&str; 5] = ["model", "transformer", "language_model", "text_model", "vision_model"];
/// Words in the names of the modules that read images and sound.
const ENCODER_WORDS: [&str; 5] = ["vision", "visual", "audio", "connector", "projector"];

pub(super) fn is_of_encoder(name: &str) -> bool {
    name.split(['.', '_']).any(|word| ENCODER_WORDS.contains(&word))
}

fn module_of(tensor: &str) -> &str {
    tensor.rsplit_once('.').map_or(tensor, |(module, _)| module)
}

fn unwrapped(name: &str) -> impl Iterator<Item = &str> {
    name.split('.').filter(|part| !WRAPPERS.contains(part))
}

/// The weights that a node reads.
pub(super) fn weights_of<'a>(model: &'a Model, graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = &'a Weight> {
    node.inputs.iter().filter_map(|input| match graph.values[input.0].storage {
        Storage::Weight(index) => Some(&model.weights[index]),
        _ => None,
    })
}

/// The tensor under the last such operation of an entry.
fn last_tensor(model: &Model, entry: &str, operation: &str) -> Option<String> {
    let graph = model.entry(entry)?;
    let node = graph.nodes.iter().rfind(|node| node.signature.name == operation)?;
    weights_of(model, graph, node).next()?.tensors().next().cloned()
}

pub(super) struct BaseTensors {
    embedding: Option<String>,
    pub head: Option<String>,
}

impl BaseTensors {
    pub fn of(model: &Model) -> Self {
        Self { embedding: last_tensor(model, "embed", "embedding"), head: last_tensor(model, "forward", "linear") }
    }

    /// GGUF has names and orders of its own, so of its tensors only the embedding and the head are found.
    pub fn find(&self, checkpoint: &Checkpoint, name: &str) -> Option<String> {
        match (name.strip_suffix(".weight").and_then(|module| module.rsplit('.').next()), checkpoint.container) {
            (Some(HEAD), _) => self.head.clone(),
            (Some(EMBEDDING), Container::Gguf) => self.embedding.clone(),
            (_, Container::Gguf) => None,
            _ => checkpoint.tensors.keys().find(|stored| unwrapped(stored).eq(unwrapped(name))).cloned(),
        }
    }

    /// Whether the base reads one tensor as both, and this name means either.
    pub fn is_tied(&self, checkpoint: &Checkpoint, name: &str) -> bool {
        self.head.is_some() && self.head == self.embedding && self.find(checkpoint, name) == self.head
    }

    /// Gives the head a tensor of its own, which starts as the same bytes.
    pub fn untie(&mut self, checkpoint: &mut Checkpoint) {
        let own = match checkpoint.container {
            Container::Gguf => "output.weight".to_owned(),
            Container::Safetensors => format!("{HEAD}.weight"),
        };
        if let Some(shared) = self.head.replace(own.clone()) {
            checkpoint.tensors.insert(own, checkpoint.tensors[&shared].clone());
        }
        set(checkpoint, "tie_word_embeddings", false.into());
    }

    /// Replaces tensors, and gives their names in the base. `was_tied` says that [`BaseTensors::untie`] was needed.
    pub fn replace(
        &self,
        checkpoint: &mut Checkpoint,
        saved: &BTreeMap<String, Tensor>,
        settings: &Settings,
        was_tied: bool,
    ) -> Result<Vec<String>> {
        let ends: Vec<&String> = self.embedding.iter().chain(&self.head).collect();
        let mut replacements = BTreeMap::new();
        for (name, tensor) in saved {
            let stored = self.find(checkpoint, name).with_context(|| match checkpoint.container {
                Container::Gguf => format!(
                    "it replaces all of {name:?}. On GGUF only {EMBEDDING} and {HEAD} can be replaced; \
                     give the base as safetensors"
                ),
                Container::Safetensors => format!("its tensor {name:?} would have no effect: the base has none such"),
            })?;
            // PEFT copies a module that it saves. It loads any other tensor in place, which a tie passes on.
            let is_copy = settings.copies(module_of(name));
            if was_tied && ends.contains(&&stored) && !is_copy {
                for end in &ends {
                    replacements.entry((*end).clone()).or_insert(tensor);
                }
            }
            replacements.insert(stored, tensor);
        }
        for (name, &tensor) in &replacements {
            let old = &checkpoint.tensors[name].shape;
            if tensor.shape != *old {
                let is_resized = ends.contains(&name) && tensor.shape.len() == 2 && tensor.shape[1..] == old[1..];
                if !is_resized {
                    bail!("its {name:?} has the shape {:?}, and the base's has {old:?}", tensor.shape);
                }
                let are_both_resized =
                    ends.iter().all(|end| replacements.get(*end).is_some_and(|new| new.shape == tensor.shape));
                ensure!(are_both_resized, "it has {} tokens in only one of {EMBEDDING} and {HEAD}", tensor.shape[0]);
                set(checkpoint, "vocab_size", tensor.shape[0].into());
            }
            checkpoint.tensors.insert(name.clone(), tensor.clone());
        }
        Ok(replacements.into_keys().collect())
    }
}

/// In GGUF the tensors speak for themselves.
fn set(checkpoint: &mut Checkpoint, key: &str, value: Value) {
    if checkpoint.container == Container::Safetensors {
        set_for_text_model(&mut checkpoint.settings, key, value);
    }
}
