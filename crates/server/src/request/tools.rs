//! The tools of a request, in the format of OpenAI's chat completions, and which of them the model may call.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use super::Fields;

const MAX_TOOLS: usize = 1024;

pub struct Tools {
    /// What the model is told of.
    pub shown: Vec<Value>,
    /// Those of them that it may call.
    pub callable: Vec<Value>,
    pub must_call: bool,
}

/// Every field is there, since some templates fail without one.
pub fn function(name: &str, description: Option<String>, parameters: Option<Map<String, Value>>) -> Value {
    let parameters = parameters.map_or_else(|| json!({"type": "object", "properties": {}}), Value::Object);
    let function = json!({"name": name, "description": description.unwrap_or_default(), "parameters": parameters});
    json!({"type": "function", "function": function})
}

fn index_of(tools: &[Value], name: &str) -> Result<usize> {
    let index = tools.iter().position(|tool| tool["function"]["name"] == name);
    index.with_context(|| format!("tool_choice names none of the tools: {name}"))
}

fn check_count(tools: &[Value]) -> Result<()> {
    ensure!(tools.len() <= MAX_TOOLS, "tools holds at most {MAX_TOOLS} tools");
    Ok(())
}

impl Tools {
    pub fn in_mode(mode: &str, mut tools: Vec<Value>) -> Result<Self> {
        check_count(&tools)?;
        match mode {
            "none" => tools.clear(),
            "auto" => {}
            "required" => ensure!(!tools.is_empty(), "tool_choice demands a call, but there are no tools"),
            _ => bail!("tool_choice must be none, auto, required, a function or allowed_tools"),
        }
        Ok(Self { shown: tools.clone(), callable: tools, must_call: mode == "required" })
    }

    pub fn demanding(name: &str, all: Vec<Value>) -> Result<Self> {
        check_count(&all)?;
        let callable = vec![all[index_of(&all, name)?].clone()];
        Ok(Self { shown: all, callable, must_call: true })
    }

    /// By OpenAI's `tool_choice`. Its two APIs differ in how they name a function, and in which object lists the
    /// allowed ones.
    pub fn chosen(
        fields: &mut Fields,
        all: Vec<Value>,
        name_of: fn(Fields) -> Result<String>,
        list_in: fn(Fields) -> Result<Fields>,
    ) -> Result<Self> {
        let mut choice = match fields.value("tool_choice") {
            None => return Self::in_mode("auto", all),
            Some(Value::String(mode)) => return Self::in_mode(&mode, all),
            Some(choice) => Fields::at("tool_choice", choice)?,
        };
        if choice.peek("type") != "allowed_tools" {
            return Self::demanding(&name_of(choice)?, all);
        }
        check_count(&all)?;
        choice.value("type");
        let mut list = list_in(choice)?;
        let mode: String = list.required("mode")?;
        let mut indices = BTreeSet::new();
        for tool in list.objects("tools")? {
            indices.insert(index_of(&all, &name_of(tool)?)?);
        }
        list.finish("allowed_tools")?;
        Self::in_mode(&mode, indices.into_iter().map(|index| all[index].clone()).collect())
    }
}
