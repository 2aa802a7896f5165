//! An audio file as one channel of samples.

mod advice;
mod container;
mod decoder;
mod downmix;
mod resample;
mod wave;

use std::{
    fs::File,
    io::{self, Cursor, ErrorKind},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use kerncast_error::Classify;
use symphonia::core::{errors::Error, io::MediaSource};

use self::{
    decoder::{Decoder, Layout},
    downmix::Downmix,
    resample::Resampling,
};

/// A damaged packet becomes silence, until so much is lost at one place that a word could be.
const MOST_SECONDS_LOST: f64 = 0.3;
/// The share of an intact packet's length that is taken off the loss.
const RECOVERY: f64 = 0.1;
/// For a packet whose length nothing has shown yet.
const USUAL_PACKET_SECONDS: f64 = 0.025;

/// All channels mixed, at `rate` samples a second.
pub fn read_audio(path: &Path, rate: usize) -> kerncast_error::Result<Vec<f32>> {
    read_file(File::open(path), rate).with_context(|| path.display().to_string()).kind(kerncast_error::ErrorKind::Input)
}

/// Like [`read_audio`], from standard input.
pub fn read_audio_from_stdin(rate: usize) -> Result<Vec<f32>> {
    read_file(kerncast_system::stdin_as_file(), rate).context("standard input")
}

/// Like [`read_audio`], from the bytes of a file that lasts at most `seconds`.
pub fn decode_audio(bytes: impl AsRef<[u8]> + Send + Sync + 'static, rate: usize, seconds: usize) -> Result<Vec<f32>> {
    samples(Box::new(Cursor::new(bytes)), rate, seconds)
}

fn read_file(file: io::Result<File>, rate: usize) -> Result<Vec<f32>> {
    samples(Box::new(file?), rate, usize::MAX)
}

fn samples(source: Box<dyn MediaSource>, rate: usize, most_seconds: usize) -> Result<Vec<f32>> {
    let mut container = container::open(source)?;
    let mut decoder = Decoder::open(&*container)?;
    let mut recording = Recording::new(rate)?;
    let mut interleaved = Vec::new();
    let mut packet_seconds = USUAL_PACKET_SECONDS;
    let mut seconds_lost = 0.0;
    loop {
        let seconds = recording.seconds as usize;
        ensure!(seconds <= most_seconds, "the recording is longer than the limit of {most_seconds} seconds");
        let decoded = match container.next_packet() {
            Ok(Some(packet)) if packet.track_id == decoder.track => decoder.decode(&packet, &mut interleaved),
            Ok(Some(_)) => continue,
            Ok(None) => break,
            // A recorder that wrote to a pipe, or was stopped, has left a length that is too large.
            Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => break,
            Err(Error::IoError(error)) => bail!("cannot read on after {seconds} seconds: {error}"),
            Err(Error::ResetRequired) => {
                decoder = Decoder::open(&*container)?;
                continue;
            }
            Err(error) => Err(error.into()),
        };
        match decoded {
            Ok(layout) => {
                let seconds = recording.push(layout, &interleaved)?;
                seconds_lost = f64::max(0.0, seconds_lost - RECOVERY * seconds);
                if seconds > 0.0 {
                    packet_seconds = seconds;
                }
            }
            Err(error) => {
                // However short the packets, only so many can fail.
                seconds_lost += packet_seconds.max(USUAL_PACKET_SECONDS);
                ensure!(seconds_lost <= MOST_SECONDS_LOST, "the audio is damaged after {seconds} seconds: {error}");
                recording.push_silence(packet_seconds)?;
                // Its state would carry the damage into the next packet.
                decoder = Decoder::open(&*container)?;
            }
        }
    }
    let samples = recording.finish();
    ensure!(!samples.is_empty(), "the file has no samples");
    ensure!(samples.iter().all(|sample| sample.is_finite()), "the file has samples that are not finite");
    Ok(samples)
}

/// Mixes and resamples packets as they come. Files that were joined may change their layout on the way.
struct Recording {
    rate: usize,
    seconds: f64,
    downmix: Downmix,
    resampling: Resampling,
    /// From before the last change of rate.
    earlier: Vec<f32>,
}

impl Recording {
    fn new(rate: usize) -> Result<Self> {
        let downmix = Downmix::new(Layout { channels: 1, rate });
        Ok(Self { rate, seconds: 0.0, downmix, resampling: Resampling::new(rate, rate)?, earlier: Vec::new() })
    }

    /// Gives the seconds that these samples last.
    fn push(&mut self, layout: Layout, interleaved: &[f32]) -> Result<f64> {
        if layout != self.downmix.layout {
            self.resampling.push(self.downmix.rest().into_iter());
            self.downmix = Downmix::new(layout);
        }
        if layout.rate != self.resampling.from {
            let ended = std::mem::replace(&mut self.resampling, Resampling::new(layout.rate, self.rate)?);
            self.earlier.extend(ended.finish());
        }
        self.resampling.push(self.downmix.push(interleaved).into_iter());
        let seconds = (interleaved.len() / layout.channels) as f64 / layout.rate as f64;
        self.seconds += seconds;
        Ok(seconds)
    }

    fn push_silence(&mut self, seconds: f64) -> Result<()> {
        let layout = self.downmix.layout;
        let frames = (seconds * layout.rate as f64).round() as usize;
        self.push(layout, &vec![0.0; frames * layout.channels]).map(drop)
    }

    fn finish(mut self) -> Vec<f32> {
        self.resampling.push(self.downmix.rest().into_iter());
        let mut samples = self.resampling.finish();
        samples.splice(..0, self.earlier);
        samples
    }
}
