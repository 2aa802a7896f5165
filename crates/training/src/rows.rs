//! Reads a file of training data: plain text, JSON Lines, or one JSON array.

use std::{fmt, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kerncast_checkpoint::read_text;
use kerncast_text::{Message, Part};
use serde_json::{Map, Value};

/// Where a row is in its file, counted from 1.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    Line(usize),
    Item(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(out, "line {number}"),
            Self::Item(number) => write!(out, "item {number}"),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Row {
    Text(String),
    Completion { prompt: String, completion: String },
    Chat(Chat),
}

#[derive(Debug, PartialEq)]
pub struct Chat {
    pub messages: Vec<Message>,
    /// The indices of the assistant's messages that are learned.
    pub trained: Vec<usize>,
    /// For the template.
    pub variables: Map<String, Value>,
}

pub fn read(path: &Path) -> Result<Vec<(Place, Row)>> {
    let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    ensure!(
        !["csv", "tsv", "parquet", "arrow", "gz", "zst", "zip"].contains(&&*ending),
        "{}: training data is plain text or JSON Lines, not {ending}",
        path.display()
    );
    parse(&read_text(path)?, &ending).with_context(|| path.display().to_string())
}

fn parse(content: &str, ending: &str) -> Result<Vec<(Place, Row)>> {
    let content = content.replace("\r\n", "\n").replace('\r', "\n");
    let start = content.trim_start();
    ensure!(!start.is_empty(), "the file holds no text");
    let is_named_json = ["jsonl", "ndjson", "json"].contains(&ending);
    if is_named_json && start.starts_with('[') {
        let items: Vec<Value> = serde_json::from_str(&content).context("this is not valid JSON")?;
        return (1..).map(Place::Item).zip(items).map(|(at, item)| Ok((at, row(&item).context(at)?))).collect();
    }
    if !is_named_json && !start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"')) {
        return Ok(vec![(Place::Line(1), Row::Text(content.trim_matches('\n').to_owned()))]);
    }
    // Files that were joined have a byte-order mark at each seam.
    let lines = (1..).map(Place::Line).zip(content.lines().map(|line| line.trim_start_matches('\u{feff}')));
    let rows = lines.filter(|(_, line)| !line.trim().is_empty()).map(|(at, line)| {
        let json = serde_json::from_str(line).map_err(|error| {
            anyhow!("this is not valid JSON: {}", error.to_string().replace("line 1 column", "column"))
        });
        Ok((at, json.and_then(|json| row(&json)).context(at)?))
    });
    rows.collect()
}

fn row(json: &Value) -> Result<Row> {
    let has = |key: &str| !json[key].is_null();
    if let Some(key) = ["messages", "conversations"].into_iter().find(|key| has(key)) {
        let listed = json[key].as_array().with_context(|| format!("{key} must be a list"))?;
        return chat(json, listed, 0);
    }
    match (&json["prompt"], &json["completion"], &json["text"]) {
        (Value::String(prompt), Value::String(completion), _) => {
            Ok(Row::Completion { prompt: prompt.clone(), completion: completion.clone() })
        }
        (Value::Array(prompt), Value::Array(completion), _) => {
            chat(json, &[&prompt[..], completion].concat(), prompt.len())
        }
        (_, Value::Null, Value::String(text)) => Ok(Row::Text(text.clone())),
        _ if has("prompt") || has("completion") => {
            bail!("prompt and completion must both be strings, or both lists of messages")
        }
        _ if has("text") => bail!("text must be a string"),
        _ => bail!("a row is an object with text, messages, conversations, or prompt and completion"),
    }
}

/// Answers are learned from the message `first` on.
fn chat(row: &Value, listed: &[Value], first: usize) -> Result<Row> {
    let mut messages = Vec::new();
    let mut trained = Vec::new();
    for (index, given) in listed.iter().enumerate() {
        let message = message(given).with_context(|| format!("message {}", index + 1))?;
        let system = row["system"].as_str().filter(|text| index == 0 && message.role != "system" && !text.is_empty());
        messages.extend(system.map(|system| Message::new("system", system)));
        let is_learned = message.role == "assistant" && given["weight"].as_f64() != Some(0.0);
        trained.extend((is_learned && index >= first && !messages.is_empty()).then_some(messages.len()));
        messages.push(message);
    }
    ensure!(!trained.is_empty(), "the chat has no answer of the assistant's to learn");
    let mut variables = row["chat_template_kwargs"].as_object().cloned().unwrap_or_default();
    match &row["tools"] {
        Value::String(text) if !text.is_empty() => {
            variables.insert("tools".into(), serde_json::from_str(text).context("tools is not JSON")?)
        }
        Value::Array(tools) => variables.insert("tools".into(), tools.clone().into()),
        _ => None,
    };
    Ok(Row::Chat(Chat { messages, trained, variables }))
}

fn message(given: &Value) -> Result<Message> {
    let role = match given["role"].as_str().or(given["from"].as_str()).map(str::to_lowercase).as_deref() {
        Some("system" | "developer") => "system",
        Some("user" | "human") => "user",
        Some("assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "model") => "assistant",
        Some("tool" | "observation") => "tool",
        Some(other) => bail!("the role {other:?} is none of system, user, assistant and tool"),
        None => bail!("it has no role"),
    };
    let more = Message::more_fields(given)?;
    let text = |part: &Value| Some(Part::Text(part["text"].as_str().filter(|_| part["type"] == "text")?.into()));
    let content = match given.get("content").or(given.get("value")).unwrap_or(&Value::Null) {
        Value::String(content) => vec![Part::Text(content.clone())],
        Value::Null if more.contains_key("tool_calls") => vec![Part::Text(String::new())],
        Value::Array(parts) => {
            parts.iter().map(text).collect::<Option<_>>().context("training takes only text parts")?
        }
        _ => bail!("its content must be a string or a list of parts"),
    };
    Ok(Message { role: role.into(), content, more })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn rows(content: &str, ending: &str) -> Vec<Row> {
        parse(content, ending).unwrap().into_iter().map(|(_, row)| row).collect()
    }

    const CHAT: &str = r#"{"messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]}"#;

    #[test]
    fn each_spelling_of_a_chat_is_the_same_chat() {
        for other in [
            r#"{"system": "s", "conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]}"#,
            r#"{"prompt": [{"role": "developer", "content": "s"}, {"role": "user", "content": [{"type": "text", "text": "q"}]}], "completion": [{"role": "assistant", "content": "a"}]}"#,
            &format!("[\n{CHAT}\n]"),
            &format!("\r\n  \r\n\u{feff}{CHAT}\r\n\r\n"),
        ] {
            assert_eq!(rows(other, "json"), rows(CHAT, ""), "{other}");
        }
        assert_eq!(rows("{braces}\r\nand more\r\n", ""), [Row::Text("{braces}\nand more".into())]);
    }

    #[test]
    fn a_damaged_row_is_read_or_named_by_its_line() {
        let mut random = StdRng::seed_from_u64(8);
        let refused = (0..2000).filter_map(|_| {
            let (mut damaged, start) = (CHAT.to_owned(), random.random_range(0..CHAT.len() - 8));
            let patch = ["", "null", "\"", "[", "{}", "7", ","][random.random_range(0..7)];
            damaged.replace_range(start..start + random.random_range(0..8), patch);
            parse(&format!("{CHAT}\n\n{damaged}\n{CHAT}"), "jsonl").err()
        });
        assert!(refused.inspect(|error| assert_eq!(error.to_string(), "line 3")).count() > 1000);
    }
}
