//! Files as people save them. Those in `data` are one second of 440 Hz on the left and 1 kHz on the right, each at a
//! quarter of full scale, as ffmpeg encodes it.

use std::{f32::consts::TAU, fs, io::Cursor, path::Path};

use image::{DynamicImage, ImageEncoder, ImageFormat, codecs::jpeg::JpegEncoder};
use kerncast_media::{Format, Pixels, Segment, Transcript, decode_audio};

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)).unwrap()
}

/// The amplitude of one frequency in the middle half of a second at 16 kHz.
fn amplitude(samples: &[f32], hertz: f32) -> f32 {
    let part = |wave: fn(f32) -> f32| {
        (4000..12_000).map(|at| samples[at] * wave(TAU * hertz * at as f32 / 16_000.0)).sum::<f32>()
    };
    part(f32::cos).hypot(part(f32::sin)) / 4000.0
}

fn wave(rate: u32, claimed: Option<u32>, frames: impl Iterator<Item = [f32; 3]>) -> Vec<u8> {
    let data: Vec<u8> = frames.flatten().flat_map(|sample| ((sample * 32767.0) as i16).to_le_bytes()).collect();
    let size = claimed.unwrap_or(data.len() as u32);
    let format = [16, 0x0003_0001, rate, 6 * rate, 0x0010_0006].map(u32::to_le_bytes).concat();
    [b"RIFF", &size.saturating_add(36).to_le_bytes()[..], b"WAVEfmt ", &format, b"data", &size.to_le_bytes(), &data]
        .concat()
}

#[test]
fn every_codec_gives_both_channels_at_the_rate_asked_for() {
    for name in ["tones.mp3", "tones.flac", "tones.ogg", "tones.opus", "tones.m4a", "tones.webm"] {
        let samples = decode_audio(fixture(name), 16_000, 10).unwrap();
        assert!((15_900..17_200).contains(&samples.len()), "{name}: {}", samples.len());
        let levels = [440.0, 1000.0, 700.0].map(|hertz| amplitude(&samples, hertz));
        assert!(
            (levels[0] - 0.125).abs() < 0.015 && (levels[1] - 0.125).abs() < 0.015 && levels[2] < 0.003,
            "{name}: {levels:?}"
        );
    }
}

#[test]
fn files_that_were_joined_are_read_to_their_end() {
    for name in ["tones.mp3", "tones.ogg", "tones.opus"] {
        let count = decode_audio(fixture(name).repeat(3), 16_000, 10).unwrap().len();
        assert!((47_000..52_000).contains(&count), "{name}: {count}");
    }
}

#[test]
fn any_rate_keeps_time_and_speech_and_folds_nothing_down() {
    for rate in [8000, 11_025, 16_000, 44_100, 44_101, 192_000] {
        let tone =
            move |hertz: f64, at: u32| (std::f64::consts::TAU * hertz * f64::from(at) / f64::from(rate)).sin() as f32;
        let frames =
            (0..rate).map(|at| [0.0, if rate > 30_000 { 0.9 * tone(9000.0, at) } else { 0.0 }, 0.9 * tone(3000.0, at)]);
        let samples = decode_audio(wave(rate, None, frames), 16_000, 10).unwrap();
        assert_eq!(samples.len(), 16_000);
        assert!((amplitude(&samples, 3000.0) - 0.3).abs() < 0.003 && amplitude(&samples, 7000.0) < 1e-3, "{rate}");
        let click =
            decode_audio(wave(rate, None, (0..rate).map(|at| [f32::from(at == rate / 2); 3])), 16_000, 10).unwrap();
        assert!((0..16_000).max_by(|&a, &b| click[a].total_cmp(&click[b])).unwrap().abs_diff(8000) <= 1, "{rate}");
    }
}

#[test]
fn a_wave_from_a_pipe_is_read_to_its_end_and_bad_audio_is_named() {
    let second = |claimed| wave(16_000, claimed, (0..16_000).map(|at| [at as f32 / 16_000.0; 3]));
    assert_eq!(
        decode_audio(second(Some(u32::MAX)), 16_000, 10).unwrap(),
        decode_audio(second(None), 16_000, 10).unwrap()
    );
    let long = wave(8000, None, std::iter::repeat_n([0.0; 3], 100_000));
    for (bytes, reason) in [
        (vec![], "no WAV"),
        (b"text".repeat(99), "no WAV"),
        (wave(16_000, None, [].into_iter()), "no samples"),
        (long, "limit of 10"),
    ] {
        let error = decode_audio(bytes, 16_000, 10).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

fn saved(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

#[test]
fn transparency_is_white_and_grey_and_16_bits_are_8_bit_colour() {
    let rgb = |file: Vec<u8>| Pixels::decode(&file).unwrap().rgb().to_vec();
    let clear = image::RgbaImage::from_raw(3, 1, vec![9, 9, 9, 0, 0, 100, 255, 128, 1, 2, 3, 255]).unwrap();
    for format in [ImageFormat::Png, ImageFormat::WebP, ImageFormat::Tiff, ImageFormat::Bmp] {
        assert_eq!(rgb(saved(clear.clone(), format)), [255, 255, 255, 127, 177, 255, 1, 2, 3], "{format:?}");
    }
    let deep = image::ImageBuffer::<image::Luma<u16>, _>::from_raw(2, 1, vec![257 * 40, 65_535]).unwrap();
    assert_eq!(rgb(saved(deep, ImageFormat::Png)), [40, 40, 40, 255, 255, 255]);
    assert_eq!(rgb(saved(image::GrayAlphaImage::from_raw(1, 1, vec![0, 51]).unwrap(), ImageFormat::Png)), [204; 3]);
}

#[test]
fn a_photo_taken_sideways_stands_upright() {
    let dark_left = image::GrayImage::from_fn(32, 16, |x, _| [if x < 16 { 0 } else { 255 }].into());
    let mut file = Vec::new();
    let mut encoder = JpegEncoder::new(&mut file);
    // Orientation 6: a quarter turn clockwise.
    encoder.set_exif_metadata(b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".into()).unwrap();
    encoder.encode_image(&dark_left).unwrap();
    let pixels = Pixels::decode(&file).unwrap();
    assert!(pixels.size() == (16, 32) && pixels.rgb()[45] < 9 && pixels.rgb()[3 * 16 * 31] > 246);
}

#[test]
fn a_cut_or_huge_image_is_refused() {
    let noise = image::RgbImage::from_fn(64, 64, |x, y| [(x * y) as u8, (x * 37 + y * y) as u8, (x ^ y) as u8].into());
    for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::WebP] {
        let file = saved(noise.clone(), format);
        let error = Pixels::decode(&file[..file.len() / 2]).unwrap_err().to_string();
        assert!(error.contains("cannot decode"), "{format:?}: {error}");
    }
    let mut huge = saved(noise, ImageFormat::Bmp);
    huge[18..26].copy_from_slice(&[20_000u32; 2].map(u32::to_le_bytes).concat());
    assert!(Pixels::decode(&huge).unwrap_err().to_string().contains("20000 by 20000"));
}

#[test]
fn words_stay_text_in_subtitles() {
    let segment = |start, end, text: &str| Segment {
        start,
        end,
        text: text.into(),
        tokens: vec![],
        avg_logprob: 0.0,
        no_speech_prob: 0.0,
    };
    let segments = vec![segment(0.5, 59.9996, " a <b>\n\n& c"), segment(3600.0, 3723.04, " 1 --> 2")];
    let transcript = Transcript { translated: false, language: None, duration: 4000.0, segments };
    let srt = "1\n00:00:00,500 --> 00:01:00,000\na <b> & c\n\n2\n01:00:00,000 --> 01:02:03,040\n1 -- > 2\n\n";
    let vtt =
        "WEBVTT\n\n00:00:00.500 --> 00:01:00.000\na &lt;b&gt; &amp; c\n\n01:00:00.000 --> 01:02:03.040\n1 --&gt; 2\n\n";
    assert_eq!([Format::Srt, Format::Vtt].map(|format| transcript.render(format)), [srt, vtt]);
}
