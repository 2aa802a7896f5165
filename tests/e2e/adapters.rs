//! LoRA adapters as models.

use std::fs;

use serde_json::{Value, json};

use crate::{support::kerncast, tiny::Tiny, training::Lab};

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
    lab.train_from(&lab.path("run"), "further", "--lora 4").fails(&["cannot start from an adapter"]);
    for (key, value, said) in [
        ("use_dora", json!(true), "use_dora = true is not implemented"),
        ("peft_type", json!("IA3"), "only LORA"),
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
