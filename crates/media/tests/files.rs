//! Files as people save them. Those in `data` are from ffmpeg. Each `tones` is one second of 440 Hz on the left and 1 kHz
//! on the right, at a quarter of full scale.

use std::{f32::consts::TAU, fs, io::Cursor, path::Path};

use image::{DynamicImage, ImageEncoder, ImageFormat, codecs::jpeg::JpegEncoder};
use kerncast_media::{Format, Pixels, Segment, Transcript, Word, decode_audio, join_into_words};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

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

fn tone(at: u32) -> f32 {
    0.6 * (TAU * 440.0 * at as f32 / 16_000.0).sin()
}

#[test]
fn an_inverted_channel_cancels_nothing_wherever_it_is_inverted() {
    let mixed = |inverted: std::ops::Range<u32>| {
        let frames = (0..56_000).map(|at| [tone(at), if inverted.contains(&at) { -tone(at) } else { tone(at) }, 0.0]);
        decode_audio(wave(16_000, None, frames), 16_000, 10).unwrap()
    };
    let upright = mixed(0..0);
    assert!((amplitude(&upright, 440.0) - 0.4).abs() < 0.001);
    assert!(mixed(0..56_000) == upright && mixed(16_000..32_000) == upright);
}

#[test]
fn a_wave_with_no_lengths_or_with_rf64s_has_the_same_samples() {
    let plain = wave(16_000, None, (0..20_000).map(|at| [tone(at); 3]));
    let (format, samples) = (&plain[12..36], &plain[44..]);
    let unknown = &u32::MAX.to_le_bytes()[..];
    let rf64 = |length: u64, after: &[u8]| {
        let lengths = [0, length, 0].map(u64::to_le_bytes).concat();
        [b"RF64", unknown, b"WAVEds64\x1c\0\0\0", &lengths, &[0; 4], format, b"data", unknown, samples, after].concat()
    };
    let expected = decode_audio(plain.clone(), 16_000, 10).unwrap();
    for (index, file) in [
        [&plain[..40], &[0; 4], samples].concat(),
        [b"RIFF\0\0\0\0WAVEJUNK\x01\0\0\0\0\0", format, b"data\0\0\0\0", samples, b"\x01"].concat(),
        rf64(samples.len() as u64, b"LIST\x04\0\0\0INFO"),
        rf64(0, b""),
    ]
    .into_iter()
    .enumerate()
    {
        assert!(decode_audio(file, 16_000, 10).unwrap() == expected, "{index}");
    }
}

#[test]
fn one_damaged_aac_frame_costs_only_itself_and_many_are_refused() {
    let mut random = StdRng::seed_from_u64(6);
    let file = fixture("tones.aac");
    let length_of = |at: usize| (u32::from_be_bytes(file[at + 2..at + 6].try_into().unwrap()) >> 5 & 0x1fff) as usize;
    let starts = std::iter::successors(Some(0), |&at| Some(at + length_of(at)).filter(|&next| next < file.len()));
    let payloads = Vec::from_iter(starts.map(|at| at + 7..at + length_of(at)));
    let intact = decode_audio(file.clone(), 16_000, 10).unwrap();
    for _ in 0..200 {
        let mut damaged = file.clone();
        let payload = payloads[random.random_range(1..4)].clone();
        let first = random.random_range(payload.clone());
        random.fill(&mut damaged[first..payload.end]);
        let samples = decode_audio(damaged, 16_000, 10).unwrap();
        assert_eq!(samples.len(), intact.len());
        assert!(samples.iter().all(|sample| sample.abs() < 10.0));
        assert!(samples[5000..].iter().zip(&intact[5000..]).all(|(own, intact)| (own - intact).abs() < 0.02));
    }
    let mut ruined = file.clone();
    payloads[5..].iter().for_each(|payload| ruined[payload.clone()].fill(0x55));
    assert!(decode_audio(ruined, 16_000, 10).unwrap_err().to_string().contains("damaged"));
}

#[test]
fn a_format_that_is_not_read_is_named_with_a_way_to_convert_it() {
    for (name, format) in [("silence.m2t", "MPEG-TS"), ("surround.m4a", "AAC with 6 channels")] {
        let error = decode_audio(fixture(name), 16_000, 10).unwrap_err().to_string();
        assert!(error.contains(format) && error.contains("ffmpeg"), "{error}");
    }
    let heic = b"\0\0\0\x18ftypheic\0\0\0\0mif1heic".to_vec();
    for (file, format) in [(heic, "HEIC"), (fixture("red.avif"), "AVIF"), (fixture("palette.tiff"), "Palette")] {
        let error = Pixels::decode(&file).unwrap_err().to_string();
        assert!(error.contains(format) && error.contains("magick"), "{error}");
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

fn segment(start: f64, end: f64, text: &str) -> Segment {
    let text = text.into();
    Segment {
        start,
        end,
        text,
        words: vec![],
        tokens: vec![],
        seek: 0,
        temperature: 0.0,
        avg_logprob: 0.0,
        no_speech_prob: 0.0,
    }
}

#[test]
fn json_has_a_language_and_the_compression_ratio_of_each_window() {
    let again = Segment { seek: 3000, temperature: 0.25, ..segment(30.0, 31.0, &" la".repeat(40)) };
    let segments = vec![segment(0.0, 1.0, " Ask"), segment(1.0, 2.0, " not."), again];
    let transcript = Transcript { translated: false, language: None, duration: 31.0, segments };
    let whole: Value = serde_json::from_str(&transcript.render(Format::Json)).unwrap();
    let column = |key: &str| Value::from_iter(whole["segments"].as_array().unwrap().iter().map(|one| one[key].clone()));
    assert_eq!(whole["language"], "und");
    assert_eq!([column("seek"), column("temperature")], [json!([0, 0, 3000]), json!([0.0, 0.0, 0.25])]);
    // Python's zlib makes 16 and 14 bytes of these texts.
    assert_eq!(column("compression_ratio"), json!([8.0 / 16.0, 8.0 / 16.0, 119.0 / 14.0]));
}

#[test]
fn words_stay_text_in_subtitles() {
    let segments = vec![segment(0.5, 59.9996, " a <b>\n\n& c"), segment(3600.0, 3723.04, " 1 --> 2")];
    let transcript = Transcript { translated: false, language: None, duration: 4000.0, segments };
    let srt = "1\n00:00:00,500 --> 00:01:00,000\na <b> & c\n\n2\n01:00:00,000 --> 01:02:03,040\n1 -- > 2\n\n";
    let vtt =
        "WEBVTT\n\n00:00:00.500 --> 00:01:00.000\na &lt;b&gt; &amp; c\n\n01:00:00.000 --> 01:02:03.040\n1 --&gt; 2\n\n";
    assert_eq!([Format::Srt, Format::Vtt].map(|format| transcript.render(format)), [srt, vtt]);
}

/// A piece takes 0.3 seconds.
fn timed(pieces: &[&str]) -> Segment {
    let time = |at: usize| at as f64 * 0.3;
    let piece = |(at, text): (usize, &&str)| Word { text: text.to_string(), start: time(at), end: time(at + 1) };
    let words = join_into_words(pieces.iter().enumerate().map(piece).collect());
    Segment { words, ..segment(0.0, time(pieces.len()), &pieces.concat()) }
}

#[test]
fn pieces_become_words_that_end_before_their_punctuation() {
    let words = timed(&[" \"", "Vell", "mouth", ",\"", " ", "7", "\u{706f}", "\u{53f0}", "\u{3002}"]).words;
    let found = Vec::from_iter(words.iter().map(|word| (&*word.text, (word.end / 0.3).round())));
    assert_eq!(found, [(" \"Vellmouth,\"", 3.0), (" 7", 6.0), ("\u{706f}", 7.0), ("\u{53f0}\u{3002}", 8.0)]);
}

#[test]
fn a_long_segment_becomes_short_cues_that_keep_every_word() {
    let said = "When the ferry leaves at six, the keeper climbs the ninety steps, trims the wick, winds the clockwork and \
                writes the weather in a book that nobody has read since the war, though it is kept with great care.";
    let pieces = Vec::from_iter(said.split(' ').map(|word| format!(" {word}")));
    let segments = vec![timed(&Vec::from_iter(pieces.iter().map(String::as_str)))];
    let srt = Transcript { translated: false, language: None, duration: 20.0, segments }.render(Format::Srt);
    let cues = Vec::from_iter(srt.trim_end().split("\n\n").map(|cue| Vec::from_iter(cue.lines())));
    assert!(cues.iter().all(|cue| cue.len() <= 4 && cue[2..].iter().all(|line| line.len() <= 42)), "{srt}");
    assert_eq!(Vec::from_iter(cues.iter().map(|cue| cue[2..].join(" "))).join(" "), said);
    let mut words_before = 0;
    for cue in &cues {
        assert!(cue[1].starts_with(&format!("00:00:{:06.3}", words_before as f64 * 0.3).replace('.', ",")), "{srt}");
        words_before += cue[2..].join(" ").split(' ').count();
    }
}
