//! What was said and when, in the formats that people keep it in.

use std::str::FromStr;

use anyhow::{Error, Result, bail};
use serde_json::{Value, json};
use zlib_rs::{DeflateConfig, compress_bound, compress_slice};

use crate::{Word, cues::Cue};

/// ISO 639's code for a language that is not known. The API has no null there.
const UNDETERMINED: &str = "und";

#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    /// In seconds.
    pub start: f64,
    pub end: f64,
    /// With the space that parts it from the one before, in a language that has spaces.
    pub text: String,
    /// Empty unless they were asked for.
    pub words: Vec<Word>,
    pub tokens: Vec<u32>,
    /// Where the window that it was decoded in starts, in frames of the spectrogram. What follows is that window's too.
    pub seek: usize,
    pub temperature: f32,
    pub avg_logprob: f32,
    pub no_speech_prob: f32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transcript {
    pub translated: bool,
    /// That of the speech; `None` if there was none to detect it from.
    pub language: Option<String>,
    pub duration: f64,
    pub segments: Vec<Segment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Srt,
    Vtt,
    Json,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match &*name.to_lowercase() {
            "text" | "txt" => Self::Text,
            "srt" => Self::Srt,
            "vtt" => Self::Vtt,
            "json" => Self::Json,
            _ => bail!("{name:?} is none of the formats text, srt, vtt and json"),
        })
    }
}

fn clock(seconds: f64, point: char) -> String {
    let all = (seconds * 1000.0).round() as u64;
    format!("{:02}:{:02}:{:02}{point}{:03}", all / 3_600_000, all / 60_000 % 60, all / 1000 % 60, all % 1000)
}

fn joined(segments: &[Segment]) -> String {
    segments.iter().map(|segment| &*segment.text).collect::<String>().trim().to_owned()
}

/// How many times smaller zlib makes a text. Clients take a high ratio for a model that repeats itself.
fn compression_ratio(text: &str) -> f64 {
    let mut room = vec![0; compress_bound(text.len())];
    // Lower levels of this library miss the short matches that the original zlib finds.
    let (compressed, _) = compress_slice(&mut room, text.as_bytes(), DeflateConfig::best_compression());
    text.len() as f64 / compressed.len() as f64
}

impl Cue {
    fn render(&self, point: char, escape: fn(&str) -> String) -> String {
        format!("{} --> {}\n{}\n\n", clock(self.start, point), clock(self.end, point), escape(&self.lines.join("\n")))
    }
}

impl Transcript {
    pub fn text(&self) -> String {
        joined(&self.segments)
    }

    /// A whole file. JSON has the fields of OpenAI's `verbose_json`.
    pub fn render(&self, format: Format) -> String {
        let cues = self.segments.iter().flat_map(Segment::cues);
        match format {
            Format::Text => self.text() + "\n",
            Format::Srt => {
                let escape = |line: &str| line.replace("-->", "-- >");
                (1..).zip(cues).map(|(number, cue)| format!("{number}\n{}", cue.render(',', escape))).collect()
            }
            Format::Vtt => {
                let escape = |line: &str| line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                cues.fold("WEBVTT\n\n".to_owned(), |file, cue| file + &cue.render('.', escape))
            }
            Format::Json => format!("{}\n", self.verbose_json()),
        }
    }

    fn verbose_json(&self) -> Value {
        let mut segments = Vec::new();
        for window in self.segments.chunk_by(|left, right| left.seek == right.seek) {
            let compression_ratio = compression_ratio(&joined(window));
            for Segment { start, end, text, tokens, seek, temperature, avg_logprob, no_speech_prob, .. } in window {
                segments.push(json!({
                    "id": segments.len(), "seek": seek, "start": start, "end": end, "text": text, "tokens": tokens,
                    "temperature": temperature, "avg_logprob": avg_logprob, "compression_ratio": compression_ratio,
                    "no_speech_prob": no_speech_prob,
                }));
            }
        }
        let mut whole = json!({
            "task": if self.translated { "translate" } else { "transcribe" },
            "language": self.language.as_deref().unwrap_or(UNDETERMINED),
            "duration": self.duration,
            "text": self.text(),
            "segments": segments,
        });
        let words = self.segments.iter().flat_map(|segment| &segment.words);
        let words = Vec::from_iter(
            words.map(|Word { text, start, end }| json!({"word": text.trim(), "start": start, "end": end})),
        );
        if !words.is_empty() {
            whole["words"] = words.into();
        }
        whole
    }
}
