//! Fits a JSON schema to what llguidance enforces, without letting an invalid answer pass.

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};

/// Any other format is an annotation, as the standard has it.
const ENFORCED_FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];

type Schema = Map<String, Value>;

/// Visits a schema and all that it holds, but not the data in `const`, `enum` or `default`.
fn visit(schema: &mut Value, visitor: &mut impl FnMut(&mut Schema)) {
    let Value::Object(schema) = schema else { return };
    visitor(schema);
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|inner| visit(inner, visitor));
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(listed)) => {
                listed.iter_mut().for_each(|inner| visit(inner, visitor));
            }
            ("items" | "additionalItems" | "additionalProperties", inner) => visit(inner, visitor),
            _ => {}
        }
    }
}

fn drop_what_constrains_nothing(schema: &mut Schema) {
    if schema.get("format").and_then(Value::as_str).is_some_and(|format| !ENFORCED_FORMATS.contains(&format)) {
        schema.shift_remove("format");
    }
    let idle = [
        ("propertyNames", json!({"type": "string"})),
        ("propertyNames", json!({})),
        ("propertyNames", json!(true)),
        ("uniqueItems", json!(false)),
    ];
    for (keyword, value) in idle {
        if schema.get(keyword) == Some(&value) {
            schema.shift_remove(keyword);
        }
    }
}

/// Whether an object's properties may be declared in several places at once.
fn intersects(schema: &Schema) -> bool {
    let sources = ["properties", "$ref", "allOf", "anyOf", "oneOf"].iter().filter(|key| schema.contains_key(**key));
    sources.count() > 1 || schema.get("allOf").and_then(Value::as_array).is_some_and(|parts| parts.len() > 1)
}

/// A model that may add keys of its own sometimes never stops adding them.
fn close(schema: &mut Schema) {
    let Some(Value::Object(declared)) = schema.get("properties") else { return };
    let mut required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    let needs_others = required.any(|name| name.as_str().is_none_or(|name| !declared.contains_key(name)));
    if !declared.is_empty() && !needs_others && !schema.contains_key("minProperties") {
        schema.entry("additionalProperties").or_insert(false.into());
    }
}

/// `id` makes the schema's own references start from it, once it is part of another.
pub fn fitted(mut schema: Value, id: &str) -> Result<Value> {
    match schema {
        Value::Object(_) => {}
        Value::Bool(true) => schema = json!({}),
        _ => bail!("a schema must be an object"),
    }
    let mut has_intersections = false;
    visit(&mut schema, &mut |inner| {
        drop_what_constrains_nothing(inner);
        has_intersections |= intersects(inner);
    });
    // Each part of an intersection, once closed, would forbid the keys of the others.
    if !has_intersections {
        visit(&mut schema, &mut close);
    }
    if schema.get("$id").is_none() {
        schema["$id"] = format!("urn:schema:{id}").into();
    }
    Ok(schema)
}

pub fn of_arguments(tool: &Value, index: usize) -> Result<Value> {
    let function = &tool["function"];
    let mut parameters = function["parameters"].as_object().cloned().unwrap_or_default();
    let only_labels = ["type", "title", "description", "$schema", "properties", "required"];
    let is_empty = |value: &Value| value.is_string() || *value == json!({}) || *value == json!([]);
    if parameters.iter().all(|(keyword, value)| only_labels.contains(&keyword.as_str()) && is_empty(value)) {
        parameters.insert("additionalProperties".into(), false.into());
    }
    if !parameters.contains_key("$ref") {
        parameters.entry("type").or_insert("object".into());
    }
    fitted(parameters.into(), &format!("tool:{index}"))
}

pub fn of_call(name: &Value, arguments: Value) -> Value {
    json!({
        "type": "object",
        "properties": {"name": {"const": name}, "arguments": arguments},
        "required": ["name", "arguments"],
        "additionalProperties": false,
    })
}
