//! Gives one of several ranks its share of a language model. No rank splits a sum, so no bit changes.

mod copy;
mod groups;
mod layers;
mod tensor;

use std::{fmt, ops::Range, str::FromStr};

use anyhow::{Error, Result, bail, ensure};
use kerncast_ir::{Decoder, Model};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Split {
    /// Each rank has some of every matrix's columns, and the heads that go with them.
    #[default]
    Tensor,
    /// Each rank has some layers. Rank 1 has the first, and rank 0 the last.
    Layers,
}

impl fmt::Display for Split {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Tensor => "tensor",
            Self::Layers => "layers",
        })
    }
}

impl FromStr for Split {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [Self::Tensor, Self::Layers].into_iter().find(|split| split.to_string() == name);
        known.ok_or_else(|| anyhow::anyhow!("there is no split {name:?}; there are tensor and layers"))
    }
}

/// One rank's place in a split.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub split: Split,
    pub rank: usize,
    /// For each rank, how much of the model it takes, relative to the others.
    pub portions: Vec<usize>,
}

/// Who holds a value that passes among ranks, and who gets it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Channel {
    /// For each rank, the units that it sends.
    pub held: Vec<Range<usize>>,
    pub receivers: Range<usize>,
}

impl Channel {
    pub fn units(&self) -> usize {
        self.held.iter().map(ExactSizeIterator::len).sum()
    }
}

impl Share {
    pub fn ranks(&self) -> usize {
        self.portions.len()
    }

    /// This rank's model, and the channels of all. Only rank 0 has the entries that turn tokens and images into rows.
    pub fn of(&self, whole: &Model) -> Result<(Model, Vec<Channel>)> {
        if whole.embedding.is_some() || whole.speech.is_some() {
            bail!(
                "only a model that writes text from text or images can be split among ranks; run this one without mpirun"
            );
        }
        ensure!(self.rank < self.ranks() && !self.portions.contains(&0), "each rank needs a share");
        whole.verify()?;
        Decoder::of(whole)?;
        let mut own = Model { weights: Vec::new(), states: Vec::new(), entries: Vec::new(), ..whole.clone() };
        if self.rank > 0 {
            own.vision = None;
        }
        let channels = match self.split {
            Split::Tensor => tensor::split(whole, self, &mut own)?,
            Split::Layers => layers::split(whole, self, &mut own)?,
        };
        Ok((own, channels))
    }

    /// Shares out `units`, at least one to each rank.
    fn cut(&self, units: usize) -> Vec<Range<usize>> {
        let total: usize = self.portions.iter().sum();
        let mut before = 0;
        let mut end = 0;
        let ranges = self.portions.iter().enumerate().map(|(rank, portion)| {
            let start = end;
            before += portion;
            let later_ranks = self.ranks() - rank - 1;
            // Rounding down spares rank 0, which has more to hold.
            end = (units * before / total).clamp(start + 1, units - later_ranks);
            start..end
        });
        ranges.collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_cut_gives_every_unit_to_one_rank_and_every_rank_a_unit() {
        let mut random = StdRng::seed_from_u64(7);
        for _ in 0..2000 {
            let portions: Vec<usize> = (0..random.random_range(1..9)).map(|_| random.random_range(1..20)).collect();
            let units = random.random_range(portions.len()..100);
            let ranges = Share { split: Split::Tensor, rank: 0, portions }.cut(units);
            assert!(ranges.iter().all(|range| !range.is_empty()));
            assert!(ranges.into_iter().flatten().eq(0..units));
        }
        assert_eq!(Share { split: Split::Tensor, rank: 0, portions: vec![3, 1] }.cut(8), [0..6, 6..8]);
    }
}
