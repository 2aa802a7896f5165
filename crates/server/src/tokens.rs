//! `/tokenize` and `/detokenize`, with the fields that other servers give them.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use kerncast_text::Text;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::Lazy,
    request::{self, JsonReader},
    server::Server,
};

/// What a token prints, or for a control token how a prompt spells it.
pub fn spelling(text: &Text, token: u32) -> Vec<u8> {
    text.control_spelling(token).map_or_else(|| text.bytes_of(token), Vec::from)
}

/// The text that has these tokens, control tokens included.
pub fn spell(text: &Text, tokens: &[u32]) -> Result<String> {
    let mut stream = text.stream(&[], &[]);
    let mut spelled = String::new();
    for &token in tokens {
        match text.control_spelling(token) {
            Some(control) => spelled.extend([&stream.flush(), control]),
            None => spelled += &stream.push(token)?,
        }
    }
    Ok(spelled + &stream.flush())
}

#[derive(Serialize)]
struct Tokenized<T> {
    tokens: T,
    count: usize,
    max_model_len: usize,
}

pub fn tokenize(server: &Server, body: Vec<u8>) -> Result<String> {
    let mut fields = request::parse(&mut JsonReader::new(0), body)?;
    let (text, is_prompt): (String, bool) = match (fields.get("content")?, fields.get("prompt")?) {
        (Some(content), None) => (content, false),
        (None, Some(prompt)) => (prompt, true),
        _ => bail!("give the text as content or as prompt"),
    };
    let adds_special = fields.get("add_special")?.or(fields.get("add_special_tokens")?).unwrap_or(is_prompt);
    let parses_special = fields.get("parse_special")?.unwrap_or(true);
    let with_pieces = fields.get("with_pieces")?.unwrap_or(false);
    fields.finish("tokenize")?;

    let tokens = match (adds_special, parses_special) {
        (true, true) => server.text.encode_prompt(&text)?,
        (false, true) => server.text.encode(&text)?,
        (true, false) => [server.text.encode_prompt("")?, server.text.encode_words(&text)?].concat(),
        (false, false) => server.text.encode_words(&text)?,
    };
    let entry = |&token: &u32| {
        if !with_pieces {
            return Value::from(token);
        }
        // Part of a character is given as bytes.
        let piece = String::from_utf8(spelling(&server.text, token));
        json!({"id": token, "piece": piece.map_or_else(|error| Value::from(error.into_bytes()), Value::from)})
    };
    let max_model_len = server.gate.settings.context;
    Ok(serde_json::to_string(&Tokenized {
        tokens: Lazy(tokens.iter().map(entry)),
        count: tokens.len(),
        max_model_len,
    })?)
}

pub fn detokenize(server: &Server, body: Vec<u8>) -> Result<String> {
    let mut fields = request::parse(&mut JsonReader::new(server.gate.settings.context), body)?;
    let tokens: Vec<u32> = fields.required("tokens")?;
    fields.finish("tokenize")?;
    request::check_vocabulary(server, &tokens)?;
    let text = spell(&server.text, &tokens)?;
    Ok(serde_json::to_string(&BTreeMap::from([("content", &text), ("prompt", &text)]))?)
}
