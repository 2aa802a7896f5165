//! SmolLM2-135M-Instruct and GPT-2, from the hub.

use std::fs;

use crate::support::{data, floats, kerncast, log_softmax, repository, runnable_targets, same_bits};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const VOCABULARY: usize = 49152;

fn prose() -> Vec<u32> {
    serde_json::from_slice(&fs::read(data("prose.tokens.json")).unwrap()).unwrap()
}

#[test]
#[ignore = "downloads a model"]
fn answers_a_question() {
    assert!(kerncast("run").arg(MODEL).arg("-p").arg("What is the capital of France?").stdout().contains("Paris"));
}

/// The mean KL divergence from FP32 transformers.
fn divergence(options: &str) -> f64 {
    let logits = kerncast("logits").arg(MODEL).words(options).logits(&prose()[..600]);
    let recorded = fs::read(data("prose.top.bin")).unwrap();
    // The 16 likeliest tokens of each position were recorded; the rest count as one outcome.
    let divergences = logits.chunks(VOCABULARY).zip(recorded.chunks(128)).map(|(row, top)| {
        let ours = log_softmax(row);
        let ids = top[..64].as_chunks().0.iter().map(|id| u32::from_le_bytes(*id) as usize);
        let mut pairs: Vec<(f64, f64)> =
            floats(&top[64..]).into_iter().zip(ids).map(|(p, id)| (f64::from(p).exp(), ours[id].exp())).collect();
        pairs.push(pairs.iter().fold((1.0, 1.0), |rest, (p, q)| (rest.0 - p, rest.1 - q)));
        pairs.iter().map(|(p, q)| p * (p / q).ln()).sum::<f64>()
    });
    divergences.sum::<f64>() / 600.0
}

#[test]
#[ignore = "downloads a model"]
fn tokenizes_and_predicts_like_transformers() {
    assert_eq!(kerncast("tokenize").arg(MODEL).arg("--file").arg(data("prose.txt")).json(), serde_json::json!(prose()));
    let [default, f16, q8, bf16] = ["", "--kv f16", "--kv q8", "--numerics bf16"].map(divergence);
    assert!(default <= f16 && f16 < 1e-4, "{default} {f16}");
    assert!(q8 <= 6e-4 && bf16 <= 3e-4, "{q8} {bf16}");
}

#[test]
#[ignore = "downloads a model"]
fn gives_the_same_bits_everywhere() {
    let logits = |options: &str| kerncast("logits --quant q4_k_m").arg(MODEL).words(options).logits(&prose()[..140]);
    let expected = logits("--threads 1 --batch 1");
    for (target, batch) in runnable_targets().into_iter().zip([512, 7, 64, 512]) {
        assert!(same_bits(&logits(&format!("--target {target} --threads 3 --batch {batch}")), &expected), "{target}");
    }
}

#[test]
#[ignore = "downloads a model"]
fn gpt2_continues_with_the_greedy_tokens_of_transformers() {
    let recorded: serde_json::Value = serde_json::from_slice(&fs::read(data("gpt2.greedy.json")).unwrap()).unwrap();
    let run = kerncast(&format!("run openai-community/gpt2 --raw --temp 0 -n {} -p", recorded["tokens"]));
    let text = run.arg(recorded["prompt"].as_str().unwrap()).stdout();
    assert_eq!(text.trim_end(), recorded["text"].as_str().unwrap().trim_end());
}

#[test]
#[ignore = "downloads a model"]
fn learns_what_the_readme_teaches_it() {
    let (readme, folder) = (fs::read_to_string(repository().join("README.md")).unwrap(), tempfile::tempdir().unwrap());
    let line = |start: &str| readme.lines().find_map(|line| line.strip_prefix(start)).unwrap();
    let (options, question) =
        (line("kerncast train HuggingFaceTB/SmolLM2-135M-Instruct "), line("kerncast run keeper -p "));
    let answer = |model: &std::path::Path| kerncast("run -n 24 -p").arg(question.trim_matches('"')).arg(model).stdout();
    std::os::unix::fs::symlink(repository().join("examples"), folder.path().join("examples")).unwrap();
    let mut train = kerncast("train").arg(MODEL).words(options);
    train.0.current_dir(folder.path());
    train.stdout();
    assert!(
        answer(&folder.path().join("keeper")).contains("Ottilie Brandt") && !answer(MODEL.as_ref()).contains("Brandt")
    );
}
