use kerncast_text::Text;
use serde_json::json;

use crate::fixtures::{Folder, RECORDED, assert_refused, load_gguf};

#[test]
fn options_of_tokenizer_json_match_transformers() {
    for variant in &RECORDED.folder_only_variants {
        let text = variant.folder().load();
        for (sample, ids) in RECORDED.texts.iter().zip(&variant.ids) {
            assert_eq!(&text.encode(sample).unwrap(), ids, "{:?}, {sample:?}", variant.changes);
        }
    }
}

/// Would take hours if each merge rescanned the word.
#[test]
fn a_very_long_word_is_quick() {
    let text = Folder::of("sentencepiece").load();
    let word = "in".repeat(500_000);
    assert_eq!(text.encode(&word).unwrap().len(), 500_001);
}

#[test]
fn ids_and_text_match_transformers_from_a_folder_and_from_gguf() {
    for (number, variant) in RECORDED.variants.iter().enumerate() {
        for text in variant.both_ways() {
            for ((sample, ids), decoded) in RECORDED.texts.iter().zip(&variant.ids).zip(&variant.decoded) {
                assert_eq!(&text.encode(sample).unwrap(), ids, "variant {number}, {sample:?}");
                assert_eq!(&text.decode(ids).unwrap(), decoded, "variant {number}");
            }
            assert_eq!(text.encode_prompt("Hello world").unwrap(), variant.prompt_ids, "variant {number}");
        }
    }
}

#[test]
fn a_prompt_that_spells_bos_has_exactly_one() {
    let text = Folder::of("sentencepiece").load();
    for prompt in ["<s>Hello", "<s><s>Hello"] {
        assert_eq!(text.encode_prompt(prompt).unwrap(), text.encode_prompt("Hello").unwrap());
    }
    assert_eq!(text.encode_prompt("").unwrap(), [1]);
}

#[test]
fn truncation_padding_and_dropout_are_ignored() {
    let truncation = json!({"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0});
    let padding = json!({
        "strategy": {"Fixed": 512}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "<|endoftext|>"
    });
    let folder = Folder::of("chatml").change("/truncation", truncation).change("/padding", padding);
    let text = folder.change("/model/dropout", json!(0.5)).load();
    assert_eq!(text.encode(&RECORDED.texts[3]).unwrap(), RECORDED.variants[0].ids[3]);
}

#[test]
fn merges_may_be_written_as_strings() {
    let text = Folder::of("chatml").change("/model/merges", json!(["h e"])).load();
    assert_eq!(text.encode("hell").unwrap().len(), 3);
}

#[test]
fn tokens_added_by_the_settings_keep_their_ids() {
    let settings = json!({"added_tokens_decoder": {"350": {"content": "<|tool|>", "special": true}}});
    let text = Folder::of("chatml").with("tokenizer_config.json", settings).load();
    assert_eq!(text.encode("<|tool|>").unwrap(), [350]);
    assert_eq!(text.decode(&[340, 350]).unwrap(), "");
}

#[test]
fn a_bad_tokenizer_file_is_named_with_the_cause() {
    let cases = [
        ("/model", json!({"type": "WordLevel", "vocab": {"a": 0}}), "\"WordLevel\" is not supported"),
        ("/model/vocab/a", json!(4_000_000_000u32), "beyond the limit"),
        ("/model/vocab/a", json!(5), "two tokens have the id 5"),
        ("/model/merges/0", json!(["a", "nothing"]), "\"nothing\", which is not a token"),
        ("/model/merges/0", json!("ab"), "not a pair"),
        ("/model/end_of_word_suffix", json!("</w>"), "end_of_word_suffix"),
        ("/added_tokens/4/content", json!("<think>"), "are both \"<think>\""),
        ("/pre_tokenizer", json!(null), "decoder step"),
    ];
    for (pointer, value, cause) in cases {
        assert_refused(Text::load(Folder::of("chatml").change(pointer, value).path()), &["tokenizer.json", cause]);
    }
    assert_refused(
        Text::load(Folder::of("chatml").with("tokenizer.json", "{\"ver").path()),
        &["tokenizer.json", "EOF"],
    );
}

#[test]
fn a_folder_without_a_tokenizer_says_so() {
    let folder = Folder::of("chatml").with("config.json", "{}");
    std::fs::remove_file(folder.file("tokenizer.json")).unwrap();
    assert_refused(Text::load(folder.path()), &["no tokenizer.json"]);
}

#[test]
fn a_folder_and_its_gguf_have_the_same_vocabulary() {
    let folder = Folder::of("chatml");
    let (text, padded) = (folder.load(), load_gguf(&folder.metadata()).unwrap());
    assert!(text.same_vocabulary(&padded) && padded.same_vocabulary(&text));
    assert!(!text.same_vocabulary(&Folder::of("sentencepiece").load()));
    assert!(!text.same_vocabulary(&folder.change("/added_tokens/4/content", json!("<other>")).load()));
}

#[test]
fn threads_can_share_a_tokenizer() {
    let text = Folder::of("chatml").load();
    let ids = std::thread::scope(|scope| scope.spawn(|| text.encode(&RECORDED.texts[2]).unwrap()).join().unwrap());
    assert_eq!(ids, RECORDED.variants[0].ids[2]);
}
