//! Reads `tools` and `tool_choice`. Agents offer kinds that only OpenAI's models and servers have, and those are skipped.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::request::{self, Fields, Tools};

/// For each name that the model knows a function by, its namespace and its own name.
pub type InNamespaces = BTreeMap<String, (String, String)>;

#[derive(Default)]
pub struct Offer {
    functions: Vec<Value>,
    pub in_namespaces: InNamespaces,
    /// The tools that were not skipped, as they were given.
    pub taken: Vec<Value>,
}

/// Chat templates know no namespaces.
pub fn flat_name(namespace: Option<&str>, name: &str) -> String {
    namespace.map_or_else(|| name.into(), |namespace| format!("{}__{name}", namespace.trim_end_matches('_')))
}

fn chosen_name(mut choice: Fields) -> Result<String> {
    ensure!(choice.required::<String>("type")? == "function", "{} can only be function", choice.path("type"));
    let name = flat_name(choice.get::<String>("namespace")?.as_deref(), &choice.required::<String>("name")?);
    choice.finish("responses_tool")?;
    Ok(name)
}

impl Offer {
    pub fn read(fields: &mut Fields) -> Result<Self> {
        let mut offer = Self::default();
        for (path, given) in fields.list("tools")? {
            let mut tool = Fields::at(&path, given.clone())?;
            match tool.required::<String>("type")?.as_str() {
                "function" => offer.add_function(None, tool)?,
                "namespace" => offer.add_namespace(tool)?,
                _ => continue,
            }
            offer.taken.push(given);
        }
        Ok(offer)
    }

    fn add_namespace(&mut self, mut namespace: Fields) -> Result<()> {
        let name: String = namespace.required("name")?;
        let mut description: Option<String> = namespace.get("description")?;
        for mut tool in namespace.objects("tools")? {
            if tool.required::<String>("type")? == "function" {
                // What it says of all its functions is said once, with the first.
                self.add_function(Some((&name, description.take())), tool)?;
            }
        }
        namespace.finish("responses_tool")
    }

    /// A namespace comes with its description.
    fn add_function(&mut self, namespace: Option<(&str, Option<String>)>, mut tool: Fields) -> Result<()> {
        let (namespace, introduction) = namespace.unzip();
        let own_name: String = tool.required("name")?;
        let name = flat_name(namespace, &own_name);
        let paragraphs = Vec::from_iter(introduction.flatten().into_iter().chain(tool.get("description")?));
        self.functions.push(request::function(&name, Some(paragraphs.join("\n\n")), tool.get("parameters")?));
        self.in_namespaces.extend(namespace.map(|namespace| (name, (namespace.to_owned(), own_name))));
        tool.finish("responses_tool")
    }

    pub fn choose(&self, fields: &mut Fields) -> Result<Tools> {
        Tools::chosen(fields, self.functions.clone(), chosen_name, Ok)
    }
}
