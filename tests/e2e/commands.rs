//! The commands, used as the manual says.

use std::fs;

use kerncast_checkpoint::Checkpoint;
use serde_json::json;

use crate::{
    support::{data, kerncast, log_softmax},
    tiny::Tiny,
};

#[test]
fn a_seed_fixes_the_answer_and_a_stop_string_cuts_it() {
    let tiny = Tiny::new("llama_odd");
    let run = |options: &str| kerncast("run -p hello -n 60 --temp 1").arg(tiny.path()).words(options);
    let whole = run("--seed 1").stdout();
    assert_eq!(whole, run("--seed 1 --target scalar --threads 3 --no-lookup").stdout());
    assert_eq!(whole, run("--seed 1 --draft").arg(tiny.gguf("f16")).stdout());
    for other in [
        "--seed 2",
        "--seed 1 --raw",
        "--seed 1 --system brief",
        "--seed 1 --top-k 2",
        "--seed 1 --top-p 0.1",
        "--seed 1 --min-p 0.9",
        "--seed 1 --repetition-penalty 9",
    ] {
        assert_ne!(whole, run(other).stdout(), "{other}");
    }
    let characters: Vec<char> = whole.chars().collect();
    let stop: String = characters[10..].windows(4).find(|four| !four.contains(&'\0')).unwrap().iter().collect();
    assert_eq!(
        run("--seed 1 --stop never --stop").arg(&stop).stdout(),
        format!("{}\n", &whole[..whole.find(&stop).unwrap()])
    );
}

#[test]
fn the_models_own_sampling_defaults_apply() {
    let tiny = Tiny::new("llama_odd");
    let run = |options: &str| kerncast("run -p hello -n 30 --seed 3").arg(tiny.path()).words(options).stdout();
    let (greedy, sampled) = (run(""), run("--temp 2 --top-k 40"));
    fs::write(tiny.path().join("generation_config.json"), r#"{"do_sample": true, "temperature": 2, "top_k": 40}"#)
        .unwrap();
    assert_ne!(greedy, sampled);
    assert_eq!((run(""), run("--temp 0")), (sampled, greedy));
}

#[test]
fn tokenize_needs_no_weights_and_agrees_between_containers() {
    let tiny = Tiny::new("llama_wide");
    let gguf = tiny.gguf("q8_0");
    fs::remove_file(tiny.path().join("model.safetensors")).unwrap();
    let ids =
        [tiny.path(), gguf].map(|model| kerncast("tokenize").arg(model).arg("--file").arg(data("prose.txt")).json());
    assert!(ids[0].as_array().unwrap().len() > 600 && ids[0] == ids[1]);
}

#[test]
fn perplexity_follows_from_the_logits() {
    let tiny = Tiny::new("llama_odd");
    let on_prose = |command: &str| kerncast(command).arg(tiny.path()).arg("--file").arg(data("prose.txt")).json();
    let tokens: Vec<u32> = serde_json::from_value(on_prose("tokenize")).unwrap();
    let mut total = 0.0;
    for (inputs, targets) in tokens[..tokens.len() - 1].chunks(700).zip(tokens[1..].chunks(700)) {
        let logits = kerncast("logits").arg(tiny.path()).logits(inputs);
        total -= logits.chunks(315).zip(targets).map(|(row, &target)| log_softmax(row)[target as usize]).sum::<f64>();
    }
    let (scored, expected) = (on_prose("perplexity --json --context 700"), (total / (tokens.len() - 1) as f64).exp());
    assert_eq!(scored["tokens"], tokens.len() - 1);
    assert!((scored["perplexity"].as_f64().unwrap() / expected - 1.0).abs() < 1e-6, "{scored} for {expected}");
}

#[test]
fn perplexity_of_a_chat_file_is_that_of_its_answers() {
    let tiny = Tiny::new("llama_odd");
    let file = tiny.folder.path().join("chats.jsonl");
    let ids = |text: &str| -> Vec<u32> {
        fs::write(&file, text).unwrap();
        serde_json::from_value(kerncast("tokenize --file").arg(&file).arg(tiny.path()).json()).unwrap()
    };
    let template =
        "{% for m in messages %}{{ m.content }}{{ '<|im_start|>' if m.role == 'user' else '<|im_end|>' }}{% endfor %}";
    fs::write(tiny.path().join("chat_template.jinja"), template).unwrap();
    let pieces = ["Who?<|im_start|>", "The keeper.<|im_end|>", "Why?<|im_start|>", "For ships.<|im_end|>"].map(ids);
    let tokens = pieces.concat();
    let is_answer = Vec::from_iter(pieces.iter().enumerate().flat_map(|(at, piece)| vec![at % 2 == 1; piece.len()]));
    let logits = kerncast("logits").arg(tiny.path()).logits(&tokens);
    let answers = (1..tokens.len()).filter(|&at| is_answer[at]);
    let surprises =
        Vec::from_iter(answers.map(|at| -log_softmax(&logits[(at - 1) * 315..][..315])[tokens[at] as usize]));
    let expected = (surprises.iter().sum::<f64>() / surprises.len() as f64).exp();

    let turns = [("user", "Who?"), ("assistant", "The keeper."), ("user", "Why?"), ("assistant", "For ships.")];
    let chat = json!({"messages": turns.map(|(role, content)| json!({"role": role, "content": content}))});
    fs::write(&file, format!("{chat}\n{chat}\n")).unwrap();
    let scored = kerncast("perplexity --json --file").arg(&file).arg(tiny.path()).json();
    assert_eq!(scored["tokens"], 2 * surprises.len());
    assert!((scored["perplexity"].as_f64().unwrap() / expected - 1.0).abs() < 1e-6, "{scored} for {expected}");
}

#[test]
fn bench_reports_both_phases_and_needs_no_vocabulary() {
    let tiny = Tiny::new("qwen3");
    fs::remove_file(tiny.path().join("tokenizer.json")).unwrap();
    fs::remove_file(tiny.path().join("tokenizer_config.json")).unwrap();
    let gguf = tiny.gguf("q4_k_m");
    let report = kerncast("bench -p 40 -n 4 -d 130 -r 2 --threads 2 --profile --json").arg(&gguf).json();
    for pointer in [
        "/prefill",
        "/decode",
        "/time_to_first_token",
        "/peak_memory",
        "/limits/bytes_read",
        "/provenance/topology/cores",
        "/details/decode/bytes_per_second",
        "/details/prefill/profile/linear.q4_k.gemm",
        "/details/decode/profile/attention.i16.split",
    ] {
        assert!(report.pointer(pointer).and_then(|value| value.as_f64()) > Some(0.0), "{pointer} in {report}");
    }
    assert_eq!(report["details"]["decode"]["rates"].as_array().unwrap().len(), 2);
    assert_eq!(report["provenance"]["weight_hash"], Checkpoint::open(&gguf).unwrap().content_hash().unwrap());
    let batches = kerncast("bench -p 0 -n 0 -d 3 --batch 2,9 --json").arg(&gguf).json()["batches"].take();
    assert!(batches[0]["rows"] == 2 && batches[1]["rows"] == 9 && batches[1]["seconds"].as_f64() > Some(0.0));
    let text = kerncast("bench -p 0 -n 2 -r 1").arg(&gguf).stdout();
    assert!(text.contains("\ndecode ") && !text.contains("\nprefill "), "{text}");
    assert!(text.contains("\ntopology     ") && text.contains(" NUMA node"), "{text}");
    kerncast("run -p hello").arg(&gguf).fails(&["vocabulary"]);
}

#[test]
fn a_recipe_gives_each_tensor_its_format() {
    let formats = |name, quant| {
        let checkpoint = Checkpoint::open(&Tiny::new(name).gguf(quant)).unwrap();
        let tensors = ["token_embd", "blk.0.attn_q", "blk.0.ffn_down", "blk.1.ffn_down", "blk.1.ffn_norm"];
        tensors.map(|name| checkpoint.tensors[&format!("{name}.weight")].format.unwrap().name())
    };
    assert_eq!(formats("llama_wide", "q4_k_m"), ["q4_k", "q4_k", "q4_k", "q6_k", "f32"]);
    assert_eq!(formats("qwen3", "q4_k_m"), ["q6_k", "q4_k", "q4_k", "q6_k", "f32"]);
    assert_eq!(formats("llama_bands", "q4_k_m"), ["q5_0", "q5_0", "q5_0", "q8_0", "f32"]);
    assert_eq!(formats("llama_odd", "q8_0"), ["f16", "f16", "f16", "f16", "f32"]);
}

#[test]
fn wrong_usage_exits_2() {
    for words in [
        "",
        "run",
        "run m --raw",
        "run m --temp -1",
        "run m --top-p 2",
        "run m --threads 0",
        "run m --target sse",
        "logits m",
        "bench m -r 0",
    ] {
        kerncast(words).exits_with_usage();
    }
}

#[test]
fn think_reaches_the_template_and_is_unset_by_default() {
    let tiny = Tiny::new("llama_odd");
    let template = "{% set said = 'thinking is ' ~ (enable_thinking | default('unset') | tojson) %}\
                    {{ raise_exception(said) if messages[0].content == 'hello' else said }}";
    std::fs::write(tiny.path().join("chat_template.jinja"), template).unwrap();
    for (option, said) in [("--think on", "is true"), ("--think off", "is false"), ("", "is \"unset\"")] {
        kerncast("run -p hello").arg(tiny.path()).words(option).fails(&[said]);
    }
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(kerncast("completions").arg(shell).stdout().contains("allow-origin"));
    }
}
