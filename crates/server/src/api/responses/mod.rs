//! OpenAI's Responses API, with no state: each request has the whole conversation.

mod items;
mod tools;
mod writer;

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};

use self::writer::ResponseWriter;
use crate::{
    grammar::Format,
    request::{self, Chat, ContentReader, Fields, JsonReader, Thinking, Translation, Wishes, format::any_object},
    server::Server,
};

fn format(fields: &mut Fields) -> Result<Option<Format>> {
    let Some(mut text) = fields.object("text")? else { return Ok(None) };
    let format = text.object("format")?;
    text.finish("responses_text")?;
    let Some(mut format) = format else { return Ok(None) };
    let schema = match format.required::<String>("type")?.as_str() {
        "text" => None,
        "json_object" => Some(any_object()),
        "json_schema" => Some(format.required("schema")?),
        _ => bail!("text.format must have the type text, json_object or json_schema"),
    };
    format.finish("json_schema")?;
    Ok(schema.map(Format::Json))
}

fn effort(fields: &mut Fields) -> Result<Option<String>> {
    let Some(mut reasoning) = fields.object("reasoning")? else { return Ok(None) };
    let effort = reasoning.get("effort")?;
    reasoning.finish("responses_reasoning")?;
    Ok(effort)
}

/// The fields that a response repeats.
fn repeated(server: &Server, fields: &Fields) -> Map<String, Value> {
    let sampling = server.text.sampling();
    let defaults = [
        ("instructions", Value::Null),
        ("max_output_tokens", Value::Null),
        ("metadata", json!({})),
        ("parallel_tool_calls", true.into()),
        ("reasoning", Value::Null),
        ("temperature", sampling.temperature.into()),
        ("text", json!({"format": {"type": "text"}})),
        ("tool_choice", "auto".into()),
        ("top_p", sampling.top_p.into()),
    ];
    let given_or =
        |name: &str, default| Some(fields.peek(name)).filter(|given| !given.is_null()).cloned().unwrap_or(default);
    defaults.into_iter().map(|(name, default)| (name.to_owned(), given_or(name, default))).collect()
}

pub fn translate(server: &Server, fields: &mut Fields, json: &mut JsonReader) -> Result<Translation> {
    let mut repeated = repeated(server, fields);
    // The others belong to built-in tools, or ask for a thought in a form that can be sent back, as it can.
    let included: Vec<String> = fields.get("include")?.unwrap_or_default();
    let wants_logprobs = included.iter().any(|name| name == "message.output_text.logprobs");
    ensure!(!wants_logprobs, "include cannot have message.output_text.logprobs: use /v1/chat/completions");

    let mut reader = ContentReader::new(server, json);
    let messages = items::read(&mut reader, fields)?;
    let offer = tools::Offer::read(fields)?;
    let tools = offer.choose(fields)?;
    let variables = Thinking::with_effort(effort(fields)?).variables(fields)?;
    let chat = Chat { messages, images: reader.images, tools, format: format(fields)?, variables, continues: false };
    let wishes = Wishes {
        max_tokens: request::limit(fields, &["max_output_tokens"], 1)?,
        ends_at_a_call: fields.get("parallel_tool_calls")? == Some(false),
        ..Wishes::default()
    };
    repeated.insert("tools".into(), offer.taken.into());
    let writer = Box::new(ResponseWriter::new(server, repeated, offer.in_namespaces));
    Ok(Translation { input: chat.into_input(server)?, wishes, writer })
}
