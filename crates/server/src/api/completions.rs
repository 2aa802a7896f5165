//! OpenAI's completions of raw prompts.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::choices::{self, ChoiceWriter, Echo, Shape};
use crate::{
    grammar::Constraint,
    request::{Fields, Input, JsonReader, Translation, Wishes, format},
    server::Server,
    tokens::spell,
};

pub fn translate(server: &Server, fields: &mut Fields, json: &mut JsonReader) -> Result<Translation> {
    let given = match fields.value("prompt").context("prompt is missing")? {
        Value::Array(prompts) if !prompts.first().is_some_and(Value::is_number) => prompts,
        prompt => vec![prompt],
    };
    ensure!(!given.is_empty(), "the prompt is empty");
    let has_echo = fields.get("echo")?.unwrap_or(false);
    let logprobs = fields.get("logprobs")?;
    let mut prompts = Vec::new();
    let mut echoes = Vec::new();
    for prompt in given {
        let (tokens, text): (Vec<u32>, _) = match prompt {
            Value::String(text) => (server.text.encode_prompt(&text)?, Some(text)),
            list => {
                let tokens = serde_json::from_value(list).ok();
                (tokens.context("prompt must be a string, a list of tokens, or a list of those")?, None)
            }
        };
        if has_echo {
            let text = text.map_or_else(|| spell(&server.text, &tokens), Ok)?;
            echoes.push(Echo { text, first_token: logprobs.and(tokens.first().copied()) });
        }
        prompts.push(tokens);
    }

    let constraint = format::read(fields, json)?.map(|format| Constraint { format: Some(format) });
    let input = Input { prompts, continues: true, constraint, ..Input::default() };
    let scores_prompt = has_echo && logprobs.is_some();
    let wishes = Wishes { logprobs, scores_prompt, ..choices::wishes(fields, if has_echo { 0 } else { 1 })? };
    let shape = Shape::Completion { echoes, choices: wishes.choices.unwrap_or(1) };
    Ok(Translation { input, wishes, writer: ChoiceWriter::new(server, fields, shape)? })
}
