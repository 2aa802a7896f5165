//! One model on several ranks under mpirun gives what one process does, in every bit.

use std::{fs, path::Path, process::Command, thread};

use kerncast_registry::Target;
use serde_json::{Value, json};

use crate::{
    encoded::Encoded,
    images::with_pictures,
    mpi::{Job, mpirun, signal},
    serving::{COMPLETE, Server, cached_tokens, completion},
    speculation::{assistant, with_mtp_head},
    split::widened,
    support::{Run, kerncast, repository, runnable_targets},
    tiny::{self, Tiny},
};

const SPLITS: [&str; 2] = ["tensor", "layers"];

/// Each rank has another target and number of threads.
fn on_ranks(ranks: usize, split: &str, run: impl Fn() -> Run) -> Run {
    let targets: Vec<Target> = runnable_targets().into_iter().rev().collect();
    mpirun((0..ranks).map(|rank| {
        run().words(&format!("--split {split} --target {} --threads {}", targets[rank % targets.len()], 1 + rank % 2))
    }))
}

/// Gives the file that a `logits` command writes into the folder.
fn written(run: Run, folder: &Path) -> Vec<u8> {
    run.stdout();
    let logits = fs::read(folder.join("logits.npy")).unwrap();
    fs::remove_file(folder.join("logits.npy")).unwrap();
    logits
}

#[test]
#[ignore = "needs MPI"]
fn logits_have_the_same_bytes_on_one_to_four_ranks() {
    let tokens = format!("{:?}", tiny::tokens(150));
    for (name, quant) in [("qwen2", "q8_0"), ("qwen3_moe", "q4_k_m"), ("qwen3_5", "bf16")] {
        let tiny = widened(name);
        let folder = tiny.folder.path();
        let command = format!("logits --quant {quant} --prefill 140 --batch 3");
        let logits = || kerncast(&command).arg(tiny.path()).with_tokens(&tokens, folder);
        let expected = written(logits(), folder);
        assert!(expected.len() > 150 * 320 * 4);
        assert!(written(on_ranks(1, "layers", logits), folder) == expected);
        for (ranks, split) in (2..=4).flat_map(|ranks| SPLITS.map(|split| (ranks, split))) {
            assert!(written(on_ranks(ranks, split, logits), folder) == expected, "{name} on {ranks} ranks by {split}");
        }
    }
}

#[test]
#[ignore = "needs MPICH, iproute2, Python and user namespaces"]
fn it_runs_between_network_namespaces() {
    let tiny = widened("qwen2");
    let folder = tiny.folder.path();
    let tokens = format!("{:?}", tiny::tokens(150));
    let logits =
        || kerncast("logits --quant q8_0 --prefill 140 --batch 3").arg(tiny.path()).with_tokens(&tokens, folder);
    let expected = written(logits(), folder);
    for split in SPLITS {
        let Run(rank) = logits().words(&format!("--split {split}"));
        let mut job = Command::new("python3");
        job.arg(repository().join("tests/network/two_hosts.py")).arg(rank.get_program()).args(rank.get_args());
        job.envs(rank.get_envs().map(|(name, value)| (name, value.unwrap()))).env("MPIEXEC_TIMEOUT", "300");
        assert!(written(Run(job), folder) == expected, "{split}");
    }
}

#[test]
#[ignore = "needs MPI"]
fn images_reach_the_other_ranks() {
    for name in ["qwen3_vl", "gemma4_vision"] {
        let tiny = Encoded::new(name);
        let mut tokens = tiny::tokens(80);
        tokens[3] = tiny.placeholder;
        tokens[40] = tiny.placeholder;
        let folder = tiny.folder.path();
        let logits = || with_pictures(&tiny, "logits").with_tokens(&format!("{tokens:?}"), folder);
        let expected = written(logits(), folder);
        for split in SPLITS {
            let uneven = || logits().words("--shares 1,2");
            assert!(written(on_ranks(2, split, uneven), folder) == expected, "{name} by {split}");
        }
    }
}

#[test]
#[ignore = "needs MPI"]
fn drafts_change_no_answer() {
    let (qwen, gemma, assistant) = (with_mtp_head(), Tiny::new("gemma4"), assistant());
    let assisted = format!("--draft {}", assistant.path().display());
    for (tiny, drafts) in [(&qwen, ""), (&gemma, &*assisted)] {
        let run = || kerncast("run --raw -p hello -n 60 --seed 1 --temp 30").arg(tiny.path());
        let expected = run().arg("--no-lookup").stdout();
        for split in SPLITS {
            let answer = on_ranks(2, split, || run().words(drafts).words("--draft-tokens 7")).stdout();
            assert_eq!(answer, expected, "{split}");
        }
    }
}

/// Several at once, some of which fork or score their prompts; then one that continues a cached prefix.
fn answers(server: &Server<()>) -> Vec<Value> {
    let prompt = tiny::tokens(420);
    let requests = (0..6).map(|index| {
        let mut request = completion(&prompt[index..60 * (index + 1)], 12 + index);
        request["n"] = json!(1 + index % 3 / 2);
        request["echo"] = json!(index == 3);
        request
    });
    let mut answers: Vec<Value> = thread::scope(|scope| {
        let threads = Vec::from_iter(requests.map(|request| scope.spawn(move || server.post(COMPLETE, &request))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    answers.push(server.post(COMPLETE, &completion(&prompt[5..], 5)));
    assert!(cached_tokens(&answers[6]) >= 128);
    answers.into_iter().map(|mut answer| answer["choices"].take()).collect()
}

#[test]
#[ignore = "needs MPI"]
fn a_server_answers_many_requests_alike() {
    for name in ["qwen3_5", "mistral"] {
        let tiny = Tiny::new(name);
        let serve = || kerncast("serve --port 0").arg(tiny.path());
        let expected = answers(&Server::started_by(serve(), ()));
        for (ranks, split) in [(2, "tensor"), (3, "layers")] {
            let mut server = Server::started_by(on_ranks(ranks, split, serve), ());
            assert_eq!(answers(&server), expected, "{name} by {split}");
            signal(server.process.id(), "TERM");
            assert!(server.process.wait().unwrap().success());
        }
    }
}

#[test]
#[ignore = "needs MPI"]
fn ranks_that_differ_refuse_to_start() {
    let tiny = Tiny::new("llama_odd");
    let other = Tiny::new("llama_odd").with(|tiny| tiny.tensors.get_mut("model.norm.weight").unwrap().1[3] += 1.0);
    let run = |tiny: &Tiny, options: &str| kerncast("run --raw -p hello -n 1").arg(tiny.path()).words(options);
    for (stray, cause) in [
        (run(&other, ""), "differ in their weights"),
        (run(&tiny, "--kv f16"), "options such as --quant, --kv"),
        (run(&tiny, "--split layers"), "rank 0 has tensor, and rank 1 has layers"),
    ] {
        mpirun([run(&tiny, ""), stray]).fails(&[cause]);
    }
    run(&tiny, "--shares 1,2").fails(&["one for each rank: 1"]);
    let whisper = Encoded::new("whisper");
    mpirun([0, 1].map(|_| kerncast("serve --port 0").arg(whisper.path()))).fails(&["without mpirun"]);
}

#[test]
#[ignore = "needs MPI"]
fn a_killed_rank_ends_the_job_with_a_message() {
    let tiny = Tiny::new("llama_odd").with(|tiny| tiny.config["max_position_embeddings"] = json!(1_000_000));
    fs::write(tiny.folder.path().join("tokens.json"), format!("{:?}", tiny::tokens(900_000))).unwrap();
    for split in SPLITS {
        let output = tiny.folder.path().join(split);
        fs::create_dir(&output).unwrap();
        let logits = || {
            let run = kerncast("logits --batch 1 --tokens").arg(tiny.folder.path().join("tokens.json"));
            run.arg("-o").arg(output.join("logits.npy")).arg(tiny.path())
        };
        let mut job = Job::start(on_ranks(2, split, logits));
        job.wait_until(|| fs::read_dir(&output).unwrap().next().is_some());
        signal(job.process_of(1), "KILL");
        let (status, said) = job.end();
        assert!(!status.success() && said.contains("signal 9"), "{said}");
        assert!(!output.join("logits.npy").exists());
    }
}
