//! Seeded random files: what is written is read back, and damage never causes a panic.

use kerncast_checkpoint::Checkpoint;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

fn text(random: &mut StdRng) -> String {
    let pieces = ["a", "é", "\"", "*/", "\n", "$(x)", "\0", "🦀"];
    (0..random.random_range(0..5)).map(|_| pieces[random.random_range(0..pieces.len())]).collect()
}

fn value(random: &mut StdRng, kind: u32, depth: usize) -> Value {
    match kind {
        0 => Value::U8(random.random()),
        1 => Value::I8(random.random()),
        2 => Value::U16(random.random()),
        3 => Value::I16(random.random()),
        4 => Value::U32(random.random()),
        5 => Value::I32(random.random()),
        6 => Value::U64(random.random()),
        7 => Value::I64(random.random()),
        8 => Value::F32(random.random()),
        9 => Value::F64(random.random()),
        10 => Value::Bool(random.random()),
        11 => Value::String(text(random)),
        _ => {
            let kind = random.random_range(0..if depth < 3 { 16 } else { 12 });
            Value::Array((0..random.random_range(0..4)).map(|_| value(random, kind, depth + 1)).collect())
        }
    }
}

fn model(random: &mut StdRng) -> (Metadata, Vec<TensorInfo>) {
    let alignment = [1, 8, 24, 32, 64, 256][random.random_range(0..6)];
    let mut metadata = metadata([("general.alignment", Value::U32(alignment))]);
    for _ in 0..random.random_range(0..8) {
        let (prefix, kind) = (if random.random() { "tokenizer." } else { "" }, random.random_range(0..16));
        metadata.insert(format!("{prefix}{}", text(random)), value(random, kind, 0));
    }
    let tensors = (0..random.random_range(0..4)).map(|index| {
        let format = Format::ALL[random.random_range(0..Format::ALL.len())];
        let mut shape: Vec<usize> = (0..random.random_range(0..4)).map(|_| random.random_range(0..3)).collect();
        shape.push(format.block_len());
        info(&format!("{index}{}", text(random)), format, &shape)
    });
    (metadata, tensors.collect())
}

#[test]
fn reads_back_what_was_written() {
    let (mut random, folder) = (StdRng::seed_from_u64(1), Folder::new());
    for _ in 0..300 {
        let (metadata, tensors) = model(&mut random);
        let path = folder.put("m.gguf", gguf_bytes(&metadata, &tensors));
        assert_eq!(gguf::read_metadata(&path).unwrap(), metadata);
        let checkpoint = Checkpoint::open(&path).unwrap();
        assert!(checkpoint.settings.keys().eq(metadata.keys().filter(|key| !key.starts_with("tokenizer."))));
        assert_eq!(checkpoint.tensors.len(), tensors.len());
        for written in &tensors {
            let tensor = &checkpoint.tensors[&written.name];
            assert_eq!((tensor.format, &tensor.shape), (Some(written.format), &written.shape));
            assert_eq!(checkpoint.read(&written.name, 0..tensor.bytes as usize).unwrap(), data_of(written));
        }
    }
}

/// A damaged file is either refused by name, or opens with every tensor readable.
fn assert_safe(path: &Path) {
    let names_file =
        |error: anyhow::Error| assert!(format!("{error:#}").starts_with(path.to_str().unwrap()), "{error:#}");
    match Checkpoint::open(path) {
        Err(error) => names_file(error),
        Ok(checkpoint) => {
            for (name, tensor) in &checkpoint.tensors {
                assert_eq!(checkpoint.read(name, 0..tensor.bytes as usize).unwrap().len() as u64, tensor.bytes);
            }
        }
    }
    gguf::read_metadata(path).map_or_else(names_file, drop);
}

fn damage(random: &mut StdRng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..random.random_range(1..3) {
        let at = random.random_range(0..bytes.len().min(400));
        match random.random_range(0..5) {
            0 => bytes.truncate(at + 1),
            1 => bytes.iter_mut().skip(at).take(8).for_each(|byte| *byte = 0xff),
            2 => bytes[at] ^= 1 << random.random_range(0..8),
            3 => bytes[at] = random.random_range(b'0'..=b'9'),
            _ => bytes[at] = random.random(),
        }
    }
    bytes
}

#[test]
fn damage_never_panics() {
    let (mut random, folder) = (StdRng::seed_from_u64(2), Folder::with_config());
    let header = r#"{"a":{"dtype":"F16","shape":[2,3],"data_offsets":[0,12]},
        "b":{"dtype":"I64","shape":[10],"data_offsets":[12,92]}}"#;
    for _ in 0..3000 {
        let (metadata, tensors) = model(&mut random);
        assert_safe(&folder.put("m.gguf", damage(&mut random, gguf_bytes(&metadata, &tensors))));
        assert_safe(&folder.put("model.safetensors", damage(&mut random, safetensors_bytes(header, &[0; 92]))));
    }
}

#[test]
fn every_truncation_is_called_one() {
    let folder = Folder::with_config();
    let vocabulary = metadata([("tokenizer.tokens", Value::Array(vec![Value::String("word".into()); 3]))]);
    let files = [
        ("m.gguf", gguf_bytes(&vocabulary, &[info("w", Format::F32, &[8])])),
        ("m.safetensors", safetensors_bytes(r#"{"w":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}}"#, &[0; 2])),
    ];
    for (name, bytes) in files {
        for length in 0..bytes.len() {
            assert_refused(Checkpoint::open(&folder.put(name, &bytes[..length])), name, "truncated");
        }
    }
}
