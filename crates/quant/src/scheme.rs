//! The structure that all quantized formats share. See [`crate::Block`] for the formula.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheme {
    pub step: Step,
    /// Elements that share one integer scale and minimum.
    pub run: usize,
    /// Bits in one element's code.
    pub code_bits: usize,
    /// Where levels are evenly spaced, the code that stands for zero. With a codebook, a number that the kernels add to
    /// make every level positive; or 0 if the levels take all 8 bits.
    pub zero_point: u8,
    /// The level of each code, where they are not.
    pub codebook: Option<&'static [i8; 16]>,
    pub coding: Coding,
    /// Bits in a run's integer scale; 0 when runs have none.
    pub scale_bits: usize,
    /// The stored scale that stands for zero.
    pub scale_zero_point: u8,
    /// A stored scale s stands for 2s + 1.
    pub has_odd_scales: bool,
    pub has_minimum: bool,
}

/// How the float that multiplies a block's levels is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// FP16, which is then halved this many times.
    F16 { halvings: u8 },
    /// A byte e that stands for 2^(e - 128).
    PowerOfTwo,
    /// For each run, half an unsigned E4M3 number.
    E4M3,
}

/// Whether codes are stored one by one, or take less room together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Plain,
    /// Only three of the four codes occur.
    Ternary,
    Grid(&'static Grid),
}

/// The tuples of codes that may occur. A block holds an index for each.
#[derive(Debug, PartialEq, Eq)]
pub struct Grid {
    /// A digit for each code, and one space or line break after each entry.
    pub(crate) digits: &'static str,
    /// Codes in an entry.
    pub len: usize,
    /// Each element has a sign, which is [`Grid::SIGN`] in its code. Otherwise each entry has one, in the top bit of its index.
    pub has_signs: bool,
}

impl Grid {
    pub const SIGN: u8 = 8;

    fn listed(&self) -> usize {
        self.digits.len() / (self.len + 1)
    }

    pub fn index_bits(&self) -> usize {
        self.listed().ilog2() as usize + usize::from(!self.has_signs)
    }

    pub fn entry(&self, index: usize) -> impl Iterator<Item = u8> {
        let sign = if index < self.listed() { 0 } else { Self::SIGN };
        let start = (index & (self.listed() - 1)) * (self.len + 1);
        self.digits.as_bytes()[start..start + self.len].iter().map(move |digit| (digit - b'0') | sign)
    }
}

impl Scheme {
    /// The integer that `code` stands for.
    pub fn level(&self, code: u8) -> i32 {
        match self.codebook {
            Some(levels) => levels[usize::from(code)].into(),
            None => i32::from(code) - i32::from(self.zero_point),
        }
    }
}
