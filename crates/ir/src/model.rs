//! A hydrated circuit: entry graphs that share weights and state.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use anyhow::Result;
use serde::Serialize;

use crate::{
    Decoder, Embedding, Fresh, Gguf, Graph, KvLayout, Module, Requirement, Rewinding, Role, Speech, State, Variable,
    Vision, Weight,
};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Model {
    /// The file that it was hydrated from.
    pub circuit: String,
    pub weights: Vec<Weight>,
    pub states: Vec<State>,
    #[serde(skip)]
    pub variables: Vec<Variable>,
    pub entries: Vec<Graph>,
    /// The most tokens that a sequence can hold. Each sequence picks its own capacity up to this.
    pub max_length: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vision: Option<Vision>,
    /// Why the checkpoint's image encoder was refused, if the model goes on without it.
    #[serde(skip)]
    pub image_obstacle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speech: Option<Speech>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub embedding: Option<Embedding>,
    #[serde(skip)]
    pub gguf: Gguf,
    /// The file that GGUF keeps an image encoder in.
    #[serde(skip)]
    pub projector: Gguf,
    /// By operation, for the nodes that the compiler itself adds: those of gradients and adapters.
    #[serde(skip)]
    pub derived: BTreeMap<String, Requirement>,
    /// Training leaves its row out of the gradient of a lookup.
    #[serde(skip)]
    pub padding_token: Option<usize>,
    #[serde(skip)]
    pub modules: Vec<Module>,
    #[serde(skip)]
    pub fresh: BTreeMap<String, Fresh>,
    /// The tensors that are read from an adapter's file. Their weights are packed apart from the base's.
    #[serde(skip)]
    pub adapter_tensors: BTreeSet<String>,
}

impl Model {
    pub fn entry(&self, name: &str) -> Option<&Graph> {
        self.entries.iter().find(|entry| entry.name == name)
    }

    /// How many tokens it has embeddings for.
    pub fn vocabulary(&self) -> Result<usize> {
        match self.embedding {
            Some(_) => Ok(Embedding::sizes(self)?.vocabulary),
            None => Ok(Decoder::of(self)?.vocabulary),
        }
    }

    /// The most rows that a step can append.
    pub fn largest_step(&self) -> usize {
        let bounds = self
            .entries
            .iter()
            .flat_map(|graph| graph.phases.iter().filter_map(|phase| Some(graph.segmented_dim()?.at(&phase.bounds))));
        bounds.max().unwrap_or(0)
    }

    /// A ring holds a window and the largest step. A cache that could never wrap is not one.
    pub fn size_rings(&mut self) {
        let step = self.largest_step();
        for state in &mut self.states {
            let tokens = state.window.map(|window| (window.saturating_sub(1) + step).next_multiple_of(KvLayout::CHUNK));
            state.ring = tokens.filter(|&tokens| tokens < self.max_length);
        }
    }

    pub fn rewinding(&self) -> Rewinding {
        let limits = self.states.iter().map(|state| match (state.is_cache(), state.ring, state.window) {
            (false, ..) => (0, 0),
            (_, Some(ring), Some(window)) => (ring + 1 - window, ring),
            _ => (self.max_length, self.max_length),
        });
        let all = (self.max_length, self.max_length);
        let (reach, intact_length) = limits.fold(all, |least, limit| (least.0.min(limit.0), least.1.min(limit.1)));
        Rewinding { reach, intact_length }
    }

    /// The most rows of a draft that branches, after this many tokens. They must lie in one chunk of each cache, and so
    /// must the starts of their windows.
    pub fn branching_room(&self, length: usize) -> usize {
        let to_chunk_end = |token: usize| KvLayout::CHUNK - token % KvLayout::CHUNK;
        let rooms = self.states.iter().filter_map(|state| state.window).map(|window| match window <= length {
            true => to_chunk_end(length + 1 - window),
            false => window - length - 1 + KvLayout::CHUNK,
        });
        rooms.fold(to_chunk_end(length), usize::min)
    }

    /// Where each state starts: in a sequence's fixed memory; or, if it is paged, in a pool for each token that fits.
    pub fn state_offsets(&self) -> Vec<usize> {
        let mut fixed = 0;
        let mut per_token = 0;
        let offsets = self.states.iter().map(|state| {
            let offset = if state.is_paged() { per_token } else { fixed };
            fixed += state.fixed_bytes();
            per_token += state.bytes_per_token();
            offset
        });
        offsets.collect()
    }

    /// The elements of each variable in the block that holds them all. Those of one role lie together.
    pub fn variable_spans(&self) -> Vec<Range<usize>> {
        let mut spans = vec![0..0; self.variables.len()];
        let mut end = 0usize;
        for role in Role::ALL {
            for (variable, span) in self.variables.iter().zip(&mut spans).filter(|(own, _)| own.role == role) {
                let start = end.next_multiple_of(Variable::ALIGNMENT);
                end = start + variable.elements();
                *span = start..end;
            }
        }
        spans
    }

    /// The elements of all variables of a role, with the padding between them.
    pub fn span_of_role(&self, role: Role) -> Range<usize> {
        let spans = self.variable_spans().into_iter().zip(&self.variables);
        let own = spans.filter(|(_, variable)| variable.role == role).map(|(span, _)| span);
        own.reduce(|first, last| first.start..last.end).unwrap_or_default()
    }

    pub fn variable_bytes(&self) -> usize {
        4 * self.variable_spans().iter().map(|span| span.end).max().unwrap_or(0)
    }
}
