//! `train` under `mpirun`, and the groups of passes that keep its bits from depending on the ranks.

use std::{fs, path::Path};

use kerncast_checkpoint::Checkpoint;
use kerncast_engine::{
    Options, Sources, Toolchain,
    training::{Batch, Division, Machine, Native, Trainable, Trainee, Trainer},
};
use kerncast_ir::Role;
use serde_json::{Value, json};

use crate::{
    mpi::{Job, mpirun, signal},
    support::{CC, Run, repository, runnable_targets, same_bits, shared_cache},
    tiny::{self, Tiny},
    training::Lab,
};

/// Every rank but the first names a folder that is not there, as on another machine.
const ELSEWHERE: &str = "elsewhere";

fn ranks_from(lab: &Lab, model: &Path, count: usize, run: &str, options: &str) -> Vec<Run> {
    (0..count).map(|rank| lab.train_from(model, if rank == 0 { run } else { ELSEWHERE }, options)).collect()
}

/// Ranks of one thread.
fn job(lab: &Lab, count: usize, run: &str, options: &str) -> Run {
    mpirun(ranks_from(lab, &lab.0.path(), count, run, &format!("{options} --threads 1")))
}

#[track_caller]
fn assert_same_result(lab: &Lab, run: &str, expected: &str) {
    let files = fs::read_dir(lab.path(expected)).unwrap().map(|entry| entry.unwrap().file_name());
    for file in files.map(|name| name.into_string().unwrap()).filter(|name| name != "metrics.jsonl") {
        let file = if file == "checkpoint" { "checkpoint/state.safetensors" } else { &file };
        assert!(lab.read(&format!("{run}/{file}")) == lab.read(&format!("{expected}/{file}")), "{run}/{file}");
    }
    assert_eq!(lab.metrics(run), lab.metrics(expected));
    assert!(!lab.path(ELSEWHERE).exists());
}

/// Takes it out of the trainer.
fn gradient(trainer: &mut Trainer<Native>) -> Vec<f32> {
    let span = trainer.compilation.lowered.model.span_of_role(Role::Gradient);
    trainer.machine.variables()[span].iter_mut().map(std::mem::take).collect()
}

#[test]
fn a_gradient_is_that_of_each_group_added_in_order() {
    let tiny = Tiny::new("qwen2");
    let options = Options::default();
    let trainee = Trainee::new(Checkpoint::open(&tiny.path()).unwrap(), &options, None).unwrap();
    let compilation = trainee.compile(Sources::load(&[]).unwrap(), 40, None).unwrap();
    let cache = shared_cache();
    let toolchain = Toolchain::new(CC, options.target).unwrap();
    let trainable = Trainable::build(&compilation, &cache, &toolchain, |own| own.weights(&cache)).unwrap();
    let mut trainer = trainable.trainer(2).unwrap();
    trainer.start(0).unwrap();
    let mut passes = vec![Batch::default(); 8];
    for (pass, tokens) in passes.iter_mut().zip(tiny::tokens(8 * 9).chunks(9)) {
        pass.push(tokens, |_| true);
    }
    for sizes in [&[8][..], &[4, 4], &[2, 2, 2, 1, 1], &[1; 8]] {
        let mut rest = &passes[..];
        let terms = sizes.iter().map(|&size| {
            trainer.differentiate(rest.split_off(..size).unwrap()).unwrap();
            // Its share of the step's tokens is a power of two, so this is exact.
            Vec::from_iter(gradient(&mut trainer).iter().map(|each| each * size as f32 / 8.0))
        });
        let expected = terms.reduce(|sum, term| sum.iter().zip(term).map(|(sum, term)| sum + term).collect()).unwrap();
        Division::new(None, sizes.len()).differentiate(&mut trainer, &passes).unwrap();
        assert!(same_bits(&gradient(&mut trainer), &expected), "{sizes:?}");
    }
}

#[test]
fn a_stored_run_from_before_there_were_groups_goes_on_as_one_group() {
    let lab = Lab::new("qwen2");
    for run in ["stored", "one", "eight"] {
        lab.train(run, "--steps 1 --context 40 --accumulate 3 --pass-groups 1").stdout();
    }
    let mut record: Value = serde_json::from_slice(&lab.read("stored/training.json")).unwrap();
    record["choices"].as_object_mut().unwrap().remove("pass_groups").unwrap();
    fs::write(lab.path("stored/training.json"), record.to_string()).unwrap();
    for (run, options) in [("stored", ""), ("one", ""), ("eight", "--pass-groups 8")] {
        lab.train(run, "--resume --steps 2").words(options).stdout();
    }
    assert_same_result(&lab, "stored", "one");
    assert!(lab.read("eight/model.safetensors") != lab.read("one/model.safetensors"));
}

#[test]
#[ignore = "needs MPI"]
fn weights_are_the_same_on_any_ranks_targets_and_threads() {
    let targets = runnable_targets();
    // Among them are fewer passes than ranks, groups of uneven sizes, and rounds that leave ranks out.
    for (name, options) in [
        ("gemma3", "--accumulate 11"),
        ("gemma3", "--lora 3 --accumulate 1"),
        ("gemma4_experts", "--accumulate 3"),
        ("gemma4_experts", "--lora 3 --accumulate 7 --pass-groups 5"),
        ("nemotron_h", "--accumulate 4"),
        ("qwen3_5", "--lora 3 --quant q4_0 --accumulate 2"),
    ] {
        let lab = Lab::new(name);
        let options = format!("--steps 2 --context 20 --validation 0.3 --lr 1e-3 {options}");
        lab.train("alone", &options).stdout();
        for count in 2..=4 {
            let run = format!("{name} on {count}");
            let options = format!("{options} --split {}", ["tensor", "layers"][count % 2]);
            let ranks = ranks_from(&lab, &lab.0.path(), count, &run, &options).into_iter().enumerate();
            let ranks = ranks.map(|(rank, run)| {
                let target = targets[(rank + count) % targets.len()];
                run.words(&format!("--target {target} --threads {}", 1 + rank % 2))
            });
            let (_, said) = mpirun(ranks).both();
            assert_same_result(&lab, &run, "alone");
            assert!(
                ["Training ", "step 2 of 2", "Wrote "].iter().all(|line| said.matches(line).count() == 1),
                "{said}"
            );
        }
    }
}

#[test]
#[ignore = "needs MPI"]
fn a_gradient_of_many_messages_is_summed_alike() {
    let lab = Lab(Lab::new("qwen2").0.with(|tiny| tiny.config["intermediate_size"] = json!(9001)));
    let config = lab.path("model/config.json");
    let options = "--steps 2 --context 8 --accumulate 4 --threads 1";
    lab.train_from(&config, "alone", options).stdout();
    assert!(lab.read("alone/model.safetensors").len() > 3 * 4 * kerncast_compiler::Differentiation::MOST_SUMMED);
    let (_, said) = mpirun(ranks_from(&lab, &config, 3, "run", options)).both();
    assert_same_result(&lab, "run", "alone");
    assert!(said.contains("idle for 33% of a step. --accumulate 6 --pass-groups 3 would"), "{said}");
}

#[test]
#[ignore = "needs MPI"]
fn a_run_that_is_killed_or_interrupted_goes_on_with_other_ranks_to_the_same_bytes() {
    // During the warmup, the rate does not depend on the number of steps.
    const OPTIONS: &str = "--context 20 --accumulate 3 --save-every 4 --validation 0 --warmup 1000000 --lr 10";
    let lab = Lab::new("qwen2");
    let mut options = format!("{OPTIONS} --steps 1000000");
    // The signal goes to a rank, or else to the launcher.
    for (count, name, rank) in
        [(3, "KILL", Some(1)), (2, "KILL", Some(0)), (4, "INT", None), (2, "TERM", None), (2, "TERM", Some(1))]
    {
        let goal = lab.losses("broken").len() + 6;
        let mut job = Job::start(job(&lab, count, "broken", &options));
        job.wait_until(|| lab.losses("broken").len() >= goal);
        assert!(signal(rank.map_or(job.launcher.id(), |rank| job.process_of(rank)), name));
        let (status, said) = job.end();
        let saved = format!("Saved after step {}.", lab.losses("broken").len());
        let message = if name == "KILL" { "BAD TERMINATION" } else { &saved };
        // Once MPICH's launcher has passed a signal on, it may give 0 whatever the ranks' codes are.
        assert!((rank.is_none() || !status.success()) && said.contains(message), "{name} {rank:?}: {status}\n{said}");
        assert_eq!(said.contains("Resuming after step"), options == "--resume", "{said}");
        options = "--resume".into();
    }
    let ending = format!("--threads 1 --steps {}", lab.losses("broken").len() + 2);
    lab.train("broken", "--resume").words(&ending).stdout();
    lab.train("whole", OPTIONS).words(&ending).stdout();
    assert_same_result(&lab, "broken", "whole");
}

#[test]
#[ignore = "needs MPI"]
fn a_frozen_rank_is_reported() {
    let lab = Lab::new("qwen2");
    let mut job = Job::start(job(&lab, 2, "run", "--steps 1000000 --context 20 --accumulate 2"));
    job.wait_until(|| !lab.losses("run").is_empty());
    assert!(signal(job.process_of(1), "STOP"));
    let (status, said) = job.end();
    assert!(!status.success() && said.contains("rank 1 has not answered for 20 seconds"), "{said}");
}

#[test]
#[ignore = "needs MPI"]
fn ranks_that_differ_refuse_to_start() {
    const OPTIONS: &str = "--steps 1 --context 20 --threads 1";
    let lab = Lab::new("qwen2");
    let run = || lab.train("run", OPTIONS);
    let from = |model: &Path| lab.train_from(model, "run", OPTIONS);
    let weights = Tiny::new("qwen2").with(|tiny| tiny.tensors.get_mut("lm_head.weight").unwrap().1[7] += 1.0);
    let settings = Tiny::new("qwen2").with(|tiny| tiny.config["rms_norm_eps"] = json!(0.125));
    let data = Lab::new("qwen2").with_data("Other words.");
    let circuit = fs::read_to_string(repository().join("circuits/qwen2.star")).unwrap();
    fs::write(lab.path("mine.star"), circuit.replace("silu", "sigmoid")).unwrap();
    for seed in ["1", "2"] {
        lab.train(seed, OPTIONS).words("--lora 2 --seed").arg(seed).stdout();
    }
    for (ranks, what) in [
        ([run(), from(&weights.path())], "weights"),
        ([run(), from(&settings.path())], "model's settings"),
        ([from(&lab.path("1")), from(&lab.path("2"))], "adapter"),
        ([run(), run().arg("--circuit").arg(lab.path("mine.star"))], "circuit"),
        ([run(), data.train("run", OPTIONS)], "data's tokens"),
        ([run().words("--seed 4"), run().words("--seed 5")], "--seed: rank 0 has 4, and rank 1 has 5"),
        ([run(), run().words("--numerics bf16")], "--numerics: rank 0 has none"),
        ([run(), run().words("--resume")], "--resume"),
    ] {
        mpirun(ranks).fails(&[&format!("the ranks differ in their {what}")]);
    }
    assert!(!lab.path("run").exists());
}

#[test]
#[ignore = "needs MPI"]
fn a_loss_that_is_not_finite_ends_all_ranks() {
    let lab = Lab::new("qwen2");
    job(&lab, 2, "run", "--steps 9 --context 20 --accumulate 2 --lr 3e38").fails(&["not finite after step 1"]);
}
