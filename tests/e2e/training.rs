//! `train`: its bits, its folder and what it refuses.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    support::{Run, data, kerncast, log_softmax, repository, runnable_targets},
    tiny::Tiny,
};

/// A tiny model, with a file of data and runs beside it.
pub struct Lab(pub Tiny);

impl Lab {
    pub fn new(name: &'static str) -> Self {
        Self(Tiny::new(name))
            .with_data(&fs::read_to_string(data("prose.txt")).unwrap().chars().take(400).collect::<String>())
    }

    pub fn with_data(self, content: &str) -> Self {
        fs::write(self.path("data"), content).unwrap();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.folder.path().join(name)
    }

    pub fn train_from(&self, model: &Path, run: &str, options: &str) -> Run {
        kerncast("train").arg(model).arg("--data").arg(self.path("data")).arg("-o").arg(self.path(run)).words(options)
    }

    pub fn train(&self, run: &str, options: &str) -> Run {
        self.train_from(&self.0.path(), run, options)
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    /// With the times left out.
    pub fn metrics(&self, run: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path(run).join("metrics.jsonl")).unwrap_or_default();
        let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.map(|mut line| (line.as_object_mut().unwrap().remove("seconds"), line).1).collect()
    }

    pub fn losses(&self, run: &str) -> Vec<f64> {
        self.metrics(run).iter().filter_map(|line| line["loss"].as_f64()).collect()
    }

    /// The loss that inference has on the data as one document.
    pub fn inferred_loss(&self, model: &Path, options: &str) -> f64 {
        let tokens = kerncast("tokenize --file").arg(self.path("data")).arg(model).json();
        let end = kerncast("tokenize --file").arg(self.with_end()).arg(model).json();
        let tokens: Vec<u32> =
            [tokens, end].into_iter().flat_map(|ids| serde_json::from_value::<Vec<u32>>(ids).unwrap()).collect();
        let logits = kerncast("logits").arg(model).words(options).logits(&tokens);
        let rows = logits.chunks(logits.len() / tokens.len()).zip(&tokens[1..]);
        rows.map(|(row, &next)| -log_softmax(row)[next as usize]).sum::<f64>() / (tokens.len() - 1) as f64
    }

    fn with_end(&self) -> PathBuf {
        fs::write(self.path("end"), "<|im_end|>").unwrap();
        self.path("end")
    }
}

#[test]
fn weights_are_the_same_on_every_target_and_thread_count_with_or_without_recomputing() {
    for (name, options, file) in [
        ("gemma3", "", "model.safetensors"),
        ("nemotron_h", "", "model.safetensors"),
        ("gemma4_experts", "", "model.safetensors"),
        ("qwen3_5", "--lora 3 --quant q4_0", "adapter_model.safetensors"),
    ] {
        let (lab, options) = (Lab::new(name), format!("--steps 3 --context 150 --accumulate 2 --lr 1e-3 {options}"));
        lab.train("first", &options).words("--threads 1").stdout();
        let ways = runnable_targets().into_iter().map(|target| format!("--threads 3 --target {target}"));
        for (index, way) in ways.chain(["--threads 2 --recompute on".into(), "--threads 64".into()]).enumerate() {
            lab.train(&index.to_string(), &options).words(&way).stdout();
            assert!(lab.read(&format!("{index}/{file}")) == lab.read(&format!("first/{file}")), "{name} {way}");
        }
    }
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_in_the_same_bytes() {
    let (lab, options) =
        (Lab::new("qwen2"), "--steps 240 --context 40 --save-every 3 --validation 0.2 --lr 1e-3 --resume");
    lab.train("whole", options).stdout();
    let mut kills = 0;
    for attempt in 0u64.. {
        let mut process = lab.train("broken", options).0.stderr(Stdio::null()).spawn().unwrap();
        let goal = lab.metrics("broken").len() + 4;
        // The first attempts end before there is any checkpoint.
        while attempt > 2 && lab.metrics("broken").len() < goal && process.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_micros(attempt * 7919 % 20_000));
        process.kill().unwrap();
        if let Some(code) = process.wait().unwrap().code() {
            assert_eq!(code, 0);
            break;
        }
        kills += 1;
    }
    assert!(kills > 4, "{kills}");
    for file in ["model.safetensors", "checkpoint/state.safetensors", "loss.svg", "training.json"] {
        assert!(lab.read(&format!("broken/{file}")) == lab.read(&format!("whole/{file}")), "{file}");
    }
    assert_eq!(lab.metrics("broken"), lab.metrics("whole"));
}

#[test]
fn a_resumed_run_keeps_its_numerics() {
    let lab = Lab::new("qwen2");
    let resumed = [("kept", ""), ("repeated", "--numerics bf16"), ("changed", "--numerics portable")];
    let [kept, repeated, changed] = resumed.map(|(run, numerics)| {
        lab.train(run, "--steps 2 --context 40 --numerics bf16").stdout();
        lab.train(run, "--steps 4 --resume").words(numerics).stdout();
        lab.read(&format!("{run}/model.safetensors"))
    });
    assert!(kept == repeated && kept != changed);
}

#[test]
fn ctrl_c_or_sigterm_leaves_a_model_and_a_second_run_cannot_share_the_folder() {
    for (signal, code) in [("INT", 130), ("TERM", 143)] {
        let lab = Lab::new("qwen2");
        let options = "--steps 1000000 --context 40 --save-every 1000000 --validation 0.2 --resume";
        let mut process = lab.train("run", options).0.stderr(Stdio::piped()).spawn().unwrap();
        while lab.metrics("run").is_empty() {
            assert!(process.try_wait().unwrap().is_none());
            std::thread::sleep(Duration::from_millis(5));
        }
        let second = lab.train("run", options).0.output().unwrap();
        // The same signal would end a `tee` behind the run.
        drop(process.stderr.take());
        std::process::Command::new("sh").arg("-c").arg(format!("kill -{signal} {}", process.id())).status().unwrap();
        assert_eq!(process.wait().unwrap().code(), Some(code));
        assert!(String::from_utf8_lossy(&second.stderr).contains("another run is training"));
        assert!(lab.inferred_loss(&lab.path("run"), "").is_finite());
        let steps = lab.losses("run").len();
        let (_, said) = lab.train("run", &format!("--resume --steps {}", steps + 1)).both();
        assert!(said.contains(&format!("after step {steps}.")));
    }
}

#[test]
fn a_result_without_its_checkpoint_is_not_trained_over() {
    let lab = Lab::new("qwen2");
    for (run, options, weights) in [("whole", "", "model"), ("adapter", "--lora 2", "adapter_model")] {
        lab.train(run, "--steps 2 --context 40").words(options).stdout();
        fs::remove_dir_all(lab.path(run).join("checkpoint")).unwrap();
        let files = [format!("{run}/{weights}.safetensors"), format!("{run}/training.json")];
        let before = files.each_ref().map(|file| lab.read(file));
        for again in ["--resume --steps 1", ""] {
            lab.train(run, again).fails(&["no checkpoint to go on from", "choose another folder"]);
        }
        assert!(files.each_ref().map(|file| lab.read(file)) == before);
    }
}

#[test]
fn inference_on_the_result_has_the_loss_that_training_reached() {
    for name in ["llama_odd", "nanbeige", "gemma3", "qwen3_5", "nemotron_h", "gpt2"] {
        let lab = Lab::new(name);
        lab.train("run", "--steps 6 --lr 3e-3").stdout();
        let inferred = lab.inferred_loss(&lab.path("run"), "");
        lab.train("run", "--steps 7 --resume").stdout();
        let losses = lab.losses("run");
        assert!((inferred - losses[6]).abs() < 2e-3 && inferred < losses[0] - 0.3, "{name}: {inferred} {losses:?}");
    }
}

#[test]
fn a_config_alone_gives_a_model_with_the_tensors_that_transformers_saves() {
    for name in ["llama_odd", "qwen2", "gemma3", "qwen3_5", "nemotron_h", "gpt2"] {
        let lab = Lab::new(name);
        fs::remove_file(lab.path("model/model.safetensors")).unwrap();
        lab.train_from(&lab.path("model/config.json"), "run", "--steps 8 --lr 3e-3").stdout();
        let (losses, uniform) = (lab.losses("run"), lab.0.config["vocab_size"].as_f64().unwrap().ln());
        assert!(
            (losses[0] - uniform).abs() < 0.15 && lab.inferred_loss(&lab.path("run"), "") < uniform - 0.5,
            "{losses:?}"
        );
        let file = lab.read("run/model.safetensors");
        let saved = safetensors::SafeTensors::deserialize(&file).unwrap();
        assert_eq!(saved.len(), lab.0.tensors.len(), "{name}");
        for (tensor, (shape, _)) in &lab.0.tensors {
            // transformers knows these two by both names.
            let loaded = tensor.replace("backbone.", "model.").replace("embedding.", "embeddings.");
            assert_eq!(saved.tensor(&loaded).unwrap().shape(), shape, "{tensor}");
        }
    }
}

#[test]
fn the_rate_rises_and_then_follows_a_cosine() {
    let lab = Lab::new("qwen2");
    lab.train("run", "--steps 7 --warmup 3 --lr 0.004 --context 40").stdout();
    let root = 0.5f64.sqrt();
    for (line, share) in lab.metrics("run").iter().zip([0.25, 0.5, 0.75, 1.0, 0.5 + root / 2.0, 0.5, 0.5 - root / 2.0])
    {
        assert!((line["learning_rate"].as_f64().unwrap() - 0.004 * share).abs() < 1e-12, "{line}");
    }
    assert_eq!(lab.metrics("run").len(), 7);
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_checkpoint() {
    let lab = Lab::new("qwen2");
    lab.train("run", "--steps 2 --context 40 --save-every 1").stdout();
    let kept = ["run/checkpoint/state.safetensors", "run/model.safetensors"].map(|file| (file, lab.read(file)));
    lab.train("run", "--resume --steps 9 --lr 3e38")
        .fails(&["not finite after step 3", "checkpoint of step 2 is kept"]);
    assert!(kept.iter().all(|(file, bytes)| lab.read(file) == *bytes));
    lab.train("run", "--resume --lr 1e-4").stdout();
    assert_eq!(lab.losses("run").len(), 9);
}

#[test]
fn no_folder_is_overwritten_and_no_run_is_continued_as_another() {
    let (lab, other) = (Lab::new("qwen2"), Tiny::new("mistral"));
    let before = lab.read("model/model.safetensors");
    for (folder, options) in [("model", ""), ("model", "--resume"), ("data", "")] {
        lab.train(folder, options).fails(&["holds something other than a training run"]);
    }
    assert!(lab.read("model/model.safetensors") == before && fs::read_dir(lab.path("model")).unwrap().count() == 4);

    lab.train("run", "--kv q8").fails(&["training has no KV cache"]);
    lab.train("run", "--steps 2 --context 40").stdout();
    lab.train("run", "--steps 2").fails(&["--resume continues it"]);
    lab.train("run", "--resume --lora 4").fails(&["--lora cannot change; the run began without it"]);
    lab.train("run", "--resume --context 41").fails(&["--context cannot change; the run began with 40"]);
    lab.train("run", "--resume --steps 1").fails(&["has made 2 steps"]);
    lab.train_from(&other.path(), "run", "--resume").fails(&["another model"]);
    let lab = lab.with_data("Other words.");
    lab.train("run", "--resume").fails(&["other data"]);
    let record = String::from_utf8(lab.read("run/training.json")).unwrap();
    fs::write(lab.path("run/training.json"), record.replace("\"version\": 1", "\"version\": 2")).unwrap();
    lab.train("run", "--resume").fails(&["version 2"]);
}

#[test]
fn a_stored_run_of_format_1_goes_on() {
    let lab = Lab::new("qwen2");
    fs::create_dir_all(lab.path("run/checkpoint")).unwrap();
    for file in ["training.json", "checkpoint/state.safetensors"] {
        fs::copy(data("run_of_format_1").join(file), lab.path("run").join(file)).unwrap();
    }
    lab.train("run", "--resume").stdout();
    let files = ["run/checkpoint/state.safetensors", "run/adapter_model.safetensors"].map(|file| lab.read(file));
    let [state, adapter] = files.each_ref().map(|file| safetensors::SafeTensors::deserialize(file).unwrap());
    assert_eq!(adapter.len(), 4);
    assert!(adapter.iter().all(|(name, tensor)| state.tensor(&format!("value/{name}")).unwrap() == tensor));
    lab.train("run", "--resume --steps 5").stdout();
    assert_eq!(Vec::from_iter(lab.metrics("run").iter().map(|line| line["step"].clone())), [json!(4), json!(5)]);
}

#[test]
fn a_run_goes_on_with_other_data_only_if_told_to() {
    let lab = Lab::new("qwen2");
    lab.train("run", "--lora 2 --context 20 --accumulate 1 --steps 5").stdout();
    let lab = lab.with_data("Far less.");
    lab.train("run", "--resume --steps 6").fails(&["other data", "--new-data"]);
    lab.train("run", "--resume --steps 6 --new-data").stdout();
    lab.train("run", "--resume --steps 7").stdout();
    assert_eq!(lab.losses("run").len(), 7);
}

#[test]
fn a_stored_run_whose_chats_had_no_bos_goes_on_without_one() {
    use kerncast_checkpoint::gguf::Value as Gguf;
    let lab = Lab::new("qwen2").with_data(r#"{"prompt": "Why?", "completion": "Because."}"#);
    let base = crate::settings::gguf_with(&lab.0, |metadata| {
        metadata.insert("tokenizer.ggml.bos_token_id".into(), Gguf::U32(0));
        metadata.insert("tokenizer.ggml.add_bos_token".into(), Gguf::Bool(true));
    });
    let record = |run: &str| serde_json::from_slice::<Value>(&lab.read(&format!("{run}/training.json"))).unwrap();
    lab.train_from(&base, "run", "--lora 2 --steps 1").stdout();
    lab.train("bare", "--lora 2 --steps 1").stdout();
    let mut stored = record("run");
    assert_ne!(stored["data_hash"], record("bare")["data_hash"]);

    // As the first release recorded it.
    stored["data_hash"] = record("bare")["data_hash"].take();
    stored["choices"].as_object_mut().unwrap().remove("adds_chat_bos").unwrap();
    fs::write(lab.path("run/training.json"), stored.to_string()).unwrap();
    lab.train_from(&base, "run", "--resume --steps 2").stdout();
    assert_eq!(lab.losses("run").len(), 2);
}

#[test]
fn what_cannot_be_trained_is_refused_before_there_is_a_folder() {
    let lab = Lab::new("qwen2");
    let circuit = fs::read_to_string(repository().join("circuits/qwen2.star")).unwrap();
    fs::write(lab.path("mine.star"), circuit.replace("silu", "gelu")).unwrap();
    let with_gelu = lab.train("run", "--circuit").arg(lab.path("mine.star"));
    with_gelu.fails(&["mine.star:", "cannot train through gelu", "no gradient rule"]);
    for (name, options, cause) in [
        ("gpt_oss", "", "attn_sinks"),
        ("deepseek_v3", "", "--lora leaves it"),
        ("qwen3_moe", "--from-scratch", "experts cannot be trained from scratch"),
        ("gemma4", "--from-scratch", "layer_scalar"),
    ] {
        let tiny = Tiny::new(name);
        lab.train_from(&tiny.path(), "run", options).fails(&[cause]);
    }
    lab.train_from(&lab.0.gguf("q8_0"), "run", "").fails(&["full training takes safetensors", "--lora"]);
    lab.train_from(&Tiny::new("llama_wide").gguf("q8_0"), "run", "--lora 2 --numerics ggml")
        .fails(&["numerics profile"]);
    lab.train("run", "--lora 2 --lora-targets query").fails(&["no module is \"query\"", "q_proj"]);
    lab.train("run", "--context 2000").fails(&["at most 1024"]);
    lab.train("run", "--validation 0.5").fails(&["hold out all 1"]);
    for options in ["--lora 0", "--lr nan", "--steps 0", "--validation 1", "--lora-alpha 4", "--from-scratch --lora 2"]
    {
        lab.train("run", options).exits_with_usage();
    }
    assert!(!lab.path("run").exists());
}
