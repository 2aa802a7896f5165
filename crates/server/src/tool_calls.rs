//! Reads tool calls in the spellings that chat templates teach.

use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub name: String,
    pub arguments: Value,
}

/// In the compact spelling, what stands around a string.
const QUOTE: &str = "<|\"|>";

/// Gives nothing unless all of `text` is calls of these `tools`.
pub fn parse(text: &str, tools: &[Value]) -> Option<Vec<ToolCall>> {
    let text = text.trim();
    let calls = as_json(text).or_else(|| Some(vec![as_tags(text, tools).or_else(|| as_compact(text))?]))?;
    (!calls.is_empty() && calls.iter().all(|call| tool(tools, &call.name).is_some())).then_some(calls)
}

fn tool<'a>(tools: &'a [Value], name: &str) -> Option<&'a Value> {
    tools.iter().map(|tool| &tool["function"]).find(|function| function["name"] == name)
}

/// `{"name": "f", "arguments": {...}}`, or a list of those.
fn as_json(text: &str) -> Option<Vec<ToolCall>> {
    let one = |call: &Value| {
        let arguments = match call.get("arguments").or(call.get("parameters")) {
            Some(Value::String(text)) => serde_json::from_str(text).ok()?,
            given => given.cloned().unwrap_or(Map::new().into()),
        };
        Some(ToolCall { name: call["name"].as_str()?.into(), arguments }).filter(|call| call.arguments.is_object())
    };
    match serde_json::from_str(text).ok()? {
        Value::Array(calls) => calls.iter().map(one).collect(),
        call => Some(vec![one(&call)?]),
    }
}

/// `<function=f><parameter=x>1</parameter></function>`, where only the tool's schema tells a string from JSON.
fn as_tags(text: &str, tools: &[Value]) -> Option<ToolCall> {
    let (name, body) = text.strip_prefix("<function=")?.strip_suffix("</function>")?.split_once('>')?;
    let properties = &tool(tools, name)?["parameters"]["properties"];
    let argument = |piece: &str| {
        let (key, value) = piece.trim_start().strip_prefix("<parameter=")?.split_once('>')?;
        let value = value.strip_prefix('\n').unwrap_or(value);
        let value = value.strip_suffix('\n').unwrap_or(value);
        let parsed = match (properties[key]["type"].as_str(), value) {
            (Some("string"), _) => None,
            (_, "True" | "False") => Some((value == "True").into()),
            _ => serde_json::from_str(value).ok(),
        };
        Some((key.to_owned(), parsed.unwrap_or(value.into())))
    };
    let arguments: Map<_, _> = body.trim_end().split_terminator("</parameter>").map(argument).collect::<Option<_>>()?;
    Some(ToolCall { name: name.into(), arguments: arguments.into() })
}

/// `call:f{x:1}`: JSON with bare keys and its own quotes.
fn as_compact(text: &str) -> Option<ToolCall> {
    let text = text.strip_prefix("call:")?;
    let (name, body) = text.split_at(text.find('{')?);
    let quoted = |text: &str| Value::from(text).to_string();
    let with_quoted_keys = |outside: &str| {
        let tokens = outside.split_inclusive(['{', ',', ':']);
        let respelled = tokens.map(|token| match token.strip_suffix(':').map(str::trim) {
            Some(key) if !key.is_empty() => quoted(key) + ":",
            _ => token.to_owned(),
        });
        respelled.collect()
    };
    let pieces = body.split(QUOTE).enumerate();
    let json: String =
        pieces.map(|(at, piece)| if at % 2 == 1 { quoted(piece) } else { with_quoted_keys(piece) }).collect();
    Some(ToolCall { name: name.into(), arguments: serde_json::from_str(&json).ok()? })
}
