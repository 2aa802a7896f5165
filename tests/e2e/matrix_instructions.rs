//! The providers for i8mm, under qemu, and for AMX, under its model. Neither needs the hardware.

use std::{collections::BTreeSet, sync::Arc};

use kerncast_conformance::{Audit, Bench, References};
use kerncast_engine::{Builder, Compilation, Options, Sources, Toolchain, native_target};
use kerncast_quant::Format;
use kerncast_registry::{Provider, Target, schema::Lifecycle};

use crate::{
    same_bits::replay,
    support::{CC, NEON_CC, kerncast, shared_cache},
    tiny::Tiny,
};

fn emulated_i8mm() -> Bench {
    Bench::new(shared_cache(), Target::I8mm, NEON_CC, "qemu-aarch64 -cpu max,sve=off").unwrap()
}

/// The rest of the kernel is built for this CPU's own vectors.
fn amx_with(flags: &str) -> Bench {
    let toolchain = Toolchain::new(&format!("{CC} -DKC_MODEL_AMX {flags}"), native_target().base()).unwrap();
    Bench { cache: shared_cache(), target: Target::Amx, toolchain, runner: Vec::new() }
}

fn providers_for(sources: &Sources, target: Target) -> Vec<Arc<Provider>> {
    let providers = sources.registry.providers().iter();
    providers.filter(|provider| provider.map.execution.targets == [target]).cloned().collect()
}

fn check_every_format(bench: &Bench, providers_a_format: usize) {
    let sources = Sources::load(&[]).unwrap();
    let providers = providers_for(&sources, bench.target);
    for format in Format::ALL.into_iter().filter(|format| format.scheme().is_some()) {
        assert_eq!(providers.iter().filter(|each| each.instance == Some(format)).count(), providers_a_format);
    }
    for provider in providers {
        assert!(bench.check_provider(&sources, &provider, &References::default()).unwrap() > 0);
    }
}

fn compile(tiny: &Tiny, target: Target) -> Compilation {
    Compilation::new(&tiny.path(), &Options { target, quant: Some("q4_k_m".into()), ..Options::default() }).unwrap()
}

#[test]
#[ignore = "needs aarch64-linux-gnu-gcc and qemu-aarch64"]
fn emulated_i8mm_gives_the_contracts_bits_in_every_format() {
    check_every_format(&emulated_i8mm(), 3);
}

#[test]
#[ignore = "needs aarch64-linux-gnu-gcc and qemu-aarch64"]
fn emulated_i8mm_equals_this_cpu_in_whole_models() {
    replay(&emulated_i8mm(), "qwen3", "q4_k_m", &[21, 1, 5]);
    replay(&emulated_i8mm(), "qwen3_moe", "q8_0", &[21, 1, 5]);
}

#[test]
fn i8mm_packs_each_weight_once() {
    let tiny = Tiny::new("qwen3");
    let [neon, i8mm] = [Target::Neon, Target::I8mm].map(|target| compile(&tiny, target).lowered.weights);
    assert_eq!(neon.bytes, i8mm.bytes);
    let layouts = BTreeSet::from_iter(i8mm.items.iter().map(|item| item.layout.to_string()));
    assert!(layouts.contains("quantized_pairs.v1") && !layouts.contains("quantized_panels.v1"), "{layouts:?}");
}

#[test]
fn modelled_amx_gives_the_contracts_bits_in_every_format() {
    check_every_format(&amx_with(""), 2);
}

#[test]
fn modelled_amx_equals_this_cpu_in_whole_models() {
    replay(&amx_with(""), "qwen3", "q4_k_m", &[53, 1]);
    replay(&amx_with(""), "qwen3_moe", "q8_0", &[126, 1]);
}

#[test]
fn modelled_amx_passes_a_trial() {
    let (sources, bench) = (Sources::load(&[]).unwrap(), amx_with(""));
    let provider = sources.registry.provider("linear.q4_k.gemm.amx").unwrap();
    let verdict = Audit::new(&bench, &sources).unwrap().check(provider, &References::default()).unwrap();
    assert_eq!(verdict.trials[0].public_route, kerncast_conformance::Route::Selected);
}

#[test]
fn amx_is_used_only_on_request_and_after_its_leaf_cases() {
    let tiny = Tiny::new("qwen3");
    let candidates = |compilation: &Compilation| {
        let providers = compilation.program.providers.iter();
        providers.filter(|provider| provider.map.selection.lifecycle == Lifecycle::Candidate).count()
    };
    assert_ne!(native_target(), Target::Amx);
    assert_eq!(candidates(&compile(&tiny, Target::Avx512)), 0);
    let compilation = compile(&tiny, Target::Amx);
    assert!(candidates(&compilation) > 0);
    amx_with("").vet(&compilation).unwrap();

    // As on a system that grants no tiles, where each instruction faults.
    let error = amx_with("-DKC_MODEL_AMX_IS_DENIED").vet(&compilation).unwrap_err();
    assert!(format!("{error:#}").contains(".gemm.amx"), "{error:#}");

    let project = tempfile::tempdir().unwrap();
    let (_, errors) = kerncast("compile --target amx -o").arg(project.path()).arg(tiny.path()).exits(1);
    assert!(errors.contains("cannot be exported"), "{errors}");
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs clang"]
fn the_real_amx_instructions_assemble() {
    let Compilation { sources, lowered, program, .. } = &compile(&Tiny::new("qwen3"), Target::Amx);
    for compiler in [CC, crate::support::CLANG] {
        let toolchain = &Toolchain::new(compiler, Target::Amx).unwrap();
        let builder = Builder { cache: &shared_cache(), toolchain, sources, progress: &|_, _| {} };
        let code = std::fs::read(&*builder.library(lowered, program).unwrap()).unwrap();
        let tile_release = [0xc4, 0xe2, 0x78, 0x49, 0xc0];
        assert!(code.windows(5).any(|bytes| bytes == tile_release));
    }
}
