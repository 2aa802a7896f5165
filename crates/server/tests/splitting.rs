//! Reasoning and tool calls, in each template's spelling, however the text is cut into pieces.

use kerncast_server::{Part, Splitter, ToolCall};
use serde_json::{Value, json};

/// Reasoning, content and calls.
fn split(prompt: &str, answer: &str) -> (String, String, Vec<ToolCall>) {
    let properties = json!({"city": {"type": "string"}, "days": {"type": "integer"}});
    let tools = vec![json!({"function": {"name": "weather", "parameters": {"properties": properties}}})];
    let characters: Vec<char> = answer.chars().collect();
    let mut results = (1..=characters.len()).map(|size| {
        let mut splitter = Splitter::new(prompt, tools.clone());
        let mut parts: Vec<Part> =
            characters.chunks(size).flat_map(|piece| splitter.push(&String::from_iter(piece))).collect();
        parts.extend(splitter.finish());
        let mut result = (String::new(), String::new(), Vec::new());
        for part in parts {
            match part {
                Part::Reasoning(text) => result.0 += &text,
                Part::Content(text) => result.1 += &text,
                Part::Call(call) => result.2.push(call),
            }
        }
        result
    });
    let first = results.next().unwrap();
    results.for_each(|other| assert_eq!(other, first));
    first
}

fn weather(arguments: Value) -> ToolCall {
    ToolCall { name: "weather".into(), arguments }
}

#[test]
fn a_thought_is_set_apart_whoever_opened_it() {
    let expected = ("a < b \u{e9}".into(), "Yes <think>.".into(), vec![]);
    assert_eq!(split("", "<think>\na < b \u{e9}\n</think>\n\nYes <think>."), expected);
    assert_eq!(split("assistant\n<think>\n", "a < b \u{e9}\n</think>\n\nYes <think>."), expected);
    assert_eq!(split("", "<|channel>thought\na < b \u{e9}<channel|>Yes <think>."), expected);
    assert_eq!(split("", "<think>cut </th").0, "cut </th");
}

#[test]
fn every_spelling_gives_the_same_call() {
    for answer in [
        "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"7, a:b\", \"days\": 2}}\n</tool_call>",
        r#"<TOOLCALL>[{"name": "weather", "arguments": "{\"city\": \"7, a:b\", \"days\": 2}"}]</TOOLCALL>"#,
        r#"{"name": "weather", "parameters": {"city": "7, a:b", "days": 2}}"#,
        "<tool_call>\n<function=weather>\n<parameter=city>\n7, a:b\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
        r#"<|tool_call>call:weather{city:<|"|>7, a:b<|"|>,days:2}<tool_call|>"#,
    ] {
        assert_eq!(split("", answer), ("".into(), "".into(), vec![weather(json!({"city": "7, a:b", "days": 2}))]));
    }
}

#[test]
fn calls_may_follow_a_thought_and_text() {
    let call = r#"<tool_call>{"name": "weather"}</tool_call>"#;
    let expected = ("hm".into(), "One moment.".into(), vec![weather(json!({})); 2]);
    assert_eq!(split("", &format!("<think>hm</think>One moment.\n{call}\n{call}\n")), expected);
}

#[test]
fn what_is_no_call_stays_content() {
    for answer in [r#"<tool_call>{"name": "other"}</tool_call>"#, "<tool_call>{\"name", "[1, 2]", " a <tool \n"] {
        assert_eq!(split("", answer), ("".into(), answer.into(), vec![]));
    }
}
