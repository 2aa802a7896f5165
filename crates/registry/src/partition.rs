//! How a provider shares out its work, in a form that the compiler reads.

use std::fmt;

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use crate::Formula;

/// With this, a call may need no barrier before or after it. `common/partition.h` has what its C must use.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    pub by: Cut,
    /// Columns are cut only at multiples of this formula of symbols and size attributes; 1 by default.
    #[schemars(with = "Option<String>")]
    pub unit: Option<Formula>,
    /// The ports of which some columns of the result need only the same columns. One that is several times as wide as
    /// the result is read at those columns of each repeat.
    #[serde(default)]
    pub along: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    /// It takes whole rows from `kc_take_block`, and each needs only that row of its operands.
    Rows,
    /// Likewise, but it takes any block of rows and columns.
    Blocks,
    /// It takes columns from `kc_take_block`, and may need all their rows. It is not run if they have none.
    Columns,
    /// It has tiles of its own, and tells `kc_wrote` what each has written. So it can have epilogues, but not be one.
    Tiles,
}

impl Cut {
    pub fn cuts_rows(self) -> bool {
        matches!(self, Self::Rows | Self::Blocks)
    }

    pub fn cuts_columns(self) -> bool {
        matches!(self, Self::Blocks | Self::Columns)
    }
}

/// A partition, or words on what a tile is, which leave a call its barriers.
#[derive(Debug, JsonSchema)]
#[schemars(untagged)]
pub(crate) enum WordsOrPartition {
    Words(String),
    Partition(Partition),
}

// Serde's own `untagged` would not say what is wrong with a table.
impl<'de> Deserialize<'de> for WordsOrPartition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherForm)
    }
}

struct EitherForm;

impl<'de> Visitor<'de> for EitherForm {
    type Value = WordsOrPartition;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a string, or a table with `by`")
    }

    fn visit_str<E: de::Error>(self, words: &str) -> Result<Self::Value, E> {
        Ok(WordsOrPartition::Words(words.to_owned()))
    }

    fn visit_map<M: MapAccess<'de>>(self, table: M) -> Result<Self::Value, M::Error> {
        Partition::deserialize(MapAccessDeserializer::new(table)).map(WordsOrPartition::Partition)
    }
}
