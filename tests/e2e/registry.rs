//! Every map in `kernels/` is tested here, from its own evidence and with no test of its own.

use std::fs;

use kerncast_conformance::{Bench, References};
use kerncast_engine::Sources;
use kerncast_registry::Target;
use serde_json::{Value, json};

use crate::{
    support::{CC, CLANG, NEON_CC, NEON_RUNNER, kerncast, repository, runnable_targets, shared_cache},
    user_kernels::Kernels,
};

fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn every_provider_has_all_four_kinds_of_evidence_in_each_of_its_phases() {
    let targets: String = runnable_targets().iter().map(|target| format!(" --target {target}")).collect();
    let listed = kerncast("registry list --json").json();
    let checked = kerncast(&format!("registry check --json{targets}")).json();
    let (listed, checked) = (items(&listed["providers"]), items(&checked["providers"]));
    assert!(listed.len() >= 100 && listed.len() == checked.len());
    for (map, result) in listed.iter().zip(checked) {
        if [json!(["amx"]), json!(["i8mm"])].contains(&map["targets"]) {
            assert_eq!((&result["not_run"], &result["passed"]), (&map["targets"], &json!([])));
            continue;
        }
        assert_eq!((&map["id"], &map["lifecycle"]), (&result["id"], &json!("production")));
        assert_eq!(items(&result["passed"]).len(), runnable_targets().len(), "{result}");
        for (verdict, phase) in
            items(&result["passed"]).iter().flat_map(|verdict| std::iter::repeat(verdict).zip(items(&map["phases"])))
        {
            let trial = items(&verdict["trials"])
                .iter()
                .find(|trial| trial["phase"] == *phase)
                .expect("a trial for each phase");
            let oracle = trial["end_to_end"].as_str().unwrap();
            assert!(verdict["leaf_steps"].as_u64() > Some(0) && trial["stitched_steps"].as_u64() > Some(0), "{result}");
            assert!(oracle.starts_with("transformers") || oracle.starts_with("llama.cpp"), "{result}");
            // No built-in circuit leaves these two unfused.
            let hidden = map["id"] == "silu.f32";
            assert!(trial["public_route"] == "selected" || hidden || map["id"] == "mul.f32", "{result}");
        }
    }
}

#[test]
#[ignore = "needs clang, aarch64-linux-gnu-gcc and qemu-aarch64"]
fn providers_match_their_contracts_with_clang_and_on_emulated_neon() {
    let with_clang = runnable_targets().into_iter().map(|target| (target, CLANG, ""));
    let builds = with_clang.chain([(Target::Neon, NEON_CC, NEON_RUNNER)]);
    let benches =
        Vec::from_iter(builds.map(|(target, cc, runner)| Bench::new(shared_cache(), target, cc, runner).unwrap()));
    let sources = Sources::load(&[]).unwrap();
    for provider in sources.registry.providers().iter().filter(|provider| provider.serves(Target::Scalar)) {
        let references = References::default();
        for bench in &benches {
            assert!(bench.check_provider(&sources, provider, &references).unwrap() > 0);
        }
    }
}

/// Where the CPU lacks AVX-VNNI, this is all that covers the target.
#[test]
#[cfg(target_arch = "x86_64")]
fn the_avx_vnni_target_builds() {
    use kerncast_engine::{Builder, Compilation, Options, Toolchain};
    let options = Options { target: Target::AvxVnni, quant: Some("q4_k_m".into()), ..Options::default() };
    let Compilation { sources, lowered, program, .. } =
        &Compilation::new(&crate::tiny::Tiny::new("qwen3").path(), &options).unwrap();
    let toolchain = &Toolchain::new(CC, options.target).unwrap();
    let library =
        Builder { cache: &shared_cache(), toolchain, sources, progress: &|_, _| {} }.library(lowered, program);
    assert!(library.unwrap().is_file());
}

#[test]
fn the_published_schemas_are_current() {
    for (kind, name) in [("kernels", "kernels"), ("map", "kernel-map"), ("interface", "kernel-interface")] {
        let published = fs::read_to_string(repository().join(format!("docs/schemas/{name}.schema.json"))).unwrap();
        assert_eq!(kerncast("registry schema").arg(kind).stdout(), published, "run `kerncast registry schema {kind}`");
        assert!(published.contains("\"additionalProperties\": false"));
    }
}

#[test]
fn a_users_folder_is_listed_with_the_rest_and_checked_alone() {
    let kernels = Kernels::add();
    let listing = kernels.on("registry list").stdout();
    assert!(listing.contains("add.mine ") && listing.contains("add.f32 ") && listing.contains(" q4_k "), "{listing}");
    let checked = kernels.on("registry check --json --target scalar").json();
    assert_eq!(items(&checked["providers"]).len(), 1);
    assert_eq!(checked["providers"][0]["passed"][0]["trials"][0]["public_route"], "selected");
    assert_eq!(checked["providers"][0]["not_run"], json!(["avx2", "avx_vnni", "avx512", "neon"]));
}

#[test]
fn a_users_trial_counts_as_evidence_only_if_it_holds() {
    let trial = fs::read_to_string(repository().join("kernels/trials/bf16.trial.json")).unwrap();
    let citing =
        || Kernels::add().file("own.trial.json", &trial).edit("add.toml", "prefill = [\"f32\"]", "prefill = [\"own\"]");
    assert!(citing().on("registry check --target scalar").stdout().starts_with("ok "));
    for (from, to, said) in [
        ("freq_base\": 10000.0", "freq_base\": 100.0", "end to end"),
        ("\"start\": 0, \"rows\": 11", "\"start\": 0, \"rows\": 0", "steps must cover"),
    ] {
        let kernels = citing().edit("own.trial.json", from, to);
        let (_, errors) = kernels.on("registry check --target scalar").exits(1);
        assert!(errors.contains(&kernels.place("add.toml", "prefill = [")) && errors.contains(said), "{errors}");
    }
}
