//! GGUF metadata to a description.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::gguf::{Metadata, Value};

use super::kinds::TokenizerKind;
use super::pre_tokenizers::PreTokenizer;
use super::sentencepiece::{self, SpacePrefix};
use super::{NO_VOCABULARY, ends, key, token_type};
use crate::description::{DEFAULT_TEMPLATE, Description, Templates};
use crate::pipeline::Pipeline;
use crate::sampling::Sampling;
use crate::vocabulary::{Alphabet, Kind, Token, Vocabulary, halves};

pub(crate) fn read(metadata: &Metadata) -> Result<Description> {
    let keys = Keys(metadata);
    let kind = keys.get(key::MODEL, Value::as_str)?.filter(|&kind| kind != NO_VOCABULARY && kind != "none");
    let kind = TokenizerKind::named(kind.context("the file has no vocabulary, so it cannot read or write text")?)?;
    let scored = kind == TokenizerKind::ScoredPieces;
    let mut tokens = tokens(&keys)?;

    // SentencePiece's usual layout is implied.
    let implied = [(key::UNKNOWN, 0), (key::BOS, 1), (key::EOS, 2)].into_iter().filter(|_| scored);
    let mut ids: BTreeMap<&str, u32> = implied.filter(|&(_, id)| (id as usize) < tokens.len()).collect();
    for key in key::NAMED_TOKENS.map(|(_, key)| key).into_iter().chain([key::EOT, key::EOM]) {
        // Converters write -1, signed or not, for a token that the model lacks.
        if let Some(id) = keys.get(key, Value::as_i64)?.filter(|&id| id != -1 && id != i64::from(u32::MAX)) {
            let count = tokens.len();
            ensure!((0..count as i64).contains(&id), "{key} is {id}, but there are only {count} tokens");
            ids.insert(key, id as u32);
        }
    }
    let mut end_tokens = BTreeSet::from_iter(ends::by_spelling(&tokens));
    end_tokens.extend([key::EOS, key::EOT, key::EOM].iter().filter_map(|key| ids.get(key)));
    // Converters often mistype these.
    for &id in end_tokens.iter().chain(ids.get(key::BOS)) {
        tokens[id as usize].kind = Kind::Control;
    }
    let spelling = |key| ids.get(key).map(|&id| &*tokens[id as usize].text);

    let Model { pipeline, alphabet, adds_bos } = model(kind, &keys, spelling(key::UNKNOWN))?;
    let mut prompt_prefix = Vec::new();
    if keys.get(key::ADD_BOS, Value::as_bool)?.unwrap_or(adds_bos) {
        prompt_prefix.push(*ids.get(key::BOS).with_context(|| format!("the model adds BOS, but has no {}", key::BOS))?);
    }
    let named = key::NAMED_TOKENS.iter().filter_map(|&(name, key)| Some((name.to_owned(), spelling(key)?.to_owned())));
    let named_tokens = named.collect();
    let vocabulary = Vocabulary::new(tokens, alphabet)?;
    let merges = if scored {
        let scores = keys.per_token(key::SCORES, vocabulary.tokens.len(), |score| Some(score.as_f64()? as f32))?;
        sentencepiece::merges(&vocabulary, &scores)
    } else {
        vocabulary.merges(keys.list(key::MERGES, Value::as_str)?.into_iter().map(halves))?
    };
    Ok(Description {
        named_tokens,
        vocabulary: Arc::new(vocabulary),
        merges,
        pipeline,
        prompt_prefix,
        end_tokens: end_tokens.into_iter().collect(),
        sampling: sampling(&keys)?,
        templates: templates(&keys),
    })
}

struct Keys<'a>(&'a Metadata);

impl<'a> Keys<'a> {
    fn get<T>(&self, key: &str, convert: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        self.0.get(key).map(|value| convert(value).with_context(|| format!("{key} has the wrong type"))).transpose()
    }

    fn list<T>(&self, key: &str, convert: impl Fn(&'a Value) -> Option<T>) -> Result<Vec<T>> {
        let list = self.get(key, |value| value.as_array()?.iter().map(&convert).collect())?;
        list.with_context(|| format!("{key} is missing"))
    }

    fn per_token<T>(&self, key: &str, count: usize, convert: impl Fn(&'a Value) -> Option<T>) -> Result<Vec<T>> {
        let list = self.list(key, convert)?;
        ensure!(list.len() == count, "{key} has {} entries for {count} tokens", list.len());
        Ok(list)
    }
}

fn tokens(keys: &Keys) -> Result<Vec<Token>> {
    let texts = keys.list(key::TOKENS, Value::as_str)?;
    let types = if keys.0.contains_key(key::TYPES) {
        keys.per_token(key::TYPES, texts.len(), |value| i32::try_from(value.as_i64()?).ok())?
    } else {
        vec![token_type::NORMAL; texts.len()]
    };
    let token = |(id, (text, number)): (usize, (&str, i32))| match number {
        _ if text.is_empty() => Ok(Token::padding(id)),
        token_type::NORMAL | token_type::BYTE => Ok(Token::new(text, Kind::Ordinary)),
        token_type::CONTROL | token_type::UNKNOWN => Ok(Token::new(text, Kind::Control)),
        token_type::USER_DEFINED => Ok(Token::new(text, Kind::Added)),
        token_type::UNUSED => Ok(Token::new(text, Kind::Unused)),
        _ => bail!("token {id} has the unknown type {number}"),
    };
    texts.into_iter().zip(types).enumerate().map(token).collect()
}

/// What depends on the kind of tokenizer.
struct Model {
    pipeline: Pipeline,
    alphabet: Alphabet,
    /// Applies when the file does not say.
    adds_bos: bool,
}

fn model(kind: TokenizerKind, keys: &Keys, unknown_token: Option<&str>) -> Result<Model> {
    let sentencepiece = |prefix: SpacePrefix| {
        let alphabet = Alphabet::SentencePiece { space_prefix: !matches!(prefix, SpacePrefix::Never) };
        Ok(Model { pipeline: prefix.pipeline(unknown_token)?, alphabet, adds_bos: true })
    };
    match kind {
        TokenizerKind::ByteLevel => {
            let name = keys.get(key::PRE, Value::as_str)?;
            let name = name.with_context(|| format!("{} is missing; convert the model to GGUF again", key::PRE))?;
            let pre = PreTokenizer::named(name)?;
            Ok(Model { pipeline: pre.pipeline()?, alphabet: Alphabet::ByteLevel, adds_bos: pre.adds_bos })
        }
        TokenizerKind::ScoredPieces => sentencepiece(space_prefix(keys)?),
        TokenizerKind::MergedPieces => sentencepiece(SpacePrefix::Never),
    }
}

fn space_prefix(keys: &Keys) -> Result<SpacePrefix> {
    Ok(match (keys.get(key::ADD_SPACE_PREFIX, Value::as_bool)?, keys.get(key::PREPEND_SCHEME, Value::as_str)?) {
        (Some(false), _) | (_, Some("never")) => SpacePrefix::Never,
        (_, Some(scheme)) => SpacePrefix::Metaspace(scheme.to_owned()),
        (_, None) => SpacePrefix::Always,
    })
}

fn sampling(keys: &Keys) -> Result<Sampling> {
    // Converters copy only what generation_config.json spells out, and it leaves out a temperature of 1.
    let [_, top_k, top_p, min_p, _] = key::SAMPLING;
    let samples = [top_k, top_p, min_p].iter().any(|&key| keys.0.contains_key(key));
    let defaults = Sampling { temperature: if samples { 1.0 } else { 0.0 }, ..Sampling::GREEDY };
    defaults.updated(key::SAMPLING, |key| keys.get(key, Value::as_f64))
}

fn templates(keys: &Keys) -> Result<Templates> {
    let mut templates = Templates::new();
    for key in keys.0.keys() {
        let name = match key.strip_prefix(key::TEMPLATE) {
            Some("") => Some(DEFAULT_TEMPLATE),
            rest => rest.and_then(|rest| rest.strip_prefix('.')),
        };
        if let Some(name) = name {
            templates.extend(keys.get(key, Value::as_str)?.map(|source| (name.to_owned(), source.to_owned())));
        }
    }
    Ok(templates)
}
