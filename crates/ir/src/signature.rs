//! What an operation takes and gives.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::{DType, Dim, Type};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Attribute {
    Size(usize),
    Float(f32),
    Flag(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttributeKind {
    Size,
    /// A size that may be zero.
    Offset,
    Float,
    Flag,
}

pub type Attributes = BTreeMap<&'static str, Attribute>;

impl Attribute {
    pub fn is_zero(self) -> bool {
        [Self::Size(0), Self::Float(0.0), Self::Flag(false)].contains(&self)
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => write!(out, "{size}"),
            Self::Float(float) => write!(out, "{float:?}"),
            Self::Flag(flag) => write!(out, "{flag}"),
        }
    }
}

/// The sizes that the names in symbolic shapes stand for.
#[derive(Clone, Debug, Default)]
pub struct Symbols(BTreeMap<String, Dim>);

impl Symbols {
    /// Matches a symbolic shape against a real one. A name that is a number stands for itself.
    pub fn unify(&mut self, names: &[impl AsRef<str>], shape: &[Dim]) -> Result<()> {
        ensure!(names.len() == shape.len(), "has {} dimensions, not {}", shape.len(), names.len());
        for (name, &dim) in names.iter().map(AsRef::as_ref).zip(shape) {
            match (self.get(name), dim) {
                (None, _) => drop(self.0.insert(name.to_owned(), dim)),
                (Some(known), _) if known == dim => {}
                (Some(Dim::Fixed(known)), Dim::Fixed(size)) => bail!("has a {name} of {size}, not {known}"),
                _ => bail!("has a {name} that does not vary with the others at run time"),
            }
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<Dim> {
        name.parse().ok().map(Dim::Fixed).or_else(|| self.0.get(name).copied())
    }
}

/// An application's operands, once their shapes agree.
pub struct Operands<'a> {
    pub types: &'a [&'a Type],
    pub attributes: &'a Attributes,
    pub symbols: Symbols,
}

impl Operands<'_> {
    /// A symbol or size attribute that must be known at compile time.
    pub fn size(&self, name: &str) -> Result<usize> {
        match (self.attributes.get(name), self.symbols.get(name)) {
            (Some(&Attribute::Size(size)), _) | (None, Some(Dim::Fixed(size))) => Ok(size),
            _ => bail!("{name} must be fixed at compile time"),
        }
    }

    /// FP32, once the operands at `positions` are too.
    pub fn floats(&self, positions: &[usize]) -> Result<DType> {
        for &at in positions {
            ensure!(self.types[at].dtype == DType::F32, "operand {} is {}, not f32", at + 1, self.types[at].dtype);
        }
        Ok(DType::F32)
    }

    /// The quotient of two sizes, which must be whole.
    pub fn ratio(&self, whole: &str, part: &str) -> Result<usize> {
        let (all, each) = (self.size(whole)?, self.size(part)?);
        ensure!(all % each == 0, "a {whole} of {all} is not a multiple of a {part} of {each}");
        Ok(all / each)
    }
}

#[derive(Debug)]
pub struct Signature {
    pub name: &'static str,
    /// Each operand's name and symbolic shape.
    pub inputs: &'static [(&'static str, &'static [&'static str])],
    /// How many of the last operands may be left out.
    pub optional: usize,
    pub attributes: &'static [(&'static str, AttributeKind)],
    /// How many of the last attributes may be left out. They are then zero, which turns off what they stand for.
    pub optional_attributes: usize,
    /// Symbols of the operands, size attributes, or `result`.
    pub output: &'static [&'static str],
    /// Gives the symbol `result`.
    pub result: Option<fn(&Operands) -> Result<usize>>,
    /// An operand of indices, and the symbol that they stay below.
    pub indexes: Option<(usize, &'static str)>,
    /// For a result of indices, the symbol that they stay below.
    pub limit: Option<&'static str>,
    /// The operand that is state, if any.
    pub state: Option<usize>,
    /// Whether the result is the next version of that state.
    pub writes_state: bool,
    /// Whether that state is an array, which it updates in place. Otherwise it is a cache.
    pub recurs: bool,
    /// How many of the first operands are variables that it updates in place. Its result then stands for the first.
    pub updates: usize,
    /// Checks what shapes cannot say, and gives the result's dtype.
    pub check: fn(&Operands) -> Result<DType>,
}

impl Signature {
    /// The fields of an operation with no attributes and no state.
    pub const PLAIN: Self = Self {
        name: "",
        inputs: &[],
        optional: 0,
        attributes: &[],
        optional_attributes: 0,
        output: &[],
        result: None,
        indexes: None,
        limit: None,
        state: None,
        writes_state: false,
        recurs: false,
        updates: 0,
        check: |operands| operands.floats(&Vec::from_iter(0..operands.types.len())),
    };

    /// The operand whose storage the result takes.
    pub fn written(&self) -> Option<usize> {
        self.state.filter(|_| self.writes_state).or((self.updates > 0).then_some(0))
    }

    pub fn is_optional_attribute(&self, name: &str) -> bool {
        self.attributes.iter().rev().take(self.optional_attributes).any(|(own, _)| *own == name)
    }

    /// Which of its inputs each operand is. Optional indices may be left out before an operand of another type.
    pub fn places(&self, types: &[&Type]) -> Vec<usize> {
        let is_left_out = |at: usize| {
            let may_be = types.len() < self.inputs.len() && at + self.optional >= self.inputs.len();
            let takes_indices = self.indexes.is_some_and(|(own, _)| own == at);
            may_be && takes_indices && types.get(at).is_some_and(|ty| ty.dtype != DType::Index)
        };
        (0..self.inputs.len()).filter(|&at| !is_left_out(at)).take(types.len()).collect()
    }

    /// Types attributes that were written as numbers; a flag is 0 or 1.
    pub fn read_attributes(&self, lookup: impl Fn(&str) -> Option<f64>) -> Result<Attributes> {
        let read = |&(name, kind): &(&'static str, AttributeKind)| {
            let number = lookup(name).or(self.is_optional_attribute(name).then_some(0.0));
            let number = number.with_context(|| format!("{} needs a number for {name}", self.name))?;
            let attribute = match kind {
                AttributeKind::Size if number.fract() == 0.0 && (1.0..4e9).contains(&number) => {
                    Attribute::Size(number as usize)
                }
                AttributeKind::Offset if number.fract() == 0.0 && (0.0..4e9).contains(&number) => {
                    Attribute::Size(number as usize)
                }
                AttributeKind::Float if (number as f32).is_finite() => Attribute::Float(number as f32),
                AttributeKind::Flag if number == 0.0 || number == 1.0 => Attribute::Flag(number == 1.0),
                _ => bail!("{name} of {} cannot be {number}", self.name),
            };
            Ok((name, attribute))
        };
        self.attributes.iter().map(read).collect()
    }

    pub fn check_operand_count(&self, count: usize) -> Result<()> {
        let most = self.inputs.len();
        let least = most - self.optional;
        let allowed = || if least == most { most.to_string() } else { format!("{least} to {most}") };
        ensure!((least..=most).contains(&count), "takes {} operands, not {count}", allowed());
        Ok(())
    }

    pub fn infer(&self, types: &[&Type], attributes: &Attributes) -> Result<Type> {
        self.check_operand_count(types.len())?;
        let mut operands = Operands { types, attributes, symbols: Symbols::default() };
        let places = self.places(types);
        for (&place, ty) in places.iter().zip(types) {
            let (name, shape) = self.inputs[place];
            operands.symbols.unify(shape, &ty.shape).map_err(|error| anyhow::anyhow!("{name} {error}"))?;
        }
        if let Some((at, symbol)) = self.indexes.filter(|(at, _)| places.contains(at)) {
            let limit = types[at].limit.filter(|&limit| operands.symbols.unify(&[symbol], &[limit]).is_ok());
            ensure!(limit.is_some(), "{} must be indices limited to {symbol}", self.inputs[at].0);
        }
        let dtype = (self.check)(&operands)?;
        let dim = |name: &&str| match (operands.symbols.get(name), self.result) {
            (Some(dim), _) => Ok(dim),
            (None, Some(result)) if *name == "result" => result(&operands).map(Dim::Fixed),
            (None, _) => operands.size(name).map(Dim::Fixed),
        };
        let shape = self.output.iter().map(dim).collect::<Result<_>>()?;
        let ty = Type { dtype, shape, limit: self.limit.as_ref().map(dim).transpose()? };
        ty.check()?;
        Ok(ty)
    }
}

impl Serialize for Signature {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}
