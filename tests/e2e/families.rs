//! What sets each family apart: that the comparison with transformers depends on it, and how users' files spell it.

use std::fs;

use serde_json::{Value, json};

use crate::{
    oracle::TOLERANCE,
    support::{kerncast, repository, same_bits},
    tiny::{self, Tiny},
};

const NOTICED: f32 = 3.0 * TOLERANCE;

#[test]
fn the_comparison_notices_each_setting() {
    let plain = |base: f64| json!({"rope_type": "default", "rope_theta": base});
    let yarn =
        json!({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 256, "attention_factor": 1});
    let scaled = |more: Value| {
        let mut parameters = json!({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 256});
        parameters.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        parameters
    };
    let changes = [
        ("llama_odd", "rms_norm_eps", json!(1e-5)),
        ("llama_odd", "rope_theta", json!(10000)),
        ("llama_bands", "rope_scaling", json!(null)),
        ("llama_linear", "rope_parameters", plain(2000.0)),
        ("mistral", "sliding_window", json!(131)),
        ("nanbeige", "num_loops", json!(1)),
        ("nanbeige", "skip_loop_final_norm", json!(true)),
        ("smollm3", "no_rope_layer_interval", json!(5)),
        ("smollm3", "rope_theta", json!(10000)),
        ("smollm3_windows", "no_rope_layers", json!([1, 1])),
        ("smollm3_windows", "use_sliding_window", json!(false)),
        ("qwen2", "use_sliding_window", json!(true)),
        ("qwen2_windows", "max_window_layers", json!(0)),
        ("qwen3_yarn", "rope_scaling", json!({"rope_type": "linear", "factor": 4})),
        ("qwen3_yarn", "rope_scaling", yarn),
        ("qwen3_moe", "norm_topk_prob", json!(false)),
        ("qwen3_moe", "num_experts_per_tok", json!(3)),
        ("qwen3_5", "rope_parameters", json!({"rope_theta": 1e7, "partial_rotary_factor": 1})),
        ("gemma3", "sliding_window", json!(41)),
        ("gemma3", "rope_local_base_freq", json!(50000)),
        ("gemma3", "rope_scaling", json!(null)),
        ("gemma3", "query_pre_attn_scalar", json!(64)),
        ("gemma4", "final_logit_softcapping", json!(null)),
        ("gemma4", "sliding_window", json!(1024)),
        ("gemma4", "rope_parameters", json!({"full_attention": plain(1e6)})),
        ("nemotron_h", "layer_norm_epsilon", json!(1e-2)),
        ("ministral3", "rope_parameters", scaled(json!({"mscale": 1, "mscale_all_dim": 0.5}))),
        ("ministral3", "rope_parameters", scaled(json!({"llama_4_scaling_beta": 0.3}))),
        ("phi3", "sliding_window", json!(null)),
        ("phi3", "rope_scaling", json!(null)),
        ("phi3", "original_max_position_embeddings", json!(512)),
        ("gemma2", "attn_logit_softcapping", json!(null)),
        ("gemma2", "final_logit_softcapping", json!(null)),
        ("gemma2", "sliding_window", json!(41)),
        ("gemma4_unified", "sliding_window", json!(41)),
        ("granite", "embedding_multiplier", json!(1)),
        ("granite", "attention_multiplier", json!(0.25)),
        ("granite", "residual_multiplier", json!(1)),
        ("granite", "logits_scaling", json!(1)),
        ("granite_moe", "num_experts_per_tok", json!(3)),
        ("granite_hybrid", "position_embedding_type", json!("rope")),
        ("lfm2_moe", "norm_topk_prob", json!(false)),
        ("nemotron_h_moe", "routed_scaling_factor", json!(1)),
        ("qwen3_next", "norm_topk_prob", json!(false)),
        ("gpt_oss", "sliding_window", json!(41)),
        ("gpt_oss", "swiglu_limit", json!(100)),
        ("gpt_oss", "swiglu_alpha", json!(1)),
        ("gpt_oss", "rope_scaling", scaled(json!({"truncate": true}))),
        ("deepseek_v2", "rope_scaling", scaled(json!({"mscale": 1, "mscale_all_dim": 1}))),
        ("deepseek_v2_groups", "topk_method", json!("greedy")),
        ("deepseek_v3", "topk_group", json!(2)),
        ("deepseek_v3", "rope_interleave", json!(false)),
        ("glm4_moe_lite", "routed_scaling_factor", json!(1)),
    ];
    for (name, key, value) in changes {
        let tiny = Tiny::new(name).with(|tiny| tiny.config[key] = value);
        let error = tiny.relative_error(&tiny.path(), "");
        assert!(error > NOTICED, "{name}: {key}: {error}");
    }
}

#[test]
fn the_comparison_notices_each_weight() {
    let neutral_values = [
        ("qwen2", "0.self_attn.q_proj.bias", 0.0),
        ("qwen2", "0.self_attn.k_proj.bias", 0.0),
        ("qwen2", "0.self_attn.v_proj.bias", 0.0),
        ("qwen3", "1.self_attn.k_norm.weight", 1.0),
        ("qwen3", "1.self_attn.q_norm.weight", 1.0),
        ("qwen3_5", "0.linear_attn.A_log", -100.0),
        ("qwen3_5", "0.linear_attn.dt_bias", 0.0),
        ("qwen3_5", "0.linear_attn.in_proj_a.weight", 0.0),
        ("qwen3_5", "0.linear_attn.in_proj_b.weight", 0.0),
        ("qwen3_5", "0.linear_attn.conv1d.weight", 0.25),
        ("gemma3", "0.post_attention_layernorm.weight", 0.0),
        ("gemma3", "0.post_feedforward_layernorm.weight", 0.0),
        ("gemma4", "embed_tokens_per_layer.weight", 0.0),
        ("gemma4", "per_layer_model_projection.weight", 0.0),
        ("gemma4", "1.layer_scalar", 1.0),
        ("gemma4_experts", "0.router.per_expert_scale", 1.0),
        ("gemma4_experts", "0.router.scale", 1.0),
        ("nemotron_h", "0.mixer.A_log", -100.0),
        ("nemotron_h", "0.mixer.D", 0.0),
        ("nemotron_h", "0.mixer.dt_bias", 0.0),
        ("nemotron_h", "0.mixer.conv1d.bias", 0.0),
        ("gpt2", "wpe.weight", 0.0),
        ("gpt2", "0.ln_1.bias", 0.0),
        ("gpt2", "0.mlp.c_fc.bias", 0.0),
        ("llama_biases", "0.self_attn.o_proj.bias", 0.0),
        ("llama_biases", "0.mlp.gate_proj.bias", 0.0),
        ("granite_hybrid", "0.mamba.D", 0.0),
        ("granite_hybrid", "0.shared_mlp.output_linear.weight", 0.0),
        ("lfm2", "0.conv.conv.weight", 0.0),
        ("lfm2_moe", "1.feed_forward.expert_bias", 0.0),
        ("nemotron_h_moe", "1.mixer.gate.e_score_correction_bias", 0.0),
        ("nemotron_h_moe", "1.mixer.shared_experts.up_proj.weight", 0.0),
        ("qwen3_5_moe", "0.mlp.shared_expert_gate.weight", 0.0),
        ("qwen3_next", "0.linear_attn.in_proj_ba.weight", 0.0),
        ("gpt_oss", "0.self_attn.sinks", -100.0),
        ("gpt_oss", "0.mlp.router.bias", 0.0),
        ("gpt_oss", "0.mlp.experts.gate_up_proj_bias", 0.0),
        ("gpt_oss", "0.mlp.experts.down_proj_bias", 0.0),
        ("deepseek_v3", "0.self_attn.kv_a_layernorm.weight", 1.0),
        ("deepseek_v3", "0.self_attn.q_a_layernorm.weight", 1.0),
        ("deepseek_v3", "1.mlp.gate.e_score_correction_bias", 0.0),
    ];
    for (name, tensor, value) in neutral_values {
        let tiny = Tiny::new(name).with(|tiny| {
            tiny.tensors.iter_mut().find(|(name, _)| name.ends_with(tensor)).expect(tensor).1.1.fill(value)
        });
        let error = tiny.relative_error(&tiny.path(), "");
        assert!(error > NOTICED, "{name}: {tensor}: {error}");
    }
}

#[test]
fn the_comparison_notices_each_step_of_a_circuit() {
    let edits = [
        ("llama_odd", "llama", "adjacent=cfg.permuted", "adjacent=True"),
        ("smollm3", "smollm3", "if cfg.uses_rope[step.index]:", "if True:"),
        ("qwen3_5", "qwen3_5", "tiled=tiled", "tiled=True"),
        ("qwen3_5", "qwen3_5", "mul(mixed, sigmoid(gate))", "mixed"),
        ("qwen3_5", "qwen3_5", "norms_plus = _norms_plus(checkpoint)", "norms_plus = 0"),
        ("qwen3_5", "qwen3_5", "mul(silu(gate), rms_norm(read,", "(rms_norm(mul(silu(gate), read),"),
        ("gemma3", "gemma3", "plus=1", "plus=0"),
        ("gemma3", "gemma3", "power(cfg.hidden, 0.5)", "1"),
        ("gemma4", "gemma4", "plus=0", "plus=1"),
        (
            "gemma4",
            "gemma4",
            "plain_rms_norm(linear(h, values) if values else k, size, cfg.epsilon)",
            "linear(h, values)",
        ),
        ("gemma4", "gemma4", "step.latest_cache[slides], 1,", "step.latest_cache[slides], 0.25,"),
        ("nemotron_h", "nemotron_h", "read)), cfg.inner // cfg.groups,", "read)), cfg.inner,"),
        ("nemotron_h", "nemotron_h", "linear(relu_squared(", "linear(silu("),
        ("nemotron_h", "nemotron_h", "selective_scan(c, b,", "selective_scan(b, c,"),
        ("gpt2", "gpt2", "[cfg.hidden, cfg.hidden], transpose=True", "[cfg.hidden, cfg.hidden]"),
    ];
    for (name, circuit, right, wrong) in edits {
        let tiny = Tiny::new(name);
        let source = fs::read_to_string(repository().join(format!("circuits/{circuit}.star"))).unwrap();
        let edited = tiny.folder.path().join("edited.star");
        fs::write(&edited, source.replace(right, wrong)).unwrap();
        let error = tiny.relative_error(&tiny.path(), &format!("--circuit {}", edited.display()));
        assert!(error > NOTICED, "{name}: {right}: {error}");
    }
}

fn assert_same_model(name: &'static str, change: impl FnOnce(&mut Tiny)) {
    let logits = |tiny: Tiny| kerncast("logits").arg(tiny.path()).logits(&tiny::tokens(60));
    assert!(same_bits(&logits(Tiny::new(name)), &logits(Tiny::new(name).with(change))), "{name}");
}

fn respell(tiny: &mut Tiny, removed: &[&str], added: Value) {
    let config = tiny.config.as_object_mut().unwrap();
    removed.iter().for_each(|key| assert!(config.remove(*key).is_some(), "{key}"));
    config.extend(added.as_object().unwrap().clone());
}

#[test]
fn old_and_new_spellings_of_settings_agree() {
    let nested = json!({
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 50000},
            "sliding_attention": {"rope_type": "default", "rope_theta": 500},
        },
    });
    let blocks = json!({
        "layers_block_type": ["mamba", "attention", "linear_attention", "mlp"],
        "attention_head_dim": 32,
        "time_step_limit": [0.0, {"__float__": "Infinity"}],
    });
    let spellings: [(_, &[&str], _); 6] = [
        ("lfm2", &["layer_types", "block_ff_dim"], json!({"full_attn_idxs": [1], "block_auto_adjust_ff_dim": false})),
        (
            "llama_linear",
            &["rope_parameters"],
            json!({"rope_theta": 2000, "rope_scaling": {"type": "linear", "factor": 3}}),
        ),
        ("gemma3", &["sliding_window_pattern", "rope_theta", "rope_local_base_freq", "rope_scaling"], nested),
        ("gemma4_experts", &["per_layer_config"], json!({"global_head_dim": 32, "num_global_key_value_heads": 1})),
        ("qwen3_5", &["layer_types"], json!({"full_attention_interval": 2})),
        ("nemotron_h", &["hybrid_override_pattern", "head_dim"], blocks),
    ];
    for (name, removed, added) in spellings {
        assert_same_model(name, |tiny| respell(tiny, removed, added));
    }
}

#[test]
fn a_bare_infinity_in_a_config_is_read() {
    let tiny = Tiny::new("nemotron_h");
    let config = tiny.config.to_string().replacen('{', r#"{"time_step_limit": [0.0, Infinity], "#, 1);
    fs::write(tiny.path().join("config.json"), config).unwrap();
    assert!(tiny.relative_error(&tiny.path(), "") < TOLERANCE);
}

#[test]
fn the_text_model_is_found_inside_a_multimodal_checkpoint() {
    for (name, kind, root, tower) in [
        ("gemma3", "gemma3", "language_model.model.", "vision_tower.vision_model.post_layernorm.weight"),
        ("gemma4", "gemma4", "model.language_model.", "model.audio_tower.output_proj.weight"),
        ("qwen3_5", "qwen3_5", "model.language_model.", "mtp.fc.weight"),
        ("gemma4_unified", "gemma4_unified", "model.language_model.", "model.vision_embedder.pos_embedding"),
    ] {
        assert_same_model(name, |tiny| {
            // Gemma 4's image encoder would run.
            let unused = if name == "gemma4" { "audio_config" } else { "vision_config" };
            tiny.config = json!({"model_type": kind, "text_config": tiny.config, unused: {}});
            let moved = |name: &str| {
                format!("{root}{}", name.trim_start_matches("model.").trim_start_matches("language_model."))
            };
            tiny.tensors = tiny.tensors.iter().map(|(name, tensor)| (moved(name), tensor.clone())).collect();
            tiny.tensors.insert(tower.into(), (vec![1], vec![1.0]));
        });
    }
}

#[test]
fn experts_may_be_stacked_and_fused() {
    assert_same_model("qwen3_moe", |tiny| {
        for layer in 0..2 {
            let stem = format!("model.layers.{layer}.mlp.experts");
            for (fused, parts, shape) in
                [("gate_up", &["gate", "up"][..], [5, 256, 64]), ("down", &["down"], [5, 64, 128])]
            {
                let names =
                    (0..5).flat_map(|expert| parts.iter().map(move |part| format!("{expert}.{part}_proj.weight")));
                let values = names.flat_map(|name| tiny.tensors.remove(&format!("{stem}.{name}")).unwrap().1).collect();
                tiny.tensors.insert(format!("{stem}.{fused}_proj"), (shape.into(), values));
            }
        }
    });
}

#[test]
fn convert_refuses_what_gguf_cannot_say() {
    let scaled = Tiny::new("gemma3").with(|tiny| tiny.config["query_pre_attn_scalar"] = json!(64));
    for (tiny, reason) in [
        (Tiny::new("qwen2_windows"), "sliding layers"),
        (Tiny::new("qwen3_moe_mixed"), "layers without experts"),
        (Tiny::new("smollm3").with(|tiny| tiny.config["no_rope_layer_interval"] = json!(2)), "every fourth"),
        (Tiny::new("deepseek_v2_groups"), "mscale"),
        (Tiny::new("gpt_oss").with(|tiny| tiny.config["swiglu_limit"] = json!(5)), "swiglu_limit"),
        (Tiny::new("lfm2_moe").with(|tiny| tiny.config["routed_scaling_factor"] = json!(2)), "routed_scaling_factor"),
        (scaled, "query_pre_attn_scalar"),
    ] {
        let output = tiny.folder.path().join("refused.gguf");
        kerncast("convert").arg(tiny.path()).arg("-o").arg(&output).fails(&["GGUF cannot describe", reason]);
        assert!(!output.exists());
    }
}

#[test]
fn a_sliding_layer_keeps_only_its_ring() {
    let state_bytes = |context: usize| {
        let tiny = Tiny::new("mistral").with(|tiny| tiny.config["max_position_embeddings"] = json!(context));
        let compilation = kerncast_engine::Compilation::new(&tiny.path(), &Default::default()).unwrap();
        compilation.lowered.model.states.iter().map(|state| state.bytes(context)).sum::<usize>()
    };
    // A window of 130 and a step of 512, in whole chunks; 2 layers of keys and values for 2 heads: 16 codes and a scale.
    assert_eq!([state_bytes(1024), state_bytes(100_000)], [768 * 2 * 2 * 2 * (2 * 16 + 4); 2]);
}

#[test]
fn a_latent_cache_holds_each_latent_once() {
    let compilation = kerncast_engine::Compilation::new(&Tiny::new("deepseek_v3").path(), &Default::default()).unwrap();
    let bytes: Vec<usize> = compilation.lowered.model.states.iter().map(|state| state.bytes_per_token()).collect();
    // A latent of 64 and a rotated key of 16, in codes of two bytes, and their scale.
    assert_eq!(bytes, [2 * (64 + 16) + 4; 2]);
}

#[test]
fn a_context_within_the_original_length_takes_the_short_table_of_longrope() {
    let (tiny, tokens) = (Tiny::new("phi3"), tiny::tokens(60));
    let short = kerncast("logits --context 256").arg(tiny.path()).logits(&tokens);
    assert!(same_bits(&short, &kerncast("logits --context 256").arg(tiny.gguf("bf16")).logits(&tokens)));
    assert!(!same_bits(&short, &kerncast("logits --context 257").arg(tiny.path()).logits(&tokens)));
    let twice_short = tiny.with(|tiny| {
        tiny.config["rope_scaling"]["long_factor"] = tiny.config["rope_scaling"]["short_factor"].clone();
    });
    assert!(same_bits(&short, &kerncast("logits").arg(twice_short.path()).logits(&tokens)));
}

#[test]
fn what_a_provider_or_a_tensor_lacks_is_refused() {
    let ggml = r#"{"*": {"contract": "attention.ggml_online.v1", "batching": "segmented_append"}}"#;
    let edits = [
        ("gemma2", "gemma2", "cfg.scale, score_cap", format!("cfg.scale, {ggml}, score_cap"), "takes no score_cap"),
        ("gpt_oss", "gpt_oss", "cfg.scale, sinks", format!("cfg.scale, {ggml}, sinks"), "takes no sinks"),
        ("gpt_oss", "gpt_oss", "place=1", "place=2".into(), "does not hold"),
    ];
    for (name, circuit, right, wrong, reason) in edits {
        let tiny = Tiny::new(name);
        let source = fs::read_to_string(repository().join(format!("circuits/{circuit}.star"))).unwrap();
        let edited = tiny.folder.path().join("edited.star");
        fs::write(&edited, source.replace(right, &wrong)).unwrap();
        kerncast("explain --kv f16 --circuit").arg(edited).arg(tiny.path()).fails(&[reason]);
    }
    let tiny = Tiny::new("deepseek_v3").with(|tiny| tiny.config["n_group"] = json!(4));
    kerncast("explain").arg(tiny.path()).fails(&["6 is not a multiple", "groups of 4"]);
}

#[test]
fn no_rust_outside_tests_names_a_family() {
    const FAMILIES: [&str; 15] = [
        "gptoss", "gpt_oss", "phi3", "granite", "lfm2", "deepseek", "llama", "mistral", "nanbeige", "smollm", "qwen",
        "gemma", "nemotron", "mamba", "gpt2",
    ];
    let mut folders = vec![repository().join("crates")];
    let mut files = 0;
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() && !path.ends_with("tests") {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = fs::read_to_string(&path).unwrap().to_lowercase().replace('-', "");
                assert_eq!(FAMILIES.iter().find(|family| text.contains(**family)), None, "{path:?}");
                files += 1;
            }
        }
    }
    assert!(files > 100);
}

/// GPT-2 rotates nothing, so a bias on its keys moves all of a query's scores alike, which the softmax ignores.
#[test]
fn the_default_cache_bears_large_key_biases_better_than_fp16() {
    let (plain, tokens) = (Tiny::new("gpt2"), tiny::tokens(200));
    let expected = kerncast("logits").arg(plain.path()).logits(&tokens);
    let biased = plain.with(|tiny| {
        for (_, (_, bias)) in tiny.tensors.iter_mut().filter(|(name, _)| name.ends_with("c_attn.bias")) {
            let width = bias.len() / 3;
            bias[width..2 * width].iter_mut().step_by(5).for_each(|value| *value = 200.0);
        }
    });
    let [default, f16] = ["", "--kv f16"].map(|options| {
        let logits = kerncast("logits").arg(biased.path()).words(options).logits(&tokens);
        logits.iter().zip(&expected).map(|(ours, exact)| (ours - exact).powi(2)).sum::<f32>().sqrt()
    });
    assert!(default < f16, "{default} {f16}");
}
