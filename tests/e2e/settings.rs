//! Each setting is read, known to have no effect, or refused by name; and files as their publishers write them run.

use std::{fs, path::PathBuf};

use kerncast_checkpoint::{
    Checkpoint,
    gguf::{self, Metadata, Value as Gguf},
};
use serde_json::{Value, json};

use crate::{
    encoded::Encoded,
    oracle::TOLERANCE,
    serving::Server,
    support::{Run, kerncast, repository, same_bits},
    tiny::{self, Tiny},
};

fn explain(path: PathBuf) -> Run {
    kerncast("explain").arg(path)
}

fn logits(path: PathBuf) -> Vec<f32> {
    kerncast("logits").arg(path).logits(&tiny::tokens(40))
}

fn write(tiny: &Tiny, file: &str, content: Value) {
    fs::write(tiny.path().join(file), content.to_string()).unwrap();
}

/// The checkpoint as a GGUF file, with other metadata.
pub fn gguf_with(tiny: &Tiny, change: impl FnOnce(&mut Metadata)) -> PathBuf {
    let source = tiny.gguf("f16");
    let checkpoint = Checkpoint::open(&source).unwrap();
    let tensors = checkpoint.tensors.iter().map(|(name, tensor)| gguf::TensorInfo {
        name: name.clone(),
        format: tensor.format.unwrap(),
        shape: tensor.shape.clone(),
    });
    let tensors: Vec<_> = tensors.collect();
    let copy = |at: usize, out: &mut dyn std::io::Write| {
        let name = &tensors[at].name;
        Ok(out.write_all(&checkpoint.read(name, 0..checkpoint.tensors[name].bytes as usize)?)?)
    };
    let mut metadata = gguf::read_metadata(&source).unwrap();
    change(&mut metadata);
    let changed = tiny.folder.path().join("changed.gguf");
    gguf::write(fs::File::create(&changed).unwrap(), &metadata, &tensors, copy).unwrap();
    changed
}

#[test]
fn every_family_refuses_an_unknown_setting_until_it_is_vouched_for() {
    for name in tiny::NAMES {
        let tiny = Tiny::new(name).with(|tiny| tiny.config["scale_depth"] = json!(1.4));
        explain(tiny.path()).fails(&["config.json", "scale_depth = 1.4", "KERNCAST_IGNORE=scale_depth"]);
    }
    let tiny = Tiny::new("qwen2").with(|tiny| tiny.config["use_rope"] = json!(false));
    explain(tiny.path()).fails(&["use_rope = false"]);
    explain(tiny.path()).env("KERNCAST_IGNORE", "other,use_rope").stdout();
    let tiny = tiny.with(|tiny| tiny.config["kerncast_ignore"] = json!(["use_rope"]));
    assert!(tiny.relative_error(&tiny.path(), "") < TOLERANCE);
}

#[test]
fn versions_dropout_and_the_stamps_of_tools_pass() {
    let harmless = json!({
        "transformers_version": "5.1.0", "unsloth_fixed": true, "unsloth_version": "2026.1", "_name_or_path": "x",
        "attention_dropout": 0.1, "use_cache": false, "dtype": "bfloat16", "num_beams": 1, "unheard_of": null,
        "architectures": ["LlamaForCausalLM"], "layer_types": ["full_attention", "full_attention"],
    });
    let tiny = Tiny::new("llama_odd")
        .with(|tiny| tiny.config.as_object_mut().unwrap().extend(harmless.as_object().unwrap().clone()));
    assert!(tiny.relative_error(&tiny.path(), "") < TOLERANCE);
}

#[test]
fn nested_settings_and_those_of_the_other_files_are_checked_too() {
    for (name, file, place, key) in [
        ("qwen3_vl", "config.json", "/text_config", "attention_multiplier"),
        ("qwen3_vl", "config.json", "/text_config/rope_scaling", "llama_4_scaling_beta"),
        ("qwen3_vl", "config.json", "/vision_config", "window_size"),
        ("qwen3_vl", "preprocessor_config.json", "", "do_center_crop"),
        ("gemma4_vision", "processor_config.json", "/image_processor", "do_pan_and_scan"),
        ("gemma4_vision", "processor_config.json", "", "num_crops"),
        ("idefics3", "config.json", "", "use_resampler"),
        ("whisper", "preprocessor_config.json", "", "padding_value"),
        ("whisper", "generation_config.json", "", "num_beams"),
        ("whisper", "config.json", "", "logits_scaling"),
    ] {
        let tiny = Encoded::new(name).with(file, |settings| settings.pointer_mut(place).unwrap()[key] = json!(4));
        explain(tiny.path()).fails(&[&format!("{key} = 4 is not implemented")]);
        explain(tiny.path()).env("KERNCAST_IGNORE", key).stdout();
    }
    let tiny = Tiny::new("qwen2");
    write(&tiny, "generation_config.json", json!({"no_repeat_ngram_size": 3, "num_beams": 1}));
    explain(tiny.path()).fails(&["generation_config.json: the setting no_repeat_ngram_size = 3 is not"]);

    // config.json says how to generate only if there is no other file.
    let tiny = Tiny::new("qwen2").with(|tiny| tiny.config["num_beams"] = json!(4));
    explain(tiny.path()).fails(&["num_beams = 4"]);
    write(&tiny, "generation_config.json", json!({"num_beams": 1}));
    explain(tiny.path()).stdout();
}

#[test]
fn a_users_circuit_may_read_a_setting_straight_from_the_checkpoint() {
    let tiny = Tiny::new("qwen2").with(|tiny| tiny.config["loops"] = json!(1));
    let source = fs::read_to_string(repository().join("circuits/qwen2.star")).unwrap();
    let circuit = tiny.folder.path().join("own.star");
    fs::write(&circuit, &source).unwrap();
    explain(tiny.path()).arg("--circuit").arg(&circuit).fails(&["loops = 1"]);
    fs::write(&circuit, source.replace("cfg), layer)", "cfg), layer, 2 * checkpoint.settings['loops'])")).unwrap();
    assert!(tiny.relative_error(&tiny.path(), &format!("--circuit {}", circuit.display())) < TOLERANCE);
}

#[test]
fn a_users_circuit_inherits_the_harmless_settings_of_its_architecture() {
    let tiny = Tiny::new("gpt2").with(|tiny| tiny.config["summary_type"] = json!("cls_index"));
    let source = fs::read_to_string(repository().join("circuits/gpt2.star")).unwrap();
    let circuit = tiny.folder.path().join("own.star");
    let without_list: Vec<&str> = source.lines().filter(|line| !line.starts_with("NO_EFFECT")).collect();
    fs::write(&circuit, without_list.join("\n")).unwrap();
    explain(tiny.path()).arg("--circuit").arg(&circuit).stdout();

    let tiny = tiny.with(|tiny| tiny.config["model_type"] = json!("another"));
    explain(tiny.path()).arg("--circuit").arg(&circuit).fails(&["summary_type"]);
    fs::write(&circuit, source).unwrap();
    explain(tiny.path()).arg("--circuit").arg(&circuit).stdout();
}

#[test]
fn convert_writes_gguf_only_once_the_circuit_states_its_layout() {
    let tiny = Tiny::new("qwen2");
    let source = fs::read_to_string(repository().join("circuits/qwen2.star")).unwrap();
    let (circuit, output) = (tiny.folder.path().join("own.star"), tiny.folder.path().join("own.gguf"));
    let option = format!("--circuit {}", circuit.display());
    let convert = || kerncast("convert").arg(tiny.path()).words(&option).arg("-o").arg(&output);

    fs::write(&circuit, source.replace(", gguf_qk=\"unchanged\"", "")).unwrap();
    assert!(tiny.relative_error(&tiny.path(), &option) < TOLERANCE);
    convert().fails(&["does not state its GGUF layout", "gguf_qk"]);
    assert!(!output.exists());

    // The biases of Q and K move with their rows.
    let permuted = source.replace("\"unchanged\"", "\"permuted\"").replace("adjacent=False", "adjacent=cfg.permuted");
    fs::write(&circuit, permuted).unwrap();
    convert().stdout();
    assert!(tiny.relative_error(&output, &option) < TOLERANCE);
    assert!(tiny.relative_error(&output, "") > 3.0 * TOLERANCE);
}

#[test]
fn a_checkpoint_from_mlx_has_the_one_added_to_its_norms_already() {
    // Halved, so that adding 1 is exact in BF16.
    let is_norm = |name: &str| name.ends_with("norm.weight") && !name.contains("linear_attn");
    let coarse = |tiny: &mut Tiny| {
        for (_, (_, values)) in tiny.tensors.iter_mut().filter(|(name, _)| is_norm(name)) {
            values.iter_mut().for_each(|value| *value = (*value * 32.0).round() / 64.0);
        }
    };
    let original = Tiny::new("qwen3_5").with(coarse);
    let converted = Tiny::new("qwen3_5").with(coarse).with(|tiny| {
        for (name, (shape, values)) in &mut tiny.tensors {
            if is_norm(name) {
                values.iter_mut().for_each(|value| *value += 1.0);
            } else if name.ends_with("conv1d.weight") {
                shape.swap(1, 2);
            }
        }
    });
    assert!(same_bits(&logits(original.path()), &logits(converted.path())));
}

#[test]
fn keys_that_llama_cpp_ignores_in_published_files_change_nothing() {
    let yarn = Tiny::new("qwen3_yarn");
    let with_factor = gguf_with(&yarn, |metadata| {
        metadata.insert("qwen3.rope.scaling.yarn_attn_factor".into(), Gguf::F32(0.878));
    });
    assert!(yarn.relative_error(&with_factor, "") < TOLERANCE);
    let yarn = yarn.with(|tiny| tiny.config["rope_scaling"]["attn_factor"] = json!(0.878));
    assert!(yarn.relative_error(&yarn.path(), "") < TOLERANCE);

    let gemma = Tiny::new("gemma3");
    let as_google_writes = |metadata: &mut Metadata| {
        for (key, value) in [("context_length", 131072), ("mm.tokens_per_image", 256), ("vision.block_count", 27)] {
            metadata.insert(format!("gemma3.{key}"), Gguf::U32(value));
        }
    };
    assert!(gemma.relative_error(&gguf_with(&gemma, as_google_writes), "") < TOLERANCE);
    let as_ollama_writes = gguf_with(&gemma, |metadata| {
        as_google_writes(metadata);
        metadata.retain(|key, _| !key.starts_with("gemma3.rope.scaling."));
    });
    explain(as_ollama_writes).fails(&["gemma3.rope.scaling.factor is missing", "Ollama"]);
}

/// All but three tokens, which print `A`, `B` and `C`.
pub fn suppress_all_but_abc(tiny: &Tiny) {
    let kept = kerncast::Text::load(&tiny.path()).unwrap().encode("ABC").unwrap();
    let suppressed: Vec<u32> = (0..400).filter(|token| !kept.contains(token)).collect();
    write(tiny, "generation_config.json", json!({"suppress_tokens": suppressed}));
}

#[test]
fn suppressed_tokens_are_never_drawn() {
    let tiny = Tiny::new("qwen2");
    let is_abc = |answer: &str| answer.trim().len() == 30 && answer.trim().chars().all(|letter| "ABC".contains(letter));
    let run = |path: PathBuf, options: &str| kerncast("run -p Hi -n 30 --seed 1").arg(path).words(options).stdout();
    assert!(!is_abc(&run(tiny.path(), "--temp 0")));

    suppress_all_but_abc(&tiny);
    for path in [tiny.path(), tiny.gguf("f16")] {
        for options in ["--temp 0", "--temp 100 --top-k 0", "--temp 5 --top-k 50 --top-p 0.99"] {
            let answer = run(path.clone(), options);
            assert!(is_abc(&answer), "{options}: {answer}");
        }
    }
    let server = Server::new(&tiny.path(), (), "");
    let request = json!({"prompt": "Hi", "max_tokens": 30, "temperature": 2, "logit_bias": {"100": 100}});
    assert!(is_abc(server.post("/v1/completions", &request)["choices"][0]["text"].as_str().unwrap()));
}

#[test]
fn a_gguf_may_say_which_layers_have_rope() {
    let tiny = Tiny::new("smollm3");
    let stating = |pattern: [bool; 4]| {
        let pattern = Gguf::Array(pattern.map(Gguf::Bool).into());
        logits(gguf_with(&tiny, |metadata| drop(metadata.insert("smollm3.attention.rope_pattern".into(), pattern))))
    };
    let unstated = logits(tiny.gguf("f16"));
    assert!(same_bits(&stating([true, true, true, false]), &unstated));
    assert!(!same_bits(&stating([true, false, true, true]), &unstated));
}
