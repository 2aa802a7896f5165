//! The commands against a mock hub.

#[path = "../../crates/hub/tests/locate/mock.rs"]
#[allow(dead_code, reason = "the hub's own tests use the rest")]
mod mock;

use std::fs;

use mock::Mock;

use crate::{
    support::{Run, data, kerncast, repository},
    tiny::Tiny,
};

fn with_hub(words: &str, mock: &Mock) -> Run {
    let run = kerncast(words).env("HF_ENDPOINT", &mock.hub.endpoint);
    run.env("HF_HUB_CACHE", &mock.hub.cache).env("HF_TOKEN", "test").env("HF_HUB_OFFLINE", "0")
}

#[test]
fn an_unsupported_architecture_costs_no_download_unless_a_circuit_is_given() {
    let mock = Mock::new(&["model.safetensors"]);
    let tokenizer = fs::read_to_string(repository().join("crates/text/tests/data/chatml/tokenizer.json")).unwrap();
    mock.state().files.insert("tokenizer.json".into(), tokenizer);
    mock.state().files.insert("config.json".into(), r#"{"model_type": "unheard_of"}"#.into());
    let folder = tempfile::tempdir().unwrap();

    let refusal = ["\"unheard_of\" is not supported", "--circuit"];
    with_hub("run org/repo -p Hi", &mock).fails(&refusal);
    with_hub("train org/repo --data", &mock).arg(data("prose.txt")).arg("-o").arg(folder.path()).fails(&refusal);
    with_hub("tokenize org/repo --file", &mock).arg(data("prose.txt")).json();
    assert_eq!(mock.take_downloads(), ["config.json", "tokenizer.json"]);

    let circuit = repository().join("circuits/llama.star");
    with_hub("explain org/repo --circuit", &mock).arg(circuit).fails(&["not a safetensors file"]);
    assert_eq!(mock.take_downloads(), ["model.safetensors"]);
}

#[test]
fn an_adapter_on_the_hub_is_a_model_or_goes_on_one() {
    let tiny = Tiny::new("llama_odd");
    // The mock serves text, so every byte of this file is ASCII. The factors are all 0.7470588.
    let module = "base_model.model.model.layers.0.self_attn.o_proj";
    let width = tiny.tensors["model.layers.0.self_attn.o_proj.weight"].0[1];
    let (middle, end) = (4 * width, 4 * (width + 72));
    let header = serde_json::json!({
        format!("{module}.lora_A.weight"): {"dtype": "F32", "shape": [1, width], "data_offsets": [0, middle]},
        format!("{module}.lora_B.weight"): {"dtype": "F32", "shape": [72, 1], "data_offsets": [middle, end]},
    });
    let weights = format!("\0\x02\0\0\0\0\0\0{:512}{}", header.to_string(), "?".repeat(end));
    let config =
        serde_json::json!({"peft_type": "LORA", "r": 1, "lora_alpha": 1, "base_model_name_or_path": tiny.path()});

    let (mock, local) = (Mock::new(&[]), tempfile::tempdir().unwrap());
    for (name, contents) in [("adapter_config.json", config.to_string()), ("adapter_model.safetensors", weights)] {
        fs::write(local.path().join(name), &contents).unwrap();
        mock.state().files.insert(name.into(), contents);
    }
    let expected = kerncast("logits").arg(local.path()).logits(&[1, 2]);
    assert_ne!(kerncast("logits").arg(tiny.path()).logits(&[1, 2]), expected);
    assert_eq!(with_hub("logits org/repo", &mock).logits(&[1, 2]), expected);
    assert_eq!(with_hub("logits --adapter org/repo", &mock).arg(tiny.path()).logits(&[1, 2]), expected);
}

#[test]
fn a_model_is_pulled_listed_and_removed() {
    let mock = Mock::new(&["model.safetensors", "tokenizer.json"]);
    mock.state().files.insert("config.json".into(), r#"{"model_type": "unheard_of"}"#.into());
    with_hub("pull org/repo", &mock).fails(&["\"unheard_of\" is not supported"]);
    mock.state().commit = "b".repeat(40);
    mock.state().files.insert("config.json".into(), r#"{"model_type": "llama"}"#.into());
    let folder = with_hub("pull org/repo", &mock).stdout();

    let listed = with_hub("list --json", &mock).json();
    assert_eq!([&listed[0]["name"], &listed[0]["path"]], ["org/repo", folder.trim_end()]);
    assert!(with_hub("list", &mock).stdout().ends_with("  org/repo\n"));
    assert_eq!(with_hub("rm org/repo", &mock).stdout(), "Removed org/repo\n");
    assert_eq!(with_hub("list", &mock).stdout(), "");
    with_hub("rm org/repo", &mock).fails(&["not among the downloaded"]);
}
