//! The Responses and Messages APIs, as agents use them.

use std::{
    fs,
    io::{BufRead, BufReader},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    encoded::Encoded,
    export::program,
    serving::{
        CHAT, COMPLETE, MESSAGES, RESPONSES, Server, cached_tokens, chat, completion, events, model_with, showing, tool,
    },
    support::repository,
    tiny::Tiny,
};

/// It writes all that it is given.
const THOROUGH: &str = "{% for tool in tools or [] %}{{ tool.function | tojson }}{% endfor %}\
    {% for m in messages %}[{{ m.role }} {{ m.tool_call_id }}]{{ m.reasoning_content }}|{{ m.content | trim }}\
    {% for call in m.tool_calls or [] %}{{ call.id }}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}\
    {% endfor %}{% if add_generation_prompt %}[go {{ enable_thinking }} {{ reasoning_effort }}]{% endif %}";

fn user(content: Value) -> Value {
    json!({"role": "user", "content": content})
}

#[test]
fn one_conversation_is_one_prompt_in_every_api() {
    let server = showing(THOROUGH);
    let schema = json!({"type": "object", "properties": {"a": {"type": "integer"}}});
    let function = json!({"name": "files__read", "description": "Reads.", "parameters": schema});
    let call = |id: &str| json!({"id": id, "function": {"name": "files__read", "arguments": "{\"a\": 1}"}});
    let messages = json!([
        {"role": "system", "content": "Be brief.\nBe kind."},
        user(json!("Here.\nRead it.")),
        {"role": "assistant", "reasoning_content": "Hm.", "content": "Wait.", "tool_calls": [call("1"), call("2")]},
        {"role": "tool", "tool_call_id": "1", "content": "one"},
        {"role": "tool", "tool_call_id": "2", "content": "Error:\ntwo"},
        user(json!("Time is short.")),
    ]);
    let tools = json!([{"type": "function", "function": function}]);
    let expected =
        server.prompt(CHAT, "Reads.", json!({"messages": messages, "tools": tools, "reasoning_effort": "low"}));

    // With the fields and the kinds of tools that Codex sends.
    let text = |kind: &str, text: &str| json!([{"type": kind, "text": text}]);
    let call = |id: &str| json!({"type": "function_call", "call_id": id, "namespace": "files", "name": "read", "arguments": "{\"a\": 1}"});
    let read =
        json!({"type": "function", "name": "read", "description": "Reads.", "strict": false, "parameters": schema});
    let codex = json!({
        "model": "any",
        "instructions": "Be brief.",
        "input": [
            {"type": "message", "role": "developer", "content": text("input_text", "Be kind.")},
            user(text("input_text", "Here.")),
            user(json!("Read it.")),
            {"type": "reasoning", "summary": [], "content": text("reasoning_text", "Hm."), "encrypted_content": null},
            {"type": "message", "role": "assistant", "phase": "commentary", "content": text("output_text", "Wait.")},
            call("1"),
            call("2"),
            {"type": "function_call_output", "call_id": "1", "output": "one"},
            {"type": "function_call_output", "call_id": "2", "output": text("input_text", "Error:\ntwo")},
            {"type": "message", "role": "developer", "content": "Time is short."},
        ],
        "tools": [
            {"type": "web_search", "external_web_access": false},
            {"type": "custom", "name": "apply_patch", "format": {"type": "grammar"}},
            {"type": "namespace", "name": "files", "tools": [read]},
            {"type": "local_shell"},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": false,
        "reasoning": {"effort": "low", "summary": "auto"},
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "k",
        "client_metadata": {"a": "b"},
        "max_output_tokens": 1,
    });
    assert_eq!(server.prompt(RESPONSES, "Reads.", codex.clone()), expected);
    let response = server.post(RESPONSES, &codex);
    assert_eq!(response["tools"], json!([codex["tools"][2]]));

    // And with those of Claude Code.
    let call = |id: &str| json!({"type": "tool_use", "id": id, "name": "files__read", "input": {"a": 1}});
    let claude = json!({
        "model": "any",
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cc_version=2.1.0.a; cc_entrypoint=cli; cch=fa690;"},
            {"type": "text", "text": "Be brief."},
            {"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral"}},
        ],
        "messages": [
            user(json!([{"type": "text", "text": "Here."}, {"type": "text", "text": "Read it."}])),
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": "Wait."},
                call("1"), call("2"),
            ]},
            user(json!([
                {"type": "tool_result", "tool_use_id": "1", "content": "one"},
                {"type": "tool_result", "tool_use_id": "2", "content": text("text", "two"), "is_error": true},
            ])),
            {"role": "system", "content": "Time is short."},
        ],
        "tools": [{"name": "files__read", "description": "Reads.", "input_schema": schema}],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "low"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "metadata": {"user_id": "u"},
        "max_tokens": 1,
    });
    assert_eq!(server.prompt(MESSAGES, "Reads.", claude.clone()), expected);
    let tokens = &response["usage"]["input_tokens"];
    assert_eq!(&server.post("/v1/messages/count_tokens?beta=true", &claude)["input_tokens"], tokens);

    // The stamp of the next request is another.
    let restamped: Value = serde_json::from_str(&claude.to_string().replace("fa690", "0b1c2")).unwrap();
    let usage = server.post(MESSAGES, &restamped)["usage"].take();
    let [fresh, cached] = ["input_tokens", "cache_read_input_tokens"].map(|name| usage[name].as_u64().unwrap());
    assert!(fresh <= 128 && cached >= 128 && *tokens == fresh + cached, "{usage}");
    let glued = json!([{"role": "system", "content": "x-anthropic-billing-header: cch=1;Be brief; very."}]);
    assert!(server.prompt(CHAT, "brief", json!({"messages": glued})).starts_with("[system ]|Be brief; very."));

    let begun = json!([user(json!("Hi")), {"role": "assistant", "content": "It is "}]);
    let mut marked = begun.clone();
    marked[1]["prefix"] = json!(true);
    for (path, request) in [
        (MESSAGES, json!({"messages": begun})),
        (CHAT, json!({"messages": begun, "continue_final_message": true, "add_generation_prompt": false})),
        (CHAT, json!({"messages": marked})),
    ] {
        // The template shows its prompt before that is cut.
        assert!(server.prompt(path, "It is", request).starts_with("[user ]|Hi[assistant ]|It is "));
    }
}

#[test]
fn a_message_is_continued_as_its_text_would_be_and_what_cannot_be_done_is_refused() {
    let server = Server::of(Tiny::new("llama_odd"), "");
    let messages = |begun: &str| json!([user(json!("Hi")), {"role": "assistant", "content": begun}]);
    let raw = json!({"prompt": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nIt is ", "max_tokens": 8});
    let expected = server.post(COMPLETE, &raw);
    let continued = server.post(CHAT, &chat(json!({"messages": messages("It is "), "continue_final_message": true})));
    assert_eq!(continued["choices"][0]["message"]["content"], expected["choices"][0]["text"]);
    assert_eq!(continued["usage"]["prompt_tokens"], expected["usage"]["prompt_tokens"]);
    let message = server.post(MESSAGES, &json!({"messages": messages("It is "), "max_tokens": 8}));
    assert_eq!(message["content"][0]["text"], expected["choices"][0]["text"]);
    let tokens = |begun: &str| server.post("/v1/messages/count_tokens", &json!({"messages": messages(begun)}));
    assert_eq!(tokens("<|im_end|>"), tokens("<|im_enx|>"));

    let image = json!([{"type": "image", "source": {"type": "url", "url": "picture.png"}}]);
    let asked = json!([user(json!("Hi"))]);
    for (path, request, cause) in [
        (CHAT, chat(json!({"continue_final_message": true})), "last message of the assistant's"),
        (
            CHAT,
            json!({"messages": messages("a"), "continue_final_message": true, "add_generation_prompt": true}),
            "add_",
        ),
        (CHAT, json!({"messages": messages("a"), "continue_final_message": true, "guided_regex": "a"}), "no format"),
        (RESPONSES, json!({"input": "Hi", "previous_response_id": "resp_1"}), "stores none"),
        (RESPONSES, json!({"input": [{"type": "item_reference", "id": "a"}]}), "input[0].type"),
        (RESPONSES, json!({"input": [user(json!([{"type": "input_file"}]))]}), "input[0].content[0].type"),
        (RESPONSES, json!({"input": "Hi", "background": true}), "background"),
        (RESPONSES, json!({"input": "Hi", "tools": [{"type": "web_search"}], "tool_choice": "required"}), "no tools"),
        (RESPONSES, json!({"input": "Hi", "tools": [tool("f", json!({}))]}), "tools[0].name"),
        (MESSAGES, json!({"max_tokens": 1}), "messages"),
        (MESSAGES, json!({"messages": [user(image)]}), "fetches nothing"),
        (MESSAGES, json!({"messages": asked, "tools": [{"type": "web_search_20250305"}]}), "tools[0].type"),
        (MESSAGES, json!({"messages": asked, "container": "c"}), "container"),
        (MESSAGES, json!({"messages": [user(json!("\u{1}".repeat(1300)))]}), "prompt is too long"),
    ] {
        let said = server.refusal(path, &request);
        assert!(said.contains(cause), "{cause}: {said}");
    }

    let namespace = json!({"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "list"}]});
    let demand = json!({"input": "Hi", "tools": [namespace], "tool_choice": "required"});
    let call = events(&server, RESPONSES, demand).pop().unwrap()["response"]["output"][0].take();
    assert_eq!([&call["namespace"], &call["name"], &call["arguments"]], ["files", "list", "{}"]);
}

#[test]
fn an_image_is_the_same_in_every_api() {
    let model = Encoded::new("qwen3_vl");
    let data = STANDARD.encode(fs::read(model.picture(70, 41)).unwrap());
    let url = format!("data:image/png;base64,{data}");
    let server = Server::new(&model.path(), model, "");
    let asking = |image: Value| json!([user(json!([image, {"type": "text", "text": "Hi"}]))]);
    let ask = chat(json!({"messages": asking(json!({"type": "image_url", "image_url": url}))}));
    let [cold, warm] = [(); 2].map(|()| server.post(CHAT, &ask));
    // The prefix cache knows an image by its pixels.
    let cached = cached_tokens(&warm);
    assert!(cached > 0 && cached + 16 >= cold["usage"]["prompt_tokens"].as_u64().unwrap());

    let input = asking(json!({"type": "input_image", "image_url": url, "detail": "auto"}));
    let response = server.post(RESPONSES, &json!({"input": input, "max_output_tokens": 1}));
    assert_eq!(response["usage"]["input_tokens_details"]["cached_tokens"], cached);
    let source = json!({"type": "base64", "media_type": "image/png", "data": data});
    let ask = chat(json!({"messages": asking(json!({"type": "image", "source": source}))}));
    assert_eq!(server.post(MESSAGES, &ask)["usage"]["cache_read_input_tokens"], cached);
    assert_eq!(server.post("/v1/messages/count_tokens", &ask)["input_tokens"], cold["usage"]["prompt_tokens"]);
}

#[test]
fn a_stream_that_has_to_wait_is_kept_alive() {
    let server = Server::endless("--parallel 1");
    let _running = server.start(COMPLETE, &completion(&[5], 999_999));
    server.wait_for("requests_running", 1);
    for (path, mut request, sign) in [
        (CHAT, chat(json!({})), ":"),
        (RESPONSES, json!({"input": "Hi"}), "event: response.in_progress"),
        (MESSAGES, chat(json!({})), "event: ping"),
    ] {
        request["stream"] = json!(true);
        request["sse_ping_interval"] = json!(0.01);
        let lines = BufReader::new(server.start(path, &request)).lines().take(60).map(Result::unwrap);
        assert!(lines.filter(|line| line.trim() == sign).count() > 3, "{path}");
    }
}

#[test]
#[ignore = "needs Python with openai and anthropic"]
fn the_official_clients_work() {
    let call = r#"<tool_call>{"name": "weather", "arguments": {"city": "Os"#;
    let model = model_with(&["Hm, well.</think>", "Wait, ", "please.", call, r#"lo"}}</tool_call>"#]);
    // An end token that no prompt has, so that it escapes the penalty.
    fs::write(model.path().join("generation_config.json"), r#"{"eos_token_id": [0, 2]}"#).unwrap();
    let server = Server::of(model, "--api-key secret");
    for script in ["openai_responses.py", "anthropic_client.py"] {
        let script = repository().join("tests/clients").join(script);
        program("python3 -B").arg(script).arg(format!("http://{}", server.address)).stdout();
    }
}
