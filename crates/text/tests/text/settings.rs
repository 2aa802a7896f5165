use kerncast_text::{Sampling, Text};
use serde_json::json;

use crate::fixtures::{Folder, assert_refused, load_gguf, render_hello};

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

#[test]
fn config_json_says_how_to_sample_only_if_no_other_file_does() {
    let folder = Folder::of("chatml").with("config.json", json!({"do_sample": true, "temperature": 0.5}));
    assert_eq!(folder.load().sampling(), Sampling { temperature: 0.5, top_k: 50, ..Sampling::GREEDY });
    assert_eq!(folder.with("generation_config.json", "{}").load().sampling(), Sampling::GREEDY);
}

#[test]
fn unknown_settings_of_the_tokenizer_are_named() {
    let with = |settings| Folder::of("chatml").with("tokenizer_config.json", settings);
    with(json!({"model_max_length": 8, "padding_side": "left", "split_special_tokens": false})).load();
    for key in ["split_special_tokens", "add_dummy_prefix"] {
        assert_refused(Text::load(with(json!({key: true})).path()), &["tokenizer_config.json", key]);
    }
}

#[test]
fn an_adapter_overrides_only_what_it_states() {
    let base = Folder::of("chatml").with("chat_template.jinja", "base");
    let base = base.with("generation_config.json", json!({"do_sample": true}));
    let adapter = Folder::of("chatml");
    std::fs::remove_file(adapter.file("tokenizer.json")).unwrap();
    let load = |adapter: &Folder| Text::load_with_adapter(base.path(), Some(adapter.path()));

    let adapter = adapter.with("tokenizer_config.json", json!({"eos_token": "<|endoftext|>"}));
    let text = load(&adapter).unwrap();
    assert_eq!(render_hello(&text).unwrap(), "base");
    assert_eq!(text.end_tokens(), [0, 2]);
    assert_eq!(text.sampling(), base.load().sampling());

    let adapter = adapter.with("tokenizer_config.json", json!({"chat_template": "adapter"}));
    assert_eq!(render_hello(&load(&adapter).unwrap()).unwrap(), "adapter");

    let adapter = adapter.with("tokenizer_config.json", json!({"added_tokens_decoder": {"330": {"content": "<x>"}}}));
    assert_refused(load(&adapter), &["<x>", "no tokenizer.json"]);
}
