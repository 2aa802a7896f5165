//! What training adds to a model: storage that changes from step to step, and what a circuit says about its weights.

use std::sync::Arc;

use crate::Weight;

/// FP32 storage that a session keeps between steps, in the shape of a weight.
#[derive(Clone, Debug)]
pub struct Variable {
    pub role: Role,
    pub weight: Arc<Weight>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Value,
    Gradient,
    /// The optimizer's running mean of the gradient.
    Mean,
    /// Likewise of its square.
    Square,
}

impl Role {
    /// Each trained weight has these variables, in this order.
    pub const ALL: [Self; 4] = [Self::Value, Self::Gradient, Self::Mean, Self::Square];

    pub fn name(self) -> &'static str {
        ["value", "gradient", "mean", "square"][self as usize]
    }
}

impl Variable {
    /// In elements.
    pub const ALIGNMENT: usize = 32;

    pub fn name(&self) -> String {
        format!("{}.{}", self.weight.name, self.role.name())
    }

    pub fn elements(&self) -> usize {
        self.weight.rows() * self.weight.width()
    }
}

/// A tensor that no file holds. It starts as normal noise.
#[derive(Clone, Debug)]
pub struct Fresh {
    pub shape: Vec<usize>,
    pub mean: f32,
    pub deviation: f32,
}

/// A matrix that an adapter may add to.
#[derive(Clone, Debug)]
pub struct Module {
    /// What adapters may call it. Ours use the first.
    pub names: Vec<String>,
    pub weight: Weight,
    /// For each of the weight's rows, the adapter's; `None` keeps the order.
    pub row_order: Option<Vec<usize>>,
    pub column_order: Option<Vec<usize>>,
}
