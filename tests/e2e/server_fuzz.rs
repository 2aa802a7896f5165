//! Seeded requests, valid and damaged. `KERNCAST_FUZZ_ROUNDS` makes the run longer.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::{
    serving::{CHAT, COMPLETE, MESSAGES, RESPONSES, Server, chat, response, tool},
    tiny::Tiny,
};

const KEYS: &str = "type properties required items prefixItems anyOf oneOf allOf enum const $ref $defs $id pattern format \
    minimum maximum multipleOf minItems maxItems minLength maxLength minProperties additionalProperties \
    patternProperties propertyNames x-guidance role content text name arguments function tool_calls tools schema \
    max_tokens stop seed logit_bias logprobs top_k guided_json guided_regex guided_choice enable_thinking a 0 314 \
    n echo grammar input output call_id namespace source thinking budget_tokens continue_final_message";
const WORDS: &str = "object array string integer number null # #/$defs/a urn:schema:answer date user assistant tool \
    required auto none f tool_use function_call root::=root|[^a]{2} <|im_end|> </think> <tool_call> (a*)*b{9999} [^\\s\\S] \\ / ( \" {\"a\": \u{0} \u{F0000} \u{e9}";

fn word(random: &mut StdRng, words: &str) -> String {
    (*Vec::from_iter(words.split_whitespace()).choose(random).unwrap()).to_owned()
}

fn value(random: &mut StdRng, depth: usize) -> Value {
    match random.random_range(0..if depth == 0 { 6 } else { 10 }) {
        0 => [Value::Null, json!(true), json!(false), json!("")].choose(random).unwrap().clone(),
        1 => json!(random.random_range(-2..5)),
        2 => {
            [json!(u64::MAX), json!(i64::MIN), json!(1e308), json!(1e-300), json!(0.5)].choose(random).unwrap().clone()
        }
        3 | 4 => word(random, WORDS).into(),
        5 => word(random, WORDS).repeat(random.random_range(0..300)).into(),
        6 => (0..random.random_range(0..4)).map(|_| value(random, depth - 1)).collect(),
        _ => (0..random.random_range(0..4)).map(|_| (word(random, KEYS), value(random, depth - 1))).collect(),
    }
}

/// Replaces, adds or removes one value somewhere inside.
fn damage(random: &mut StdRng, target: &mut Value) {
    match target {
        Value::Object(fields) if !fields.is_empty() && random.random_bool(0.8) => {
            let key = fields.keys().nth(random.random_range(0..fields.len())).unwrap().clone();
            if random.random_bool(0.1) {
                fields.shift_remove(&key);
            } else {
                damage(random, &mut fields[&key]);
            }
        }
        Value::Object(fields) => drop(fields.insert(word(random, KEYS), value(random, 3))),
        Value::Array(items) if !items.is_empty() && random.random_bool(0.8) => {
            let at = random.random_range(0..items.len());
            damage(random, &mut items[at]);
        }
        _ => *target = value(random, 3),
    }
}

fn valid_requests() -> Vec<(&'static str, Value)> {
    let inner = json!({"anyOf": [{"type": "number", "minimum": 1}, {"type": "array", "items": {"$ref": "#"}}]});
    let properties = json!({"a": {"$ref": "#/$defs/a"}, "b": {"type": "string", "pattern": "^a+$", "maxLength": 3}});
    let schema = json!({"type": "object", "properties": properties, "required": ["a"], "$defs": {"a": inner}});
    let call = json!({"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"a\": 1}"}});
    let messages = json!([
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "reasoning_content": "Hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "fine"},
    ]);
    let tools = json!([tool("f", schema.clone())]);
    let format = json!({"type": "json_schema", "json_schema": {"schema": schema}});
    let items = json!([
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"type": "function_call", "call_id": "1", "namespace": "n", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "fine"},
    ]);
    let namespace = json!({"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "f"}]});
    let blocks = json!([
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "fine"}]},
    ]);
    let thinking = json!({"type": "enabled", "budget_tokens": 2});
    vec![
        (RESPONSES, json!({"input": items, "tools": [namespace], "max_output_tokens": 4, "stream": true})),
        (MESSAGES, json!({"messages": blocks, "tools": [{"name": "f"}], "thinking": thinking, "max_tokens": 6})),
        (COMPLETE, json!({"prompt": [[5], "ab"], "echo": true, "logprobs": 1, "n": 2, "max_tokens": 2})),
        (COMPLETE, json!({"prompt": "a", "grammar": "root ::= \"(\" root \")\" | [a-c]+", "max_tokens": 6})),
        (CHAT, chat(json!({"messages": messages, "tools": tools, "stop": ["a"], "chat_template_kwargs": {"a": 1}}))),
        (CHAT, chat(json!({"tools": tools, "tool_choice": "required", "reasoning_effort": "low"}))),
        (CHAT, chat(json!({"tools": tools, "response_format": format, "stream": true}))),
        (CHAT, json!({"messages": [{"role": "user", "content": "Hi"}], "json_schema": schema, "temperature": 1})),
        (CHAT, chat(json!({"guided_choice": ["a", "b"], "logprobs": true, "top_logprobs": 2, "top_p": 0.5}))),
        (COMPLETE, json!({"prompt": [5, 6], "guided_regex": "[a-c]+", "logprobs": 1, "repetition_penalty": 2})),
        (COMPLETE, json!({"prompt": "a", "temperature": 1, "min_p": 0.1, "seed": 1, "logit_bias": {"9": 3}})),
    ]
}

#[test]
fn any_request_gets_an_answer_or_a_short_400() {
    let server = Server::of(Tiny::new("llama_odd"), "--context 200 --threads 1");
    let rounds = std::env::var("KERNCAST_FUZZ_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap());
    let valid = valid_requests();
    for (path, request) in &valid {
        assert_eq!(response(server.start(path, request)).0, 200, "{request}");
    }
    let mut answered = 0;
    for seed in 0..rounds {
        let random = &mut StdRng::seed_from_u64(seed);
        let (path, mut request) = valid.choose(random).unwrap().clone();
        for _ in 0..random.random_range(1..3) {
            damage(random, &mut request);
        }
        let mut body = request.to_string();
        if random.random_bool(0.05) {
            let at = body.floor_char_boundary(random.random_range(0..body.len()));
            body.insert_str(at, &word(random, "\\ \\u \\ud83d \" [ } 1e999"));
        }
        let (status, _, said) = response(server.send(&format!("POST {path}"), "", &body));
        let is_refused = status == 400 && said.len() < 8000;
        let is_answered = status == 200 && !said.contains("server_error");
        assert!(is_refused || is_answered, "seed {seed}: {body}\n{status} {said}");
        answered += u64::from(is_answered);
    }
    assert!(answered > rounds / 15, "only {answered} requests reached the model");
}
