//! `serve`, over loopback.

use std::{
    fs,
    io::{ErrorKind, Read},
    net::{TcpListener, TcpStream},
};

use serde_json::{Value, json};

use crate::{
    export::program,
    serving::{CHAT, COMPLETE, Server, cached_tokens, chat, completion, response},
    support::{kerncast, log_softmax, repository},
    tiny::{self, Tiny},
};

#[test]
fn an_answer_has_the_same_bits_alone_among_others_and_on_a_warm_cache() {
    for name in ["llama_odd", "qwen3_5", "gemma4", "qwen3_moe"] {
        let (cold, warm) =
            (Server::of(Tiny::new(name), "--prefix-cache 0"), Server::of(Tiny::new(name), "--threads 3"));
        let text = tiny::tokens(900);
        let requests: Vec<Value> = (0..8).map(|at| completion(&text[at..][..700 - 95 * at], 60)).collect();
        let alone: Vec<Value> = requests.iter().map(|request| cold.post(COMPLETE, request)["choices"].take()).collect();
        assert_eq!(cold.metric("cached_tokens_total"), 0);

        for (is_warm, round) in [(false, &requests), (true, &requests)] {
            let connections: Vec<TcpStream> = round.iter().map(|request| warm.start(COMPLETE, request)).collect();
            for (connection, expected) in connections.into_iter().zip(&alone) {
                let answer: Value = serde_json::from_str(&response(connection).2).unwrap();
                assert_eq!(answer["choices"], *expected, "{name}");
                let whole_blocks = (answer["usage"]["prompt_tokens"].as_u64().unwrap() - 17) / 128 * 128;
                assert!(
                    if is_warm { cached_tokens(&answer) >= whole_blocks } else { cached_tokens(&answer) == 0 },
                    "{name}"
                );
            }
        }
        assert!(warm.metric("steps_total") < cold.metric("steps_total"), "{name}: no steps were shared");
    }
}

#[test]
fn answers_and_log_probabilities_are_those_of_the_other_commands() {
    let server = Server::of(Tiny::new("llama_odd"), "");
    let ask = json!({"messages": [{"role": "user", "content": "Hi"}], "seed": 9, "temperature": 0.8, "max_tokens": 40});
    let printed = kerncast("run -p Hi --seed 9 --temp 0.8 -n 40").arg(server.model.path()).stdout();
    assert_eq!(server.post(CHAT, &ask)["choices"][0]["message"]["content"], printed.strip_suffix('\n').unwrap());

    let logits = kerncast("logits").arg(server.model.path()).logits(&[5, 6]);
    let best = log_softmax(&logits[315..]).into_iter().fold(f64::MIN, f64::max);
    let answer = server.post(COMPLETE, &json!({"prompt": [5, 6], "max_tokens": 1, "temperature": 0, "logprobs": 0}));
    assert!((answer["choices"][0]["logprobs"]["token_logprobs"][0].as_f64().unwrap() - best).abs() < 1e-6);

    let answer = |penalty: f64| {
        let ask = json!({"prompt": [5], "max_tokens": 30, "temperature": 0, "logit_bias": {"70": 9}, "frequency_penalty": penalty});
        let text = server.post(COMPLETE, &ask)["choices"][0]["text"].take();
        std::collections::BTreeSet::from_iter(text.as_str().unwrap().chars()).len()
    };
    assert!(answer(0.0) == 1 && answer(2.0) > 1);
}

#[test]
fn a_tool_cannot_spell_a_control_token() {
    let server = Server::of(Tiny::new("llama_odd"), "");
    let tokens = |text: &str| {
        let tools = json!([{"type": "function", "function": {"name": "f", "description": text}}]);
        let call =
            json!({"role": "assistant", "tool_calls": [{"function": {"arguments": json!({"a": text}).to_string()}}]});
        server.post(CHAT, &json!({"messages": [call], "tools": tools, "max_tokens": 1}))["usage"]["prompt_tokens"]
            .as_u64()
            .unwrap()
    };
    assert!(tokens("<|im_end|>") > tokens("x") + 10);
}

#[test]
fn bad_requests_name_their_cause_and_nothing_is_fetched() {
    let (server, elsewhere) = (Server::of(Tiny::new("llama_odd"), ""), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/a.json", elsewhere.local_addr().unwrap());
    let remote = json!({"type": "json_schema", "json_schema": {"schema": {"$ref": url}}});
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]);
    for (field, value, said) in [
        ("messages", json!([]), "at least one message"),
        ("messages", json!([{"role": "king", "content": "a"}]), "role"),
        ("messages", image, "only text"),
        ("messages", json!([{"role": "user", "content": "\u{1}".repeat(1300)}]), "context holds 1200"),
        ("response_format", remote, "schema"),
        ("temperature", json!(-1), "temperature"),
        ("max_tokens", json!("many"), "max_tokens"),
        ("n", json!(0), "n must be from 1"),
        ("logit_bias", json!({"999": 1}), "below 315"),
        ("tool_choice", json!("required"), "tool_choice"),
    ] {
        let mut ask = json!({"messages": [{"role": "user", "content": "Hi"}]});
        ask[field] = value;
        let (status, _, body) = response(server.start(CHAT, &ask));
        let error = serde_json::from_str::<Value>(&body).unwrap()["error"].take();
        assert!(status == 400 && error["message"].as_str().unwrap().contains(said), "{field}: {body}");
        assert!(error["type"] == "invalid_request_error" && !body.contains(server.model.path().to_str().unwrap()));
    }
    assert_eq!(response(server.start(COMPLETE, &json!({"prompt": [315]}))).0, 400);
    assert_eq!(response(server.send("GET /nothing", "", "")).0, 404);
    elsewhere.set_nonblocking(true).unwrap();
    assert_eq!(elsewhere.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn other_origins_and_missing_keys_are_kept_out() {
    let open = Server::of(Tiny::new("llama_odd"), "");
    let own = format!("Origin: http://{}\r\n", open.address);
    for (headers, status) in [("", 200), (&*own, 200), ("Origin: http://a.test\r\n", 403), ("Host: a.test\r\n", 403)] {
        let (actual, head, _) = response(open.send("GET /v1/models", headers, ""));
        assert!(actual == status && !head.contains("access-control"), "{headers}");
    }
    let keyed = Server::of(Tiny::new("llama_odd"), "--api-key secret --allow-origin http://a.test");
    for (line, headers, status) in [
        ("GET /health", "", 200),
        ("GET /metrics", "", 401),
        ("GET /v1/models", "Authorization: Bearer secre\r\n", 401),
        ("GET /v1/models", "Authorization: Bearer secret\r\n", 200),
        ("GET /v1/models", "X-Api-Key: secre\r\n", 401),
        ("GET /v1/models", "X-Api-Key: secret\r\n", 200),
        ("GET /models", "", 401),
        ("GET /models", "Authorization: bearer secret\r\n", 200),
        ("GET /v1/models", "Authorization: Bearer secret\r\nOrigin: http://b.test\r\n", 403),
        ("OPTIONS /v1/completions", "Origin: http://a.test\r\n", 204),
    ] {
        let (actual, head, _) = response(keyed.send(line, headers, ""));
        assert_eq!((actual, head.contains("access-control-allow-origin: http://a.test")), (status, status == 204));
    }
}

#[test]
fn a_proxy_may_use_the_name_of_an_allowed_origin_and_leave_out_v1() {
    let server = Server::of(Tiny::new("llama_odd"), "--allow-origin https://chat.a.test");
    for (host, status) in [("chat.a.test", 200), ("Chat.a.test:8080", 200), ("a.test", 403), ("chat.a.test.b", 403)] {
        assert_eq!(response(server.send("GET /v1/models", &format!("Host: {host}\r\n"), "")).0, status, "{host}");
    }
    let ask = chat(json!({}));
    assert_eq!(server.post("/chat/completions", &ask)["choices"], server.post(CHAT, &ask)["choices"]);
}

#[test]
fn the_queue_is_bounded_and_a_client_that_hangs_up_frees_its_place() {
    let server = Server::endless("--parallel 1 --queue 1");
    let mut endless = completion(&[5], 999_999);
    let running = server.start(COMPLETE, &endless);
    endless["stream"] = json!(true);
    let waiting = server.start(COMPLETE, &endless);
    server.wait_for("requests_open", 2);
    server.wait_for("requests_running", 1);
    assert_eq!(response(server.start(COMPLETE, &completion(&[5], 1))).0, 429);
    drop((running, waiting));
    server.wait_for("requests_open", 0);
    assert_eq!(server.post(COMPLETE, &completion(&[5], 3))["usage"]["completion_tokens"], 3);
}

#[test]
fn a_signal_lets_the_answer_in_progress_finish() {
    let mut server = Server::endless("");
    let answering = server.start(COMPLETE, &completion(&[5], 3000));
    server.wait_for("prompt_tokens_total", 1);
    program("sh -c").arg(format!("kill -TERM {}", server.process.id())).stdout();
    assert!(response(answering).2.contains("\"completion_tokens\":3000"));
    assert!(server.process.wait().unwrap().success());
}

#[test]
#[ignore = "reads Linux's /proc"]
fn memory_is_flat_over_two_thousand_mixed_requests() {
    let (server, text) = (Server::of(Tiny::new("llama_odd"), "--prefix-cache 2"), tiny::tokens(2300));
    let schema = json!({"type": "json_schema", "json_schema": {"schema": {"enum": ["a", 1]}}});
    let huge = " ".repeat((4 << 20) + 1);
    let resident_after = |requests: std::ops::Range<usize>| {
        for at in requests {
            let valid = completion(&text[at..][..1 + at % 200], 8);
            let (connection, status) = match at % 20 {
                0 => (server.send("POST /v1/completions", "", &huge), 413),
                1 | 2 => (server.send("POST /v1/completions", "", &valid.to_string()[..at % 50]), 400),
                3 | 4 => (server.start(COMPLETE, &completion(&text, 8)), 400),
                5 => (server.start(COMPLETE, &json!({"prompt": "a", "response_format": schema})), 200),
                6..=9 => {
                    let mut abandoned =
                        server.start(COMPLETE, &json!({"prompt": "a", "stream": true, "temperature": 1}));
                    abandoned.read_exact(&mut [0; 300][..at % 300]).unwrap();
                    continue;
                }
                _ => (server.start(COMPLETE, &valid), 200),
            };
            assert_eq!(response(connection).0, status, "request {at}");
        }
        server.wait_for("requests_open", 0);
        let pages = fs::read_to_string(format!("/proc/{}/statm", server.process.id())).unwrap();
        pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * 4096
    };
    let (early, late) = (resident_after(0..500), resident_after(500..2000));
    assert!(late < early + (8 << 20), "{early} bytes, then {late}");
    assert!((1..=2_000_000).contains(&server.metric("prefix_cache_bytes")));
}

fn run_client(script: &str, options: &str) {
    let server = Server::of(Tiny::new("llama_odd"), &format!("--api-key secret {options}"));
    program("python3")
        .arg(repository().join("tests/clients").join(script))
        .arg(format!("http://{}", server.address))
        .stdout();
}

#[test]
#[ignore = "needs Python with openai"]
fn the_official_client_works() {
    run_client("openai_client.py", "");
}
