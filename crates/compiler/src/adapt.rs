//! Low-rank adapters: a module's matrix W acts as W + scale * up * down.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use kerncast_ir::{Application, Graph, Model, Module, Node, Part, Storage, ValueId, Weight, WeightSource};
use kerncast_ops::derived;
use kerncast_quant::Format;

pub struct Adapter {
    pub rank: usize,
    pub scale: f32,
    /// Each module, with the names of its tensors `down`, of rank by inputs, and `up`, of outputs by rank.
    pub factors: Vec<(Module, [String; 2])>,
}

/// Runs of a tensor's elements, with neighbours joined.
fn runs(tensor: &str, starts: impl Iterator<Item = usize>, length: usize) -> WeightSource {
    let mut parts: Vec<Part> = Vec::new();
    for start in starts {
        match parts.last_mut().filter(|last| last.elements.end == start) {
            Some(last) => last.elements.end += length,
            None => parts.push(Part::of(tensor, start..start + length)),
        }
    }
    WeightSource::Parts(parts)
}

/// Which of the module's rows the weight is made of, if it is.
fn rows_within(module: &Weight, weight: &Weight) -> Option<Vec<usize>> {
    let (width, mut rows) = (module.width(), Vec::new());
    for part in weight.parts() {
        let holds = |whole: &Part| {
            let is_inside = whole.elements.start <= part.elements.start && part.elements.end <= whole.elements.end;
            let is_alike = whole.transposed_rows == part.transposed_rows && whole.strides == part.strides;
            is_inside && is_alike && whole.tensor == part.tensor
        };
        let at = module.parts().iter().position(holds)?;
        let before: usize = module.parts()[..at].iter().map(|earlier| earlier.elements.len()).sum();
        let start = before + part.elements.start - module.parts()[at].elements.start;
        rows.extend(start / width..(start + part.elements.len()) / width);
    }
    (weight.width() == width && rows.len() == weight.rows()).then_some(rows)
}

impl Adapter {
    /// `down` and `up` in the order of this weight's columns and rows, if it belongs to an adapted module.
    pub fn factors_of(&self, weight: &Weight) -> Option<[Weight; 2]> {
        let (module, [down, up], rows) = self
            .factors
            .iter()
            .find_map(|(module, names)| Some((module, names, rows_within(&module.weight, weight)?)))?;
        let (rank, width) = (self.rank, weight.width());
        let placed = |order: &Option<Vec<usize>>, at: usize| order.as_ref().map_or(at, |order| order[at]);
        let columns = (0..rank * width).map(|at| at - at % width + placed(&module.column_order, at % width));
        let rows = rows.iter().map(|&row| rank * placed(&module.row_order, row));
        let view = |role: &str, shape: [usize; 2], source| Weight {
            name: format!("{}_{role}", weight.name.trim_end_matches(".weight")),
            format: Format::F32,
            shape: shape.into(),
            source,
        };
        Some([
            view("down", [rank, width], runs(down, columns, 1)),
            view("up", [weight.rows(), rank], runs(up, rows, rank)),
        ])
    }

    /// Adds its two small products beside each product with an adapted weight.
    pub fn apply(&self, model: &mut Model) -> Result<()> {
        let (mut entries, mut used) = (std::mem::take(&mut model.entries), BTreeSet::new());
        for graph in &mut entries {
            for node in std::mem::take(&mut graph.nodes) {
                let weight = node.inputs.get(1).filter(|_| node.signature.name == "linear");
                let factors = weight.and_then(|weight| match graph.values[weight.0].storage {
                    Storage::Weight(index) => self.factors_of(&model.weights[index]),
                    _ => None,
                });
                match factors {
                    Some(factors) => {
                        used.extend(factors[0].tensors().cloned());
                        self.add_beside(model, graph, node, factors)?
                    }
                    None => graph.nodes.push(node),
                }
            }
        }
        model.entries = entries;
        let unused = self.factors.iter().find(|(_, [down, _])| !used.contains(down));
        ensure!(unused.is_none(), "an adapter of {} would have no effect", unused.map_or("", |each| &each.0.names[0]));
        Ok(())
    }

    /// The sum takes over the node's result, so that its readers need no change.
    fn add_beside(&self, model: &mut Model, graph: &mut Graph, node: Node, factors: [Weight; 2]) -> Result<()> {
        let [down, up] = factors.map(|factor| graph.shared_weight(&mut model.weights, &factor));
        let mut x = node.inputs[0];
        if graph.values[x.0].ty.dtype.block_len() > 1 {
            x = graph.nodes.iter().rfind(|earlier| earlier.output == x).context("an adapter needs floats")?.inputs[0];
        }
        graph.values.push(graph.values[node.output.0].clone());
        let unadapted = ValueId(graph.values.len() - 1);
        graph.values[unadapted.0].name += "_unadapted";
        graph.nodes.push(Node { output: unadapted, ..node.clone() });
        let mut add = |name: &str, inputs: &[ValueId], attributes: &[(&str, f64)]| {
            let application = derived(model, name, inputs, attributes)?;
            let requires = vec![application.requires[0].clone(); graph.phases.len()];
            graph.apply(Application { requires, section: node.section.clone(), span: node.span.clone(), ..application })
        };
        let narrow = add("linear", &[x, down], &[])?;
        let scaled = add("scale", &[narrow], &[("factor", self.scale.into())])?;
        let change = add("linear", &[scaled, up], &[])?;
        add("add", &[unadapted, change], &[])?;
        let last = graph.nodes.len() - 1;
        graph.nodes[last].output = node.output;
        Ok(())
    }
}
