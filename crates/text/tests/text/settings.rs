use kerncast_text::{Sampling, Text};
use serde_json::json;

use crate::fixtures::{Folder, assert_refused, load_gguf};

#[test]
fn end_tokens_are_gathered_from_every_file_and_survive_conversion() {
    let folder = Folder::of("chatml");
    assert_eq!(folder.load().end_tokens(), [2]);
    let folder = folder.with("generation_config.json", json!({"eos_token_id": [2, 313]}));
    let folder = folder.with("config.json", json!({"eos_token_id": 0, "text_config": {"eos_token_id": 1}}));
    assert_eq!(folder.load().end_tokens(), [0, 1, 2, 313]);
    assert_eq!(load_gguf(&folder.metadata()).unwrap().end_tokens(), [0, 1, 2, 313]);
}

#[test]
fn special_tokens_may_be_named_in_the_older_map() {
    let folder = Folder::of("chatml").with("tokenizer_config.json", "{}");
    let folder = folder.with("special_tokens_map.json", json!({"eos_token": {"content": "<|endoftext|>"}}));
    assert_eq!(folder.load().end_tokens(), [0]);
}

#[test]
fn sampling_has_the_meaning_of_transformers_and_survives_conversion() {
    let greedy = Sampling::GREEDY;
    let cases = [
        (json!({}), greedy),
        (json!({"do_sample": true}), Sampling { temperature: 1.0, top_k: 50, ..greedy }),
        (
            json!({"temperature": 0.7, "top_p": 0.9, "top_k": null, "repetition_penalty": 1.1}),
            Sampling { top_p: 0.9, repetition_penalty: 1.1, ..greedy },
        ),
        (
            json!({"do_sample": true, "temperature": 0.6, "top_k": 0, "top_p": 0.95, "min_p": 0.05}),
            Sampling { temperature: 0.6, top_p: 0.95, min_p: 0.05, ..greedy },
        ),
    ];
    for (config, expected) in cases {
        let folder = Folder::of("chatml").with("generation_config.json", &config);
        assert_eq!(folder.load().sampling(), expected, "{config}");
        assert_eq!(load_gguf(&folder.metadata()).unwrap().sampling(), expected, "{config}");
    }
}

#[test]
fn bad_generation_settings_are_named() {
    for (key, value) in [("top_p", json!(1.5)), ("temperature", json!("hot")), ("eos_token_id", json!(["</s>"]))] {
        let folder = Folder::of("chatml").with("generation_config.json", json!({key: value}));
        assert_refused(Text::load(folder.path()), &["generation_config.json", key]);
    }
}
