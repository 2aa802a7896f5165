//! The side files of a model that is saved as transformers would save it.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use crate::{OLD_TOKENIZER_FILES, folder::file_names, is_side_file, modules::is_module_folder, read_text};

const TEMPLATE_FOLDER: &str = "additional_chat_templates";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";

/// The contents of each file, by its name in the folder.
pub type SideFiles = BTreeMap<String, Vec<u8>>;

/// The names of the side files that a folder has.
pub fn side_file_names(folder: &Path) -> Result<Vec<String>> {
    let mut names = file_names(folder)?;
    for inner in names.clone().iter().filter(|name| *name == TEMPLATE_FOLDER || is_module_folder(name)) {
        if folder.join(inner).is_dir() {
            names.extend(file_names(&folder.join(inner))?.iter().map(|name| format!("{inner}/{name}")));
        }
    }
    names.retain(|name| is_side_file(name));
    Ok(names)
}

/// Text loses its byte-order mark, which Python would refuse or print.
pub fn side_files(folder: &Path) -> Result<SideFiles> {
    let read = |name: String| {
        let path = folder.join(&name);
        let bytes = if name.ends_with(".json") || name.ends_with(".jinja") {
            read_text(&path)?.into()
        } else {
            fs::read(&path).with_context(|| path.display().to_string())?
        };
        Ok((name, bytes))
    };
    side_file_names(folder)?.into_iter().map(read).collect()
}

fn is_template_file(name: &str) -> bool {
    name.starts_with("chat_template.") || name.starts_with(TEMPLATE_FOLDER)
}

/// The template inside `tokenizer_config.json`.
fn inner_template(files: &SideFiles) -> Option<Value> {
    let config: Value = serde_json::from_slice(files.get(TOKENIZER_CONFIG)?).ok()?;
    config.get("chat_template").filter(|template| !template.is_null()).cloned()
}

/// Lets an adapter's side files win. A tokenizer or a template can take several files, and is replaced as a whole.
pub fn override_side_files(base: &mut SideFiles, mut adapter: SideFiles) -> Result<()> {
    adapter.remove("config.json");
    let has_template = adapter.keys().any(|name| is_template_file(name)) || inner_template(&adapter).is_some();
    let kept_template = if has_template { inner_template(&adapter) } else { inner_template(base) };
    if has_template {
        base.retain(|name, _| !is_template_file(name));
    }
    if adapter.contains_key("tokenizer.json") {
        base.retain(|name, _| !OLD_TOKENIZER_FILES.contains(&name.as_str()));
    }
    base.extend(adapter);
    if inner_template(base) != kept_template {
        let mut config: Map<String, Value> =
            serde_json::from_slice(&base[TOKENIZER_CONFIG]).context(TOKENIZER_CONFIG)?;
        config.insert("chat_template".into(), kept_template.into());
        base.insert(TOKENIZER_CONFIG.into(), serde_json::to_vec_pretty(&config)?);
    }
    Ok(())
}

/// Changes a setting in both the places where transformers may look for it.
pub fn set_for_text_model(settings: &mut Map<String, Value>, key: &str, value: Value) {
    if let Some(Value::Object(text)) = settings.get_mut("text_config") {
        text.insert(key.to_owned(), value.clone());
    }
    settings.insert(key.to_owned(), value);
}

/// Changes the type that transformers loads the weights in, wherever the settings name one.
pub fn set_dtype(settings: &mut Map<String, Value>, dtype: &str) {
    for (key, value) in settings {
        match value {
            Value::String(old) if key == "dtype" || key == "torch_dtype" => *old = dtype.to_owned(),
            Value::Object(inner) if key.ends_with("_config") => set_dtype(inner, dtype),
            _ => {}
        }
    }
}

/// The text of `config.json`. Python spells infinities and NaN as numbers, and reading made them strings.
pub fn config_text(settings: &Map<String, Value>) -> Result<String> {
    let mut text = serde_json::to_string_pretty(settings)?;
    for word in ["Infinity", "-Infinity", "NaN"] {
        text = text.replace(&format!(" \"{word}\""), &format!(" {word}"));
        // In this newer spelling they are strings.
        text = text.replace(&format!("\"__float__\": {word}"), &format!("\"__float__\": \"{word}\""));
    }
    Ok(text)
}
