//! Reads the text settings of a transformers model folder.

mod generation;
mod known;
mod settings;
mod templates;
mod tokenizer_json;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::read_text;
use serde::Deserialize;
use serde_json::Value;

use self::settings::Settings;
use self::tokenizer_json::{AddedToken, TokenizerJson};
use crate::description::{Description, Templates};
use crate::sampling::Sampling;
use crate::vocabulary::Kind;

const TOKENIZER: &str = "tokenizer.json";
const SETTINGS: &str = "tokenizer_config.json";
const TEXT_FILES: [&str; 7] = [
    TOKENIZER,
    SETTINGS,
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates",
];

/// Whether the folder has a tokenizer in any format, including those that `read` refuses.
pub(crate) fn has_tokenizer(folder: &Path) -> bool {
    [TOKENIZER, "tokenizer.model", "vocab.json"].iter().any(|name| folder.join(name).exists())
}

pub(crate) fn read(folder: &Path) -> Result<Description> {
    let mut description = read_tokenizer(folder)?;
    apply_settings(folder, &mut description)?;
    Ok(description)
}

/// Whether an adapter's folder says anything about text.
pub(crate) fn has_text_files(adapter: &Path) -> bool {
    TEXT_FILES.iter().any(|name| adapter.join(name).exists())
}

/// What an adapter's folder states takes the place of what its base does. The end tokens of both count.
pub(crate) fn overlay(base: Description, adapter: &Path) -> Result<Description> {
    let mut description = if adapter.join(TOKENIZER).exists() {
        let own = read_tokenizer(adapter)?;
        let Description { mut named_tokens, end_tokens, sampling, templates, .. } = base;
        named_tokens.extend(own.named_tokens);
        Description { named_tokens, end_tokens, sampling, templates, ..own }
    } else {
        for token in Settings::read(adapter, SETTINGS)?.interpret(added_tokens)? {
            ensure!(
                base.vocabulary.id_of(&token.content) == Some(token.id),
                "{}: it adds the token {:?} to its base's, but has no {TOKENIZER}",
                adapter.display(),
                token.content
            );
        }
        base
    };
    apply_settings(adapter, &mut description)?;
    Ok(description)
}

fn read_tokenizer(folder: &Path) -> Result<Description> {
    let path = folder.join(TOKENIZER);
    let name = || path.display().to_string();
    ensure!(path.exists(), "{}: the model has no {TOKENIZER}, so it cannot read or write text", folder.display());
    let added = Settings::read(folder, SETTINGS)?.interpret(added_tokens)?;
    let TokenizerJson { vocabulary, subwords, merges, pipeline, named_tokens } =
        tokenizer_json::parse(&read_text(&path)?, added).with_context(name)?;

    let prompt_prefix = pipeline.prompt_prefix();
    if let Some(id) = prompt_prefix.iter().find(|&&id| id as usize >= vocabulary.tokens.len()) {
        bail!("{}: prompts start with token {id}, but there are only {}", name(), vocabulary.tokens.len());
    }
    Ok(Description {
        vocabulary: Arc::new(vocabulary),
        subwords,
        merges,
        separators: pipeline.separators(),
        pipeline,
        prompt_prefix,
        chat_bos: None,
        named_tokens,
        end_tokens: Vec::new(),
        sampling: Sampling::GREEDY,
        templates: Ok(Templates::new()),
    })
}

/// Everything but the tokenizer itself: the names of special tokens, how to generate, and the chat templates.
fn apply_settings(folder: &Path, description: &mut Description) -> Result<()> {
    let settings = Settings::read(folder, SETTINGS)?;
    settings.interpret(known::check)?;

    let mut special = Vec::new();
    for source in [&Settings::read(folder, "special_tokens_map.json")?, &settings] {
        description.named_tokens.extend(names(&source.json));
        let lists = ["additional_special_tokens", "extra_special_tokens"].map(|key| source.json[key].as_array());
        special.extend(lists.into_iter().flatten().flatten().filter_map(spelling));
    }
    let vocabulary = Arc::get_mut(&mut description.vocabulary).expect("no encoder shares it yet");
    for text in special.iter().chain(description.named_tokens.values()) {
        if let Some(id) = vocabulary.id_of(text) {
            vocabulary.tokens[id as usize].kind = Kind::Control;
        }
    }

    let templates = templates::read(folder, &settings);
    if !templates.as_ref().is_ok_and(Templates::is_empty) {
        description.templates = templates;
    }
    generation::apply(folder, description)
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
