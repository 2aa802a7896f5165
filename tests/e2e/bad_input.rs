//! What cannot be run rightly is refused with its cause.

use std::fs;

use kerncast_checkpoint::gguf;
use kerncast_engine::missing_feature;
use kerncast_registry::Target;
use serde_json::json;

use crate::{
    settings::gguf_with,
    support::{Run, kerncast, repository, same_bits},
    tiny::Tiny,
};

fn run(tiny: &Tiny) -> Run {
    kerncast("run -p hello -n 1").arg(tiny.path())
}

#[test]
fn settings_that_are_wrong_or_not_implemented_are_named() {
    for (key, value, said) in [
        ("model_type", json!("mystery"), &["\"mystery\" is not supported", "llama, mistral", "--circuit"][..]),
        ("rope_scaling", json!({"rope_type": "longrope"}), &["rope_type", "longrope"]),
        ("rope_scaling", json!({"type": "linear"}), &["factor is missing"]),
        ("partial_rotary_factor", json!(0.5), &["partial_rotary_factor"]),
        ("hidden_act", json!("gelu"), &["hidden_act", "gelu"]),
        ("attention_bias", json!(true), &["q_proj.bias", "missing"]),
        ("quantization_config", json!({"bits": 4}), &["quantization_config"]),
        ("tie_word_embeddings", json!(false), &["\"lm_head.weight\" is missing"]),
        ("hidden_size", json!(64), &["shape [315, 72]", "[315, 64]"]),
        ("hidden_size", json!("72"), &["hidden_size", "\"72\""]),
        ("num_attention_heads", json!(0), &["num_attention_heads"]),
        ("num_hidden_layers", json!(1), &["9 of its tensors", "model.layers.1."]),
        ("num_hidden_layers", json!(2_000_000_000), &["num_hidden_layers", "only 20 tensors"]),
        ("max_position_embeddings", json!(1 << 30), &["context length", "16777216"]),
    ] {
        let tiny = Tiny::new("llama_odd").with(|tiny| tiny.config[key] = value);
        run(&tiny).fails(&[said, &[tiny.path().to_str().unwrap()]].concat());
    }
    for (name, key, value) in [
        ("qwen3", "layer_types", json!(["full_attention", "chunked_attention"])),
        ("nanbeige", "num_loops", json!(1000)),
        ("gemma3", "attn_logit_softcapping", json!(50.0)),
        ("gemma4", "use_bidirectional_attention", json!("all")),
        ("gemma4", "per_layer_config", json!({"1": {"sliding_window": 8}})),
        ("nemotron_h", "hybrid_override_pattern", json!("M*MX")),
        ("nemotron_h", "time_step_limit", json!([0.0, 10.0])),
        ("gpt2", "activation_function", json!("relu")),
    ] {
        run(&Tiny::new(name).with(|tiny| tiny.config[key] = value)).fails(&[key]);
    }
    run(&Tiny::new("qwen3")).words("--quant q7").fails(&["q7", "q4_k_m"]);
    run(&Tiny::new("qwen3")).words("--numerics fast").fails(&["fast", "portable"]);
}

#[test]
fn gguf_settings_that_are_not_implemented_are_named() {
    let tiny = Tiny::new("llama_linear");
    for (key, value) in [
        ("rope.scaling.type", gguf::Value::String("longrope".into())),
        ("rope.dimension_count", gguf::Value::U32(8)),
        ("attention.sliding_window", gguf::Value::U32(8)),
        ("expert_count", gguf::Value::U32(8)),
    ] {
        let changed = gguf_with(&tiny, |metadata| drop(metadata.insert(format!("llama.{key}"), value)));
        kerncast("run -p hello").arg(&changed).fails(&["changed.gguf", key, "not implemented"]);
    }
}

#[test]
fn a_tensor_is_used_ignored_or_refused() {
    let extra = |name: &str| {
        Tiny::new("llama_odd").with(|tiny| drop(tiny.tensors.insert(name.into(), (vec![10], vec![1.0; 10]))))
    };
    run(&extra("model.layers.0.self_attn.q_proj.bias")).fails(&["q_proj.bias", "no effect"]);
    assert_eq!(
        run(&extra("model.layers.0.self_attn.rotary_emb.inv_freq")).stdout(),
        run(&Tiny::new("llama_odd")).stdout()
    );
}

#[test]
fn logits_that_are_not_finite_are_an_error_on_every_route() {
    let poisoned = |tensor: &str, value: f32| {
        Tiny::new("llama_wide").with(|tiny| tiny.tensors.get_mut(tensor).unwrap().1[5] = value)
    };
    for (tiny, cache) in [
        (poisoned("model.layers.0.post_attention_layernorm.weight", 3e38), "--kv i16"),
        (poisoned("model.layers.0.post_attention_layernorm.weight", 3e38), "--kv q8"),
        (poisoned("model.layers.1.input_layernorm.weight", 1e9), "--kv f16"),
    ] {
        for options in ["", "--quant q4_k_m", "--quant q8_0 --target scalar"] {
            run(&tiny).words(cache).words(options).fails(&["not finite"]);
        }
    }
    run(&poisoned("model.layers.0.mlp.up_proj.weight", f32::NAN)).fails(&["not finite"]);
    run(&poisoned("lm_head.weight", f32::INFINITY)).words("--quant q8_0").fails(&["lm_head.weight"]);
}

#[test]
fn bad_tokens_are_errors_with_the_numbers_and_leave_the_output_alone() {
    let tiny = Tiny::new("llama_odd");
    let (folder, logits) = (tiny.folder.path(), || kerncast("logits").arg(tiny.path()));
    fs::write(folder.join("logits.npy"), "kept").unwrap();
    logits().with_tokens("[]", folder).fails(&["tokens.json", "0 tokens"]);
    logits().with_tokens("[1, 315]", folder).fails(&["token 315 at position 1", "vocabulary of 315"]);
    logits().with_tokens("[1, -1]", folder).fails(&["tokens.json", "-1"]);
    logits().with_tokens("1 2", folder).fails(&["tokens.json", "JSON array"]);
    logits().words("--context 2").with_tokens("[1, 2, 3]", folder).fails(&["3 tokens", "context of 2"]);
    logits().words("--context 1201").with_tokens("[1]", folder).fails(&["1201", "1200"]);
    assert_eq!(fs::read(folder.join("logits.npy")).unwrap(), b"kept");
    kerncast("run -p").arg("").arg(tiny.path()).fails(&["empty"]);
    kerncast("run --raw -p").arg("7".repeat(1300)).arg(tiny.path()).fails(&["1300 tokens", "1200"]);
    assert!(kerncast("run --raw -p 1234 --context 6").arg(tiny.path()).both().1.contains("context is full at 6"));
}

#[test]
fn convert_never_writes_over_its_input() {
    let tiny = Tiny::new("llama_linear");
    let gguf = tiny.gguf("f16");
    let before = fs::read(&gguf).unwrap();
    kerncast("convert --quant q4_0").arg(&gguf).arg("-o").arg(&gguf).fails(&["is an input"]);
    assert_eq!(fs::read(&gguf).unwrap(), before);
}

#[test]
fn a_missing_compiler_or_cpu_feature_is_named() {
    let tiny = Tiny::new("llama_odd");
    run(&tiny).env("CC", "no-such-compiler").fails(&["Install gcc or clang", "no-such-compiler"]);
    let (target, feature) =
        Target::ALL.into_iter().find_map(|target| Some((target, missing_feature(target)?))).unwrap();
    run(&tiny).arg("--target").arg(target.name()).fails(&["lacks", feature]);
}

#[test]
fn names_and_paths_stay_text() {
    const NASTY: &str = "a\" */ $(x) `y` '??/\n#error z\\";
    let (plain, tokens) = (Tiny::new("llama_odd"), [5, 6, 7]);
    let tiny = Tiny::new("llama_odd").with(|tiny| {
        let norm = tiny.tensors.remove("model.norm.weight").unwrap();
        tiny.tensors.insert(format!("model.{NASTY}.weight"), norm);
        tiny.config[NASTY] = json!(NASTY);
        tiny.config["kerncast_ignore"] = json!([NASTY]);
    });
    let folder = tiny.folder.path().join(NASTY.replace('/', ""));
    fs::rename(tiny.path(), &folder).unwrap();
    let renamed = format!("dict(common_tensors(cfg), output_norm = held({NASTY:?}, [cfg.hidden], once = True))");
    let circuit =
        fs::read_to_string(repository().join("circuits/llama.star")).unwrap().replace("common_tensors(cfg)", &renamed);
    let circuit = circuit.replace("\"common_tensors\",", "\"common_tensors\", \"held\",");
    fs::write(
        folder.join("mine.star"),
        circuit.replace("    q, k, v =", &format!("    section({NASTY:?})\n    q, k, v =")),
    )
    .unwrap();
    let odd = kerncast("logits --target scalar --circuit")
        .arg(folder.join("mine.star"))
        .arg(&folder)
        .env("KERNCAST_CACHE", folder.join("cache"));
    assert!(same_bits(&odd.logits(&tokens), &kerncast("logits").arg(plain.path()).logits(&tokens)));
}
