//! The same logits on every target, compiler, thread count, batch size and cache state.

use kerncast_conformance::{Bench, record_prompt};
use kerncast_engine::{Compilation, Logits, Options};
use kerncast_registry::Target;

use crate::{
    support::{CC, CLANG, NEON_CC, NEON_RUNNER, kerncast, load, runnable_targets, same_bits, shared_cache},
    tiny::{self, Tiny},
};

/// Between them, these use every weight format.
const RECIPES: [&str; 14] = [
    "f32", "f16", "bf16", "q8_0", "q5_0", "q5_1", "q4_0", "q4_1", "iq4_nl", "iq4_xs", "q5_k_m", "q4_k_m", "q3_k_m",
    "q2_k",
];

fn options(target: Target, quant: &str) -> Options {
    Options { target, quant: Some(quant.into()), ..Options::default() }
}

fn sweep(compiler: &str) {
    // Longer than a prefill step, and across four chunk boundaries of attention.
    let tokens = tiny::tokens(530);
    for (name, quant) in [("llama_odd", "bf16"), ("llama_wide", "q4_k_m"), ("qwen3", "q8_0")] {
        let tiny = Tiny::new(name);
        let logits = |options: &str| kerncast(&format!("logits --quant {quant} {options}")).arg(tiny.path());
        let expected = logits("").logits(&tokens);
        for target in runnable_targets() {
            for (threads, batch) in [(1, 1), (2, 7), (3, 64), (1, 512), (3, 1), (2, 9), (2, 600)] {
                let options = format!("--target {target} --threads {threads} --batch {batch}");
                assert!(
                    same_bits(&logits(&options).env("CC", compiler).logits(&tokens), &expected),
                    "{name} {options}"
                );
            }
        }
    }
}

/// Between them, these use every operation, and experts with float and quantized weights.
pub const FAMILIES: [(&str, &str); 14] = [
    ("mistral", "bf16"),
    ("nanbeige", "f16"),
    ("qwen2", "q8_0"),
    ("qwen3_yarn", "q8_0"),
    ("qwen3_moe", "q4_0"),
    ("qwen3_5", "q8_0"),
    ("gemma3", "q8_0"),
    ("gemma4", "q8_0"),
    ("gemma4_experts", "bf16"),
    ("nemotron_h", "q8_0"),
    ("gpt2", "q8_0"),
    ("gemma2", "q8_0"),
    ("gpt_oss", "q8_0"),
    ("deepseek_v3", "q8_0"),
];

fn sweep_families(compiler: &str, targets: &[Target]) {
    let tokens = tiny::tokens(tiny::LENGTH);
    for (name, quant) in FAMILIES {
        let tiny = Tiny::new(name);
        let logits = |options: &str| kerncast(&format!("logits --quant {quant} {options}")).arg(tiny.path());
        let expected = logits("").logits(&tokens);
        for target in targets {
            for (threads, batch) in [(1, 1), (2, 7), (3, 64), (1, 512)] {
                let options = format!("--target {target} --threads {threads} --batch {batch}");
                let actual = logits(&options).env("CC", compiler).logits(&tokens);
                assert!(same_bits(&actual, &expected), "{name} {options}");
            }
        }
    }
}

#[test]
fn every_family_gives_the_same_bits_past_its_window_and_ring() {
    sweep_families(CC, &runnable_targets());
}

#[test]
fn targets_threads_and_batches_give_the_same_bits() {
    sweep(CC);
}

#[test]
fn other_caches_and_numerics_give_the_same_bits() {
    let (tiny, tokens) = (Tiny::new("llama_odd"), tiny::tokens(300));
    for variant in ["--kv f16", "--kv f32", "--kv q8 --numerics bf16"] {
        let logits = |options: &str| kerncast("logits").arg(tiny.path()).words(variant).words(options).logits(&tokens);
        let expected = logits("");
        for (target, batch) in runnable_targets().into_iter().zip([7, 1, 64, 9]) {
            let options = format!("--target {target} --threads 3 --batch {batch}");
            assert!(same_bits(&logits(&options), &expected), "{variant} {options}");
        }
    }
}

#[test]
#[ignore = "needs clang"]
fn clang_gives_the_same_bits() {
    sweep(CLANG);
    sweep_families(CLANG, &[kerncast_engine::native_target()]);
}

/// Replays a whole model, with poisoned memory, against the interpreter; and the interpreter against this CPU.
pub fn replay(bench: &Bench, name: &'static str, quant: &str, step_rows: &[usize]) {
    let (tiny, tokens) = (Tiny::new(name), tiny::tokens(step_rows.iter().sum()));
    let compilation = Compilation::new(&tiny.path(), &options(bench.target, quant)).unwrap();
    let (recording, logits) = record_prompt(&compilation, &(&tokens).into(), step_rows).unwrap();
    let weights = compilation.weights(&bench.cache).unwrap().file;
    bench
        .replay(&recording, &compilation.sources, (&compilation.lowered, &compilation.program), &weights)
        .unwrap_or_else(|error| panic!("{name} {quant}: {error:#}"));
    assert!(
        same_bits(&kerncast("logits --quant").arg(quant).arg(tiny.path()).logits(&tokens), &logits),
        "{name} {quant}"
    );
}

fn replay_formats(bench: &Bench) {
    for quant in RECIPES {
        replay(bench, "qwen3", quant, if quant == "q4_k_m" { &[126, 1, 6] } else { &[11, 1] });
    }
}

#[test]
#[ignore = "needs aarch64-linux-gnu-gcc and qemu-aarch64"]
fn emulated_neon_equals_this_cpu_in_every_family() {
    let bench = Bench::new(shared_cache(), Target::Neon, NEON_CC, NEON_RUNNER).unwrap();
    for (name, quant) in FAMILIES {
        let has_ring = ["gemma3", "gemma4", "gemma4_experts", "mistral"].contains(&name);
        replay(&bench, name, quant, if has_ring { &[500, 270, 1, 6] } else { &[126, 1, 6] });
    }
}

#[test]
fn compiled_models_equal_the_interpreter_in_every_format() {
    replay_formats(&Bench::new(shared_cache(), kerncast_engine::native_target(), CC, "").unwrap());
}

#[test]
#[ignore = "needs aarch64-linux-gnu-gcc and qemu-aarch64"]
fn emulated_neon_equals_this_cpu_in_every_format() {
    replay_formats(&Bench::new(shared_cache(), Target::Neon, NEON_CC, NEON_RUNNER).unwrap());
}

#[test]
fn sequences_that_share_steps_keep_their_own_bits() {
    let (tiny, tokens) = (Tiny::new("llama_odd"), tiny::tokens(400));
    let model = load(&tiny.path(), &Options::default());
    let mut session = model.session(3).unwrap();
    let texts = [&tokens[..140], &tokens[140..143], &tokens[143..400]];
    let alone = texts.map(|text| session.feed(&mut model.sequence(text.len()).unwrap(), text).unwrap().to_vec());

    let mut sequences = [1200, 129, 300].map(|capacity| model.sequence(capacity).unwrap());
    session.feed(&mut sequences[2], &tokens[..290]).unwrap();
    sequences[2].truncate(0).unwrap();
    let mut prefill: Vec<_> = sequences
        .iter_mut()
        .zip(texts)
        .map(|(sequence, text)| (sequence, &text[..text.len() - 2], Logits::None))
        .collect();
    assert!(session.step(&mut prefill).unwrap().is_empty());
    let mut decode: Vec<_> = sequences
        .iter_mut()
        .zip(texts)
        .map(|(sequence, text)| (sequence, &text[text.len() - 2..], Logits::Last))
        .collect();
    assert!(same_bits(session.step(&mut decode).unwrap(), &alone.concat()));
}

#[test]
fn many_more_threads_than_cores_finish_with_the_same_bits() {
    let (tiny, tokens) = (Tiny::new("llama_odd"), tiny::tokens(300));
    let logits = |threads: &str| kerncast("logits --batch 2 --threads").arg(threads).arg(tiny.path()).logits(&tokens);
    assert!(same_bits(&logits("48"), &logits("1")));
}
