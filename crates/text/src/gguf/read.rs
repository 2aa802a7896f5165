//! GGUF metadata to a description.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::gguf::{Metadata, Value};

use super::kinds::TokenizerKind;
use super::pre_tokenizers::PreTokenizer;
use super::sentencepiece::{self, SpacePrefix};
use super::word_piece::{self, Casing};
use super::{NO_VOCABULARY, UnigramSteps, ends, key, known, stripping, token_type};
use crate::description::{DEFAULT_TEMPLATE, Description, Subwords, Templates};
use crate::encoder::Unigram;
use crate::frame::{PairSeparators, Separators};
use crate::pipeline::Pipeline;
use crate::sampling::Sampling;
use crate::vocabulary::{Alphabet, Kind, Token, Vocabulary, halves};

/// What other readers do with a file that states none. Its publisher tried it so, and greedy decoding may loop.
const USUAL_SAMPLING: Sampling =
    Sampling { temperature: 0.8, top_k: 40, top_p: 0.95, min_p: 0.05, repetition_penalty: 1.0 };

pub(crate) fn read(metadata: &Metadata) -> Result<Description> {
    let keys = Keys(metadata);
    let kind = keys.get(key::MODEL, Value::as_str)?.filter(|&kind| kind != NO_VOCABULARY && kind != "none");
    let kind = TokenizerKind::named(kind.context("the file has no vocabulary, so it cannot read or write text")?)?;
    // Some files name their kind of tokenizer rightly only as the pre-tokenizer.
    let by_pre = keys.get(key::PRE, Value::as_str)?.and_then(|name| TokenizerKind::named(name).ok());
    let kind = by_pre.filter(|&kind| kind == TokenizerKind::MergedPieces).unwrap_or(kind);
    known::check(metadata, kind)?;
    let mut tokens = tokens(&keys)?;
    if kind == TokenizerKind::WordPiece {
        tokens.iter_mut().for_each(word_piece::respell_from_gguf);
    }

    // The usual layout is implied.
    let implied: &[(&str, u32)] = match kind {
        TokenizerKind::ScoredPieces => &[(key::UNKNOWN, 0), (key::BOS, 1), (key::EOS, 2)],
        TokenizerKind::WordPiece => &[(key::UNKNOWN, 100), (key::BOS, 101), (key::SEP, 102)],
        TokenizerKind::Unigram => &[(key::EOS, 1), (key::UNKNOWN, 2)],
        _ => &[],
    };
    let mut ids: BTreeMap<&str, u32> =
        implied.iter().copied().filter(|&(_, id)| (id as usize) < tokens.len()).collect();
    for key in key::NAMED_TOKENS.map(|(_, key)| key).into_iter().chain(key::ENDS).chain([key::CLS]) {
        // Converters write -1, signed or not, for a token that the model lacks.
        if let Some(id) = keys.get(key, Value::as_i64)?.filter(|&id| id != -1 && id != i64::from(u32::MAX)) {
            let count = tokens.len();
            ensure!((0..count as i64).contains(&id), "{key} is {id}, but there are only {count} tokens");
            ids.insert(key, id as u32);
        }
    }
    if let Some(&first) = ids.get(key::CLS).filter(|_| kind == TokenizerKind::WordPiece) {
        ids.insert(key::BOS, first);
    }
    let mut end_tokens = BTreeSet::from_iter(ends::by_spelling(&tokens));
    end_tokens.extend(key::ENDS.iter().filter_map(|key| ids.get(key)));
    if metadata.contains_key(key::ALL_EOS) {
        let token_id = |id: &Value| u32::try_from(id.as_u64()?).ok().filter(|&id| (id as usize) < tokens.len());
        end_tokens.extend(keys.list(key::ALL_EOS, token_id)?);
    }
    // Converters often mistype these.
    for &id in end_tokens.iter().chain(ids.get(key::BOS)) {
        tokens[id as usize].kind = Kind::Control;
    }
    stripping::read(metadata, &mut tokens)?;
    let spelling = |key| ids.get(key).map(|&id| &*tokens[id as usize].text);

    let Model { pipeline, alphabet, adds_bos } = model(kind, &keys, spelling(key::UNKNOWN))?;
    let mut prompt_prefix = Vec::new();
    // Early files of this kind say that they add none, and their models cannot do without.
    let needs_bos =
        matches!(kind, TokenizerKind::MergedPieces | TokenizerKind::WordPiece) && ids.contains_key(key::BOS);
    if needs_bos || keys.get(key::ADD_BOS, Value::as_bool)?.unwrap_or(adds_bos) {
        prompt_prefix.push(*ids.get(key::BOS).with_context(|| format!("the model adds BOS, but has no {}", key::BOS))?);
    }
    let chat_bos = spelling(key::BOS).filter(|_| !prompt_prefix.is_empty()).map(str::to_owned);
    let named = key::NAMED_TOKENS.iter().filter_map(|&(name, key)| Some((name.to_owned(), spelling(key)?.to_owned())));
    let named_tokens = named.collect();
    let vocabulary = Vocabulary::new(tokens, alphabet)?;
    let scores = || keys.per_token(key::SCORES, vocabulary.tokens.len(), Value::as_f64);
    let (subwords, merges) = match kind {
        TokenizerKind::ScoredPieces => (Subwords::Bpe, sentencepiece::merges(&vocabulary, &scores()?)),
        TokenizerKind::ByteLevel | TokenizerKind::MergedPieces => {
            (Subwords::Bpe, vocabulary.merges(keys.list(key::MERGES, Value::as_str)?.into_iter().map(halves))?)
        }
        TokenizerKind::WordPiece => (Subwords::WordPiece { longest_word: Subwords::USUAL_LONGEST_WORD }, Vec::new()),
        TokenizerKind::Unigram => (Subwords::Unigram(Arc::new(Unigram::new(&vocabulary, scores()?))), Vec::new()),
    };
    Ok(Description {
        named_tokens,
        vocabulary: Arc::new(vocabulary),
        subwords,
        merges,
        pipeline,
        separators: separators(kind, &keys, &ids, &prompt_prefix)?,
        prompt_prefix,
        chat_bos,
        end_tokens: end_tokens.into_iter().collect(),
        sampling: sampling(&keys)?,
        templates: templates(&keys),
    })
}

fn separators(kind: TokenizerKind, keys: &Keys, ids: &BTreeMap<&str, u32>, before: &[u32]) -> Result<Separators> {
    let id_of = |key: &str| Vec::from_iter(ids.get(key).copied());
    let is_set = |key: &str, default: bool| anyhow::Ok(keys.get(key, Value::as_bool)?.unwrap_or(default));
    let (after, between) = match kind {
        TokenizerKind::WordPiece => (id_of(key::SEP), id_of(key::SEP)),
        _ if is_set(key::ADD_EOS, kind == TokenizerKind::Unigram)? => {
            // Files from before the key have the separator that their models were trained with.
            let second = if is_set(key::ADD_SEP, true)? { id_of(key::SEP) } else { Vec::new() };
            (id_of(key::EOS), [id_of(key::EOS), second].concat())
        }
        _ => return Ok(Separators::default()),
    };
    let has_types = kind == TokenizerKind::WordPiece;
    let pair = PairSeparators { before: before.into(), between, after: after.clone(), has_types };
    Ok(Separators { after, pair: Some(pair) })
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
    let composes = keys.get(key::NFC, Value::as_bool)? == Some(true);
    let sentencepiece = |prefix: SpacePrefix| {
        ensure!(!composes, "{} is not implemented for SentencePiece", key::NFC);
        let alphabet = Alphabet::SentencePiece { space_prefix: !matches!(prefix, SpacePrefix::Never) };
        Ok(Model { pipeline: prefix.pipeline(unknown_token)?, alphabet, adds_bos: true })
    };
    match kind {
        TokenizerKind::ByteLevel => {
            let name = keys.get(key::PRE, Value::as_str)?;
            let name = name.with_context(|| format!("{} is missing; convert the model to GGUF again", key::PRE))?;
            let mut pre = PreTokenizer::named(name)?;
            pre.nfc |= composes;
            Ok(Model { pipeline: pre.pipeline()?, alphabet: Alphabet::ByteLevel, adds_bos: pre.adds_bos })
        }
        TokenizerKind::ScoredPieces => sentencepiece(space_prefix(keys)?),
        TokenizerKind::MergedPieces => sentencepiece(SpacePrefix::Never),
        TokenizerKind::WordPiece => {
            let lowercase = keys.get(key::LOWERCASE, Value::as_bool)?.unwrap_or(true);
            let strip_accents = keys.get(key::STRIP_ACCENTS, Value::as_bool)?.unwrap_or(lowercase);
            let pipeline = Casing { lowercase, strip_accents }.pipeline(unknown_token)?;
            Ok(Model { pipeline, alphabet: Alphabet::WordPiece, adds_bos: true })
        }
        TokenizerKind::Unigram => {
            let bytes = |map: &Value| map.as_array()?.iter().map(|byte| Some(byte.as_i64()? as u8)).collect();
            let steps = UnigramSteps {
                character_map: keys.get(key::CHARACTER_MAP, bytes)?.unwrap_or_default(),
                splits_at_spaces: keys.get(key::REMOVE_EXTRA_SPACES, Value::as_bool)? == Some(true),
                prefixes: keys.get(key::ADD_SPACE_PREFIX, Value::as_bool)? == Some(true),
                ..UnigramSteps::default()
            };
            let alphabet = Alphabet::SentencePiece { space_prefix: steps.prefixes };
            Ok(Model { pipeline: steps.pipeline(unknown_token)?, alphabet, adds_bos: false })
        }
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
    let [temperature, top_k, top_p, min_p, _] = key::SAMPLING;
    let is_stated = [temperature, top_k, top_p, min_p].iter().any(|&key| keys.0.contains_key(key));
    // Converters copy only what generation_config.json spells out, and it leaves out a temperature of 1.
    let defaults = if is_stated { Sampling { temperature: 1.0, ..Sampling::GREEDY } } else { USUAL_SAMPLING };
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
