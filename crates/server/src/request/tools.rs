//! The tools of a request, in the format of OpenAI's chat completions, and which of them the model may call.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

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

    pub fn allowing(mode: &str, names: &[String], all: &[Value]) -> Result<Self> {
        check_count(all)?;
        let indices = names.iter().map(|name| index_of(all, name)).collect::<Result<BTreeSet<_>>>()?;
        Self::in_mode(mode, indices.into_iter().map(|index| all[index].clone()).collect())
    }
}
