//! `xray` finds the first difference, and changes nothing by looking.

use std::fs;

use serde_json::{Value, json};

use crate::{
    support::{Run, data, floats, kerncast, runnable_targets, same_bits},
    tiny::{self, Tiny},
    user_kernels::Kernels,
};

fn first_difference(run: Run) -> Value {
    serde_json::from_str::<Value>(&run.arg("--json").exits(1).0).unwrap()["first_difference"].take()
}

/// In the second layer alone, one element of a step's last row is one ULP too large, where `condition` holds.
fn planted(condition: &str) -> Kernels {
    let fault = format!(
        "right[at];\n    float *last = y + (rows - 1) * width;\n    if ({condition}) last[5] = __builtin_nextafterf(last[5], 1e30f);\n"
    );
    Kernels::add()
        .edit("add.toml", "production", "candidate")
        .edit("add.c", "right[at];\n", &fault)
        .circuit("needs(\"add.f32.v1\", provider = \"add.mine\") if step.index == 1 else None")
}

#[test]
fn finds_a_fault_of_one_ulp_in_one_layers_operation() {
    let tiny = Tiny::new("llama_wide");
    for (condition, phase, token) in [("rows > 1", "prefill", 8), ("rows == 1", "decode", 9)] {
        let kernels = planted(condition);
        let xray = || kernels.on("xray --quant q4_k_m").arg(tiny.path());
        let found = first_difference(xray());
        let line = format!("./{}", kernels.place("mine.star", "attended"));
        let expected = json!({"checkpoint": "layer.1.attended", "section": "layer 1", "operation": "add", "line": line,
            "provider": "add.mine", "phase": phase, "token": token, "element": 5, "ulps": 1});
        assert!(expected.as_object().unwrap().iter().all(|(key, value)| found[key] == *value), "{found}");
        assert!(xray().exits(1).0.contains(&format!("token {token}, element 5: 1 ULP apart")));
    }
}

#[test]
fn finds_a_fault_that_one_target_has() {
    let (tiny, best) = (Tiny::new("llama_odd"), *runnable_targets().last().unwrap());
    let kernels = planted("KC_LANES == 1").edit("add.c", "kernel.h", "vector/vector.h");
    let found = first_difference(kernels.on(&format!("xray --target scalar --against {best}")).arg(tiny.path()));
    assert_eq!((&found["checkpoint"], &found["ulps"]), (&json!("layer.1.attended"), &json!(1)));
}

#[test]
fn sound_models_agree_with_the_interpreter_and_with_other_targets() {
    let tiny = Tiny::new("qwen3");
    for options in ["", "--quant q4_k_m", "--quant q8_0 --against scalar --threads 3", "--quant q4_k_m --numerics ggml"]
    {
        let table = kerncast("xray --table").words(options).arg(tiny.path()).stdout();
        assert!(
            table.contains("layer.1.kv_append.values") && table.contains("in every bit, over 11 tokens"),
            "{table}"
        );
        assert_eq!(table.contains(".codes"), !options.is_empty());
    }
}

#[test]
fn capturing_changes_no_fusion_and_no_bit() {
    let (tiny, tokens) = (Tiny::new("llama_wide"), tiny::tokens(140));
    let (ids, dump) = (tiny.folder.path().join("ids.json"), tiny.folder.path().join("dump.safetensors"));
    fs::write(&ids, format!("{tokens:?}")).unwrap();
    let xray = || kerncast("xray --quant q4_k_m --threads 3").arg(tiny.path());
    assert_eq!(xray().words("--prefill 130 --batch 2 --tokens").arg(&ids).arg("--save").arg(&dump).stdout(), "");
    let bytes = fs::read(&dump).unwrap();
    let saved = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let plain = kerncast("logits --quant q4_k_m").arg(tiny.path()).logits(&tokens);
    assert!(same_bits(&floats(saved.tensor("head.logits").unwrap().data()), &plain));
    assert!(saved.tensor("layer.0.ffn_norm").is_err(), "it is still inside its fusion");
    assert!(xray().words("--target scalar --against").arg(&dump).stdout().contains("in every bit, over 140 tokens"));

    let only = xray().words("--json --only layer.1.rope --against").arg(&dump).json();
    assert_eq!(only["checkpoints"].as_array().unwrap().len(), 2);
    xray().words("--only nowhere").fails(&["nowhere"]);
    xray().arg("--against").arg(&ids).fails(&["ids.json", "readable dump"]);
    xray().arg("--against").arg(&dump).arg("--save").arg(&dump).fails(&["is an input"]);
}

#[test]
fn a_dump_of_transformers_shows_which_setting_is_wrong() {
    let against = |tiny: &Tiny| {
        kerncast("xray --tolerance 0.003 --against").arg(data("llama_linear.dump.safetensors")).arg(tiny.path())
    };
    assert!(against(&Tiny::new("llama_linear")).stdout().starts_with("All 15 checkpoints agree"));
    for (key, value, checkpoint) in [
        ("rope_parameters", json!({"rope_theta": 2000.0}), "layer.0.attention"),
        ("rms_norm_eps", json!(1e-3), "layer.0.attn_norm"),
    ] {
        let tiny = Tiny::new("llama_linear").with(|tiny| tiny.config[key] = value);
        assert_eq!(first_difference(against(&tiny))["checkpoint"], checkpoint);
    }
    against(&Tiny::new("llama_odd")).fails(&["embeddings has rows of 72, and of 64"]);
}
