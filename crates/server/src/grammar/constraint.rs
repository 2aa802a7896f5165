//! Writes what an answer must be as a grammar, in llguidance's dialect of Lark.

use anyhow::Result;
use kerncast_syntax::{Reading, Thought};
use llguidance::regex_to_lark;
use serde_json::{Value, json};

use super::{gbnf, schema};

#[derive(PartialEq)]
pub enum Format {
    Json(Value),
    Regex(String),
    Choice(Vec<String>),
    Gbnf(String),
}

/// The answer has the format, or calls one of the tools that it is read for.
pub struct Constraint {
    pub format: Option<Format>,
}

fn literal(text: &str) -> String {
    if text.is_empty() { String::new() } else { Value::from(text).to_string() }
}

fn one_of(texts: impl IntoIterator<Item: AsRef<str>>) -> String {
    Vec::from_iter(texts.into_iter().map(|text| Value::from(text.as_ref()).to_string())).join(" | ")
}

fn any_of(schemas: &[Value]) -> String {
    // A model that may write any amount of white space sometimes writes nothing else.
    let spacing = json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": "});
    format!("%json {}", json!({"anyOf": schemas, "x-guidance": spacing}))
}

/// Defines the rule `thought`, which the prompt may have opened.
fn thought_rules(reading: &Reading) -> Vec<String> {
    let thoughts = &reading.syntax.thoughts;
    let is_open = |thought: &Thought| reading.begun.starts_with(&thought.opening);
    let mut rules = Vec::new();
    let mut spellings = Vec::new();
    let mut open = None;
    for (index, thought) in thoughts.iter().enumerate() {
        rules.push(format!("rest{index}[lazy]: /(?s:.*)/ {}", literal(&thought.closing)));
        let then = if thought.then.is_empty() { "GAP?".into() } else { literal(&thought.then) };
        spellings.push(format!("{} rest{index} {then}", literal(&thought.opening)));
        if is_open(thought) {
            open = Some(format!("rest{index} {then}"));
        }
    }
    spellings.push("\"\"".into());
    rules.push(format!("thought: {}", open.unwrap_or_else(|| spellings.join(" | "))));
    rules
}

impl Constraint {
    pub fn grammar(self, reading: &Reading) -> Result<String> {
        let Reading { syntax, tools, begun, .. } = reading;
        let after_prompt = |text: &str| text.strip_prefix(begun.as_str()).unwrap_or(text).to_owned();
        let mut rules = thought_rules(reading);
        rules.push(r"GAP: /\n{1,2}/".into());

        let mut answers = Vec::new();
        let mut schemas = Vec::new();
        for (index, tool) in tools.iter().enumerate() {
            let name = &tool["function"]["name"];
            let arguments = schema::of_arguments(tool, index)?;
            let heads = syntax.call_heads(name.as_str().unwrap_or_default());
            if !heads.is_empty() {
                rules.push(format!("arguments{index}: {}", any_of(std::slice::from_ref(&arguments))));
                answers.push(format!("({}) arguments{index}", one_of(heads.iter().map(|head| after_prompt(head)))));
            }
            schemas.push(schema::of_call(name, arguments));
        }
        // A model that is free to choose shows its choice of a call by the mark that it was taught.
        if let Some(mark) = syntax.object_mark().filter(|_| !schemas.is_empty()) {
            rules.push(format!("call: {}", any_of(&schemas)));
            answers.push(format!("{} GAP? call", literal(mark)));
        }

        let mut contents = Vec::new();
        match self.format {
            Some(Format::Json(answer)) => schemas.push(schema::fitted(answer, "answer")?),
            Some(Format::Regex(regex)) => contents.push(format!("/(?:{})/", regex_to_lark(&regex, ""))),
            Some(Format::Choice(choices)) => {
                rules.push(format!("CHOICE: {}", one_of(&choices)));
                contents.push("CHOICE".into());
            }
            Some(Format::Gbnf(source)) => {
                rules.extend(gbnf::to_lark(&source)?);
                contents.push(gbnf::START.into());
            }
            None => {}
        }
        if !schemas.is_empty() {
            rules.push(format!("json: {}", any_of(&schemas)));
            contents.push("json".into());
        }
        answers.push(format!("{} ({})", literal(&after_prompt(&syntax.content_opening)), contents.join(" | ")));
        rules.push(format!("start: thought ({})", answers.join(" | ")));
        Ok(rules.join("\n"))
    }
}
