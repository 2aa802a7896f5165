//! Tiny checkpoints against FP32 transformers.

use serde_json::json;

use crate::{
    support::{kerncast, same_bits},
    tiny::{self, Tiny},
};

/// Twice the error of an FP16 cache: ours rounds the same values, but a tie may fall the other way.
pub const TOLERANCE: f32 = 2.0;

#[test]
fn every_family_matches_transformers_in_prefill_and_decode_from_both_containers() {
    for name in tiny::NAMES {
        let tiny = Tiny::new(name);
        for (model, options) in
            [(tiny.path(), ""), (tiny.path(), "--batch 1"), (tiny.gguf("f16"), ""), (tiny.gguf("f32"), "--batch 1")]
        {
            let error = tiny.relative_error(&model, options);
            assert!(error < TOLERANCE, "{name} as {model:?} {options}: {error}");
        }
    }
}

#[test]
fn the_comparison_notices_each_setting() {
    let changes = [
        ("llama_odd", "rms_norm_eps", json!(1e-5)),
        ("llama_odd", "rope_theta", json!(10000)),
        ("llama_bands", "rope_scaling", json!(null)),
        ("llama_linear", "rope_parameters", json!({"rope_theta": 2000.0})),
    ];
    for (name, key, value) in changes {
        let tiny = Tiny::new(name).with(|tiny| tiny.config[key] = value);
        assert!(tiny.relative_error(&tiny.path(), "") > 5.0 * TOLERANCE, "{name}: {key}");
    }
    let tiny = Tiny::new("qwen3")
        .with(|tiny| tiny.tensors.get_mut("model.layers.1.self_attn.k_norm.weight").unwrap().1.fill(1.0));
    assert!(tiny.relative_error(&tiny.path(), "") > 5.0 * TOLERANCE);
}

#[test]
fn old_and_new_spellings_of_rope_settings_agree() {
    let tiny = Tiny::new("llama_linear").with(|tiny| {
        tiny.config.as_object_mut().unwrap().remove("rope_parameters");
        tiny.config["rope_theta"] = json!(2000);
        tiny.config["rope_scaling"] = json!({"type": "linear", "factor": 3});
    });
    assert!(tiny.relative_error(&tiny.path(), "") < TOLERANCE);
}

#[test]
fn more_bits_come_closer_to_transformers() {
    let tiny = Tiny::new("llama_wide");
    let errors = ["q8_0", "q5_k_m", "q4_k_s", "q2_k"].map(|quant| tiny.relative_error(&tiny.gguf(quant), ""));
    assert!(errors[0] > TOLERANCE && errors.is_sorted() && errors[3] > 10.0 * errors[0], "{errors:?}");
}

#[test]
fn quantizing_on_load_gives_the_bits_of_the_converted_file() {
    let (tiny, tokens) = (Tiny::new("qwen3"), tiny::tokens(20));
    let on_load = kerncast("logits --quant Q4_K_M").arg(tiny.path()).logits(&tokens);
    assert!(same_bits(&on_load, &kerncast("logits").arg(tiny.gguf("q4_k_m")).logits(&tokens)));
    assert!(same_bits(&on_load, &kerncast("logits --quant q4_k_m").arg(tiny.gguf("bf16")).logits(&tokens)));
}
