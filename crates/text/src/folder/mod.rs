//! Reads the text settings of a transformers model folder.

mod templates;
mod tokenizer_json;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::{read_json, read_text};
use serde::Deserialize;
use serde_json::Value;

use self::tokenizer_json::{AddedToken, TokenizerJson};
use crate::description::Description;
use crate::sampling::Sampling;
use crate::vocabulary::Kind;

/// Whether the folder has a tokenizer in any format, including those that `read` refuses.
pub(crate) fn has_tokenizer(folder: &Path) -> bool {
    ["tokenizer.json", "tokenizer.model", "vocab.json"].iter().any(|name| folder.join(name).exists())
}

pub(crate) fn read(folder: &Path) -> Result<Description> {
    let path = folder.join("tokenizer.json");
    let name = || path.display().to_string();
    ensure!(path.exists(), "{}: the model has no tokenizer.json, so it cannot read or write text", folder.display());
    let settings = Settings::read(folder, "tokenizer_config.json")?;
    let config = Settings::read(folder, "config.json")?;
    let generation = Settings::read(folder, "generation_config.json")?;

    let TokenizerJson { mut vocabulary, merges, pipeline, mut named_tokens } =
        tokenizer_json::parse(&read_text(&path)?, settings.interpret(added_tokens)?).with_context(name)?;

    let mut special = Vec::new();
    for source in [&Settings::read(folder, "special_tokens_map.json")?, &settings] {
        named_tokens.extend(names(&source.json));
        let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| source.json[key].as_array());
        special.extend(lists.into_iter().flatten().flatten().filter_map(spelling));
    }
    for text in special.iter().chain(named_tokens.values()) {
        if let Some(id) = vocabulary.id_of(text) {
            vocabulary.tokens[id as usize].kind = Kind::Control;
        }
    }

    let mut end_tokens = BTreeSet::from_iter(named_tokens.get("eos_token").and_then(|text| vocabulary.id_of(text)));
    end_tokens.extend(generation.interpret(end_ids)?);
    end_tokens.extend(config.interpret(end_ids)?);
    end_tokens.extend(config.interpret(|json| end_ids(&json["text_config"]))?);

    let prompt_prefix = pipeline.prompt_prefix();
    if let Some(id) = prompt_prefix.iter().find(|&&id| id as usize >= vocabulary.tokens.len()) {
        bail!("{}: prompts start with token {id}, but there are only {}", name(), vocabulary.tokens.len());
    }
    Ok(Description {
        vocabulary: Arc::new(vocabulary),
        merges,
        pipeline,
        prompt_prefix,
        named_tokens,
        end_tokens: end_tokens.into_iter().collect(),
        sampling: generation.interpret(sampling)?,
        templates: templates::read(folder, &settings),
    })
}

/// An optional JSON file; null when it is absent.
struct Settings {
    path: PathBuf,
    json: Value,
}

impl Settings {
    fn read(folder: &Path, name: &str) -> Result<Settings> {
        let path = folder.join(name);
        let json = if path.exists() { read_json(&path)? } else { Value::Null };
        Ok(Settings { path, json })
    }

    fn interpret<T>(&self, interpret: impl FnOnce(&Value) -> Result<T>) -> Result<T> {
        interpret(&self.json).with_context(|| self.path.display().to_string())
    }
}

fn added_tokens(settings: &Value) -> Result<Vec<AddedToken>> {
    let parse = |(id, entry): (&String, &Value)| {
        let mut token = AddedToken::deserialize(entry)?;
        token.id = id.parse()?;
        anyhow::Ok(token)
    };
    let entries = settings["added_tokens_decoder"].as_object().into_iter().flatten();
    entries.map(parse).collect::<Result<_>>().context("invalid added_tokens_decoder")
}

fn names(settings: &Value) -> BTreeMap<String, String> {
    let maps = [settings, &settings["extra_special_tokens"], &settings["model_specific_special_tokens"]];
    let entries = maps.into_iter().filter_map(Value::as_object).flatten().filter(|(name, _)| name.ends_with("_token"));
    entries.filter_map(|(name, token)| Some((name.clone(), spelling(token)?))).collect()
}

fn spelling(token: &Value) -> Option<String> {
    token.as_str().or(token["content"].as_str()).map(str::to_owned)
}

fn end_ids(config: &Value) -> Result<Vec<u32>> {
    let stated = &config["eos_token_id"];
    let ids = stated.as_array().map_or(std::slice::from_ref(stated), Vec::as_slice);
    let parse = |id: &Value| u32::try_from(id.as_u64()?).ok();
    let ids: Option<_> = ids.iter().filter(|&id| !id.is_null() && id.as_i64() != Some(-1)).map(parse).collect();
    ids.with_context(|| format!("eos_token_id is {stated}, not a token id or a list of them"))
}

fn sampling(generation: &Value) -> Result<Sampling> {
    let samples = generation["do_sample"] == true;
    // What transformers fills in when it samples.
    let defaults =
        if samples { Sampling { temperature: 1.0, top_k: 50, ..Sampling::GREEDY } } else { Sampling::GREEDY };
    let stated = defaults.updated(["temperature", "top_k", "top_p", "min_p", "repetition_penalty"], |key| {
        let value = Some(&generation[key]).filter(|value| !value.is_null());
        value.map(|value| value.as_f64().with_context(|| format!("{key} is {value}, not a number"))).transpose()
    })?;
    Ok(if samples { stated } else { Sampling { temperature: 0.0, ..stated } })
}
