//! The graph IR as text.

use std::{collections::HashMap, fmt};

use crate::{Dim, Graph, Model, Storage, Type, ValueId};

impl Graph {
    pub fn dim_text(&self, dim: Dim) -> String {
        match dim {
            Dim::Fixed(size) => size.to_string(),
            Dim::Run(index) => self.dims[index].clone(),
        }
    }

    pub fn type_text(&self, ty: &Type) -> String {
        let shape: Vec<String> = ty.shape.iter().map(|&dim| self.dim_text(dim)).collect();
        let limit = ty.limit.map(|limit| format!(" < {}", self.dim_text(limit))).unwrap_or_default();
        format!("{}[{}]{limit}", ty.dtype, shape.join(", "))
    }

    /// A unique name for each node's result, such as `layer.3.attn_q`. A name that recurs gets `#2`, `#3` and so on.
    pub fn checkpoint_names(&self) -> Vec<String> {
        let mut seen = HashMap::<String, usize>::new();
        let names = self.nodes.iter().map(|node| {
            let own = if node.signature.writes_state { node.signature.name } else { &self.values[node.output.0].name };
            let words = node.section.split_whitespace().chain([own]).collect::<Vec<_>>().join(".");
            let name = words.replace(|c: char| c.is_control() || c == '#', "_");
            let count = seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
            if *count == 1 { name } else { format!("{name}#{count}") }
        });
        names.collect()
    }

    pub fn value_text(&self, id: ValueId) -> String {
        let value = &self.values[id.0];
        match value.storage {
            Storage::Activation => format!("%{}_{}", id.0, value.name.escape_debug()),
            Storage::Input(_) => format!("%{}", value.name.escape_debug()),
            Storage::Weight(_) => format!("@{}", value.name.escape_debug()),
            Storage::State(_) | Storage::Variable(_) => format!("${}", value.name.escape_debug()),
        }
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "entry {}", self.name)?;
        for phase in &self.phases {
            let bounds = self.dims.iter().zip(&phase.bounds).map(|(dim, bound)| format!("{dim} <= {bound}"));
            writeln!(out, "  phase {}: {}", phase.name, bounds.collect::<Vec<_>>().join(", "))?;
        }
        for &input in &self.inputs {
            writeln!(out, "  input {}: {}", self.value_text(input), self.type_text(&self.values[input.0].ty))?;
        }
        let mut section = "";
        for node in &self.nodes {
            if node.section != section {
                section = &node.section;
                writeln!(out, "  # {}", section.escape_debug())?;
            }
            let operands = node.inputs.iter().map(|&input| self.value_text(input));
            let attributes = node.attributes.iter().map(|(name, value)| format!("{name} = {value}"));
            writeln!(
                out,
                "  {} = {}({}): {}",
                self.value_text(node.output),
                node.signature.name,
                operands.chain(attributes).collect::<Vec<_>>().join(", "),
                self.type_text(&self.values[node.output.0].ty)
            )?;
        }
        self.outputs.iter().try_for_each(|(name, value)| writeln!(out, "  output {name} = {}", self.value_text(*value)))
    }
}

impl fmt::Display for Model {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for weight in &self.weights {
            writeln!(out, "weight @{}: {}{:?}", weight.name.escape_debug(), weight.format, weight.shape)?;
        }
        for variable in &self.variables {
            writeln!(out, "variable ${}: f32{:?}", variable.name().escape_debug(), variable.weight.shape)?;
        }
        for state in &self.states {
            let ty = Graph::default().type_text(&state.ty);
            let extent = match (state.is_cache(), state.window) {
                (false, _) => String::new(),
                (_, None) => " a token".into(),
                (_, Some(window)) => format!(" a token, with a window of {window}"),
            };
            writeln!(out, "state ${}: {ty}{extent}, {}", state.name.escape_debug(), state.layout)?;
        }
        self.entries.iter().try_for_each(|entry| write!(out, "{entry}"))
    }
}
