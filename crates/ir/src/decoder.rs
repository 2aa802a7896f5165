//! The ports that a language model's `embed` and `forward` entries must have, and the role of each.

use anyhow::{Context, Result, ensure};

use crate::{DType, Dim, Graph, Model, Speech, Type, Vision};

/// What a step passes to an input of `forward`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputRole {
    /// What `embed` gave, with an image's rows in the place of its tokens.
    Embeddings,
    Positions,
    /// The indices of the rows that need logits.
    Wanted,
    Tokens,
    YPositions,
    XPositions,
    /// 1 for a row that also sees the next, within an image.
    Joined,
    /// The next output of an image's encoder, with zeros in the rows of text.
    ImageRows,
    /// The next output of a speech encoder.
    Memory,
    /// For a draft head, the hidden row that each token was drawn from.
    Hidden,
}

/// An entry that predicts the token after next, cheaply, from a token and the hidden row before it. It and `forward` give
/// their hidden rows after their logits.
#[derive(Clone, Copy, Debug)]
pub struct DraftHead {
    /// Whether it has a cache of its own. Otherwise it only reads those of `forward`.
    pub appends: bool,
}

impl DraftHead {
    pub const ENTRY: &str = "draft";
    pub const INPUTS: [InputRole; 4] =
        [InputRole::Embeddings, InputRole::Positions, InputRole::Wanted, InputRole::Hidden];
}

#[derive(Clone, Debug)]
pub struct Decoder {
    pub vocabulary: usize,
    pub hidden: usize,
    /// The most rows of a step.
    pub max_rows: usize,
    /// The most rows of the smallest phase.
    pub decode_rows: usize,
    /// The inputs of `forward`, in order.
    pub inputs: Vec<InputRole>,
    /// How many outputs an image's encoder has, if there is one.
    pub image_outputs: usize,
    pub draft_head: Option<DraftHead>,
}

fn index(count: Dim, limit: Dim) -> Type {
    Type { dtype: DType::Index, shape: vec![count], limit: Some(limit) }
}

fn entry<'a>(model: &'a Model, name: &str) -> Result<&'a Graph> {
    model.entry(name).with_context(|| format!("the circuit has no entry {name:?}"))
}

fn row_bounds(graph: &Graph) -> impl Iterator<Item = usize> {
    graph.phases.iter().filter_map(|phase| phase.bounds.iter().copied().min())
}

const ROWS: Dim = Dim::Run(0);
const WANTED: Dim = Dim::Run(1);

impl Decoder {
    pub const EMBED: &str = "embed";
    pub const FORWARD: &str = "forward";

    pub fn of(model: &Model) -> Result<Self> {
        ensure!(model.embedding.is_none(), "this model only embeds or scores texts: use `embed`, `rerank` or `serve`");
        let embed = entry(model, Self::EMBED)?;
        let forward = entry(model, Self::FORWARD)?;
        let width = |graph: &Graph| graph.output_types().first().map_or(0, |output| output.width());
        let most_rows = |graph: &Graph| row_bounds(graph).max().unwrap_or(1);
        let mut decoder = Self {
            vocabulary: width(forward),
            hidden: width(embed),
            max_rows: most_rows(embed).min(most_rows(forward)),
            decode_rows: row_bounds(forward).min().unwrap_or(1),
            inputs: vec![InputRole::Embeddings, InputRole::Positions, InputRole::Wanted, InputRole::Tokens],
            image_outputs: 0,
            draft_head: model
                .entry(DraftHead::ENTRY)
                .map(|graph| DraftHead { appends: graph.nodes.iter().any(|node| node.signature.writes_state) }),
        };
        let mut memories = Vec::new();
        if model.speech.is_some() {
            memories = Speech::memories(model)?;
            decoder.inputs.extend(vec![InputRole::Memory; memories.len()]);
        } else if let Some(vision) = &model.vision {
            decoder.add_images(model, vision, forward)?;
        }
        decoder.check_ports(model, embed, forward, memories)?;
        Ok(decoder)
    }

    fn add_images(&mut self, model: &Model, vision: &Vision, forward: &Graph) -> Result<()> {
        let encoder = entry(model, Vision::ENTRY)?;
        let outputs = encoder.output_types();
        let gives_rows = outputs.iter().all(|output| **output == Type::floats(Dim::Run(1), self.hidden));
        ensure!(
            gives_rows && !outputs.is_empty(),
            "the image encoder must give rows of {}, as the model's embeddings are",
            self.hidden
        );
        ensure!((vision.row_token as usize) < self.vocabulary, "an image's row_token is outside the vocabulary");
        let takes = |name: &str| forward.inputs.iter().any(|input| forward.values[input.0].name == name);
        if takes("y_positions") {
            self.inputs.extend([InputRole::YPositions, InputRole::XPositions]);
        }
        if takes("joined") {
            let image = encoder.phases[0].bounds[1];
            ensure!(image <= self.max_rows, "an image of {image} rows does not fit in a step of {}", self.max_rows);
            self.inputs.push(InputRole::Joined);
        }
        self.inputs.extend(vec![InputRole::ImageRows; outputs.len() - 1]);
        self.image_outputs = outputs.len();
        Ok(())
    }

    fn check_ports(&self, model: &Model, embed: &Graph, forward: &Graph, memories: Vec<&Type>) -> Result<()> {
        let rows = Type::floats(ROWS, self.hidden);
        let tokens = index(ROWS, Dim::Fixed(self.vocabulary));
        let mut memories = memories.into_iter().cloned();
        let mut type_of = |role: &InputRole| match role {
            InputRole::Embeddings | InputRole::ImageRows | InputRole::Hidden => Some(rows.clone()),
            InputRole::Positions | InputRole::YPositions | InputRole::XPositions => {
                Some(index(ROWS, Dim::Fixed(model.max_length)))
            }
            InputRole::Wanted => Some(index(WANTED, ROWS)),
            InputRole::Tokens => Some(tokens.clone()),
            InputRole::Joined => Some(index(ROWS, Dim::Fixed(2))),
            InputRole::Memory => memories.next(),
        };
        let check = |graph: &Graph, dims: usize, inputs: Vec<Type>, outputs: &[Type], segmented: Option<Dim>| {
            let fits = graph.dims.len() == dims
                && graph.input_types().into_iter().eq(&inputs)
                && graph.output_types().into_iter().eq(outputs)
                && graph.segmented_dim() == segmented;
            ensure!(
                fits,
                "the entry {:?} does not have the ports of a language model; see docs/circuits.md",
                graph.name
            );
            Ok(())
        };
        check(embed, 1, vec![tokens.clone()], std::slice::from_ref(&rows), None)?;
        let mut outputs = vec![Type::floats(WANTED, self.vocabulary)];
        if let Some(head) = model.entry(DraftHead::ENTRY) {
            outputs.push(Type::floats(WANTED, self.hidden));
            ensure!(head.nodes.iter().all(|node| !node.signature.recurs), "a draft head has no recurrent state");
            check(head, 2, DraftHead::INPUTS.iter().filter_map(&mut type_of).collect(), &outputs, Some(ROWS))?;
        }
        check(forward, 2, self.inputs.iter().filter_map(type_of).collect(), &outputs, Some(ROWS))
    }

    /// Whether rows have a y and an x. An image then counts for as many positions as its longer side.
    pub fn has_grid(&self) -> bool {
        self.inputs.contains(&InputRole::YPositions)
    }

    /// Whether an image's rows see each other, and so must be in one step.
    pub fn joins(&self) -> bool {
        self.inputs.contains(&InputRole::Joined)
    }
}
