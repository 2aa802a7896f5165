use std::{fs, os::unix::fs::symlink};

use kerncast_checkpoint::{Checkpoint, Container, container_of, limits};
use serde_json::json;

use super::*;

fn model() -> Vec<u8> {
    let metadata = metadata([
        ("general.architecture", Value::String("toy".into())),
        ("key_a", Value::F32(1e-5)),
        ("key_b", Value::Array(vec![Value::F32(f32::NEG_INFINITY), Value::F32(f32::NAN)])),
        ("tokenizer.tokens", Value::Array(vec![Value::String("one".into())])),
    ]);
    gguf_bytes(&metadata, &[info("first", Format::Q8_0, &[2, 256]), info("other", Format::F32, &[8])])
}

/// The model, with `bytes` written at `distance` from the end of `landmark`.
fn patched(landmark: &str, distance: isize, bytes: &[u8]) -> Vec<u8> {
    let mut file = model();
    let end = file.windows(landmark.len()).position(|window| window == landmark.as_bytes()).unwrap() + landmark.len();
    file[end.strict_add_signed(distance)..][..bytes.len()].copy_from_slice(bytes);
    file
}

fn part(number: u16, count: u16, tensor: &str) -> Vec<u8> {
    let mut metadata = metadata([
        ("split.no", Value::U16(number - 1)),
        ("split.count", Value::U16(count)),
        ("split.tensors.count", Value::I32(2)),
    ]);
    if number == 1 {
        metadata.insert("general.architecture".into(), Value::String("toy".into()));
    }
    gguf_bytes(&metadata, &[info(tensor, Format::F16, &[3])])
}

#[test]
fn reads_settings_and_tensors() {
    let folder = Folder::new();
    let checkpoint = Checkpoint::open(&folder.put("no-extension", [model(), vec![0; 99]].concat())).unwrap();
    assert_eq!((checkpoint.container, checkpoint.architecture().unwrap()), (Container::Gguf, "toy"));
    let settings = json!({"general.architecture": "toy", "key_a": f64::from(1e-5f32), "key_b": ["-Infinity", "NaN"]});
    assert_eq!(json!(checkpoint.settings), settings);
    let first = json!({"dtype": "Q8_0", "format": "q8_0", "shape": [2, 256], "file": 0, "offset": 288, "bytes": 544});
    assert_eq!(json!(checkpoint.tensors["first"]), first);
    assert_eq!(checkpoint.read("other", 4..9).unwrap(), data_of(&info("other", Format::F32, &[8]))[4..9]);
    assert_refused(checkpoint.read("other", 30..33), "no-extension", "outside its 32");
    assert_refused(checkpoint.read("third", 0..0), "no-extension", "no tensor \"third\"");
}

#[test]
fn a_type_without_kernels_is_named_and_leaves_the_metadata_readable() {
    let folder = Folder::new();
    let checkpoint = Checkpoint::open(&folder.put("m.gguf", patched("first", 20, &[43]))).unwrap();
    let tensor = &checkpoint.tensors["first"];
    assert_eq!((tensor.dtype.as_str(), tensor.format, tensor.bytes), ("F8_E4M3", None, 512));

    let path = folder.put("m.gguf", patched("first", 20, &[200]));
    assert_refused(Checkpoint::open(&path), "m.gguf", "tensor \"first\": its type, number 200, is unknown");
    assert!(gguf::read_metadata(&path).unwrap().contains_key("tokenizer.tokens"));
}

#[test]
fn says_what_is_wrong_with_a_file() {
    let huge = (u64::MAX - 255).to_le_bytes();
    let cases = [
        (Vec::new(), "empty"),
        (model()[..100].to_vec(), "truncated: it has 100 bytes, but its header"),
        (model()[..300].to_vec(), "truncated: it has 300 bytes, but its tensor data needs 864"),
        (LFS_POINTER.into(), "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>".into(), "web page"),
        (b"PK\x03\x04 archive/data.pkl".into(), "pickle"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j".into(), "pickle"),
        (b"tjgg\x03\0\0\0\0\x7d\0\0".into(), "GGML file"),
        (safetensors_bytes("{}", &[]), "must end in .safetensors"),
        (b"some other kind of file".into(), "not a GGUF file"),
        (patched("GGUF", 0, &[0, 0, 0, 3]), "big-endian"),
        (patched("GGUF", 0, &[1]), "version 1"),
        (patched("GGUF", 4, &huge), "tensors; the limit"),
        (patched("GGUF", 12, &huge), "metadata keys; the limit"),
        (patched("toy", -11, &huge), "the header would take"),
        (patched("toy", -1, &[0xff]), "not UTF-8"),
        (patched("key_b", 8, &huge), "elements; the limit"),
        (patched("key_b", 8, &[0, 0, 1]), "truncated"),
        (patched("key_b", -1, b"a"), "duplicate metadata key \"key_a\""),
        (patched("key_a", 0, &[13]), "number 13, is unknown"),
        (patched("first", 0, &[9]), "9 dimensions; the limit"),
        (patched("first", 4, &huge), "overflows"),
        (patched("first", 4, &[33, 0]), "rows of 33 are not whole Q8_0 blocks"),
        (patched("other", 4, &(1u64 << 62).to_le_bytes()), "overflows"),
        (patched("other", 16, &huge), "offset overflows"),
        (patched("other", 16, &[32, 0]), "\"first\" and \"other\" overlap"),
        (patched("other", 16, &[33]), "not aligned"),
        (patched("other", -5, b"first"), "duplicate tensor \"first\""),
    ];
    let folder = Folder::new();
    for (bytes, cause) in cases {
        assert_refused(Checkpoint::open(&folder.put("m.gguf", bytes)), "m.gguf", cause);
    }
    assert_refused(Checkpoint::open(&folder.path().join("absent.gguf")), "absent.gguf", "No such file");
}

#[test]
fn refuses_deep_nesting() {
    let folder = Folder::new();
    let one_array = [&9u32.to_le_bytes()[..], &1u64.to_le_bytes()].concat();
    let mut bytes = gguf_bytes(&metadata([("tokenizer.deep", Value::Array(Vec::new()))]), &[]);
    bytes.splice(50..50, one_array.repeat(limits::MAX_NESTING));
    let path = folder.put("m.gguf", bytes);
    assert_refused(gguf::read_metadata(&path), "m.gguf", "nest too deeply");
    assert_refused(Checkpoint::open(&path), "m.gguf", "nest too deeply");
}

#[test]
fn any_part_finds_the_others_through_links() {
    let (blobs, snapshot) = (Folder::new(), Folder::new());
    let paths = [1, 2].map(|number| snapshot.path().join(format!("m-0000{number}-of-00002.gguf")));
    symlink(blobs.put("1", part(1, 2, "a")), &paths[0]).unwrap();
    symlink(blobs.put("2", part(2, 2, "b")), &paths[1]).unwrap();
    for path in [&paths[0], &paths[1], snapshot.path()] {
        let checkpoint = Checkpoint::open(path).unwrap();
        assert_eq!((&checkpoint.path, checkpoint.architecture().unwrap()), (&paths[0], "toy"));
        assert_eq!(checkpoint.files(), paths);
        assert_eq!(checkpoint.read("b", 0..6).unwrap(), data_of(&info("b", Format::F16, &[3])));
        assert!(gguf::read_metadata(path).unwrap().contains_key("general.architecture"));
    }
}

#[test]
fn names_the_part_at_fault() {
    let folder = Folder::new();
    let (first, second) = (folder.put("m-00001-of-00002.gguf", part(1, 2, "a")), "m-00002-of-00002.gguf");
    assert_refused(Checkpoint::open(&first), second, "part 2 of 2 is missing");
    assert!(gguf::read_metadata(&first).is_ok());
    let empty = gguf_bytes(&metadata([("split.no", Value::U16(1)), ("split.count", Value::U16(2))]), &[]);
    for (bytes, file, cause) in [
        (part(2, 3, "b"), second, "holds part 2 of 3"),
        (part(2, 2, "a"), second, "duplicate tensor"),
        (empty, "m-00001", "1 tensors, not 2"),
    ] {
        folder.put(second, bytes);
        assert_refused(Checkpoint::open(&first), file, cause);
    }
    let renamed = folder.path().join("renamed.gguf");
    fs::rename(first, &renamed).unwrap();
    assert_refused(Checkpoint::open(&renamed), "renamed.gguf", "must end in -00001-of-00002.gguf");
}

#[test]
fn a_folder_means_its_only_model() {
    let folder = Folder::new();
    let path = folder.put("m-imatrix-Q8_0.gguf", model());
    for companion in ["mmproj-m.gguf", "m.imatrix.gguf", "._m.gguf"] {
        folder.put(companion, "");
    }
    assert_eq!(container_of(folder.path()).unwrap(), Container::Gguf);
    assert_eq!(Checkpoint::open(folder.path()).unwrap().path, path);
    folder.put("n.gguf", model());
    assert_refused(container_of(folder.path()), "m-imatrix-Q8_0.gguf, n.gguf", "name one");
}

#[test]
fn the_writer_refuses_what_could_not_be_read_back() {
    let write =
        |metadata, tensors: &[_]| gguf::write(Vec::new(), &metadata, tensors, |_, out| Ok(out.write_all(&[0; 4])?));
    let scalar = info("t", Format::F32, &[]);
    assert_refused(write(metadata([]), &[info("t", Format::F32, &[2])]), "\"t\"", "8 bytes, but 4 were written");
    assert_refused(write(metadata([]), &[info("t", Format::Q4K, &[8, 32])]), "\"t\"", "not whole Q4_K blocks");
    assert_refused(write(metadata([]), &[scalar.clone(), scalar]), "\"t\"", "duplicate");
    let mixed = Value::Array(vec![Value::U8(1), Value::I8(1)]);
    assert_refused(write(metadata([("k", mixed)]), &[]), "\"k\"", "differ in type");
    assert_refused(write(metadata([("general.alignment", Value::U32(0))]), &[]), "general.alignment", "positive");
}
