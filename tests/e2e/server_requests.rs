//! Each field of a request is honoured, has no effect, or is refused by name.

use serde_json::{Value, json};

use crate::{
    serving::{CHAT, COMPLETE, Server, chat, response, showing, tool},
    tiny::Tiny,
};

fn server() -> Server<Tiny> {
    Server::of(Tiny::new("llama_odd"), "")
}

fn content(server: &Server<Tiny>, fields: Value) -> String {
    server.post(CHAT, &chat(fields))["choices"][0]["message"]["content"].as_str().unwrap().to_owned()
}

/// An object of which only one instance is valid, whatever a model prefers.
fn only(key: &str, value: Value) -> Value {
    json!({"type": "object", "properties": {key: {"const": value}}, "required": [key]})
}

fn with_schema(schema: Value) -> Value {
    json!({"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}, "max_tokens": 60})
}

/// The first prompt for a chat with these fields that holds `part`.
fn prompt_with(server: &Server<Tiny>, part: &str, fields: Value) -> String {
    server.prompt(CHAT, part, chat(fields))
}

#[test]
fn a_field_that_is_not_honoured_is_refused_by_name() {
    let server = server();
    let message = |more: &str, value: Value| json!({"messages": [{"role": "user", "content": "Hi", more: value}]});
    for (fields, name) in [
        (json!({"grammar_lazy": true}), "grammar_lazy"),
        (json!({"echo": true}), "echo"),
        (json!({"guided_whitespace_pattern": " "}), "guided_whitespace_pattern"),
        (json!({"structured_outputs": {"structural_tag": "a"}}), "structured_outputs.structural_tag"),
        (json!({"functions": [{"name": "f"}]}), "functions is not supported: use tools"),
        (json!({"mirostat": 2}), "mirostat can only be 0"),
        (json!({"temprature": 0}), "temprature"),
        (json!({"prompt": "Hi"}), "prompt"),
        (json!({"top_logprobs": 2}), "top_logprobs"),
        (json!({"repeat_penalty": 1.2, "repetition_penalty": 1.3}), "repeat_penalty"),
        (json!({"guided_regex": "a", "guided_choice": ["b"]}), "guided_regex and guided_choice"),
        (json!({"stream_options": {"include_costs": true}}), "stream_options.include_costs"),
        (json!({"response_format": {"type": "text", "schema": {}}}), "response_format.schema"),
        (json!({"response_format": {"type": "json_schema", "json_schema": {"type": "object"}}}), "json_schema.type"),
        (json!({"tools": [{"type": "custom", "custom": {"name": "f"}}]}), "tools[0].type"),
        (json!({"tools": [{"function": {"name": "f", "input_schema": {}}}]}), "tools[0].function.input_schema"),
        (json!({"chat_template_kwargs": {"messages": []}}), "messages"),
        (message("function_call", json!({"name": "f"})), "messages[0].function_call"),
        (message("images", json!(["aGk="])), "messages[0].images"),
        (message("content", json!([{"type": "text", "text": "a", "weight": 2}])), "messages[0].content[0].weight"),
    ] {
        let said = server.refusal(CHAT, &chat(fields));
        assert!(said.contains(name), "{name}: {said}");
    }
    assert!(server.refusal(COMPLETE, &json!({"prompt": "a", "tools": [tool("f", json!({}))]})).contains("tools"));
}

#[test]
fn labels_nulls_and_neutral_values_change_nothing() {
    let server = server();
    let plain = content(&server, json!({}));
    for fields in [
        json!({"model": "m", "user": "u", "store": false, "metadata": {"a": "b"}, "prompt_cache_key": "k", "n": 1}),
        json!({"stream": false, "stream_options": {"include_usage": true, "include_obfuscation": false}}),
        json!({"prediction": {"type": "content", "content": "a"}, "modalities": ["text"], "parallel_tool_calls": true}),
        json!({"mirostat": 0, "mirostat_tau": 5.0, "typical_p": 1.0, "grammar": "", "repeat_penalty": 1.0}),
        json!({"tools": [], "functions": null, "anything": null, "logprobs": false, "top_logprobs": 0}),
        json!({"max_tokens": -1, "max_completion_tokens": 8}),
        json!({"max_tokens": null, "n_predict": 8}),
        json!({"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {}}]}]}),
        json!({"messages": [{"role": "user", "content": "Hi", "refusal": null, "annotations": [], "tool_calls": null}]}),
    ] {
        assert_eq!(content(&server, fields.clone()), plain, "{fields}");
    }
}

#[test]
fn other_servers_names_for_sampling_are_honoured() {
    let server = server();
    let with = |name: &str, value: Value| content(&server, json!({"logit_bias": {"90": 5}, name: value}));
    assert_eq!(with("repeat_penalty", json!(50)), with("repetition_penalty", json!(50)));
    assert_ne!(with("repeat_penalty", json!(50)), with("repeat_penalty", json!(1)));
    let tokens = |ignores: bool| {
        let ask = chat(json!({"logit_bias": {"2": 100}, "ignore_eos": ignores}));
        server.post(CHAT, &ask)["usage"]["completion_tokens"].take()
    };
    assert_eq!([tokens(false), tokens(true)], [0, 8]);
}

#[test]
fn every_spelling_of_a_constraint_holds() {
    let server = server();
    let schema = only("a", json!(7));
    let grammar = r#"root ::= "{\"a\": " [7] "}""#;
    for mut fields in [
        with_schema(schema.clone()),
        json!({"json_schema": schema}),
        json!({"guided_json": schema}),
        json!({"guided_json": schema.to_string(), "response_format": {"type": "json_object"}}),
        json!({"structured_outputs": {"json": schema}}),
        json!({"response_format": {"type": "json_object", "schema": schema}}),
        json!({"response_format": {"type": "json_schema", "schema": schema}}),
        json!({"guided_regex": r#"\{"a": [7]\}"#}),
        json!({"guided_choice": [r#"{"a": 7}"#]}),
        json!({"grammar": grammar}),
        json!({"guided_grammar": grammar}),
        json!({"structured_outputs": {"grammar": grammar}}),
    ] {
        fields["max_tokens"] = json!(40);
        assert_eq!(content(&server, fields.clone()), r#"{"a": 7}"#, "{fields}");
    }
    assert_eq!(content(&server, json!({"guided_regex": "a/b\n|a/b\n"})), "a/b\n");
    let exact = server.post(CHAT, &chat(json!({"guided_choice": ["~", "^"], "max_tokens": 1})));
    assert_eq!(exact["choices"][0]["finish_reason"], "stop");
}

#[test]
fn ordinary_schemas_are_accepted() {
    let server = server();
    let mut named = only("a", json!(7));
    named["propertyNames"] = json!({"type": "string"});
    let both = json!({"allOf": [only("a", json!(7)), {"properties": {"b": {"const": 8}}, "required": ["b"]}]});
    for (schema, start) in [
        (json!({"type": "string", "format": "file-path", "enum": ["x"]}), r#""x""#),
        (named, r#"{"a": 7}"#),
        // Data that looks like a schema stays as it is.
        (only("format", json!({"format": "odd"})), r#"{"format": {"format": "odd"}}"#),
        (json!({"$ref": "#/$defs/a", "$defs": {"a": only("a", json!(7))}}), r#"{"a": 7}"#),
        (both, r#"{"a": 7, "b": 8"#),
    ] {
        let said = content(&server, with_schema(schema));
        assert!(said.starts_with(start), "{said}");
    }
    let date = content(&server, with_schema(json!({"type": "string", "format": "date"})));
    assert!(date.trim_matches('"').parse::<jiff::civil::Date>().is_ok(), "{date}");
    for (schema, cause) in [
        (json!({"not": {"const": 1}}), r#"["not"]"#),
        (json!({"type": "string", "pattern": "("}), "unclosed group"),
        (json!({"$ref": "#"}), "no text satisfies it"),
    ] {
        let said = server.refusal(CHAT, &chat(with_schema(schema)));
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn no_schema_takes_the_server_down() {
    let server = server();
    let chained = |count: usize| {
        let link = |at: usize| json!({"type": "object", "properties": {"a": {"$ref": format!("#/$defs/d{}", at + 1)}}});
        let links = (0..count).map(|at| (format!("d{at}"), link(at)));
        let end = (format!("d{count}"), json!({"type": "null"}));
        json!({"$ref": "#/$defs/d0", "$defs": Value::from_iter(links.chain([end]))})
    };
    let optional = |count: usize| {
        let properties = (0..count).map(|at| (format!("p{at}"), json!({"type": "null"})));
        json!({"type": "object", "properties": Value::from_iter(properties)})
    };
    for schema in [chained(250), optional(500)] {
        assert!(content(&server, with_schema(schema.clone())).starts_with('{'));
        server.post(CHAT, &chat(json!({"tools": [tool("f", schema)], "tool_choice": "required"})));
    }
    let huge_list = json!({"type": "array", "minItems": 1u64 << 40, "items": {"type": "null"}});
    for schema in [chained(12_000), optional(8000), huge_list] {
        let (status, _, body) = response(server.start(CHAT, &chat(with_schema(schema))));
        assert!(status == 200 || (status == 400 && body.contains("schema") && body.len() < 400), "{status} {body}");
    }
    assert_eq!(content(&server, with_schema(json!({"const": 1}))), "1");
}

#[test]
fn a_demanded_call_has_only_the_declared_keys() {
    let server = server();
    // Wherever a comma may come, it does.
    let bias = json!({"14": 100});
    assert_eq!(content(&server, json!({"logit_bias": bias, "max_tokens": 1})), ",");
    let tools = json!([tool("f", only("city", json!("Oslo"))), tool("g", json!({"type": "object", "properties": {}}))]);
    let named = |name: &str| json!({"type": "function", "function": {"name": name}});
    let allowed = json!({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named("g")]}});
    for (choice, expected) in [
        (named("f"), json!({"name": "f", "arguments": r#"{"city":"Oslo"}"#})),
        (allowed, json!({"name": "g", "arguments": "{}"})),
    ] {
        let ask = chat(json!({"tools": tools, "tool_choice": choice, "logit_bias": bias, "max_tokens": 80}));
        assert_eq!(server.post(CHAT, &ask)["choices"][0]["message"]["tool_calls"][0]["function"], expected);
    }
}

#[test]
#[ignore = "downloads a model"]
fn a_real_model_whose_template_has_no_tools_makes_a_demanded_call() {
    let server = Server::new("HuggingFaceTB/SmolLM2-135M-Instruct".as_ref(), (), "");
    let weather = tool(
        "get_weather",
        json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}),
    );
    let messages = json!([{"role": "user", "content": "What is the weather in Paris?"}]);
    let ask = chat(json!({"messages": messages, "tools": [weather], "tool_choice": "required", "max_tokens": 60}));
    let choice = server.post(CHAT, &ask)["choices"][0].take();
    assert_eq!(choice["finish_reason"], "tool_calls");
    assert_eq!(choice["message"]["tool_calls"][0]["function"]["arguments"], r#"{"city":"Paris"}"#);
}

#[test]
fn the_template_is_given_the_effort() {
    let server = showing("{{ reasoning_effort }} {{ enable_thinking }} {{ messages[0].content }}");
    assert_eq!(prompt_with(&server, "Hi", json!({"reasoning_effort": "low"})), "low True Hi");
    assert_eq!(prompt_with(&server, "Hi", json!({"reasoning_effort": "none"})), " False Hi");
}

#[test]
fn tools_reach_a_template_that_has_another_name_for_them() {
    let server = showing("{% for tool in xml_tools %}{{ tool.function.name }}{% endfor %} {{ messages[0].content }}");
    assert_eq!(prompt_with(&server, "weather", json!({"tools": [tool("weather", json!({}))]})), "weather Hi");
}

#[test]
fn what_a_template_would_drop_is_written_for_it_or_refused() {
    let server = showing(
        "{# <tool_call> #}{% for m in messages if m.role != 'tool' %}{{ m.role }}: {{ m.content }};{% endfor %}",
    );
    let demand = json!({"tools": [tool("weather", only("city", json!("Oslo")))], "tool_choice": "required"});
    let prompt = prompt_with(&server, "weather", demand);
    assert!(prompt.starts_with("user: Hi\n") && prompt.contains(r#""properties":{"city""#), "{prompt}");

    let call = json!({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"a\": 1}"}}]});
    let taught = json!({"role": "system", "content": "Use <tool_call>"});
    assert_eq!(
        prompt_with(&server, "arguments", json!({"messages": [taught, call]})),
        "system: Use <tool_call>;assistant: <tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\":1}}\n</tool_call>;"
    );
    let result = json!({"role": "tool", "content": "fine"});
    assert!(server.refusal(CHAT, &chat(json!({"messages": [taught, call, result]}))).contains("drop messages[2]"));
}

#[test]
fn a_history_that_was_cut_short_is_accepted() {
    let server =
        showing("{% for m in messages %}{{ m.content }}{{ m.tool_calls[0].function if m.tool_calls }}{% endfor %}");
    let call =
        json!({"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"city\": \"Os"}}]});
    let prompt = prompt_with(&server, "city", json!({"messages": [call]}));
    assert_eq!(prompt, r#"{'name': 'f', 'arguments': {'invalid_json': '{"city": "Os'}}"#);

    let body = r#"{"messages": [{"role": "user", "content": "\ud83d \ud83d\ude00 \ude00 \\ud83d"}],
        "chat_template_kwargs": {"show": " "}}"#;
    let said = response(server.send("POST /v1/chat/completions", "", body)).2;
    assert!(said.contains("<<\u{fffd} \u{1f600} \u{fffd} \\\\ud83d>>"), "{said}");
}
