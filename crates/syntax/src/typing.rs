//! Types an argument that a model wrote without quotes. Only the tool's schema tells a string from JSON.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::literal;

fn type_of(value: &Value) -> &str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The types that `parameters` names for an argument, through references and alternatives.
pub fn types<'a>(key: &str, parameters: &'a Value) -> BTreeSet<&'a str> {
    let mut types = BTreeSet::new();
    let mut followed = BTreeSet::new();
    let mut schemas = vec![&parameters["properties"][key]];
    while let Some(schema) = schemas.pop() {
        types.extend(list(&schema["type"]).iter().chain([&schema["type"]]).filter_map(Value::as_str));
        types.extend(list(&schema["enum"]).iter().chain(schema.get("const")).map(type_of));
        if schema["nullable"] == true {
            types.insert("null");
        }
        schemas.extend(["anyOf", "oneOf", "allOf"].into_iter().flat_map(|keyword| list(&schema[keyword])));
        let reference = schema["$ref"].as_str().filter(|&reference| followed.insert(reference));
        schemas.extend(reference.and_then(|reference| parameters.pointer(reference.strip_prefix('#')?)));
    }
    if types.contains("number") {
        types.insert("integer");
    }
    types
}

pub fn typed(text: &str, types: &BTreeSet<&str>) -> Value {
    let is_meant = |value: &Value| !types.contains("string") || (!value.is_string() && types.contains(type_of(value)));
    literal::parse(text).filter(is_meant).unwrap_or_else(|| text.into())
}
