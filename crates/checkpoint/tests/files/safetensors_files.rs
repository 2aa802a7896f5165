use kerncast_checkpoint::{Checkpoint, Container, container_of};

use super::*;

fn entry(name: &str, dtype: &str, shape: &str, begin: u64, end: u64) -> String {
    format!(r#""{name}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{begin},{end}]}}"#)
}

fn file(entries: &[String]) -> Vec<u8> {
    safetensors_bytes(&format!("{{{}}}", entries.join(",")), &[1, 2, 3, 4, 5, 6, 7, 8, 9])
}

fn holding(name: &str) -> Vec<u8> {
    file(&[entry(name, "F32", "[2]", 0, 8)])
}

fn tensor_names(path: &Path) -> Vec<String> {
    Checkpoint::open(path).unwrap().tensors.into_keys().collect()
}

#[test]
fn reads_unaligned_data_from_the_folder_or_the_file() {
    let folder = Folder::with_config();
    let entries = [
        r#""__metadata__":{"format":"pt"}"#.to_owned(),
        entry("mask", "BOOL", "[]", 0, 1),
        entry("empty", "F32", "[0,4]", 1, 1),
        entry("w", "BF16", "[1,3]", 1, 7),
    ];
    let path = folder.put("model.safetensors", file(&entries));
    for path in [&path, folder.path()] {
        let checkpoint = Checkpoint::open(path).unwrap();
        assert_eq!((checkpoint.path.as_path(), checkpoint.architecture().unwrap()), (folder.path(), "toy"));
        let (w, mask) = (&checkpoint.tensors["w"], &checkpoint.tensors["mask"]);
        assert_eq!((w.format, &w.shape[..]), (Some(Format::Bf16), &[1, 3][..]));
        assert_eq!((mask.format, mask.dtype.as_str()), (None, "BOOL"));
        assert_eq!(checkpoint.read("w", 0..6).unwrap(), [2, 3, 4, 5, 6, 7]);
    }
}

#[test]
fn a_header_length_may_look_like_a_pickle() {
    let folder = Folder::with_config();
    let header = format!("{:640}", format!("{{{}}}", entry("w", "U8", "[1]", 0, 1)));
    assert_eq!(tensor_names(&folder.put("model.safetensors", safetensors_bytes(&header, &[0]))), ["w"]);
}

#[test]
fn says_what_is_wrong_with_a_file() {
    let sound = holding("w");
    let cases = [
        (Vec::new(), "empty"),
        (sound[..5].to_vec(), "truncated"),
        (sound[..20].to_vec(), "truncated: it has 20 bytes, but its header"),
        (sound[..sound.len() - 2].to_vec(), "but its tensor data"),
        (LFS_POINTER.into(), "Git LFS pointer"),
        (b"PK\x03\x04 archive/data.pkl".into(), "pickle"),
        ([&[0xff; 8][..], b"{}"].concat(), "the limit is"),
        (safetensors_bytes(r#"{"w":1}"#, &[]), "header is not valid"),
        (file(&[entry("w", "F32", "[-1]", 0, 4)]), "header is not valid"),
        (file(&[entry("w", "F32", "[3]", 0, 8)]), "takes 12 bytes, but it has 8"),
        (file(&[entry("w", "F32", "[1]", 8, 4)]), "before its start"),
        (file(&[entry("w", "F32", "[4294967296,4294967296]", 0, 0)]), "overflows"),
        (file(&[entry("w", "F32", "[1]", u64::MAX - 4, u64::MAX)]), "overflows"),
        (file(&[entry("v", "F32", "[1]", 0, 4), entry("w", "F32", "[1]", 3, 7)]), "overlap"),
        (file(&[entry("w", "F32", "[1]", 0, 4), entry("w", "F32", "[1]", 4, 8)]), "duplicate tensor"),
    ];
    let folder = Folder::with_config();
    for (bytes, cause) in cases {
        folder.put("model.safetensors", bytes);
        assert_refused(Checkpoint::open(folder.path()), "model.safetensors", cause);
    }
}

#[test]
fn follows_the_index() {
    let folder = Folder::with_config();
    let index = "model.safetensors.index.json";
    folder.put(index, r#"{"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}"#);
    let shard = folder.put("one.safetensors", holding("a"));
    let other = folder.put("consolidated.safetensors", holding("c"));
    assert_refused(Checkpoint::open(folder.path()), "two.safetensors", "part 2 of 2 is missing");
    folder.put("two.safetensors", holding("z"));
    assert_refused(Checkpoint::open(folder.path()), "two.safetensors", "\"b\" is missing");
    folder.put("two.safetensors", holding("b"));
    assert_eq!([tensor_names(folder.path()), tensor_names(&shard)], [["a", "b"]; 2]);
    assert_eq!(tensor_names(&other), ["c"]);

    folder.put(index, r#"{"weight_map": {"a": "../one.safetensors"}}"#);
    assert_refused(Checkpoint::open(folder.path()), index, "not a file in this folder");
    folder.put("model.safetensors", holding("newer"));
    assert_eq!(tensor_names(folder.path()), ["newer"]);
}

#[test]
fn numbered_shards_need_no_index() {
    let folder = Folder::with_config();
    folder.put("model-00002-of-00002.safetensors", holding("b"));
    assert_refused(Checkpoint::open(folder.path()), "model-00001-of-00002.safetensors", "missing");
    folder.put("model-00001-of-00002.safetensors", holding("a"));
    assert_eq!(tensor_names(folder.path()), ["a", "b"]);
    folder.put("second.safetensors", holding("c"));
    assert_refused(Checkpoint::open(folder.path()), "second.safetensors", "name one");
}

#[test]
fn says_what_a_folder_lacks() {
    let folder = Folder::new();
    let name = folder.path().to_str().unwrap();
    assert_eq!(container_of(folder.path()).unwrap(), Container::Safetensors);
    assert_refused(Checkpoint::open(folder.path()), name, "no .safetensors or .gguf weights");
    folder.put("pytorch_model.bin", "PK");
    assert_refused(Checkpoint::open(folder.path()), "pytorch_model.bin", "pickle");
    folder.put("model.safetensors", holding("w"));
    assert_refused(Checkpoint::open(folder.path()), "config.json", "No such file");
    folder.put("config.json", "[]");
    assert_refused(Checkpoint::open(folder.path()), "config.json", "not a JSON object");
    folder.put("config.json", "{}");
    assert_refused(Checkpoint::open(folder.path()).unwrap().architecture(), name, "no model_type");
}

/// As transformers has it: a byte's low half is the earlier element, and a scale s stands for 2^(s - 127).
#[test]
fn blocks_and_scales_are_one_mxfp4_tensor() {
    const E2M1: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let codes: Vec<u8> = (0..64u8).map(|at| at.wrapping_mul(37)).collect();
    let header = [entry("w_blocks", "U8", "[2,2,16]", 0, 64), entry("w_scales", "U8", "[2,2]", 64, 68)].join(",");
    let folder = Folder::with_config();
    let bytes = safetensors_bytes(&format!("{{{header}}}"), &[&codes[..], &[127, 128, 126, 120]].concat());
    let checkpoint = Checkpoint::open(&folder.put("model.safetensors", bytes)).unwrap();
    assert_eq!(Vec::from_iter(checkpoint.tensors.keys()), ["w"]);
    assert_eq!(checkpoint.tensors["w"].shape, [2, 64]);

    let value = |code: u8| if code < 8 { E2M1[usize::from(code)] } else { -E2M1[usize::from(code - 8)] };
    let values = codes.iter().flat_map(|byte| [value(byte & 15), value(byte >> 4)]).enumerate();
    let expected: Vec<f32> = values.map(|(at, value)| value * [1.0, 2.0, 0.5, 1.0 / 128.0][at / 32]).collect();
    assert_eq!(kerncast_quant::dequantize(Format::Mxfp4, &checkpoint.read("w", 17..68).unwrap()), expected[32..]);
}
