//! Tiny checkpoints against FP32 transformers.

use crate::{
    support::{kerncast, same_bits},
    tiny::{self, Tiny},
};

/// Twice the error of an FP16 cache: ours rounds the same values, but a tie may fall the other way.
pub const TOLERANCE: f32 = 2.0;

#[test]
fn every_family_matches_transformers_in_prefill_and_decode() {
    for name in tiny::NAMES {
        let tiny = Tiny::new(name);
        let errors = ["", "--batch 1"].map(|options| tiny.relative_error(&tiny.path(), options));
        assert!(errors.iter().all(|error| *error < TOLERANCE), "{name}: {errors:?}");
    }
}

#[test]
fn every_family_gives_the_same_logits_from_its_gguf() {
    let inexpressible = ["qwen2_windows", "smollm3_windows", "qwen3_moe_mixed", "deepseek_v2_groups"];
    for name in tiny::NAMES.into_iter().filter(|name| !inexpressible.contains(name)) {
        let (tiny, length) = (Tiny::new(name), if name == "mistral" { 130 } else { tiny::LENGTH });
        let gguf = tiny.gguf("f16");
        let error = tiny.relative_error_within(length, &gguf, "");
        assert!(error < TOLERANCE, "{name}: {error}");

        // Where GGUF reorders a weight, sums run in another order. GLM's latent norms have another epsilon there.
        let differing = ["llama", "mistral", "ministral", "nanbeige", "smollm3", "qwen3_5", "granite", "glm4"];
        let differs = differing.iter().any(|family| name.starts_with(family));
        let [folder, file] = [tiny.path(), gguf].map(|model| kerncast("logits").arg(model).logits(&tiny::tokens(50)));
        assert!(differs || same_bits(&folder, &file), "{name}");
    }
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
