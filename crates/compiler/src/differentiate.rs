//! Turns a language model's entries into those of training.
//!
//! `loss` and `gradients` take the tokens and positions of packed examples, and the `wanted` rows that have a target.
//! Logits exist for one piece of those rows at a time. Each piece has its rows among the wanted, their targets, and
//! their shares of the loss, and gives their losses. `gradients` also adds to every gradient. `norms` gives sums of
//! their squares, and `update` is one step of AdamW. `sum` adds pieces of two gradients that were found apart.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use kerncast_ir::{DType, Dim, Graph, Model, Phase, Role, Storage, Type, ValueId, Variable, Weight};
use kerncast_ops::{Gradient, Tape, derived, operation};

const MOST_PIECE_ROWS: usize = 256;
const MOST_PIECE_LOGITS: usize = 1 << 24;

pub struct Differentiation<'a> {
    /// The most tokens in one pass.
    pub rows: usize,
    /// Whether each layer keeps only its input for the backward pass. No bit depends on it.
    pub recomputes: bool,
    pub is_trained: &'a dyn Fn(&Weight) -> bool,
    pub decays: &'a dyn Fn(&Weight) -> bool,
}

/// The part of `forward` from its last product on.
fn head_start(forward: &Graph) -> Result<usize> {
    let is_matrix = |input: &ValueId| {
        let value = &forward.values[input.0];
        matches!(value.storage, Storage::Weight(_)) && value.ty.shape.len() == 2
    };
    forward.nodes.iter().rposition(|node| node.inputs.iter().any(is_matrix)).context("the model has no matrix")
}

/// Whether the logits come from the table that embeds the tokens.
pub fn ties_embeddings(model: &Model) -> Result<bool> {
    let (embed, forward) = language_entries(model)?;
    let mut operands = forward.nodes[head_start(forward)?].inputs.iter().map(|input| forward.values[input.0].storage);
    let embeds = |storage: Storage| embed.values.iter().any(|value| value.storage == storage);
    Ok(operands.any(|storage| matches!(storage, Storage::Weight(_)) && embeds(storage)))
}

fn language_entries(model: &Model) -> Result<(&Graph, &Graph)> {
    model.entry("embed").zip(model.entry("forward")).context("this is no language model")
}

/// The weights that an entry's outputs have a gradient for: not those that only sway a choice, as a router's bias may.
fn differentiable_weights(graph: &Graph) -> Result<Vec<usize>> {
    let mut reached = BTreeSet::from_iter(graph.outputs.iter().map(|(_, output)| *output));
    for node in graph.nodes.iter().rev() {
        if reached.contains(&node.output) && !matches!(operation(node.signature.name)?.gradient, Gradient::Zero) {
            reached.extend(&node.inputs);
        }
    }
    let storages = reached.into_iter().map(|value| graph.values[value.0].storage);
    Ok(storages.filter_map(|storage| if let Storage::Weight(at) = storage { Some(at) } else { None }).collect())
}

fn entry(name: &str, phase: &str, dims: Vec<(String, usize)>) -> Graph {
    let (dims, bounds) = dims.into_iter().unzip();
    Graph { name: name.into(), dims, phases: vec![Phase { name: phase.into(), bounds }], ..Graph::default() }
}

impl Differentiation<'_> {
    pub const LOSS: &'static str = "loss";
    pub const GRADIENTS: &'static str = "gradients";
    pub const SUM: &'static str = "sum";
    pub const NORMS: &'static str = "norms";
    pub const UPDATE: &'static str = "update";
    /// The most elements that `sum` takes, in rows of [`Variable::ALIGNMENT`].
    pub const MOST_SUMMED: usize = 1 << 20;
    pub const BETAS: [f64; 2] = [0.9, 0.999];
    const EPSILON: f64 = 1e-8;

    /// The model's `embed` and `forward` must have the ports of a language model that reads text alone.
    pub fn apply(&self, mut model: Model) -> Result<Model> {
        let (embed, forward) = language_entries(&model).map(|(embed, forward)| (embed.clone(), forward.clone()))?;
        let weights = [differentiable_weights(&embed)?, differentiable_weights(&forward)?].concat().into_iter();
        let trained =
            weights.filter(|&at| !model.weights[at].parts().is_empty() && (self.is_trained)(&model.weights[at]));
        let trained = BTreeSet::from_iter(trained).into_iter().map(|at| (at, Tape::add_variables(&mut model, at)));
        let trained: HashMap<usize, usize> = trained.collect();
        ensure!(!trained.is_empty(), "the model has nothing to train");

        let loss = self.pass(Self::LOSS, &mut model, [&embed, &forward], &trained)?;
        let gradients = self.pass(Self::GRADIENTS, &mut model, [&embed, &forward], &trained)?;
        let [norms, update] = self.optimizer(&model)?;
        Ok(Model { entries: vec![loss, gradients, Self::sum(&model)?, norms, update], states: Vec::new(), ..model })
    }

    fn pass(
        &self,
        name: &str,
        model: &mut Model,
        [embed, forward]: [&Graph; 2],
        trained: &HashMap<usize, usize>,
    ) -> Result<Graph> {
        let (vocabulary, differentiates) = (forward.output_types()[0].width(), name == Self::GRADIENTS);
        let piece_rows = (MOST_PIECE_LOGITS / vocabulary).clamp(1, MOST_PIECE_ROWS).min(self.rows);
        let pieces = (0..self.rows.div_ceil(piece_rows)).map(|piece| (format!("piece_{piece}"), piece_rows));
        let dims = ["rows", "wanted"].map(|dim| (dim.to_owned(), self.rows)).into_iter().chain(pieces);
        let mut graph = entry(name, "backward", dims.collect());
        let mut copy_input = |at: usize| {
            let value = &forward.values[forward.inputs[at].0];
            graph.input(&value.name, value.ty.clone())
        };
        let (tokens, positions, wanted) = (copy_input(3)?, copy_input(1)?, copy_input(2)?);
        let mut tape = Tape::new(model, graph, positions, trained);

        let mut values = HashMap::from([(embed.inputs[0], vec![tokens])]);
        tape.copy(embed, &embed.nodes, &mut values)?;
        let inputs = [values[&embed.outputs[0].1][0], positions, wanted, tokens].map(|input| vec![input]);
        let mut values: HashMap<_, _> = forward.inputs.iter().copied().zip(inputs).collect();
        let (trunk, head) = forward.nodes.split_at(head_start(forward)?);
        tape.copy(forward, trunk, &mut values)?;
        let (trunk_end, last_hidden) = (tape.graph.nodes.len(), values[&head[0].inputs[0]][0]);

        for dim in 2..tape.graph.dims.len() {
            let (piece, start) = (tape.graph.dims[dim].clone(), tape.graph.nodes.len());
            let indices = |limit| Type { dtype: DType::Index, shape: vec![Dim::Run(dim)], limit: Some(limit) };
            let rows = tape.graph.input(&format!("rows_of_{piece}"), indices(Dim::Run(1)))?;
            let targets = tape.graph.input(&format!("targets_of_{piece}"), indices(Dim::Fixed(vocabulary)))?;
            let shares = tape.graph.input(&format!("shares_of_{piece}"), Type::floats(Dim::Run(dim), 1))?;
            values.insert(head[0].inputs[0], vec![tape.op("select_rows", &[last_hidden, rows])?]);
            tape.copy(forward, head, &mut values)?;
            let losses = tape.op("cross_entropy", &[values[&forward.outputs[0].1][0], targets])?;
            tape.graph.outputs.push((format!("losses_of_{piece}"), losses));
            if differentiates {
                tape.give(losses, |_| Ok(shares))?;
                tape.backward(start..tape.graph.nodes.len(), false)?;
            }
        }
        tape.backward(0..trunk_end, self.recomputes)?;
        tape.graph.prune();
        Ok(tape.graph)
    }

    fn sum(model: &Model) -> Result<Graph> {
        let mut graph = entry(Self::SUM, "backward", vec![("rows".into(), Self::MOST_SUMMED / Variable::ALIGNMENT)]);
        let piece = Type::floats(Dim::Run(0), Variable::ALIGNMENT);
        let terms = [graph.input("earlier", piece.clone())?, graph.input("later", piece)?];
        let sum = graph.append(derived(model, "add", &terms, &[])?)?;
        graph.outputs.push(("sum".into(), sum));
        Ok(graph)
    }

    fn optimizer(&self, model: &Model) -> Result<[Graph; 2]> {
        let [mut norms, mut update] = [Self::NORMS, Self::UPDATE].map(|name| entry(name, "optimizer", Vec::new()));
        let coefficients = update.input("coefficients", Type::fixed(DType::F32, &[4]))?;
        for (first, variable) in model.variables.iter().enumerate().step_by(Role::ALL.len()) {
            let flat = |graph: &mut Graph, role: Role| {
                let index = first + role as usize;
                graph.variable(index, &model.variables[index], &[variable.elements()])
            };
            let gradient = flat(&mut norms, Role::Gradient);
            let sums = norms.append(derived(model, "square_sums", &[gradient], &[])?)?;
            norms.outputs.push((variable.weight.name.clone(), sums));
            let inputs = [&Role::ALL.map(|role| flat(&mut update, role))[..], &[coefficients]].concat();
            let attributes = [
                ("mean_rate", 1.0 - Self::BETAS[0]),
                ("square_rate", 1.0 - Self::BETAS[1]),
                ("epsilon", Self::EPSILON),
                ("decays", u8::from((self.decays)(&variable.weight)).into()),
            ];
            update.append(derived(model, "adamw", &inputs, &attributes)?)?;
        }
        Ok([norms, update])
    }
}
