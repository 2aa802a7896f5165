//! Image and audio files in, and transcripts out. The same bits on every CPU are promised from its results on, not for them.

mod audio;
mod cues;
mod pixels;
mod transcript;
mod words;

pub use audio::{decode_audio, read_audio, read_audio_from_stdin};
pub use pixels::Pixels;
pub use transcript::{Format, Segment, Transcript};
pub use words::{Word, join_into_words};
