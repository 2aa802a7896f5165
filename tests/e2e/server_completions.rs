//! What evaluation harnesses ask for: scored prompts, lists of them, several answers to each, and tokens.

use serde_json::{Value, json};

use crate::{
    serving::{CHAT, COMPLETE, Server, chat, completion, events, response},
    support::{kerncast, log_softmax},
    tiny::{self, Tiny},
};

const VOCABULARY: usize = 315;

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().filter_map(Value::as_f64).collect()
}

#[test]
fn echoed_prompts_have_the_log_probabilities_of_their_logits_whatever_is_cached() {
    for name in ["llama_odd", "qwen3_5"] {
        let server = Server::of(Tiny::new(name), "--parallel 4");
        let tokens = tiny::tokens(600);
        let logits = kerncast("logits").arg(server.model.path()).logits(&tokens);
        let rows = logits.chunks(logits.len() / tokens.len()).zip(&tokens[1..]);
        let expected: Vec<f64> = rows.map(|(row, &next)| log_softmax(row)[next as usize]).collect();

        let lengths = [600, 1, 2, 128, 129, 130, 300, 40, 600];
        let ask =
            json!({"prompt": lengths.map(|length| &tokens[..length]), "echo": true, "logprobs": 2, "max_tokens": 0});
        let answer = server.post(COMPLETE, &ask);
        assert_eq!(answer["usage"]["prompt_tokens"], lengths.iter().sum::<usize>());
        for (index, length) in lengths.into_iter().enumerate() {
            let choice = &answer["choices"][index];
            let found = numbers(&choice["logprobs"]["token_logprobs"]);
            assert!(choice["index"] == index && choice["logprobs"]["token_logprobs"][0].is_null());
            assert_eq!(found.len(), length - 1);
            assert!(found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() < 1e-5), "{name}");
        }
        assert_eq!(server.post(COMPLETE, &ask)["choices"], answer["choices"], "{name}");
    }
}

#[test]
fn an_echo_comes_before_the_answer_and_lists_the_end_token() {
    let server = Server::of(Tiny::new("llama_odd"), "");
    let prompt = "<|im_start|>caf\u{e9} au lait";
    let mut ask = completion(&[], 5);
    ask["prompt"] = json!(prompt);
    let plain = server.post(COMPLETE, &ask)["choices"][0].take();
    ask["echo"] = json!(true);
    let echoed = server.post(COMPLETE, &ask)["choices"][0].take();
    assert_eq!(echoed["text"], format!("{prompt}{}", plain["text"].as_str().unwrap()));
    let listed = |choice: &Value, name: &str| numbers(&choice["logprobs"][name]);
    assert!(listed(&echoed, "token_logprobs").ends_with(&listed(&plain, "token_logprobs")));
    let offsets = listed(&echoed, "text_offset");
    assert!(offsets.starts_with(&[0.0, 12.0]) && offsets[offsets.len() - 5] == prompt.chars().count() as f64);
    let chunks = events(&server, COMPLETE, ask.clone());
    let streamed = chunks.iter().filter(|chunk| chunk["choices"][0]["logprobs"].is_object());
    assert_eq!(Vec::from_iter(streamed.flat_map(|chunk| listed(&chunk["choices"][0], "text_offset"))), offsets);

    // A harness drops the last entry, which it takes to be the answer's.
    let ending = json!({"prompt": [5, 6], "echo": true, "logprobs": 1, "max_tokens": 1, "logit_bias": {"2": 100}});
    assert_eq!(server.post(COMPLETE, &ending)["choices"][0]["logprobs"]["tokens"], json!(["#", "$", "<|im_end|>"]));
    assert!(server.refusal(COMPLETE, &json!({"prompt": [5], "max_tokens": 0})).contains("max_tokens"));
    assert!(server.refusal(COMPLETE, &json!({"prompt": [[5], [315]]})).contains("vocabulary"));
    assert!(server.refusal(COMPLETE, &json!({"prompt": vec!["a"; 9], "n": 128})).contains("at most 1024"));
}

#[test]
fn several_answers_fork_one_prompt_and_each_is_that_of_its_seed() {
    for name in ["llama_odd", "qwen3_5", "gemma4"] {
        let server = Server::of(Tiny::new(name), "--parallel 4 --prefix-cache 0");
        let tokens = tiny::tokens(600);
        let prompts = [&tokens[..], &tokens[7..20], &tokens[..1]];
        let mut ask = completion(&tokens, 1);
        ask["n"] = json!(4);
        server.post(COMPLETE, &ask);
        assert_eq!(server.metric("step_tokens_total"), 599 + 4, "{name}");

        // More than run at once.
        let choices = 5;
        ask = completion(&[], 12);
        ask["prompt"] = json!(prompts);
        ask["n"] = json!(choices);
        let answer = server.post(COMPLETE, &ask);
        assert_eq!(answer["usage"]["total_tokens"], 614 + 3 * choices * 12);
        for (index, choice) in answer["choices"].as_array().unwrap().iter().enumerate() {
            let mut alone = completion(prompts[index / choices], 12);
            alone["seed"] = json!(5 + index % choices);
            assert_eq!(choice["logprobs"], server.post(COMPLETE, &alone)["choices"][0]["logprobs"], "{name} {index}");
        }
    }
}

#[test]
fn forks_and_scored_prompts_that_outgrow_the_memory_give_the_same_answers() {
    let [ample, tight] = ["", "--memory 1"].map(|options| Server::of(Tiny::new("llama_odd"), options));
    let mut ask = completion(&tiny::tokens(200), 900);
    ask["n"] = json!(4);
    for has_echo in [false, true] {
        ask["echo"] = json!(has_echo);
        let before = tight.metric("preemptions_total");
        assert!(tight.post(COMPLETE, &ask)["choices"] == ample.post(COMPLETE, &ask)["choices"]);
        assert!(tight.metric("preemptions_total") > before);
    }
}

#[test]
fn more_constrained_answers_than_there_are_processes_take_turns() {
    let server = Server::of(Tiny::new("llama_odd"), "--parallel 2");
    let ask = chat(json!({"n": 5, "guided_regex": "[a-f]{4}", "temperature": 1, "seed": 1}));
    let other = server.start(CHAT, &ask);
    let answer = server.post(CHAT, &ask);
    let texts = Vec::from_iter((0..5).map(|index| answer["choices"][index]["message"]["content"].as_str().unwrap()));
    assert!(texts.iter().all(|text| text.len() == 4) && texts[0] != texts[1], "{texts:?}");
    assert_eq!(response(other).0, 200);
}

#[test]
fn text_becomes_the_tokens_of_the_command_and_text_again() {
    let server = Server::of(Tiny::new("llama_odd"), "");
    let text = "<|im_start|>the caf\u{e9}";
    let file = server.model.path().join("text.txt");
    std::fs::write(&file, text).unwrap();
    let expected = kerncast("tokenize").arg(server.model.path()).arg("--file").arg(&file).json();
    for name in ["content", "prompt"] {
        assert_eq!(server.post("/tokenize", &json!({name: text}))["tokens"], expected);
    }
    assert_eq!(server.post("/detokenize", &json!({"tokens": expected}))["content"], text);

    let pieces = server.post("/tokenize", &json!({"content": text, "with_pieces": true}))["tokens"].take();
    assert_eq!(pieces[0], json!({"id": 1, "piece": "<|im_start|>"}));
    assert_eq!(pieces.as_array().unwrap().last().unwrap()["piece"], json!([0xA9]));
    assert_ne!(server.post("/tokenize", &json!({"content": text, "parse_special": false}))["tokens"][0], 1);
    assert!(server.refusal("/detokenize", &json!({"tokens": [VOCABULARY]})).contains("vocabulary"));
    assert!(server.refusal("/tokenize", &json!({"text": "a"})).contains("content"));
}
