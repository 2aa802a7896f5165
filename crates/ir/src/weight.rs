//! Weights as views of a checkpoint's tensors, and how a model is written as GGUF.

use std::{collections::BTreeMap, ops::Range};

use kerncast_quant::Format;
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Weight {
    pub name: String,
    /// As kernels see it; the source is converted if it differs.
    pub format: Format,
    pub shape: Vec<usize>,
    pub source: WeightSource,
}

impl Weight {
    pub fn width(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    pub fn rows(&self) -> usize {
        self.shape[..self.shape.len() - 1].iter().product()
    }

    /// None, for a constant.
    pub fn parts(&self) -> &[Part] {
        if let WeightSource::Parts(parts) = &self.source { parts } else { &[] }
    }

    /// The tensors that it is made from.
    pub fn tensors(&self) -> impl Iterator<Item = &String> {
        self.parts().iter().map(|part| &part.tensor)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WeightSource {
    /// One after another.
    Parts(Vec<Part>),
    Constant(Vec<f32>),
}

impl WeightSource {
    /// Some of its elements.
    pub fn slice(&self, elements: Range<usize>) -> Self {
        let parts = match self {
            Self::Constant(values) => return Self::Constant(values[elements].to_vec()),
            Self::Parts(parts) => parts,
        };
        let mut end = 0;
        let kept = parts.iter().filter_map(|part| {
            let start = end;
            end += part.elements.len();
            let [from, to] =
                [elements.start, elements.end].map(|at| part.elements.start + at.clamp(start, end) - start);
            (from < to).then(|| Part { elements: from..to, ..part.clone() })
        });
        Self::Parts(kept.collect())
    }
}

/// A run of a tensor's elements.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Part {
    pub tensor: String,
    pub elements: Range<usize>,
    /// If given, the tensor is taken as this many rows, and its elements are counted column by column.
    pub transposed_rows: Option<usize>,
    /// If given, its elements are counted in this view of the tensor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strides: Option<Strides>,
    /// An element x stands for -e^x.
    pub negated_exp: bool,
    /// Then added to each element, in FP32.
    pub plus: f32,
}

impl Part {
    /// The elements as they are stored.
    pub fn of(tensor: &str, elements: Range<usize>) -> Self {
        Self {
            tensor: tensor.to_owned(),
            elements,
            transposed_rows: None,
            strides: None,
            negated_exp: false,
            plus: 0.0,
        }
    }

    pub fn keeps_order(&self) -> bool {
        self.transposed_rows.is_none() && self.strides.is_none()
    }

    pub fn keeps_values(&self) -> bool {
        !self.negated_exp && self.plus == 0.0
    }
}

/// A stack of matrices that lies anywhere in a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Strides {
    pub first: usize,
    /// Matrices, rows and columns.
    pub shape: [usize; 3],
    /// How far apart each of those lie, in elements.
    pub steps: [usize; 3],
}

impl Strides {
    /// Where an element of the view lies in the tensor.
    pub fn place(self, element: usize) -> usize {
        let [_, rows, columns] = self.shape;
        let indices = [element / columns / rows, element / columns % rows, element % columns];
        self.first + indices.iter().zip(self.steps).map(|(index, step)| index * step).sum::<usize>()
    }
}

/// What `convert` writes.
#[derive(Clone, Debug, Default)]
pub struct Gguf {
    pub settings: BTreeMap<String, Setting>,
    pub tensors: Vec<Export>,
    /// Why GGUF cannot describe this model, if it cannot.
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Setting {
    Flag(bool),
    Count(u32),
    Float(f32),
    Text(String),
    List(Vec<Setting>),
}

/// A tensor of a GGUF file, under the weight's name.
#[derive(Clone, Debug)]
pub struct Export {
    pub weight: Weight,
    /// In the file, where the same elements may have more dimensions.
    pub shape: Vec<usize>,
    /// For each row of the file, the weight's row; `None` keeps the order.
    pub row_order: Option<Vec<usize>>,
    pub column_order: Option<Vec<usize>>,
}
