//! The quantizer: its error beside ggml's, its bytes, and awkward values.

use std::{fs, path::Path};

use kerncast_quant::{Block, Format, SOURCES, dequantize, quantize};

/// The same numbers as `sample` in tests/oracle/record_quant.py.
fn written() -> impl Iterator<Item = Format> {
    Format::ALL.into_iter().filter(|format| format.can_be_written())
}

fn sample(shape: &str) -> Vec<f32> {
    let mut state = 1u64;
    let mut draw = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 52) as i32
    };
    let value = |_| {
        let (bell, tail) = (draw() + draw() + draw() + draw() - 8190, draw());
        let spread = if shape == "bell" { 4 } else { 2 + 64 / (1 + tail / 16) };
        (bell * spread) as f32 / (1 << 18) as f32
    };
    (0..65536).map(value).collect()
}

fn block_formats() -> impl Iterator<Item = Format> {
    written().filter(|format| format.scheme().is_some())
}

/// The squared error over the squared values: plain, and weighted by magnitude.
fn errors(format: Format, values: &[f32]) -> [f64; 2] {
    let decoded = dequantize(format, &quantize(format, values).unwrap());
    [0, 1].map(|power| {
        let (mut error, mut energy) = (0.0, 0.0);
        for (&value, &decoded) in values.iter().zip(&decoded) {
            let (value, decoded) = (f64::from(value), f64::from(decoded));
            error += value.abs().powi(power) * (decoded - value).powi(2);
            energy += value.abs().powi(power) * value.powi(2);
        }
        error / energy
    })
}

#[test]
fn errs_less_than_ggml() {
    let rows: Vec<&str> = include_str!("data/ggml_errors.txt").lines().skip(1).collect();
    assert_eq!(rows.len(), 2 * block_formats().count());
    for row in rows {
        let words: Vec<&str> = row.split(' ').collect();
        let ours = errors(words[1].parse().unwrap(), &sample(words[0]));
        let [plain, weighted] = [0, 1].map(|kind| ours[kind] / words[2 + kind].parse::<f64>().unwrap());
        println!("{row}: {plain:.3} {weighted:.3}");
        assert!(plain < 1.0 && weighted < 1.0, "{row}: ours are {plain} and {weighted} times that");
    }
}

/// A change to the quantizer changes this number; a change of CPU or compiler must not.
#[test]
fn writes_the_same_bytes_everywhere() {
    let values = sample("tailed");
    let bytes = written().flat_map(|format| quantize(format, &values).unwrap());
    let hash = bytes.fold(0u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    assert_eq!(hash, 3200610921664687287);
}

#[test]
fn blocks_do_not_affect_one_another() {
    let values = sample("tailed");
    for format in written() {
        let values = &values[..19 * format.block_len()];
        let blocks = values.chunks(format.block_len()).flat_map(|block| quantize(format, block).unwrap());
        assert_eq!(blocks.collect::<Vec<_>>(), quantize(format, values).unwrap(), "{format}");
        assert!(quantize(format, &[]).unwrap().is_empty());
    }
}

#[test]
fn zeros_stay_zero() {
    for format in written() {
        assert_eq!(dequantize(format, &quantize(format, &[0.0; 256]).unwrap()), [0.0; 256], "{format}");
    }
}

#[test]
fn awkward_values_cost_no_more_than_ordinary_ones() {
    let bell = &sample("bell")[..2048];
    type Change = fn(usize, f32) -> f32;
    let cases: [(&str, Change); 9] = [
        ("constant", |_, _| 0.7),
        ("negative constant", |_, _| -0.7),
        ("positive", |_, value| value + 1.0),
        ("negative", |_, value| value - 1.0),
        ("two values", |_, value| value.signum()),
        ("one spike", |at, value| if at % 256 == 9 { 100.0 } else { value }),
        ("sparse", |at, value| if at % 100 == 0 { value } else { 0.0 }),
        ("small", |_, value| value / 100.0),
        ("large", |_, value| value * 1e5),
    ];
    for format in block_formats() {
        let [ordinary, _] = errors(format, bell);
        for (name, change) in cases {
            let values: Vec<f32> = bell.iter().enumerate().map(|(at, &value)| change(at, value)).collect();
            let [error, _] = errors(format, &values);
            assert!(error < 1.5 * ordinary, "{format}, {name}: {error} against {ordinary}");
        }
    }
}

#[test]
fn every_magnitude_is_stored_sensibly_or_refused() {
    let bell = &sample("bell")[..256];
    for (format, exponent) in block_formats().flat_map(|format| (-146..128).map(move |exponent| (format, exponent))) {
        let values: Vec<f32> = bell.iter().map(|&value| (f64::from(value) * 2f64.powi(exponent)) as f32).collect();
        match quantize(format, &values) {
            Ok(_) => {
                let limit = if exponent < -8 { 1.01 } else { 0.2 };
                assert!(errors(format, &values)[0] < limit, "{format} at 2^{exponent}");
            }
            Err(error) => assert!(exponent > 16 && error.to_string().contains("overflows f16"), "{exponent}: {error}"),
        }
    }
}

#[test]
fn an_eight_bit_level_can_always_be_negated() {
    let bytes = quantize(Format::Q8_0, &sample("tailed")).unwrap();
    assert!(bytes.chunks(34).all(|block| !Block::read(Format::Q8_0, block).codes[..32].contains(&0)));
}

#[test]
fn refuses_what_cannot_be_stored() {
    let refusal = |format, values: &[f32]| quantize(format, values).unwrap_err().to_string();
    for (format, value) in written().flat_map(|format| [(format, f32::NAN), (format, f32::INFINITY)]) {
        assert!(refusal(format, &[value; 256]).contains("must be finite"));
    }
    for format in written().filter(|&format| format != Format::F32) {
        assert!(refusal(format, &[f32::MAX, f32::MIN].repeat(128)).contains("overflows"), "{format}");
    }
    assert_eq!(refusal(Format::Q4K, &[0.0; 32]), "32 values are not whole q4_k blocks of 256");
}

#[test]
fn sources_has_every_file() {
    let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("src")];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            assert!(SOURCES.contains(&fs::read_to_string(&path).unwrap().as_str()), "{}", path.display());
        }
    }
}
