//! LoRA adapters as models.

use std::fs;

use serde_json::{Value, json};

use crate::{
    support::{kerncast, same_bits},
    tiny::Tiny,
    training::Lab,
};

const OPTIONS: &str = "--lora 4 --steps 6 --lr 1e-2";

/// GGUF reorders the rows of Llama's queries, and the rows and columns of Qwen3.5's heads.
#[test]
fn an_adapter_means_the_same_on_either_container_and_when_merged() {
    for name in ["llama_odd", "qwen3_5", "nemotron_h", "gpt2"] {
        let lab = Lab::new(name);
        let (gguf, merged) = (lab.0.gguf("f32"), lab.path("merged.gguf"));
        lab.train_from(&gguf, "run", OPTIONS).stdout();
        kerncast("convert").arg(lab.path("run")).arg("-o").arg(&merged).stdout();
        let on_safetensors = format!("--adapter {}", lab.path("run").display());
        let inferred = [(lab.path("run"), ""), (lab.0.path(), &*on_safetensors), (merged, "")]
            .map(|(model, options)| lab.inferred_loss(&model, options));
        lab.train_from(&gguf, "run", "--resume --steps 7").stdout();
        let losses = lab.losses("run");
        let agree = inferred.iter().all(|loss| (loss - losses[6]).abs() < 2e-3);
        assert!(agree && losses[6] < losses[0] - 0.1, "{name}: {inferred:?} {losses:?}");
    }
}

#[test]
fn training_goes_on_from_an_adapter_with_its_weights_and_its_template() {
    let lab = Lab::new("llama_odd");
    let gguf = lab.0.gguf("f32");
    lab.train_from(&gguf, "first", OPTIONS).stdout();
    fs::write(lab.path("first/chat_template.jinja"), "Q: {{ messages[0].content }} A:").unwrap();
    let before = lab.read("first/adapter_model.safetensors");
    let loss = lab.inferred_loss(&lab.path("first"), "");

    lab.train_from(&lab.path("first"), "second", "--steps 2 --lr 1e-2").stdout();
    lab.train_from(&gguf, "second", "--resume").fails(&["began from an adapter"]);
    lab.train_from(&lab.path("first"), "second", "--resume --steps 4").stdout();
    assert!((lab.losses("second")[0] - loss).abs() < 2e-3, "{loss} {:?}", lab.losses("second"));
    assert!(lab.inferred_loss(&lab.path("second"), "") < loss - 0.05);
    assert_eq!(lab.read("second/chat_template.jinja"), lab.read("first/chat_template.jinja"));
    assert_eq!(lab.read("first/adapter_model.safetensors"), before);

    // GGUF orders the rows of queries otherwise.
    lab.train("other", "--steps 1 --adapter").arg(lab.path("first")).stdout();
    assert!((lab.losses("other")[0] - loss).abs() < 2e-3);
}

#[test]
fn an_adapter_of_quantized_weights_runs_serves_and_merges() {
    let lab = Lab::new("llama_wide");
    lab.train_from(&lab.0.gguf("q4_k_m"), "run", OPTIONS).stdout();
    kerncast("convert").arg(lab.path("run")).arg("-o").arg(lab.path("merged.gguf")).stdout();
    let [apart, merged] = ["run", "merged.gguf"].map(|model| lab.inferred_loss(&lab.path(model), ""));
    assert!((apart - merged).abs() < 0.01 && apart < lab.losses("run")[0] - 0.5, "{apart} {merged}");
    let answer = kerncast("run --raw --temp 0 -n 8 -p The").arg(lab.path("run")).stdout();
    let server = crate::serving::Server::new(&lab.path("run"), (), "");
    let served = server.post("/v1/completions", &json!({"prompt": "The", "max_tokens": 8, "temperature": 0}));
    assert_eq!(served["choices"][0]["text"].as_str().unwrap().trim(), answer.trim());
}

#[test]
fn an_adapter_that_would_compute_something_else_is_refused() {
    let lab = Lab::new("qwen2");
    lab.train("run", "--lora 4 --lora-targets q_proj,down_proj --steps 1").stdout();
    let run = || kerncast("run -n 1 -p Hi").arg(lab.path("run"));
    let config: Value = serde_json::from_slice(&lab.read("run/adapter_config.json")).unwrap();
    assert_eq!(config["target_modules"].as_array().unwrap().len(), 4);
    let on = |model: &Tiny| kerncast("run -n 1 -p Hi --adapter").arg(lab.path("run")).arg(model.path());
    on(&Tiny::new("llama_odd")).fails(&["does not fit", "lora_A"]);
    on(&Tiny::new("gpt2")).fails(&["would have no effect"]);
    lab.train_from(&lab.path("run"), "further", "--lora 8").fails(&["keeps its rank of 4"]);
    lab.train_from(&lab.path("run"), "run", "--resume").fails(&["began from a base"]);
    for (key, value, said) in [
        ("use_dora", json!(true), "use_dora = true is not implemented"),
        ("kasa_config", json!({"beta": 1}), "kasa_config"),
        ("next_years_variant", json!(true), "next_years_variant = true"),
        ("use_rslora", json!("yes"), "use_rslora"),
        ("peft_type", json!("IA3"), "only PEFT's LORA"),
        ("init_lora_weights", json!("pissa"), "init_lora_weights"),
        ("r", json!(8), "does not fit"),
        ("base_model_name_or_path", json!("/moved/away"), "--adapter"),
    ] {
        let mut changed = config.clone();
        changed[key] = value;
        fs::write(lab.path("run/adapter_config.json"), changed.to_string()).unwrap();
        run().fails(&[said]);
    }
}

#[test]
fn an_adapter_is_refused_once_its_base_has_changed_and_runs_on_a_copy() {
    let lab = Lab::new("llama_odd");
    lab.train("run", "--lora 4 --steps 2").stdout();
    let (adapter, copy) = (lab.path("run"), Tiny::new("llama_odd"));
    let alone = || kerncast("logits").arg(&adapter);
    let on = |base: &Tiny| kerncast("logits --adapter").arg(&adapter).arg(base.path());
    let expected = alone().logits(&[1, 2]);

    let base = lab.0.with(|tiny| tiny.config["kerncast_ignore"] = json!(["anything"]));
    assert!(same_bits(&alone().logits(&[1, 2]), &expected));
    let base = base.with(|tiny| tiny.tensors.get_mut("model.norm.weight").unwrap().1[0] *= 2.0);
    for run in [alone(), on(&base)] {
        run.with_tokens("[1]", base.folder.path()).fails(&["have changed since the adapter", "--adapter"]);
    }
    kerncast("convert").arg(&adapter).arg("-o").arg(base.folder.path().join("merged.gguf")).fails(&["have changed"]);
    assert!(same_bits(&on(&copy).logits(&[1, 2]), &expected));

    let mut config: Value = serde_json::from_slice(&fs::read(adapter.join("adapter_config.json")).unwrap()).unwrap();
    config["base_model_name_or_path"].take();
    fs::write(adapter.join("adapter_config.json"), config.to_string()).unwrap();
    assert!(!same_bits(&on(&base).logits(&[1, 2]), &expected));
}
