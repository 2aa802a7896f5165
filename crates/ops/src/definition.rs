//! What defines an operation, and what its contracts are given.

use anyhow::{Result, anyhow};
use kerncast_ir::{Attribute, Attributes, Signature, State, Type};

use crate::{Data, Gradient, Peers, Tensor};

pub struct Operation {
    pub signature: Signature,
    pub contracts: &'static [Contract],
    pub gradient: Gradient,
}

impl Operation {
    pub fn contract(&self, name: &str) -> Result<&'static Contract> {
        self.contracts.iter().find(|contract| contract.name == name).ok_or_else(|| {
            let names: Vec<&str> = self.contracts.iter().map(|contract| contract.name).collect();
            anyhow!("{} has no contract {name:?}; it has {}", self.signature.name, names.join(", "))
        })
    }
}

/// One exact arithmetic for an operation.
pub struct Contract {
    pub name: &'static str,
    /// For an operation that updates variables, it gives their new values one after another.
    pub compute: fn(&mut Call) -> Data,
    /// Whether it is defined for these operands, which the signature has accepted.
    pub admits: fn(&[&Type]) -> bool,
    /// Whether a row's bits depend on how many rows share its step.
    pub depends_on_step: bool,
}

impl Contract {
    pub(crate) const fn new(name: &'static str, compute: fn(&mut Call) -> Data) -> Self {
        Self { name, compute, admits: |_| true, depends_on_step: false }
    }

    pub(crate) const fn only_for(self, admits: fn(&[&Type]) -> bool) -> Self {
        Self { admits, ..self }
    }

    pub(crate) const fn routed_by_rows(self) -> Self {
        Self { depends_on_step: true, ..self }
    }
}

/// The operands of one node in one step.
pub struct Call<'a> {
    pub inputs: Vec<&'a Tensor>,
    pub attributes: &'a Attributes,
    /// Of the result.
    pub shape: &'a [usize],
    /// Empty unless the operation has state.
    pub segments: Vec<Segment<'a>>,
    /// None unless the model is one rank's share.
    pub peers: Option<&'a dyn Peers>,
}

/// The rows of a step that continue one sequence.
pub struct Segment<'a> {
    pub rows: std::ops::Range<usize>,
    /// The index in the sequence of the first row.
    pub start: usize,
    pub declared: &'a State,
    /// In the state's layout.
    pub state: &'a mut [u8],
    pub draft: &'a Draft,
}

/// A segment's last rows may be a tree that grows from the sure rows before them. Each gets what it would after its
/// ancestors alone. A cache holds them in their order, and a recurrent state only notes them in its journal.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// For each, a bit for itself and for each drafted row on the way to it.
    pub paths: Vec<u32>,
    /// The rows in the journal that a recurrent state takes in before this step.
    pub accepted: u32,
}

impl Draft {
    pub fn rows_on(path: u32) -> impl DoubleEndedIterator<Item = usize> {
        (0..u32::BITS as usize).filter(move |row| path >> row & 1 == 1)
    }
}

impl Segment<'_> {
    pub(crate) fn sure_rows(&self) -> usize {
        self.rows.len() - self.draft.paths.len()
    }
}

impl Call<'_> {
    pub(crate) fn size(&self, name: &str) -> usize {
        let Attribute::Size(size) = self.attributes[name] else { unreachable!("{name} is a size") };
        size
    }

    pub(crate) fn float(&self, name: &str) -> f32 {
        let Attribute::Float(float) = self.attributes[name] else { unreachable!("{name} is a float") };
        float
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.attributes[name] == Attribute::Flag(true)
    }
}
