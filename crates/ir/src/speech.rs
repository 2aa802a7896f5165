//! The steps around a speech model: how samples become frames, and the tokens that steer its decoder.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Speech {
    pub sample_rate: usize,
    /// Samples from the centre of one frame to that of the next.
    pub hop: usize,
    /// No feature stays further than this below the recording's largest.
    pub dynamic_range: f32,
    pub start: u32,
    /// Tokens below it are text.
    pub end: u32,
    /// Opens text that came before.
    pub previous: u32,
    pub no_speech: u32,
    /// Timestamps follow it, one for each row of the encoder.
    pub no_timestamps: u32,
    /// By their codes. A model for one language has none, and then no tasks.
    pub languages: BTreeMap<String, u32>,
    /// The token of the language that is taken, not detected, where a request names none.
    pub default_language: Option<u32>,
    pub transcribe: u32,
    pub translate: u32,
    #[serde(default)]
    pub always_translates: bool,
    pub suppressed: Vec<u32>,
    pub suppressed_at_first: Vec<u32>,
    pub latest_first_timestamp: u32,
    /// Without it, words have no times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alignment: Option<Alignment>,
}

/// The heads whose attention follows the speech. Their keys are the encoder's last output.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alignment {
    pub heads: usize,
    /// Of the filter that smooths their attention over time.
    pub median_width: usize,
}

impl Speech {
    /// Frames to features, each by itself.
    pub const FEATURES: &str = "features";
    /// A window of features to what the decoder attends to. Its other inputs count from zero.
    pub const ENTRY: &str = "hear";
    /// Tokens, their positions and the memories to the scaled queries of the [`Alignment`].
    pub const ALIGN: &str = "align";
}
