//! An audio file as one channel of samples.

use std::{
    fs::File,
    io::{Cursor, ErrorKind},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use opus_pure::{MAX_PACKET_SAMPLES, OpusDecoder};
use symphonia::core::{
    codecs::audio::{AudioDecoder, AudioDecoderOptions, well_known::CODEC_ID_OPUS},
    errors::Error,
    formats::{FormatReader, TrackType, probe::Hint},
    io::{MediaSource, MediaSourceStream},
    packet::Packet,
};

use crate::resample::Resampling;

const OPUS_RATE: usize = 48_000;

/// All channels mixed, at `rate` samples a second.
pub fn read_audio(path: &Path, rate: usize) -> Result<Vec<f32>> {
    let file = File::open(path).map_err(anyhow::Error::from);
    file.and_then(|file| samples(Box::new(file), rate, usize::MAX)).with_context(|| path.display().to_string())
}

/// Like [`read_audio`], from the bytes of a file that lasts at most `seconds`.
pub fn decode_audio(bytes: impl AsRef<[u8]> + Send + Sync + 'static, rate: usize, seconds: usize) -> Result<Vec<f32>> {
    samples(Box::new(Cursor::new(bytes)), rate, seconds)
}

enum Decoder {
    Opus(Box<OpusDecoder>),
    Other(Box<dyn AudioDecoder>),
}

impl Decoder {
    /// For the default audio track, whose id it gives too.
    fn open(container: &dyn FormatReader) -> Result<(u32, Self)> {
        let track = container.default_track(TrackType::Audio).context("the file has no audio")?;
        let codec = track.codec_params.as_ref().and_then(|codec| codec.audio()).context("the file has no audio")?;
        if codec.codec == CODEC_ID_OPUS {
            ensure!(
                codec.channels.as_ref().is_none_or(|all| all.count() <= 2),
                "Opus with over two channels is not supported"
            );
            return Ok((track.id, Self::Opus(OpusDecoder::new(OPUS_RATE as i32, 2)?.into())));
        }
        // Trimming to the length in a header would drop all but the first of MP3 files that were joined.
        let options = AudioDecoderOptions::default().gapless(false);
        let decoder = symphonia::default::get_codecs().make_audio_decoder(codec, &options);
        Ok((track.id, Self::Other(decoder.map_err(|error| anyhow!("cannot decode this kind of audio: {error}"))?)))
    }

    /// Leaves the channels interleaved in `samples`, and gives their number and the rate.
    fn decode(&mut self, packet: &Packet, samples: &mut Vec<f32>) -> Result<(usize, usize)> {
        match self {
            Self::Opus(decoder) => {
                samples.resize(2 * MAX_PACKET_SAMPLES, 0.0);
                let count = decoder.decode(&packet.data, MAX_PACKET_SAMPLES, samples)?;
                samples.truncate(2 * count.saturating_sub(packet.trim_end.get() as usize));
                samples.drain(..samples.len().min(2 * packet.trim_start.get() as usize));
                Ok((2, OPUS_RATE))
            }
            Self::Other(decoder) => {
                let decoded = decoder.decode(packet)?;
                decoded.copy_to_vec_interleaved(samples);
                Ok((decoded.spec().channels().count().max(1), decoded.spec().rate() as usize))
            }
        }
    }
}

fn samples(source: Box<dyn MediaSource>, rate: usize, seconds: usize) -> Result<Vec<f32>> {
    let stream = MediaSourceStream::new(source, Default::default());
    let container = symphonia::default::get_probe().probe(&Hint::new(), stream, Default::default(), Default::default());
    let mut container =
        container.map_err(|error| anyhow!("this is no WAV, MP3, FLAC, Ogg, M4A, WebM or AIFF audio: {error}"))?;
    let (mut track, mut decoder) = Decoder::open(&*container)?;
    let (mut done, mut resampling, mut interleaved) = (Vec::new(), Resampling::new(rate, rate)?, Vec::new());
    loop {
        let made = (done.len() + resampling.made()) / rate;
        ensure!(made <= seconds, "the recording is longer than the limit of {seconds} seconds");
        let damaged = |error: &dyn std::fmt::Display| anyhow!("the audio is damaged after {made} seconds: {error}");
        let packet = match container.next_packet() {
            Ok(Some(packet)) if packet.track_id == track => packet,
            Ok(Some(_)) => continue,
            Ok(None) => break,
            // A recorder that wrote to a pipe, or was stopped, has left a length that is too large.
            Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => break,
            Err(Error::ResetRequired) => {
                (track, decoder) = Decoder::open(&*container)?;
                continue;
            }
            Err(error) => bail!(damaged(&error)),
        };
        let (channels, own_rate) = decoder.decode(&packet, &mut interleaved).map_err(|error| damaged(&error))?;
        if own_rate != resampling.from {
            done.extend(std::mem::replace(&mut resampling, Resampling::new(own_rate, rate)?).finish());
        }
        resampling.push(interleaved.chunks(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32));
    }
    let mut rest = resampling.finish();
    rest.splice(..0, done);
    ensure!(!rest.is_empty(), "the file has no samples");
    ensure!(rest.iter().all(|sample| sample.is_finite()), "the file has samples that are not finite");
    Ok(rest)
}
