//! Reverse-mode differentiation. A tape copies an entry's nodes into a graph for training, then walks them backwards
//! through each operation's rule.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use kerncast_ir::{
    Application, Attribute, DType, Graph, Model, Node, Part, Requirement, Role, Span, Storage, ValueId, Variable,
    Weight, WeightSource,
};
use kerncast_quant::Format;

/// Given the gradient of a node's result, hands on those of its operands.
type Rule = fn(&mut Tape, &Node, ValueId) -> Result<()>;

pub enum Gradient {
    /// Training through it is a compile error.
    Missing,
    /// Its result is a choice, which no small change of its operands moves.
    Zero,
    Rule(Rule),
    /// Its result is cheaper to compute again than to keep for the backward pass.
    Cheap(Rule),
    /// Training computes it another way, in FP32 and with no state. The node comes with its operands on the tape, less
    /// any state; a cache is there as its keys and values. This gives what stands for the result.
    Becomes(fn(&mut Tape, &Node) -> Result<Vec<ValueId>>),
}

type Derive = fn(&Model, &str, &[ValueId], &[(&str, f64)]) -> Result<Application>;

/// Finds operations by name. A tape is given this because the operations' rules are themselves written on a tape.
pub(crate) struct Catalog {
    pub gradient: fn(&str) -> Result<&'static Gradient>,
    pub derived: Derive,
}

pub struct Tape<'a> {
    pub model: &'a mut Model,
    pub graph: Graph,
    /// Of each row in its own example.
    pub positions: ValueId,
    catalog: Catalog,
    recomputes: bool,
    /// For each trained weight, its first variable.
    trained: &'a HashMap<usize, usize>,
    place: (String, Span),
    pub(crate) window: Option<usize>,
    pub(crate) state_shape: Vec<usize>,
    /// The values that depend on a variable.
    active: HashSet<ValueId>,
    producers: HashMap<ValueId, usize>,
    section_inputs: HashSet<ValueId>,
    recomputed: HashMap<ValueId, ValueId>,
    /// That of a vector is rows, to be summed.
    gradients: HashMap<ValueId, ValueId>,
}

impl<'a> Tape<'a> {
    /// Gives a weight its variables, and returns the first.
    pub fn add_variables(model: &mut Model, weight: usize) -> usize {
        let weight = &model.weights[weight];
        let stored = weight.parts().iter().map(|part| Part { negated_exp: false, plus: 0.0, ..part.clone() });
        let weight = Weight { format: Format::F32, source: WeightSource::Parts(stored.collect()), ..weight.clone() };
        let weight = std::sync::Arc::new(weight);
        model.variables.extend(Role::ALL.map(|role| Variable { role, weight: weight.clone() }));
        model.variables.len() - Role::ALL.len()
    }

    pub(crate) fn with_catalog(
        catalog: Catalog,
        model: &'a mut Model,
        graph: Graph,
        positions: ValueId,
        trained: &'a HashMap<usize, usize>,
    ) -> Self {
        Self {
            model,
            graph,
            positions,
            catalog,
            recomputes: false,
            trained,
            place: Default::default(),
            window: None,
            state_shape: Vec::new(),
            active: HashSet::new(),
            producers: HashMap::new(),
            section_inputs: HashSet::new(),
            recomputed: HashMap::new(),
            gradients: HashMap::new(),
        }
    }

    /// Adds some nodes of another graph. `values` says what stands here for each of its values, and learns the results.
    pub fn copy(&mut self, from: &Graph, nodes: &[Node], values: &mut HashMap<ValueId, Vec<ValueId>>) -> Result<()> {
        for node in nodes {
            self.place = (node.section.clone(), node.span.clone());
            let results = self.copy_node(from, node, values).with_context(|| cannot_train(node))?;
            values.insert(node.output, results);
        }
        Ok(())
    }

    fn copy_node(
        &mut self,
        from: &Graph,
        node: &Node,
        values: &HashMap<ValueId, Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let mut inputs = Vec::new();
        for input in &node.inputs {
            let value = &from.values[input.0];
            if let Storage::State(state) = value.storage {
                self.window = self.model.states[state].window;
                self.state_shape = value.ty.shape.iter().map(|dim| dim.at(&[])).collect();
            }
            match (values.get(input), value.storage) {
                (Some(known), _) => inputs.extend(known),
                (_, Storage::Weight(weight)) => inputs.push(self.weight(weight)?),
                (_, Storage::State(_)) => {}
                _ => bail!("training has nothing for its operand {:?}", value.name),
            }
        }
        let was_quantized =
            node.inputs.iter().any(|input| matches!(from.values[input.0].ty.dtype, DType::Q8x32 | DType::Q8x256));
        let node = Node { inputs, ..node.clone() };
        let result = match *(self.catalog.gradient)(node.signature.name)? {
            Gradient::Becomes(rewrite) => return rewrite(self, &node),
            Gradient::Missing if node.inputs.iter().any(|input| self.active.contains(input)) => {
                bail!("it has no gradient rule")
            }
            // Its own contract is for codes, and here it gets floats.
            _ if was_quantized => self.like(node.signature.name, &node.inputs, &node)?,
            _ => self.again(&node, node.inputs.clone())?,
        };
        self.graph.values[result.0].name.clone_from(&from.values[node.output.0].name);
        Ok(vec![result])
    }

    fn weight(&mut self, index: usize) -> Result<ValueId> {
        let weight = &self.model.weights[index];
        let Some(&first) = self.trained.get(&index) else { return Ok(self.graph.weight(index, weight)) };
        let value = self.graph.variable(first, &self.model.variables[first], &weight.shape);
        self.active.insert(value);
        let Part { negated_exp, plus, .. } = weight.parts()[0];
        let is_uniform = weight.parts().iter().all(|part| (part.negated_exp, part.plus) == (negated_exp, plus));
        ensure!(is_uniform, "the parts of {:?} are not all read alike", weight.name);
        if weight.parts()[0].keeps_values() {
            return Ok(value);
        }
        self.with("read_vector", &[value], &[("negated_exp", f64::from(u8::from(negated_exp))), ("plus", plus.into())])
    }

    pub fn filled(&mut self, value: f32, size: usize) -> ValueId {
        let (name, source) = (format!("{size} times {value}"), WeightSource::Constant(vec![value; size]));
        let weight = Weight { name, format: Format::F32, shape: vec![size], source };
        self.graph.shared_weight(&mut self.model.weights, &weight)
    }

    pub fn op(&mut self, name: &str, inputs: &[ValueId]) -> Result<ValueId> {
        self.with(name, inputs, &[])
    }

    pub fn with(&mut self, name: &str, inputs: &[ValueId], attributes: &[(&str, f64)]) -> Result<ValueId> {
        let application = (self.catalog.derived)(self.model, name, inputs, attributes)?;
        self.append(application)
    }

    /// With the attributes of `node`.
    pub fn like(&mut self, name: &str, inputs: &[ValueId], node: &Node) -> Result<ValueId> {
        self.with(name, inputs, &Vec::from_iter(node.attributes.keys().map(|&name| (name, number(node, name)))))
    }

    /// The node once more, with its own requirement.
    fn again(&mut self, node: &Node, inputs: Vec<ValueId>) -> Result<ValueId> {
        let requires: Vec<Requirement> = node.requires[..1].to_vec();
        let (signature, attributes, (section, span)) = (node.signature, node.attributes.clone(), Default::default());
        self.append(Application { signature, inputs, attributes, requires, section, span })
    }

    fn append(&mut self, mut application: Application) -> Result<ValueId> {
        (application.section, application.span) = self.place.clone();
        let is_choice = matches!(*(self.catalog.gradient)(application.signature.name)?, Gradient::Zero);
        let is_active = !is_choice && application.inputs.iter().any(|input| self.active.contains(input));
        for input in &application.inputs {
            if self.producers.get(input).is_some_and(|&at| self.graph.nodes[at].section != application.section) {
                self.section_inputs.insert(*input);
            }
        }
        let output = self.graph.append(application)?;
        self.producers.insert(output, self.graph.nodes.len() - 1);
        self.active.extend(is_active.then_some(output));
        Ok(output)
    }

    /// For an operand whose gradient no rule gives.
    pub(crate) fn ensure_frozen(&self, value: ValueId) -> Result<()> {
        let name = &self.graph.values[value.0].name;
        ensure!(!self.active.contains(&value), "{name} has no gradient rule; --lora leaves it as it is");
        Ok(())
    }

    pub fn width(&self, value: ValueId) -> usize {
        self.graph.values[value.0].ty.shape.last().map_or(0, |dim| dim.at(&[]))
    }

    /// A value of the forward pass, for a rule to read.
    pub fn saved(&mut self, value: ValueId) -> Result<ValueId> {
        if let Some(&known) = self.recomputed.get(&value) {
            return Ok(known);
        }
        let Some(node) = self.producers.get(&value).map(|&at| self.graph.nodes[at].clone()) else { return Ok(value) };
        let is_cheap = matches!(*(self.catalog.gradient)(node.signature.name)?, Gradient::Cheap(_));
        if self.section_inputs.contains(&value) || !(is_cheap || self.recomputes) {
            return Ok(value);
        }
        let inputs = self.saved_inputs(&node)?;
        let again = self.again(&node, inputs)?;
        self.recomputed.insert(value, again);
        Ok(again)
    }

    pub fn saved_inputs(&mut self, node: &Node) -> Result<Vec<ValueId>> {
        node.inputs.iter().map(|&input| self.saved(input)).collect()
    }

    /// Adds to the gradient of `value`, if that is wanted.
    pub fn give(&mut self, value: ValueId, make: impl FnOnce(&mut Self) -> Result<ValueId>) -> Result<()> {
        if matches!(self.graph.values[value.0].storage, Storage::Variable(_)) {
            return self.accumulate(value, "add_column_sums", &[], |tape| Ok(vec![make(tape)?]));
        }
        if self.active.contains(&value) {
            let more = make(self)?;
            let sum = self.gradients.get(&value).copied().map_or(Ok(more), |sum| self.op("add", &[more, sum]))?;
            self.gradients.insert(value, sum);
        }
        Ok(())
    }

    /// If `weight` is trained, has the operation `name` add to its gradient, from the operands that `make` gives.
    pub fn accumulate(
        &mut self,
        weight: ValueId,
        name: &str,
        attributes: &[(&str, f64)],
        make: impl FnOnce(&mut Self) -> Result<Vec<ValueId>>,
    ) -> Result<()> {
        let Storage::Variable(first) = self.graph.values[weight.0].storage else {
            ensure!(!self.active.contains(&weight), "its weights are computed");
            return Ok(());
        };
        let index = first + Role::Gradient as usize;
        let variable = &self.model.variables[index];
        let sum = self.graph.variable(index, variable, &variable.weight.shape);
        let inputs = [vec![sum], make(self)?].concat();
        self.with(name, &inputs, attributes).map(drop)
    }

    /// Applies the rules of these nodes, from the last to the first. If it `recomputes`, each section keeps only its
    /// input.
    pub fn backward(&mut self, nodes: std::ops::Range<usize>, recomputes: bool) -> Result<()> {
        self.recomputes = recomputes;
        for index in nodes.rev() {
            let node = self.graph.nodes[index].clone();
            let Some(gradient) = self.gradients.remove(&node.output) else { continue };
            self.place = (node.section.clone(), node.span.clone());
            let (Gradient::Rule(rule) | Gradient::Cheap(rule)) = *(self.catalog.gradient)(node.signature.name)? else {
                bail!("{}: it has no gradient rule", cannot_train(&node))
            };
            rule(self, &node, gradient).with_context(|| cannot_train(&node))?;
        }
        Ok(())
    }
}

fn cannot_train(node: &Node) -> String {
    format!("{}: cannot train through {}", node.span, node.signature.name)
}

pub(crate) fn number(node: &Node, attribute: &str) -> f64 {
    match node.attributes[attribute] {
        Attribute::Size(size) => size as f64,
        Attribute::Float(float) => float.into(),
        Attribute::Flag(flag) => u8::from(flag).into(),
    }
}

/// Hands out the columns of one wide gradient to `values`, in their order.
pub(crate) fn share_columns(tape: &mut Tape, wide: ValueId, values: &[ValueId]) -> Result<()> {
    let mut first = 0;
    for &value in values {
        let count = tape.width(value);
        tape.give(value, |tape| tape.with("columns", &[wide], &[("first", first as f64), ("count", count as f64)]))?;
        first += count;
    }
    Ok(())
}
