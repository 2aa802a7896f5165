//! The trials of training, at their full length. `tests/oracle/record_training_trials.py` records them.

use kerncast_conformance::{Bench, Trial};
use kerncast_engine::{
    Compilation, Sources, Toolchain, native_target,
    training::{Division, Trainable},
};
use kerncast_registry::Target;
use tempfile::TempDir;

use crate::support::{CC, NEON_CC, NEON_RUNNER, shared_cache};

const TRIALS: &[&str] = &[
    "llama",
    "nanbeige",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "gemma2",
    "gemma3",
    "gemma4",
    "gemma4_experts",
    "qwen3_5",
    "qwen3_5_moe",
    "lfm2_moe",
    "nemotron_h",
    "gpt2",
    "lora",
    "lora_quantized",
    "lora_experts",
    "lora_gemma4",
    "lora_gpt_oss",
    "lora_deepseek",
];

fn compile(name: &str, target: Target) -> (Trial, Compilation, TempDir) {
    let (sources, folder) = (Sources::load(&[]).unwrap(), tempfile::tempdir().unwrap());
    let trial = Trial::parse(&sources.registry.trials()[&format!("train_{name}")].text).unwrap();
    trial.write(&folder.path().join("model")).unwrap();
    let compilation = trial.compile(&folder.path().join("model"), target, sources).unwrap();
    (trial, compilation, folder)
}

#[test]
fn every_gradient_and_200_steps_of_adamw_follow_pytorch() {
    let (cache, toolchain) = (shared_cache(), Toolchain::new(CC, native_target()).unwrap());
    for name in TRIALS {
        let (trial, compilation, _folder) = compile(name, native_target());
        let trainable = Trainable::build(&compilation, &cache, &toolchain, |own| own.weights(&cache)).unwrap();
        let lesson = trial.training.unwrap();
        assert_eq!(lesson.losses.len(), 200);
        // Late in qwen3_5's steps, the order of two passes alone moves a loss by as much as the tolerance.
        for (steps, groups) in [(200, 1), (20, Division::USUAL_GROUPS)] {
            let errors = lesson.follow(&mut trainable.trainer(2).unwrap(), trial.vocabulary, steps, groups);
            let [gradient, loss] = errors.unwrap_or_else(|error| panic!("{name} in {groups} groups: {error:#}"));
            println!("{name}, {steps} steps: gradients within {gradient:.1e}, losses within {loss:.1e}");
        }
    }
}

#[test]
#[ignore = "needs aarch64-linux-gnu-gcc and qemu-aarch64"]
fn a_step_of_training_has_the_interpreters_bits_on_emulated_neon() {
    let bench = Bench::new(shared_cache(), Target::Neon, NEON_CC, NEON_RUNNER).unwrap();
    for name in ["llama", "qwen3_5", "lora_quantized", "lora_experts"] {
        let (trial, compilation, _folder) = compile(name, Target::Neon);
        let recording = trial.training.unwrap().record(&compilation, trial.vocabulary).unwrap();
        let (Compilation { sources, lowered, program, .. }, weights) =
            (&compilation, compilation.weights(&bench.cache));
        bench.replay(&recording, sources, (lowered, program), &weights.unwrap().file).unwrap();
    }
}
