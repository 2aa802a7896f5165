//! A description to GGUF metadata. What GGUF cannot say is refused.

use anyhow::{Result, anyhow, bail, ensure};
use kerncast_checkpoint::gguf::{Metadata, Value};

use super::kinds::TokenizerKind;
use super::pre_tokenizers::PreTokenizer;
use super::sentencepiece::{self, SpacePrefix};
use super::word_piece::{self, Casing};
use super::{UnigramSteps, ends, key, stripping, token_type};
use crate::description::{DEFAULT_TEMPLATE, Description, Subwords};
use crate::encoder::Unigram;
use crate::sampling::Sampling;
use crate::vocabulary::{Alphabet, Kind, MAX_TOKENS, Token};

type Entries = Vec<(&'static str, Value)>;

pub(crate) fn write(description: &Description, rows: usize, embeds: bool) -> Result<Metadata> {
    let mut tokens = fitted(description, rows)?;
    let mut entries = match (&description.subwords, description.vocabulary.alphabet) {
        (Subwords::WordPiece { .. }, _) => word_pieces(description, &mut tokens)?,
        (Subwords::Unigram(unigram), _) => unigrams(description, unigram, rows)?,
        (Subwords::Bpe, Alphabet::ByteLevel) => byte_level(description, &tokens)?,
        (Subwords::Bpe, _) => sentencepiece(description, &tokens)?,
    };
    entries.push((key::TOKENS, Value::Array(tokens.iter().map(|token| string(&token.text)).collect())));
    entries.push((key::TYPES, Value::Array(tokens.iter().map(|token| type_of(description, token)).collect())));
    entries.extend(special_tokens(description, &tokens)?);
    entries.extend(stripping::write(&tokens)?);
    if embeds {
        entries.extend(separators(description)?);
    }
    entries.extend(sampling(description.sampling));
    let mut metadata: Metadata = entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    add_templates(description, &mut metadata)?;
    Ok(metadata)
}

fn string(text: &str) -> Value {
    Value::String(text.to_owned())
}

/// One token for each row. A control token without a row could never be used, so it is dropped.
fn fitted(description: &Description, rows: usize) -> Result<Vec<Token>> {
    ensure!(rows <= MAX_TOKENS, "the embedding has {rows} rows; the limit is {MAX_TOKENS}");
    let all = &description.vocabulary.tokens;
    let (kept, dropped) = all.split_at(rows.min(all.len()));
    let merged = description.merges.iter().flat_map(|merge| merge.pair.into_iter().chain([merge.joined]));
    let fits = dropped.iter().all(|token| matches!(token.kind, Kind::Control | Kind::Unused))
        && merged.chain(description.prompt_prefix.iter().copied()).all(|id| (id as usize) < rows);
    ensure!(fits, "the tokenizer has {} tokens, but the embedding has only {rows} rows", all.len());
    // The token that masks a word is only for training.
    let mask = description.named_tokens.get("mask_token").map(String::as_str);
    for token in kept.iter().filter(|token| Some(&*token.text) != mask) {
        ensure!(!token.matching.single_word, "GGUF cannot say how {:?} treats the text beside it", token.text);
    }
    Ok(kept.iter().cloned().chain((kept.len()..rows).map(Token::padding)).collect())
}

fn byte_level(description: &Description, tokens: &[Token]) -> Result<Entries> {
    let merges = description.merges.iter().map(|merge| merge.pair.map(|id| &*tokens[id as usize].text).join(" "));
    Ok(vec![
        (key::MODEL, string(TokenizerKind::ByteLevel.name())),
        (key::PRE, string(&PreTokenizer::recognise(&description.pipeline)?.names[0])),
        (key::MERGES, Value::Array(merges.map(Value::String).collect())),
    ])
}

fn sentencepiece(description: &Description, tokens: &[Token]) -> Result<Entries> {
    let prefix = SpacePrefix::recognise(&description.pipeline)?;
    let scores = sentencepiece::scores(&description.vocabulary, &description.merges, tokens.len())?;
    let mut entries = vec![
        (key::MODEL, string(TokenizerKind::ScoredPieces.name())),
        (key::PRE, string("default")),
        (key::SCORES, Value::Array(scores.into_iter().map(Value::F32).collect())),
        (key::ADD_SPACE_PREFIX, Value::Bool(!matches!(prefix, SpacePrefix::Never))),
    ];
    if let SpacePrefix::Metaspace(scheme) = prefix {
        entries.push((key::PREPEND_SCHEME, Value::String(scheme)));
    }
    Ok(entries)
}

fn word_pieces(description: &Description, tokens: &mut [Token]) -> Result<Entries> {
    let Casing { lowercase, strip_accents } = Casing::recognise(&description.pipeline)?;
    tokens.iter_mut().for_each(word_piece::respell_for_gguf);
    Ok(vec![
        (key::MODEL, string(TokenizerKind::WordPiece.name())),
        (key::LOWERCASE, Value::Bool(lowercase)),
        (key::STRIP_ACCENTS, Value::Bool(strip_accents)),
    ])
}

fn unigrams(description: &Description, unigram: &Unigram, rows: usize) -> Result<Entries> {
    let steps = UnigramSteps::recognise(&description.pipeline)?;
    let scores = unigram.scores.iter().copied().chain(std::iter::repeat(0.0)).take(rows);
    let mut entries = vec![
        (key::MODEL, string(TokenizerKind::Unigram.name())),
        (key::SCORES, Value::Array(scores.map(|score| Value::F32(score as f32)).collect())),
        (key::ADD_SPACE_PREFIX, Value::Bool(steps.prefixes)),
        (key::REMOVE_EXTRA_SPACES, Value::Bool(steps.joins_spaces || steps.splits_at_spaces)),
    ];
    if !steps.character_map.is_empty() {
        entries.push((key::CHARACTER_MAP, Value::Array(steps.character_map.into_iter().map(Value::U8).collect())));
    }
    Ok(entries)
}

/// What an embedding model's input ends with, and what its unknown text is.
fn separators(description: &Description) -> Result<Entries> {
    let unknown = description.pipeline.unknown_token().and_then(|text| description.vocabulary.id_of(text));
    let mut entries = Vec::from_iter(unknown.map(|id| (key::UNKNOWN, Value::U32(id))));
    let between = description.separators.pair.as_ref().map_or(&[][..], |pair| &pair.between);
    match description.separators.after[..] {
        [] => {}
        [last] if matches!(description.subwords, Subwords::WordPiece { .. }) => {
            entries.push((key::SEP, Value::U32(last)))
        }
        [last] => {
            entries.extend([(key::EOS, Value::U32(last)), (key::ADD_EOS, Value::Bool(true))]);
            entries.push((key::ADD_SEP, Value::Bool(between.len() > 1)));
            entries.extend(between.get(1).map(|&id| (key::SEP, Value::U32(id))));
        }
        ref after => bail!("a text ends with {} tokens, and GGUF can state only one", after.len()),
    }
    Ok(entries)
}

fn type_of(description: &Description, token: &Token) -> Value {
    let has_byte_tokens = description.vocabulary.alphabet != Alphabet::ByteLevel;
    Value::I32(match token.kind {
        Kind::Ordinary if has_byte_tokens && token.fallback_byte().is_some() => token_type::BYTE,
        Kind::Ordinary => token_type::NORMAL,
        Kind::Added => token_type::USER_DEFINED,
        Kind::Control if description.pipeline.unknown_token() == Some(&token.text) => token_type::UNKNOWN,
        Kind::Control => token_type::CONTROL,
        Kind::Unused => token_type::UNUSED,
    })
}

fn special_tokens(description: &Description, tokens: &[Token]) -> Result<Entries> {
    let has_row = |id: &u32| (*id as usize) < tokens.len();
    let named = |name: &str| description.vocabulary.id_of(description.named_tokens.get(name)?).filter(has_row);
    let mut ids: Vec<_> = key::NAMED_TOKENS.iter().filter_map(|&(name, key)| Some((key, named(name)?))).collect();
    match description.prompt_prefix[..] {
        [] => {}
        [bos] => ids.push((key::BOS, bos)),
        ref prefix => bail!("prompts start with {} tokens, and GGUF can state only one", prefix.len()),
    }

    // Those that readers would not find by their spelling get the free keys first.
    let found_anyway = ends::by_spelling(tokens);
    let mut ends: Vec<u32> = description.end_tokens.iter().copied().filter(has_row).collect();
    ends.retain(|&id| Some(id) != named("eos_token"));
    ends.sort_by_key(|id| found_anyway.contains(id));
    let free_keys = &[key::EOS, key::EOT, key::EOM][usize::from(named("eos_token").is_some())..];
    let fits = ends.get(free_keys.len()).is_none_or(|id| found_anyway.contains(id));
    ensure!(fits, "the model has {} end tokens, and GGUF can state only three", description.end_tokens.len());
    ids.extend(free_keys.iter().copied().zip(ends));

    let adds_bos = (key::ADD_BOS, Value::Bool(!description.prompt_prefix.is_empty()));
    Ok(ids.into_iter().map(|(key, id)| (key, Value::U32(id))).chain([adds_bos]).collect())
}

fn sampling(sampling: Sampling) -> Entries {
    let values = [
        Value::F32(sampling.temperature),
        Value::I32(sampling.top_k.try_into().unwrap_or(i32::MAX)),
        Value::F32(sampling.top_p),
        Value::F32(sampling.min_p),
        Value::F32(sampling.repetition_penalty),
    ];
    key::SAMPLING.into_iter().zip(values).collect()
}

fn add_templates(description: &Description, metadata: &mut Metadata) -> Result<()> {
    let mut names = Vec::new();
    for (name, source) in description.templates.as_ref().map_err(|error| anyhow!("{error:#}"))? {
        if name == DEFAULT_TEMPLATE {
            metadata.insert(key::TEMPLATE.to_owned(), string(source));
        } else {
            metadata.insert(format!("{}.{name}", key::TEMPLATE), string(source));
            names.push(string(name));
        }
    }
    if !names.is_empty() {
        metadata.insert(key::TEMPLATE_NAMES.to_owned(), Value::Array(names));
    }
    Ok(())
}
