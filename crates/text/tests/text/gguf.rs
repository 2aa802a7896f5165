use kerncast_checkpoint::gguf::{Metadata, Value};
use kerncast_text::{ChatOptions, Sampling, gguf_metadata};
use serde_json::json;

use crate::fixtures::{Folder, RECORDED, ROWS, assert_refused, load_gguf, messages, write_gguf};

const NORMAL: i32 = 1;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

fn string(text: &str) -> Value {
    Value::String(text.to_owned())
}

fn key(name: &str) -> String {
    format!("tokenizer.ggml.{name}")
}

/// A SentencePiece vocabulary: `<unk>`, `<s>`, `</s>`, then `pieces` as text, type and score.
fn sentencepiece(pieces: &[(&str, i32, f32)]) -> Metadata {
    let all = [&[("<unk>", 2, 0.0), ("<s>", CONTROL, 0.0), ("</s>", CONTROL, 0.0)], pieces].concat();
    Metadata::from([
        (key("model"), string("llama")),
        (key("tokens"), Value::Array(all.iter().map(|piece| string(piece.0)).collect())),
        (key("token_type"), Value::Array(all.iter().map(|piece| Value::I32(piece.1)).collect())),
        (key("scores"), Value::Array(all.iter().map(|piece| Value::F32(piece.2)).collect())),
    ])
}

#[test]
fn sentencepiece_merges_by_score_and_not_by_id() {
    let pieces = [("▁", -9.0), ("a", -9.0), ("b", -9.0), ("c", -9.0), ("ab", -2.0), ("bc", -1.0)];
    let mut metadata = sentencepiece(&pieces.map(|(text, score)| (text, NORMAL, score)));
    assert_eq!(load_gguf(&metadata).unwrap().encode_prompt("abc").unwrap(), [1, 3, 4, 8]);
    metadata.extend(["add_space_prefix", "add_bos_token"].map(|name| (key(name), Value::Bool(false))));
    assert_eq!(load_gguf(&metadata).unwrap().encode_prompt("abc").unwrap(), [4, 8]);
    metadata.extend([(key("model"), string("gemma4")), (key("merges"), Value::Array(vec![string("a b")]))]);
    assert_eq!(load_gguf(&metadata).unwrap().encode("abc c").unwrap(), [7, 6, 3, 6]);
    metadata.extend([(key("model"), string("llama")), (key("pre"), string("gemma4"))]);
    assert_eq!(load_gguf(&metadata).unwrap().encode("abc c").unwrap(), [7, 6, 3, 6]);
}

#[test]
fn turn_ends_are_known_by_spelling() {
    let ends = |pieces: &[(&str, i32, f32)]| load_gguf(&sentencepiece(pieces)).unwrap().end_tokens().to_vec();
    let (end, mistyped) = (("<|end|>", CONTROL, 0.0), ("<end_of_turn>", USER_DEFINED, 0.0));
    assert_eq!(ends(&[end, mistyped, ("<eos>", NORMAL, 0.0), ("<|user|>", CONTROL, 0.0)]), [2, 3, 4, 5]);
    assert_eq!(ends(&[("<|fim_prefix|>", CONTROL, 0.0), ("<|file_sep|>", CONTROL, 0.0)]), [2, 4]);
    assert_eq!(ends(&[end, ("<|return|>", CONTROL, 0.0)]), [2, 4]);
}

#[test]
fn an_end_of_turn_of_the_normal_type_is_matched_whole_and_never_printed() {
    let mut metadata = sentencepiece(&[("<end_of_turn>", NORMAL, 0.0), ("▁", NORMAL, 0.0), ("a", NORMAL, 0.0)]);
    let text = load_gguf(&metadata).unwrap();
    assert_eq!(text.end_tokens(), [2, 3]);
    assert_eq!(text.encode("a<end_of_turn>").unwrap(), [4, 5, 3]);
    assert_eq!(text.decode(&[5, 3]).unwrap(), "a");
    metadata.insert(key("eos_token_ids"), Value::Array(vec![Value::I32(2), Value::I32(5)]));
    assert_eq!(load_gguf(&metadata).unwrap().end_tokens(), [2, 3, 5]);
}

#[test]
fn the_turns_of_each_family_end() {
    let turn_ends =
        ["<|call|>", "<|return|>", "<|end|>", "<|im_end|>", "<|end_of_text|>", "<turn|>", "<｜end▁of▁sentence｜>"];
    for end in turn_ends {
        assert_eq!(load_gguf(&sentencepiece(&[(end, CONTROL, 0.0)])).unwrap().end_tokens(), [2, 3], "{end}");
    }
    // These start the next turn in other vocabularies, so only their keys make them ends.
    let mut metadata = sentencepiece(&[("<|user|>", CONTROL, 0.0), ("<|observation|>", CONTROL, 0.0)]);
    metadata.extend([(key("eot_token_id"), Value::U32(3)), (key("eom_token_id"), Value::U32(4))]);
    assert_eq!(load_gguf(&metadata).unwrap().end_tokens(), [2, 3, 4]);
}

#[test]
fn special_tokens_strip_by_the_name_of_the_model_or_as_their_folder_did() {
    let pieces = [("▁", NORMAL), ("a", NORMAL), ("<|user|>", CONTROL), ("<|endoftext|>", CONTROL)];
    let mut metadata = sentencepiece(&pieces.map(|(text, kind)| (text, kind, 0.0)));
    metadata.insert(key("add_space_prefix"), Value::Bool(false));
    let ids = |metadata: &Metadata| load_gguf(metadata).unwrap().encode(" <|user|> a<|endoftext|> a").unwrap();
    assert_eq!(ids(&metadata), [3, 5, 3, 4, 6, 3, 4]);
    metadata.insert("general.name".into(), string("Phi-3.5 Mini"));
    assert_eq!(ids(&metadata), [3, 5, 4, 6, 3, 4]);

    let spaced = "a <|im_start|> b";
    let plain = load_gguf(&Folder::of("chatml").metadata()).unwrap();
    for (side, stripped) in [("lstrip", "a<|im_start|> b"), ("rstrip", "a <|im_start|>b")] {
        let metadata = Folder::of("chatml").change(&format!("/added_tokens/1/{side}"), json!(true)).metadata();
        assert_eq!(load_gguf(&metadata).unwrap().encode(spaced).unwrap(), plain.encode(stripped).unwrap());
    }
}

#[test]
fn a_chat_has_exactly_one_bos_if_the_file_adds_one() {
    let chat = |kind: &str, adds_bos: bool, template: &str| {
        const BYTE: i32 = 6;
        let bytes: Vec<String> = (0..=255).map(|byte| format!("<0x{byte:02X}>")).collect();
        let mut pieces = vec![("a", NORMAL, 0.0), ("<u>", CONTROL, 0.0)];
        pieces.extend(bytes.iter().map(|byte| (byte.as_str(), BYTE, 0.0)));
        let mut metadata = sentencepiece(&pieces);
        metadata.extend([
            (key("model"), string(kind)),
            (key("merges"), Value::Array(Vec::new())),
            (key("bos_token_id"), Value::U32(1)),
            (key("add_bos_token"), Value::Bool(adds_bos)),
            (key("add_space_prefix"), Value::Bool(false)),
            ("tokenizer.chat_template".into(), string(&format!("{template}<u>{{{{ messages[0].content }}}}"))),
        ]);
        let text = load_gguf(&metadata).unwrap();
        assert_eq!(text.tables(&[], &ChatOptions::default(), &[]).unwrap().no_chat, None);
        text.encode_chat(&messages(&[("user", "a")]), &ChatOptions::default()).unwrap()
    };
    for template in ["", "{{ bos_token }}", "<s><s>"] {
        assert_eq!(chat("llama", true, template), [1, 4, 3], "{template}");
        assert_eq!(chat("gemma4", false, template), [1, 4, 3], "{template}");
    }
    assert_eq!(chat("llama", false, ""), [4, 3]);
    assert_eq!(chat("llama", false, "{{ bos_token }}"), [1, 4, 3]);
}

#[test]
fn a_file_that_states_no_sampling_has_the_defaults_of_llama_cpp() {
    let expected = Sampling { temperature: 0.8, top_k: 40, top_p: 0.95, min_p: 0.05, repetition_penalty: 1.0 };
    assert_eq!(load_gguf(&sentencepiece(&[])).unwrap().sampling(), expected);
}

#[test]
fn a_stated_filter_means_sampling_at_temperature_one() {
    let mut metadata = sentencepiece(&[]);
    metadata.insert("general.sampling.top_k".into(), Value::I32(64));
    assert_eq!(load_gguf(&metadata).unwrap().sampling(), Sampling { temperature: 1.0, top_k: 64, ..Sampling::GREEDY });
}

#[test]
fn every_pre_tokenizer_in_the_table_loads_and_loses_no_text() {
    let table: serde_json::Value = serde_json::from_str(include_str!("../../src/gguf/pre_tokenizers.json")).unwrap();
    let mut metadata = Folder::of("chatml").metadata();
    for entry in table.as_array().unwrap() {
        metadata.insert(key("pre"), string(entry["names"][0].as_str().unwrap()));
        let text = load_gguf(&metadata).unwrap();
        let sample = "It's 12345 Привет 你好  🦀.\r\n\x01";
        assert_eq!(text.decode(&text.encode(sample).unwrap()).unwrap(), sample, "{entry}");
    }
}

#[test]
fn bad_metadata_is_named_with_the_cause() {
    let cases = [
        ("model", None, "no vocabulary"),
        ("model", Some(string("no_vocab")), "no vocabulary"),
        ("model", Some(string("rwkv")), "unknown tokenizer model \"rwkv\""),
        ("pre", None, "tokenizer.ggml.pre is missing"),
        ("pre", Some(string("default")), "unknown pre-tokenizer \"default\""),
        ("tokens", Some(Value::U32(7)), "tokenizer.ggml.tokens has the wrong type"),
        ("token_type", Some(Value::Array(vec![Value::I32(1)])), "1 entries for 384 tokens"),
        ("merges", None, "tokenizer.ggml.merges is missing"),
        ("merges", Some(Value::Array(vec![string("x y")])), "\"xy\", which is not a token"),
        ("normalizer.lowercase", Some(Value::Bool(true)), "tokenizer.ggml.normalizer.lowercase = true is not"),
        ("eos_token_id", Some(Value::U32(384)), "is 384, but there are only 384 tokens"),
    ];
    for (name, value, cause) in cases {
        let mut metadata = Folder::of("chatml").metadata();
        metadata.remove(&key(name));
        metadata.extend(value.map(|value| (key(name), value)));
        assert_refused(load_gguf(&metadata), &["model.gguf", cause]);
    }
}

#[test]
fn conversion_names_the_pre_tokenizer_and_pads_the_vocabulary() {
    for variant in &RECORDED.variants {
        let metadata = variant.folder().metadata();
        assert_eq!(metadata[&key("pre")], string(&variant.gguf_name));
        assert_eq!(metadata[&key("tokens")].as_array().unwrap().len(), ROWS);
        assert_eq!(metadata[&key("token_type")].as_array().unwrap()[ROWS - 1], Value::I32(5));
    }
}

#[test]
fn conversion_refuses_what_gguf_cannot_say() {
    let cases = [
        ("chatml", "/pre_tokenizer/pretokenizers/0/individual_digits", json!(false), "no known name"),
        ("chatml", "/normalizer", json!({"type": "Lowercase"}), "Lowercase"),
        ("chatml", "/model/ignore_merges", json!(true), "ignore_merges true"),
        ("chatml", "/added_tokens/1/single_word", json!(true), "\"<|im_start|>\""),
        ("sentencepiece", "/model/merges", json!([]), "SentencePiece would merge"),
        ("sentencepiece", "/pre_tokenizer", json!({"type": "Whitespace"}), "Whitespace"),
    ];
    for (fixture, pointer, value, cause) in cases {
        assert_refused(gguf_metadata(Folder::of(fixture).change(pointer, value).path(), None, ROWS, false), &[cause]);
    }
    assert_refused(gguf_metadata(Folder::of("chatml").path(), None, 300, false), &["only 300 rows"]);
}

#[test]
fn conversion_copies_the_text_keys_of_a_gguf_unread() {
    let mut expected = Folder::of("chatml").with("generation_config.json", json!({"do_sample": true})).metadata();
    expected.insert(key("pre"), string("not-in-the-table"));
    let (_folder, path) = write_gguf(&expected);
    assert_eq!(gguf_metadata(&path, None, ROWS, false).unwrap(), expected);
}

#[test]
fn a_model_without_a_tokenizer_converts_to_no_vocab() {
    let expected = Metadata::from([(key("model"), string("no_vocab"))]);
    let (_folder, path) = write_gguf(&expected);
    assert_eq!(gguf_metadata(&path, None, ROWS, false).unwrap(), expected);
    let folder = Folder::of("chatml").with("config.json", "{}");
    std::fs::remove_file(folder.file("tokenizer.json")).unwrap();
    assert_eq!(folder.metadata(), expected);
}
