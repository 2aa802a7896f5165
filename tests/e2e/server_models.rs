//! Several models behind one port.

use std::{
    fs,
    io::{BufRead, BufReader, Read},
    process::Command,
};

use serde_json::{Value, json};

use crate::{
    embeddings::Embedding,
    encoded::Encoded,
    peft::Peft,
    serving::{CHAT, COMPLETE, MESSAGES, Server, chat, completion, response},
    support::kerncast,
    tiny::Tiny,
};

fn asking(model: &str, mut request: Value) -> Value {
    request["model"] = json!(model);
    request
}

/// Stops the server, and gives the lines that it printed after its greeting.
fn printed<M>(server: &mut Server<M>) -> Vec<String> {
    assert!(Command::new("kill").arg(server.process.id().to_string()).status().unwrap().success());
    let lines = BufReader::new(server.process.stderr.take().unwrap()).lines().map(Result::unwrap).collect();
    assert!(server.process.wait().unwrap().success());
    lines
}

#[test]
fn each_request_gets_the_model_that_it_names() {
    let (first, second, embedder) = (Tiny::new("llama_odd"), Tiny::new("qwen3"), Embedding::new("bert_mean"));
    let broken = Tiny::new("llama_odd").with(|tiny| drop(tiny.tensors.remove("model.norm.weight")));
    let more = [("second", second.path()), ("vectors", embedder.path()), ("broken", broken.path())];
    let more = more.map(|(name, path)| format!("{name}={}", path.display())).join(" ");
    let mut server = Server::new(&first.path(), (), &format!("{more} --context 500"));
    let listed: Value = serde_json::from_str(&response(server.send("GET /v1/models", "", "")).2).unwrap();
    let names = Vec::from_iter(listed["data"].as_array().unwrap().iter().map(|model| model["id"].clone()));
    assert_eq!(names, ["model", "second", "vectors", "broken"]);
    assert_eq!(listed["data"][3]["kind"], Value::Null);

    let by_path = second.path().display().to_string();
    for (name, tiny) in [("second", &second), ("model", &first), ("", &first), (&by_path, &second)] {
        let answer = server.post(CHAT, &asking(name, chat(json!({}))));
        let alone = kerncast("run -p Hi -n 8 --temp 0").arg(tiny.path()).stdout();
        assert_eq!(answer["choices"][0]["message"]["content"].as_str().unwrap().trim(), alone.trim(), "{name}");
    }
    let embedded = server.post("/embeddings", &json!({"model": "vectors", "input": "a b"}));
    let vector: Vec<f32> = serde_json::from_value(embedded["data"][0]["embedding"].clone()).unwrap();
    assert_eq!([vector], embedder.results(&embedder.path(), "", &["a b".into()])[..]);
    assert!(server.refusal(CHAT, &asking("vectors", chat(json!({})))).contains("use /v1/embeddings"));
    assert_eq!(server.metric("requests_total{model=\"second\"}"), 2);

    let (status, _, body) = response(server.start(MESSAGES, &asking("gpt-4", chat(json!({})))));
    assert!(status == 404 && body.contains("model, second, vectors") && body.contains("\"type\":\"error\""), "{body}");
    let (status, _, body) = response(server.start(CHAT, &asking("broken", chat(json!({})))));
    assert!(status == 500 && !body.contains("/model"), "{body}");
    let form = "--x\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nwhisper\r\n--x--\r\n";
    let kind = "Content-Type: multipart/form-data; boundary=x\r\n";
    assert_eq!(response(server.send("POST /v1/audio/transcriptions", kind, form)).0, 404);

    let lines = printed(&mut server);
    assert_eq!(lines[..3], ["Loaded second", "Loaded model", "Loaded vectors"]);
    assert!(lines[3].contains("cannot load broken") && lines.concat().contains("model.norm.weight"), "{lines:?}");
    kerncast("serve --port 0").arg(first.path()).arg(second.path()).fails(&["two models are called model"]);
    kerncast("serve --port 0 a b --adapter c").exits_with_usage();
}

#[test]
fn the_list_gives_the_kind_and_inputs_of_models_that_are_not_loaded() {
    let text = Tiny::new("llama_odd");
    let [vision, speech] = ["idefics3", "whisper"].map(Encoded::new);
    let [embedder, reranker] = ["bert_mean", "bert_reranker"].map(Embedding::new);
    let more = [("b", vision.path()), ("c", speech.path()), ("d", embedder.path()), ("e", reranker.path())];
    let more = more.map(|(name, path)| format!("{name}={}", path.display())).join(" ");
    let mut server = Server::new(&text.path(), (), &more);
    let listed: Value = serde_json::from_str(&response(server.send("GET /v1/models", "", "")).2).unwrap();
    let models = listed["data"].as_array().unwrap().iter();
    let expected = json!([
        ["generation", ["text"]],
        ["generation", ["text", "image"]],
        ["transcription", ["audio"]],
        ["embedding", ["text"]],
        ["reranking", ["text"]],
    ]);
    assert_eq!(Value::from_iter(models.map(|model| json!([model["kind"], model["input_modalities"]]))), expected);
    assert!(printed(&mut server).is_empty());
}

#[test]
fn a_model_makes_way_only_once_its_answers_are_done_and_adapters_share_their_base() {
    // Its 10 MB of embeddings are most of what it takes.
    let large = |tiny: &mut Tiny| {
        tiny.config["vocab_size"] = json!(70_000);
        tiny.config["tie_word_embeddings"] = json!(true);
        tiny.tensors.remove("lm_head.weight");
        let (shape, values) = tiny.tensors.get_mut("model.embed_tokens.weight").unwrap();
        shape[0] = 70_000;
        values.resize(70_000 * shape[1], 0.0);
    };
    let (base, other) = (Tiny::new("llama_odd").with(large), Tiny::new("llama_odd").with(large));
    let mut peft = Peft::on(&base.path());
    peft.add_factors("model.layers.0.mlp.down_proj", 72, base.tensors["model.layers.0.mlp.down_proj.weight"].0[1], 8.0);
    let adapter = peft.save();
    assert!(fs::metadata(base.path().join("model.safetensors")).unwrap().len() > 10_000_000);
    let more = format!("tuned={} other={}", adapter.display(), other.path().display());
    let mut server = Server::new(&base.path(), (), &format!("{more} --memory 1 --total-memory 19"));
    let short = |model: &str| server.post(COMPLETE, &asking(model, completion(&[5, 6], 3)))["choices"].take();
    let (plain, tuned) = (short("model"), short("tuned"));
    assert_ne!(plain, tuned);

    let mut streaming = asking("model", completion(&[5, 6], 300));
    streaming["stream"] = json!(true);
    let mut stream = server.start(COMPLETE, &streaming);
    stream.read_exact(&mut [0; 1]).unwrap();
    assert_eq!(short("other"), plain);
    let mut rest = String::new();
    stream.read_to_string(&mut rest).unwrap();
    assert!(rest.contains("\"finish_reason\":\"length\"") && rest.trim_end().ends_with("[DONE]"));
    assert_eq!(short("tuned"), tuned);

    let order = "Loaded model,Loaded tuned,Unloaded tuned,Unloaded model,Loaded other,Unloaded other,Loaded tuned";
    let mut lines = printed(&mut server);
    lines.retain(|line| line.contains("oaded"));
    assert_eq!(lines.join(","), order);
}
