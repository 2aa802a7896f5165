//! Answers as models write them, which is not always as their templates do.

use std::time::Instant;

use kerncast_syntax::{Part, Reader, Reading};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::support::{Said, parts, read, said, syntax_of, tool};

fn reading(syntax: &str, prompt: &str) -> Reading {
    let properties = json!({"city": {"type": "string"}, "days": {"type": "integer"}, "hours": {"type": "array"}});
    let tools = [tool("weather", properties.clone()), tool("get_weather", properties)].into();
    let syntax = syntax_of(&[syntax, "think", "mistral-thought"]);
    Reading { begun: syntax.left_open(prompt).into(), syntax: syntax.into(), tools, streams_arguments: true }
}

fn split(prompt: &str, answer: &str) -> Said {
    read(&reading("hermes", prompt), answer)
}

/// Recorded from SmolLM3-3B in Q4_K_M, asked for the weather in Oslo before and after a tool's result.
#[test]
fn a_real_models_answers_are_split() {
    let thought = "Okay, the user is asking about the current weather in Oslo. I need to use the get_weather function \
        with the city parameter set to Oslo. Let me check the function parameters to make sure I'm passing the correct \
        data. The function requires a 'city' string, so I'll pass 'Oslo' as the argument. Once I call the function, I \
        should receive a JSON response with the weather details. I'll format the answer as specified, using the tool \
        call tags. Let me put it all together.";
    let call = "<tool_call>\n{\"name\": \"get_weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>";
    let calls = [("get_weather", json!({"city": "Oslo"}))];
    assert_eq!(split("", &format!("<think>\n{thought}\n</think>\n\n{call}")), said(thought, "", &calls));
    assert_eq!(split("<|im_start|>assistant\n<think>\n\n</think>\n", call), said("", "", &calls));

    let unclosed = "The weather in Oslo is currently 23 degrees Celsius with foggy conditions.";
    assert_eq!(split("", &format!("<think>\n{unclosed}")), said(unclosed, "", &[]));

    let thought = "I have retrieved the current weather information for Oslo, which is 23 degrees Celsius with a foggy \
        sky. I will now present this information to you.";
    let no_call = "<tool_call>\n{\"celsius\": 23, \"sky\": \"foggy\"}\n</tool_call>";
    assert_eq!(split("", &format!("<think>{thought}</think>\n{no_call}")), said(thought, no_call, &[]));
}

#[test]
fn a_thought_is_set_apart_whoever_opened_it() {
    let expected = said("a < b \u{e9}", "Yes <think>.", &[]);
    assert_eq!(split("", "<think>\na < b \u{e9}\n</think>\n\nYes <think>."), expected);
    assert_eq!(split("assistant\n<think>\n", "a < b \u{e9}\n</think>\n\nYes <think>."), expected);
    assert_eq!(read(&reading("gemma4", ""), "<|channel>thought\na < b \u{e9}<channel|>Yes <think>."), expected);
    assert_eq!(split("", "<think>cut </th").reasoning, "cut </th");
}

#[test]
fn an_answer_goes_on_where_the_prompt_left_it() {
    let after = |begun: &str, answer| read(&Reading { begun: begun.into(), ..reading("hermes", "") }, answer);
    assert_eq!(after("It is", " <think> now"), said("", " <think> now", &[]));
    assert_eq!(after("<think>Let me", " see</think> Yes"), said(" see", "Yes", &[]));
}

#[test]
fn the_ways_in_which_models_stray_give_the_same_call() {
    let tags =
        "<function=weather>\n<parameter=city>\n7, a:b\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>";
    for (syntax, answer) in [
        (
            "hermes",
            r#"<tool_call>{"arguments": {"city": "7, a:b", "days": 2,}, "id": 1, "name": "weather"}</tool_call>"#,
        ),
        ("hermes", r#"<tool_call>{'name': 'weather', 'arguments': {'city': '7,\x20a\u003ab', 'days': 2}}"#),
        ("hermes", r#"<tool_call>{"name": "weather", "arguments": {"city": "7, a:b", "days": 2}</tool_call>"#),
        (
            "nemotron",
            r#"<TOOLCALL>[{"name": "weather", "arguments": "{\"city\": \"7, a:b\", \"days\": 2}"}]</TOOLCALL>"#,
        ),
        ("qwen3-coder", tags),
        ("qwen3-coder", &format!("{tags}\n</tool_call>")),
        ("qwen3-coder", r#"<function=weather>{"city": "7, a:b", "days": 2}</function>"#),
        ("qwen3-coder", r#"<tool_call>{"name": "weather", "arguments": {"city": "7, a:b", "days": 2}}</tool_call>"#),
        ("mistral", r#"[TOOL_CALLS][{"name": "weather", "arguments": {"city": "7, a:b", "days": 2}, "id": "a"}]"#),
        (
            "json",
            r#"<|python_tag|>{"type": "function", "name": "weather", "parameters": {"city": "7, a:b", "days": 2}}"#,
        ),
    ] {
        let call = ("weather", json!({"city": "7, a:b", "days": 2}));
        let twice = format!("[THINK]hm[/THINK]Wait.\n{answer}\n{answer}");
        assert_eq!(read(&reading(syntax, ""), &twice), said("hm", "Wait.", &[call.clone(), call.clone()]), "{answer}");
        assert_eq!(read(&reading(syntax, ""), answer), said("", "", &[call]), "{answer}");
    }
    let bare = r#"{"name": "weather", "parameters": {"city": "\ud83d\ude00 \d"}}"#;
    assert_eq!(split("", bare), said("", "", &[("weather", json!({"city": "\u{1f600} \\d"}))]));
    assert_eq!(split("", r#"<tool_call>{"name": "weather"}</tool_call>"#), said("", "", &[("weather", json!({}))]));
}

/// As in OpenAI's description of the harmony format.
#[test]
fn channels_are_read() {
    let channels = |answer: &str| read(&reading("harmony", "<|start|>assistant"), answer);
    let thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
    assert_eq!(channels(&format!("{thought}<|channel|>final<|message|>Yes.")), said("Hm.", "Yes.", &[]));
    assert_eq!(channels("<|channel|>final <|constrain|>json<|message|>[1]"), said("", "[1]", &[]));
    let preamble = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant";
    let call = r#"<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>{"city":"Oslo"}"#;
    let expected = said("Hm.", "Wait.", &[("get_weather", json!({"city": "Oslo"}))]);
    assert_eq!(channels(&format!("{thought}{preamble}{call}")), expected);
    assert_eq!(channels(&format!("{preamble}{thought}{call}")), expected);
}

#[test]
fn what_is_no_call_stays_content() {
    for answer in [
        r#"<tool_call>{"name": "other"}</tool_call>"#,
        "<function=weathers></function>",
        "<tool_call>{\"name",
        r#"<tool_call>{"name": "weather", "arguments": {"city": Oslo}}</tool_call>"#,
        r#"{"name": "weather"}"#,
        r#"Say {"name": "weather", "arguments": {}}"#,
        "[1, 2]",
        " a <tool \n",
    ] {
        assert_eq!(split("", answer), said("", answer, &[]));
    }
}

#[test]
fn arguments_are_given_out_as_they_come() {
    let arguments = |text: &str| Part::Arguments(text.into());
    for (syntax, start, end) in [
        ("hermes", r#"<tool_call>{"name": "weather", "arguments": {"hours": [1, 2], "city": "Os"#, "\"}}"),
        (
            "qwen3-coder",
            "<function=weather><parameter=hours>\n[1, 2]\n</parameter><parameter=city>\nOs",
            "\n</parameter></function>",
        ),
        ("gemma4", r#"<|tool_call>call:weather{hours:[1,2],city:<|"|>Os"#, r#"<|"|>}"#),
        ("lfm2", "<|tool_call_start|>[weather(hours=[1, 2], city='Os", "')"),
    ] {
        let mut reader = Reader::new(reading(syntax, ""));
        let begun = [Part::CallStart("weather".into()), arguments(r#"{"hours":[1,2],"city":"Os"#)];
        assert_eq!(reader.push(start), begun, "{syntax}");
        assert_eq!(reader.push("lo"), [arguments("lo")], "{syntax}");
        assert_eq!(reader.push(end), [arguments("\"}"), Part::CallEnd], "{syntax}");

        // A call that is cut off never looks whole.
        assert_eq!(parts(&reading(syntax, ""), start, true), begun, "{syntax}");
        let held = Reading { streams_arguments: false, ..reading(syntax, "") };
        assert_eq!(parts(&held, start, true), [Part::Content(start.into())], "{syntax}");
    }
}

#[test]
fn a_call_may_end_a_thought_but_a_draft_in_one_is_no_call() {
    let call = r#"<tool_call>{"name": "weather"}</tool_call>"#;
    let calls = [("weather", json!({}))];
    assert_eq!(split("<think>", &format!("hm\n{call}")), said("hm", "", &calls));
    assert_eq!(split("", &format!("<think>hm\n{call}\n</think>")), said("hm", "", &calls));
    assert_eq!(split("", &format!("<think>hm\n{call}\n</think>\n{call}")), said("hm", "", &calls));
    assert_eq!(split("", &format!("<think>hm {call} Done.")), said("hm", "Done.", &calls));
    let unfinished = r#"<tool_call>{"name": "weather", "arguments": {"city": "Os"#;
    for thought in [&format!("Perhaps {call}, or not."), "Use <tool_call> tags.", unfinished] {
        assert_eq!(split("", &format!("<think>{thought}</think>No.")), said(thought, "No.", &[]));
    }
    let cut = format!("{call}, or");
    assert_eq!(parts(&reading("hermes", "<think>"), &cut, true), [Part::Reasoning(cut)]);
}

#[test]
fn an_argument_in_tags_has_a_type_that_its_schema_allows() {
    let optional_text = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
    let long = "None ".repeat(20);
    for (schema, written, expected) in [
        (&optional_text, "10115", json!("10115")),
        (&optional_text, "None", json!(null)),
        (&optional_text, "true", json!("true")),
        (&optional_text, &long, json!(long)),
        (&json!({"type": ["string", "null"]}), "[1]", json!("[1]")),
        (&json!({"type": "string"}), "None", json!("None")),
        (&json!({"type": "string"}), "", json!("")),
        (&json!({"type": "integer"}), "None", json!(null)),
        (&json!({"type": ["string", "number"]}), "3", json!(3)),
        (&json!({"type": ["string", "integer"]}), "3.10", json!("3.10")),
        (&json!({"enum": ["1", "2"]}), "1", json!("1")),
        (&json!({"$ref": "#/$defs/code"}), "10115", json!("10115")),
        (&json!({"$ref": "#/properties/x"}), "False", json!(false)),
        (&Value::Null, "{'a': [None]}", json!({"a": [null]})),
    ] {
        let mut weather = tool("weather", json!({"x": schema}));
        weather["function"]["parameters"]["$defs"] = json!({"code": {"type": "string"}});
        let reading = Reading { tools: [weather].into(), ..reading("qwen3-coder", "") };
        let answer =
            format!("<tool_call><function=weather><parameter=x>\n{written}\n</parameter></function></tool_call>");
        assert_eq!(read(&reading, &answer), said("", "", &[("weather", json!({"x": expected}))]), "{schema} {written}");
    }
}

#[test]
fn any_mix_of_marks_splits_the_same_however_it_is_cut() {
    let pieces: Vec<&str> = r#"<think>~</think>~[THINK]~<tool_call>~</tool_call>~<function=weather>~</function>
        ~<parameter=city>~</parameter>~{"name": "weather"}~<tool_call>{"name": "weather"}</tool_call>
        ~<tool_call>{"name": "weather", "arguments": {"a": ~"~\~}~{}~[~<~ ~weather~é~ "#
        .split('~')
        .collect();
    let reading = reading("hermes", "");
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..3000 {
        let answer: String = (0..random.random_range(1..8)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        let Said { reasoning, content, calls } = read(&reading, &answer);
        let kept = (reasoning + &content).matches('é').count();
        assert!(kept == answer.matches('é').count() || !calls.is_empty(), "{answer:?}");
    }
}

#[test]
fn time_grows_as_the_answer_does() {
    for (start, repeated) in [
        (r#"<tool_call>{"name": "weather", "arguments": {"city": ""#, "text "),
        ("", "<function=weather><parameter=days>"),
        ("<think>", r#"<tool_call>{"name": "weather"}</tool_call> or"#),
        ("", " "),
    ] {
        let seconds = |bytes: usize| {
            let started = Instant::now();
            let mut reader = Reader::new(reading("hermes", ""));
            reader.push(start);
            (0..bytes / repeated.len()).for_each(|_| drop(reader.push(repeated)));
            reader.push("</think>");
            reader.finish(false);
            started.elapsed().as_secs_f64()
        };
        let [short, long] = [5_000, 200_000].map(seconds);
        assert!(long < 1.0 + 200.0 * short, "{repeated}: {short} s, then {long} s");
    }
}
