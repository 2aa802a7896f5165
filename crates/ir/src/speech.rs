//! The steps around a speech model: how samples become frames, and the tokens that steer its decoder.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{DType, Dim, Model, Type};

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
}

impl Speech {
    /// Frames to features, each by itself.
    pub const FEATURES: &str = "features";
    /// A window of features to what the decoder attends to. Its other inputs count from zero.
    pub const ENTRY: &str = "hear";

    /// The samples in a frame, the features of one, the frames in a window, and the encoder's rows for those.
    pub fn sizes(model: &Model) -> Result<[usize; 4]> {
        let entry = |name: &str| model.entry(name).with_context(|| format!("there is no entry {name:?}"));
        let (features, hear) = (entry(Self::FEATURES)?, entry(Self::ENTRY)?);
        let misfit = || format!("{:?} and {:?} do not have the ports of a speech encoder", Self::FEATURES, Self::ENTRY);
        let (inputs, outputs) = (hear.input_types(), hear.output_types());
        let (&[frames], &[bins], [_, counts @ ..], &[memory, ..], [], [phase], [_]) = (
            &features.input_types()[..],
            &features.output_types()[..],
            &inputs[..],
            &outputs[..],
            &hear.dims[..],
            &features.phases[..],
            &hear.phases[..],
        ) else {
            return None.with_context(misfit);
        };
        let (window, rows) = (inputs[0].shape[0].at(&[]), memory.shape[0].at(&[]));
        let counts_frames = |ty: &&Type| ty.dtype == DType::Index && ty.bytes(&[]) <= 4 * window;
        let fits = [frames, bins].iter().all(|ty| **ty == Type::floats(Dim::Run(0), ty.width()))
            && *inputs[0] == Type::floats(Dim::Fixed(window), bins.width())
            && phase.bounds == [window]
            && window.is_multiple_of(rows)
            && counts.iter().all(counts_frames)
            && outputs.iter().all(|output| *output == memory)
            && memory.bytes(&[]).is_multiple_of(4);
        ensure!(fits, misfit());
        Ok([frames.width(), bins.width(), window, rows])
    }

    pub(crate) fn verify(&self, model: &Model) -> Result<()> {
        let [frame, ..] = Self::sizes(model)?;
        let is_sane = (1..=frame).contains(&self.hop) && (1000..=1 << 20).contains(&self.sample_rate);
        ensure!(
            is_sane && (0.0..1e6).contains(&self.dynamic_range),
            "hop, sample_rate or dynamic_range is out of range"
        );
        let logits = model.entry("forward").and_then(|forward| forward.output_types().first().copied());
        let vocabulary = logits.context("there is no entry \"forward\" with an output")?.width();
        let single = [self.start, self.previous, self.no_speech, self.transcribe, self.translate, self.no_timestamps];
        let mut tokens =
            single.iter().chain(self.languages.values()).chain(&self.suppressed).chain(&self.suppressed_at_first);
        let fit = tokens.all(|&token| (token as usize) < vocabulary)
            && self.end < self.no_timestamps
            && self.no_timestamps as usize + 1 < vocabulary;
        ensure!(fit, "its tokens do not fit a vocabulary of {vocabulary}");
        let is_code = |code: &String| code.chars().all(|next| next.is_ascii_alphanumeric() || next == '-');
        ensure!(self.languages.keys().all(is_code), "a language's code has only letters, digits and -");
        let is_known = |token: u32| self.languages.values().any(|&known| known == token);
        ensure!(self.default_language.is_none_or(is_known), "default_language is none of the languages");
        ensure!(model.max_length >= 16, "a context of {} tokens is too short", model.max_length);
        Ok(())
    }
}
