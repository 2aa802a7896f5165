//! The circuit as a graph, one drawing for each kind of section.

use std::{collections::HashMap, fmt, ops::Range};

use kerncast_compiler::Lowered;
use kerncast_ir::{Graph, Node, Storage, ValueId};

use super::{
    html::Text,
    layout::{Item, place},
};

const BOX_HEIGHT: f32 = 32.0;
const RANK_HEIGHT: f32 = 52.0;

#[derive(PartialEq)]
struct Label {
    class: &'static str,
    name: String,
    detail: String,
    hint: String,
    /// That of the last phase.
    provider: Option<String>,
}

/// How a node is computed.
#[derive(Clone, Default)]
struct Providers {
    is_ever_fused: bool,
    /// A line for each phase.
    lines: String,
    last: Option<String>,
}

/// What is drawn of a section. Sections that give the same are shown once.
#[derive(Default, PartialEq)]
struct Drawing {
    labels: Vec<Label>,
    inputs: Vec<Vec<usize>>,
}

/// For each node.
fn providers(lowered: &Lowered, entry: usize) -> Vec<Providers> {
    let graph = &lowered.model.entries[entry];
    let mut providers = vec![Providers::default(); graph.nodes.len()];
    for plan in lowered.plans.iter().filter(|plan| plan.entry == entry) {
        for (choice, &node) in
            plan.steps.iter().flat_map(|step| std::iter::repeat(&step.choice).zip(step.choice.nodes()))
        {
            providers[node].last = Some(choice.provider().id().into());
            providers[node].is_ever_fused |= choice.provider().is_fusion();
            providers[node].lines += &format!("\n{}: {}", graph.phases[plan.phase].name, choice.provider().id());
        }
    }
    providers
}

fn label(graph: &Graph, node: &Node, providers: &Providers) -> Label {
    let (result, operation) = (&graph.values[node.output.0], node.signature.name);
    let mut operands = node.inputs.iter().map(|input| &graph.values[input.0]);
    let weight = operands.find(|value| matches!(value.storage, Storage::Weight(_)));
    let shown = weight.map_or(&result.ty, |weight| &weight.ty);
    Label {
        class: if node.signature.state.is_some() {
            "state"
        } else if providers.is_ever_fused {
            "fused"
        } else {
            "plain"
        },
        name: if node.signature.writes_state { operation.into() } else { result.name.clone() },
        detail: format!("{operation} {}", graph.type_text(shown)),
        hint: format!("{}{}", node.span, providers.lines),
        provider: providers.last.clone(),
    }
}

fn drawing(graph: &Graph, nodes: Range<usize>, providers: &[Providers]) -> Drawing {
    let (mut drawing, mut drawn) = (Drawing::default(), HashMap::<ValueId, usize>::new());
    for (node, providers) in graph.nodes[nodes.clone()].iter().zip(&providers[nodes]) {
        let mut inputs = Vec::new();
        for input in &node.inputs {
            let value = &graph.values[input.0];
            if !drawn.contains_key(input) && matches!(value.storage, Storage::Input(_) | Storage::Activation) {
                drawn.insert(*input, drawing.labels.len());
                // Layers differ in what their input is called, and should still count as the same.
                let name = if inputs.is_empty() && drawing.labels.is_empty() { "input" } else { &value.name };
                let (detail, hint) = (graph.type_text(&value.ty), "from outside this section".into());
                drawing.labels.push(Label { class: "given", name: name.into(), detail, hint, provider: None });
                drawing.inputs.push(Vec::new());
            }
            inputs.extend(drawn.get(input));
        }
        drawn.insert(node.output, drawing.labels.len());
        drawing.labels.push(label(graph, node, providers));
        drawing.inputs.push(inputs);
    }
    drawing
}

fn svg(out: &mut fmt::Formatter<'_>, Drawing { labels, inputs }: &Drawing) -> fmt::Result {
    let width = |label: &Label| (7.5 * label.name.len() as f32).max(5.6 * label.detail.len() as f32) + 14.0;
    let mut items: Vec<Item> =
        labels.iter().zip(inputs).map(|(label, inputs)| Item::new(width(label), inputs.clone())).collect();
    place(&mut items);
    let top = |item: &Item| item.rank as f32 * RANK_HEIGHT + 1.0;
    let right = items.iter().map(|item| item.x + item.width / 2.0).fold(0.0, f32::max) + 14.0;
    let bottom = items.iter().map(top).fold(0.0, f32::max) + BOX_HEIGHT + 1.0;
    write!(out, "<div class=\"graph\"><svg style=\"--width:{right:.0}px\" viewBox=\"0 0 {right:.0} {bottom}\">")?;
    for item in &items {
        for from in item.inputs.iter().map(|&input| &items[input]) {
            let (x0, y0, x1, y1) = (from.x, top(from) + BOX_HEIGHT, item.x, top(item));
            write!(out, "<path d=\"M{x0:.0} {y0}C{x0:.0} {y1} {x1:.0} {y0} {x1:.0} {y1}v{BOX_HEIGHT}\"/>")?;
        }
    }
    for (item @ Item { x, width, .. }, Label { class, name, detail, hint, provider }) in items.iter().zip(labels) {
        let link = provider.as_ref().map(|id| format!(" href=\"#provider-{}\"", Text(id))).unwrap_or_default();
        write!(
            out,
            "<a{link} class=\"node {class}\" transform=\"translate({x:.0} {})\"><title>{}</title>",
            top(item),
            Text(hint)
        )?;
        write!(out, "<rect x=\"{:.0}\" width=\"{width:.0}\" height=\"{BOX_HEIGHT}\" rx=\"5\"/>", -width / 2.0)?;
        write!(out, "<text y=\"14\">{}</text><text class=\"faint\" y=\"26\">{}</text></a>", Text(name), Text(detail))?;
    }
    write!(out, "</svg></div>")
}

pub fn draw(out: &mut fmt::Formatter<'_>, lowered: &Lowered) -> fmt::Result {
    let mut kinds: Vec<(Drawing, Vec<&str>)> = Vec::new();
    for (entry, graph) in lowered.model.entries.iter().enumerate() {
        let (providers, mut end) = (providers(lowered, entry), 0);
        for nodes in graph.nodes.chunk_by(|a, b| a.section == b.section) {
            end += nodes.len();
            let drawing = drawing(graph, end - nodes.len()..end, &providers);
            let name = if nodes[0].section.is_empty() { &graph.name } else { &nodes[0].section };
            match kinds.iter_mut().find(|(known, _)| *known == drawing) {
                Some((_, names)) => names.push(name),
                None => kinds.push((drawing, vec![name])),
            }
        }
    }
    write!(out, "<p>Green operations are fused and amber ones use state. Point at one for its line and providers, ")?;
    write!(out, "or press it to go to its provider.</p>")?;
    let most_used = kinds.iter().map(|(drawing, names)| drawing.labels.len() * names.len()).max();
    for (drawing, names) in &kinds {
        let open = if Some(drawing.labels.len() * names.len()) == most_used { " open" } else { "" };
        let others = if names.len() > 1 { format!(" and {} like it", names.len() - 1) } else { String::new() };
        write!(
            out,
            "<details{open}><summary title=\"{}\">{}{others}</summary>",
            Text(names.join(", ")),
            Text(names[0])
        )?;
        svg(out, drawing)?;
        write!(out, "</details>")?;
    }
    Ok(())
}
