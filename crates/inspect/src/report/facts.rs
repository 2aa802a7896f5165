//! The facts at the top of the page: what was built.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use kerncast_compiler::Lowered;
use kerncast_engine::Options;
use kerncast_ir::Decoder;

use super::html::{Text, joined, size};
use crate::explain::Explanation;

struct Fact {
    name: &'static str,
    value: String,
    detail: String,
}

/// The decoder's sections that its circuit calls layers.
fn layers(lowered: &Lowered) -> usize {
    let nodes = lowered.model.entry(Decoder::FORWARD).into_iter().flat_map(|graph| &graph.nodes);
    let sections: BTreeSet<&str> = nodes.filter_map(|node| node.section.strip_prefix("layer ")).collect();
    sections.len()
}

/// Each format's share of the packed weights, the largest first.
fn formats(lowered: &Lowered) -> String {
    let mut bytes = BTreeMap::<String, usize>::new();
    for item in &lowered.weights.items {
        *bytes.entry(lowered.model.weights[item.weight].format.to_string()).or_default() += item.bytes;
    }
    let mut formats = Vec::from_iter(bytes);
    formats.sort_by_key(|&(_, bytes)| Reverse(bytes));
    joined(formats.iter().map(|(format, bytes)| format!("{format} {}", size(*bytes))), ", ")
}

fn cache_types(lowered: &Lowered) -> String {
    let caches = lowered.model.states.iter().filter(|state| state.is_cache());
    let types: BTreeSet<String> = caches.map(|cache| format!("{} cache", cache.ty.dtype)).collect();
    joined(types, ", ")
}

pub fn draw(
    out: &mut fmt::Formatter<'_>,
    lowered: &Lowered,
    options: &Options,
    explanation: &Explanation,
) -> fmt::Result {
    let fact = |name, value: &dyn ToString| Fact { name, value: value.to_string(), detail: String::new() };
    let layers = match layers(lowered) {
        0 => String::new(),
        1 => "1 layer".into(),
        count => format!("{count} layers"),
    };
    let facts = [
        Fact { detail: layers, ..fact("Circuit", &explanation.circuit) },
        Fact { detail: formats(lowered), ..fact("Quantization", &options.quant.as_deref().unwrap_or("as stored")) },
        fact("Numerics", &options.numerics),
        fact("Target", &explanation.target),
        fact("Weights", &size(explanation.weight_bytes)),
        Fact { detail: cache_types(lowered), ..fact("State", &explanation.state_size()) },
        fact("Arena", &size(explanation.arena_bytes)),
    ];
    write!(out, "<dl>")?;
    for Fact { name, value, detail } in facts {
        write!(out, "<div><dt>{name}</dt><dd><b>{}</b> {}</dd></div>", Text(value), Text(detail))?;
    }
    write!(out, "</dl>")
}
