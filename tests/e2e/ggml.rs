//! The `ggml` profile against logits recorded from llama.cpp, with no tolerance.

use std::{collections::BTreeSet, fs, path::Path};

use kerncast_conformance::Trial;
use kerncast_engine::{Options, native_target};
use kerncast_registry::Target;
use serde_json::Value;

use crate::{
    support::{data, kerncast, load, repository, same_bits},
    tiny::{self, Tiny},
    user_kernels::Kernels,
};

fn written(file: &Path, folder: &Path) -> Trial {
    let trial = Trial::parse(&fs::read_to_string(file).unwrap()).unwrap();
    trial.write(&folder.join("tiny.gguf")).unwrap();
    trial
}

#[test]
fn every_query_and_cache_length_gives_the_bits_of_llama_cpp() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["llama_q8_0", "llama_q4_k_m", "qwen3_q8_0", "qwen3_q4_k_m"] {
        let file = data(&format!("ggml/{name}.trial.json"));
        let steps: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        for (rows, length) in [1, 63, 64, 65].into_iter().flat_map(|rows| [511, 512, 1058].map(|length| (rows, length)))
        {
            let recorded = |start| {
                steps["steps"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|step| step["start"] == start && step["rows"] == rows && step["blake3"].is_string())
            };
            assert!(recorded(length) && recorded(length - rows) && steps["tolerance"] == 0);
        }
        let trial = written(&file, folder.path());
        let run = |numerics: &str, target: Target, threads: usize| {
            let options = Options { numerics: numerics.into(), target, ..Options::default() };
            trial.run(&load(&folder.path().join("tiny.gguf"), &options), threads)
        };
        run("ggml", native_target(), 1).expect(name);
        run("ggml", native_target(), 3).expect(name);
        assert!(run("portable", native_target(), 2).is_err(), "the comparison must tell the profiles apart");
    }
}

#[test]
fn xray_agrees_with_a_dump_of_llama_cpp_and_finds_where_portable_departs() {
    let folder = tempfile::tempdir().unwrap();
    written(&repository().join("kernels/trials/ggml_q8_0.trial.json"), folder.path());
    let xray = |numerics: &str| {
        kerncast("xray --json --numerics")
            .arg(numerics)
            .arg(folder.path().join("tiny.gguf"))
            .arg("--against")
            .arg(data("ggml/ggml_q8_0.dump.safetensors"))
    };
    let same = xray("ggml").json();
    assert!(
        same["checkpoints"].as_array().unwrap().len() >= 16 && same["not_compared"] == serde_json::json!([]),
        "{same}"
    );
    let other: Value = serde_json::from_str(&xray("portable").exits(1).0).unwrap();
    assert_eq!(other["first_difference"]["checkpoint"], "layer.0.attn_q");
}

#[test]
fn the_two_arithmetics_are_never_mixed() {
    let (tiny, listed) = (Tiny::new("qwen3"), kerncast("registry list --json").json());
    let used = |numerics: &str| -> BTreeSet<String> {
        let explanation = kerncast("explain --json --quant q4_k_m --numerics").arg(numerics).arg(tiny.path()).json();
        let calls = explanation["plans"].as_array().unwrap().iter().flat_map(|plan| plan["calls"].as_array().unwrap());
        calls.map(|call| call["provider"].as_str().unwrap().into()).collect()
    };
    let own = listed["providers"].as_array().unwrap().iter().filter(|map| map["group"] == "ggml");
    let own: BTreeSet<String> = own.map(|map| map["id"].as_str().unwrap().into()).collect();
    assert!(used("portable").is_disjoint(&own));
    let exact = ["add.f32", "embedding.quantized", "kv_append.f16", "mul.f32", "select_rows.f32"];
    assert!(used("ggml").difference(&own).eq(exact), "only what rounds once or never is shared");

    kerncast("explain --numerics ggml --quant q5_k_m").arg(tiny.path()).fails(&[
        "no provider",
        "linear.ggml_256.v1",
        "q5_k",
    ]);
    kerncast("explain --numerics ggml").arg(tiny.path()).fails(&["no contract for bf16"]);
}

#[test]
fn a_circuit_can_select_each_reduction() {
    let (tiny, tokens) = (Tiny::new("llama_wide"), tiny::tokens(300));
    let logits = |reduction: &str, options: &str| {
        let requires = format!("cfg.scale, requires = needs(\"attention.ggml_{reduction}.v1\", \"segmented_append\")");
        let kernels = Kernels::add().circuit("None").edit("mine.star", "cfg.scale", &requires);
        kerncast("logits --circuit").arg(kernels.path("mine.star")).arg(tiny.path()).words(options).logits(&tokens)
    };
    let [online, tiled, split] = ["online", "tiled", "split_kv"].map(|reduction| logits(reduction, ""));
    assert!(!same_bits(&online, &tiled) && !same_bits(&online, &split) && !same_bits(&tiled, &split));
    assert!(same_bits(&logits("routed", "--batch 63"), &online) && same_bits(&logits("routed", "--batch 100"), &tiled));
    assert!(same_bits(&logits("split_kv", "--batch 1"), &split));
}

#[test]
fn nothing_is_drafted_where_bits_depend_on_the_step() {
    let tiny = Tiny::new("llama_wide");
    let run = || kerncast("run --numerics ggml --quant q8_0 --raw -n 200 --stats -p 121212121212").arg(tiny.path());
    assert!(run().both().1.contains("0 of 0 draft tokens"));
    run().arg("--draft").arg(tiny.path()).fails(&["would change the answer"]);
}
