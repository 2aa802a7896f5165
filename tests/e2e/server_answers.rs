//! Thoughts, calls and stop strings, from a model that is made to say a given text.

use std::fs;

use serde_json::{Value, json};

use crate::{
    serving::{CHAT, FIRST, Server, chat, events, model_with, tool},
    tiny::Tiny,
};

const CALL: &str = r#"<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>"#;

fn saying(pieces: &[&str]) -> Server<Tiny> {
    Server::of(model_with(pieces), "")
}

/// The first `count` pieces are favoured in their order, and the penalty lets each come once.
fn ask(count: usize, fields: Value) -> Value {
    let bias = Value::from_iter((0..count).map(|at| ((FIRST + at).to_string(), 100 - 15 * at)));
    let mut ask = chat(json!({"logit_bias": bias, "repetition_penalty": 100, "max_tokens": count}));
    ask.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    ask
}

/// Reasoning, content, and each call as its name and arguments; the same whole and streamed.
fn answer(server: &Server<Tiny>, ask: Value) -> [String; 3] {
    let add = |said: &mut [String; 3], message: &Value| {
        said[0] += message["reasoning_content"].as_str().unwrap_or_default();
        said[1] += message["content"].as_str().unwrap_or_default();
        for call in message["tool_calls"].as_array().into_iter().flatten() {
            said[2].extend(["name", "arguments"].iter().filter_map(|key| call["function"][key].as_str()));
        }
    };
    let mut whole = Default::default();
    add(&mut whole, &server.post(CHAT, &ask)["choices"][0]["message"]);
    let mut streamed = Default::default();
    for chunk in events(server, CHAT, ask) {
        add(&mut streamed, &chunk["choices"][0]["delta"]);
    }
    assert_eq!(streamed, whole);
    whole
}

/// It writes each earlier `call` in this way.
fn template_with(call: &str) -> String {
    format!(
        "{{{{ tools | length if tools }}}}{{% for message in messages %}}{{{{ message.content }}}}\
         {{% for call in (message.tool_calls or []) | map(attribute='function') %}}{call}{{% endfor %}}{{% endfor %}}"
    )
}

fn tools() -> Value {
    json!([tool("f", json!({"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}))])
}

#[test]
fn a_stop_string_matches_in_content_only() {
    let server = saying(&["<think>Stop. Or not.</think>", "Yes. Sto", "p. No", "more"]);
    let ask = ask(4, json!({"stop": "Stop."}));
    assert_eq!(answer(&server, ask.clone()), ["Stop. Or not.", "Yes. ", ""]);
    let whole = server.post(CHAT, &ask);
    assert!(whole["choices"][0]["finish_reason"] == "stop" && whole["usage"]["completion_tokens"] == 3);
}

#[test]
fn without_parallel_calls_the_first_ends_the_answer() {
    let server = saying(&[CALL, &CALL.replace('1', "2")]);
    let calls = |parallel: bool| answer(&server, ask(2, json!({"tools": tools(), "parallel_tool_calls": parallel})));
    assert_eq!(calls(true), ["", "", r#"f{"a":1}f{"a":2}"#]);
    assert_eq!(calls(false), ["", "", r#"f{"a":1}"#]);
}

#[test]
fn marks_that_are_control_tokens_are_read_in_an_answer_and_not_in_a_message() {
    let thinker = saying(&["[THINK]", "Hm.", "[/THINK]", "Yes."]);
    assert_eq!(answer(&thinker, ask(4, json!({}))), ["Hm.", "Yes.", ""]);

    let template = template_with("[TOOL_CALLS]{{ call.name }}[ARGS]{{ call.arguments | tojson }}");
    let caller = Server::with_template(model_with(&["[TOOL_CALLS]", " f", "[ARGS]", r#"{"a": 1}"#]), &template, "");
    assert_eq!(answer(&caller, ask(4, json!({"tools": tools()}))), ["", "", r#"f{"a":1}"#]);
    let caller_tokens = |content: &str| {
        let ask = chat(json!({"messages": [{"role": "user", "content": content}]}));
        caller.post(CHAT, &ask)["usage"]["prompt_tokens"].as_u64().unwrap()
    };
    assert_eq!(caller_tokens("[TOOL_CALLS]"), caller_tokens("[TOOL_CALLZ]"));
}

#[test]
fn with_tools_and_a_format_the_model_chooses() {
    let server = saying(&["<tool_call>", r#"{"name": "f"}"#]);
    let format = json!({"type": "json_schema", "json_schema": {"schema": {"const": {"name": "f"}}}});
    let favouring = |token: usize| {
        let bias = json!({token.to_string(): 100});
        answer(
            &server,
            chat(json!({"tools": tools(), "response_format": format, "logit_bias": bias, "max_tokens": 60})),
        )
    };
    assert_eq!(favouring(FIRST), ["", "", r#"f{"a":1}"#]);
    assert_eq!(favouring(FIRST + 1), ["", r#"{"name": "f"}"#, ""]);
}

#[test]
fn a_constrained_answer_follows_a_thought_that_was_asked_for() {
    let fields = json!({"guided_choice": ["yes"], "reasoning_effort": "high", "max_tokens": 20});
    assert_eq!(answer(&saying(&["Hm.", "</think>"]), ask(2, fields.clone())), ["Hm.", "yes", ""]);

    // This template leaves it to the model to open the thought.
    let server = Server::with_template(model_with(&["<think>", "Hm.", "</think>"]), "{{ messages[0].content }}", "");
    assert_eq!(answer(&server, ask(3, fields)), ["Hm.", "yes", ""]);
}

#[test]
fn channels_are_read_and_a_constrained_answer_has_them_too() {
    let template =
        template_with(" to=functions.{{ call.name }}<|channel|>commentary<|message|>{{ call.arguments | tojson }}")
            + "{# <|channel|>analysis #}<|start|>assistant";
    let pieces = ["<|channel|>", "analysis", "<|message|>", "Hm.", "<|end|>"];
    let server = Server::with_template(model_with(&pieces), &template, "");
    assert_eq!(answer(&server, ask(5, json!({}))), ["Hm.", "", ""]);
    let after_thought = json!({"guided_choice": ["yes"], "reasoning_effort": "low", "max_tokens": 90});
    assert_eq!(answer(&server, ask(5, after_thought)), ["Hm.", "yes", ""]);
    let demand = json!({"tools": tools(), "tool_choice": "required", "max_tokens": 90});
    assert_eq!(answer(&server, ask(1, demand)), ["", "", r#"f{"a":1}"#]);
}

#[test]
fn a_model_whose_syntax_is_unknown_calls_only_on_demand_until_it_is_described() {
    let template = template_with("DO {{ call.name }} WITH {{ call.arguments | tojson }}");
    let model = || model_with(&[r#"DO f WITH {"a": 1}"#]);
    let unknown = Server::with_template(model(), &template, "");
    assert!(unknown.refusal(CHAT, &chat(json!({"tools": tools()}))).contains("--chat-syntax"));
    let demand = chat(json!({"tools": tools(), "tool_choice": "required", "max_tokens": 60}));
    assert_eq!(answer(&unknown, demand), ["", "", r#"f{"a":1}"#]);

    let file = unknown.model.path().join("own.toml");
    fs::write(&file, r#"calls = [{ call = "DO {name} WITH {arguments}" }]"#).unwrap();
    let described = Server::with_template(model(), &template, &format!("--chat-syntax {}", file.display()));
    assert_eq!(answer(&described, ask(1, json!({"tools": tools()}))), ["", "", r#"f{"a":1}"#]);
}

#[test]
fn a_thought_is_closed_when_its_budget_is_spent() {
    let server = saying(&["Hm~", ",~", " well~", " then~"]);
    let fields =
        |budget: usize| json!({"reasoning_effort": "low", "reasoning_budget_tokens": budget, "max_tokens": 30});
    let [thought, content, _] = answer(&server, ask(4, fields(2)));
    assert!(thought == "Hm~,~" && content.starts_with("well~ then~"), "{thought} {content}");
    assert_eq!(answer(&server, ask(4, fields(0)))[0], "");
    let mut constrained = fields(1);
    constrained["guided_choice"] = json!(["yes"]);
    assert_eq!(answer(&server, ask(4, constrained)), ["Hm~", "yes", ""]);
}
