//! Reads the form that an answer must have, in the spellings of OpenAI and of other servers.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::{fields::Fields, json::JsonReader};
use crate::grammar::Format;

pub fn any_object() -> Value {
    json!({"type": "object"})
}

fn response_format(fields: &mut Fields) -> Result<Option<Format>> {
    let Some(mut format) = fields.object("response_format")? else { return Ok(None) };
    let schema = match format.get::<String>("type")?.as_deref() {
        Some("text") => None,
        Some("json_object") => Some(stated_schema(&mut format)?.unwrap_or_else(any_object)),
        Some("json_schema") => {
            Some(stated_schema(&mut format)?.context("response_format.json_schema.schema is missing")?)
        }
        _ => bail!("response_format must have the type text, json_object or json_schema"),
    };
    format.finish("response_format")?;
    Ok(schema.map(Format::Json))
}

/// Either `json_schema.schema`, or `schema` beside the type.
fn stated_schema(format: &mut Fields) -> Result<Option<Value>> {
    let beside = format.value("schema");
    let Some(mut wrapper) = format.object("json_schema")? else { return Ok(beside) };
    let wrapped = wrapper.value("schema");
    wrapper.finish("json_schema")?;
    ensure!(beside.is_none() || wrapped.is_none() || beside == wrapped, "response_format has two different schemas");
    Ok(wrapped.or(beside))
}

/// A schema, or a string that holds one.
fn schema(fields: &mut Fields, name: &str, json: &mut JsonReader) -> Result<Option<Format>> {
    let schema = match fields.value(name) {
        Some(Value::String(text)) => {
            let parsed = json.parse(text.into_bytes())?;
            Some(parsed.map_err(|error| anyhow!("{} is not JSON: {error}", fields.path(name)))?)
        }
        other => other,
    };
    Ok(schema.map(Format::Json))
}

fn gbnf(fields: &mut Fields, name: &str) -> Result<Option<Format>> {
    Ok(fields.get(name)?.filter(|source: &String| !source.is_empty()).map(Format::Gbnf))
}

/// Reads `json`, `regex`, `choice` and `grammar`, each after `prefix`.
fn guided(fields: &mut Fields, prefix: &str, json: &mut JsonReader) -> Result<Vec<(String, Option<Format>)>> {
    let [json_name, regex_name, choice_name, grammar_name] =
        ["json", "regex", "choice", "grammar"].map(|name| format!("{prefix}{name}"));
    let choices: Option<Vec<String>> = fields.get(&choice_name)?;
    ensure!(choices.as_ref().is_none_or(|choices| !choices.is_empty()), "{} is empty", fields.path(&choice_name));
    Ok(vec![
        (fields.path(&json_name), schema(fields, &json_name, json)?),
        (fields.path(&regex_name), fields.get(&regex_name)?.map(Format::Regex)),
        (fields.path(&choice_name), choices.map(Format::Choice)),
        (fields.path(&grammar_name), gbnf(fields, &grammar_name)?),
    ])
}

pub fn read(fields: &mut Fields, json: &mut JsonReader) -> Result<Option<Format>> {
    let mut given = guided(fields, "guided_", json)?;
    given.push(("json_schema".into(), schema(fields, "json_schema", json)?));
    given.push(("grammar".into(), gbnf(fields, "grammar")?));
    if let Some(mut outputs) = fields.object("structured_outputs")? {
        given.extend(guided(&mut outputs, "", json)?);
        let wants_object = outputs.get("json_object")?.unwrap_or(false);
        given.push((outputs.path("json_object"), wants_object.then(|| Format::Json(any_object()))));
        outputs.finish("structured_outputs")?;
    }
    // `json_object` beside a schema asks for nothing more than the schema does.
    let has_schema = given.iter().any(|(_, format)| matches!(format, Some(Format::Json(_))));
    let is_implied = |format: &Format| has_schema && *format == Format::Json(any_object());
    given.push(("response_format".into(), response_format(fields)?.filter(|format| !is_implied(format))));

    let mut given = given.into_iter().filter_map(|(name, format)| Some((name, format?)));
    let Some((name, format)) = given.next() else { return Ok(None) };
    if let Some((other, _)) = given.find(|(_, other)| *other != format) {
        bail!("{name} and {other} both set the form of the answer: give one");
    }
    Ok(Some(format))
}
