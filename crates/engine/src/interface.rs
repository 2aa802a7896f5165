//! The ports that a circuit's `embed` and `forward` entries must have.

use anyhow::{Context, Result, ensure};
use kerncast_ir::{DType, Dim, Graph, Model, Speech, Type, Vision};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Interface {
    pub vocabulary: usize,
    pub hidden: usize,
    /// `forward` takes the y and x positions of each row. An image then counts for as many positions as its longer side.
    pub has_grid: bool,
    /// It takes `joined`, and so an image's rows must be in one step.
    pub joins: bool,
    /// How many outputs the encoder has. Those of an image's first are embeddings; the rest are inputs of `forward`.
    pub encoded: usize,
}

impl Interface {
    pub fn of(model: &Model) -> Result<Self> {
        let entry = |name: &str| model.entry(name).with_context(|| format!("the circuit has no entry {name:?}"));
        let (embed, forward) = (entry("embed")?, entry("forward")?);
        let width = |graph: &Graph| graph.output_types().first().map_or(0, |output| output.width());
        let takes = |name: &str| forward.inputs.iter().any(|input| forward.values[input.0].name == name);
        let (hidden, vocabulary, rows, wanted) = (width(embed), width(forward), Dim::Run(0), Dim::Run(1));
        let index = |count: Dim, limit: Dim| Type { dtype: DType::Index, shape: vec![count], limit: Some(limit) };
        let (positions, tokens) = (index(rows, Dim::Fixed(model.max_length)), index(rows, Dim::Fixed(vocabulary)));
        let mut interface =
            Self { vocabulary, hidden, has_grid: takes("y_positions"), joins: takes("joined"), encoded: 0 };

        let mut inputs = vec![Type::floats(rows, hidden), positions.clone(), index(wanted, rows), tokens.clone()];
        if model.speech.is_some() {
            let memories = entry(Speech::ENTRY)?.output_types();
            interface.encoded = memories.len();
            inputs.extend(memories.into_iter().cloned());
        } else if let Some(vision) = &model.vision {
            let outputs = entry(Vision::ENTRY)?.output_types();
            let fits =
                !outputs.is_empty() && outputs.iter().all(|output| **output == Type::floats(Dim::Run(1), hidden));
            ensure!(fits, "the image encoder must give rows of {hidden}, as the model's embeddings are");
            ensure!((vision.row_token as usize) < vocabulary, "an image's row_token is outside the vocabulary");
            interface.encoded = outputs.len();
            let (image, step) = (entry(Vision::ENTRY)?.phases[0].bounds[1], model.largest_step());
            ensure!(!interface.joins || image <= step, "an image of {image} rows does not fit in a step of {step}");
            inputs.extend([positions.clone(), positions].into_iter().filter(|_| interface.has_grid));
            inputs.extend(interface.joins.then(|| index(rows, Dim::Fixed(2))));
            inputs.extend(vec![Type::floats(rows, hidden); outputs.len() - 1]);
        }
        for (graph, dims, inputs, output) in [
            (embed, 1, vec![tokens], Type::floats(rows, hidden)),
            (forward, 2, inputs, Type::floats(wanted, vocabulary)),
        ] {
            let fits = graph.dims.len() == dims
                && graph.input_types().into_iter().eq(&inputs)
                && graph.output_types() == [&output]
                && graph.segmented_dim() == (dims == 2).then_some(rows);
            ensure!(
                fits,
                "the entry {:?} does not have the ports of a language model; see docs/circuits.md",
                graph.name
            );
        }
        Ok(interface)
    }
}
