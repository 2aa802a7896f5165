//! Parses tokenizer.json. Tokens and merges borrow from the text, which keeps loading quick and small.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::description::Subwords;
use crate::encoder::Unigram;
use crate::pipeline::Pipeline;
use crate::vocabulary::{Alphabet, CONTINUATION, Kind, MAX_TOKENS, Matching, Merge, Token, Vocabulary, halves};

pub(super) struct TokenizerJson {
    pub vocabulary: Vocabulary,
    pub subwords: Subwords,
    pub merges: Vec<Merge>,
    pub pipeline: Pipeline,
    pub named_tokens: BTreeMap<String, String>,
}

/// Marked special, yet they set thoughts and tool calls apart inside an answer, so they must stay in its text.
const MARKERS: [&str; 5] = ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|\"|>"];

#[derive(Deserialize)]
pub(super) struct AddedToken {
    #[serde(default)]
    pub id: u32,
    pub content: String,
    #[serde(default)]
    special: bool,
    #[serde(default)]
    single_word: bool,
    #[serde(default)]
    lstrip: bool,
    #[serde(default)]
    rstrip: bool,
    #[serde(default)]
    normalized: bool,
}

/// `configured` are the added tokens of tokenizer_config.json, which extend and override those in the file.
pub(super) fn parse(text: &str, configured: Vec<AddedToken>) -> Result<TokenizerJson> {
    let mut file: File = serde_json::from_str(text)?;
    let kind = file.model.kind()?;
    let Model { vocab, unk_id, unk_token, .. } = &mut file.model;
    if let Some((text, _)) = unk_id.and_then(|id| vocab.entries.get(id)) {
        *unk_token = Some(text.0.to_string());
    }
    let pipeline = Pipeline::new(&file.outline())?;

    let mut slots = Vec::new();
    for (text, id) in file.model.vocab.entries {
        let earlier = slot(&mut slots, id)?.replace(Token::new(text.0, Kind::Ordinary));
        ensure!(earlier.is_none(), "two tokens have the id {id}");
    }
    for added in file.added_tokens.into_iter().chain(configured) {
        let AddedToken { id, content, special, single_word, lstrip, rstrip, normalized } = added;
        let kind = if special && !MARKERS.contains(&&*content) { Kind::Control } else { Kind::Added };
        let matching = Matching { single_word, lstrip, rstrip, normalized };
        *slot(&mut slots, id)? = Some(Token { text: content.into(), kind, matching });
    }
    let fill = |(id, slot): (usize, Option<Token>)| {
        slot.filter(|token| !token.text.is_empty()).unwrap_or_else(|| Token::padding(id))
    };
    let alphabet = if kind == ModelKind::WordPiece { Alphabet::WordPiece } else { pipeline.alphabet()? };
    let vocabulary = Vocabulary::new(slots.into_iter().enumerate().map(fill).collect(), alphabet)?;
    let subwords = match kind {
        ModelKind::Bpe => Subwords::Bpe,
        ModelKind::WordPiece => Subwords::WordPiece {
            longest_word: file.model.max_input_chars_per_word.map_or(Subwords::USUAL_LONGEST_WORD, usize::from),
        },
        ModelKind::Unigram => Subwords::Unigram(Arc::new(Unigram::new(&vocabulary, file.model.vocab.scores))),
    };
    let merges = vocabulary.merges(file.model.merges.unwrap_or_default().iter().map(|merge| match merge {
        MergeText::Pair(left, right) => Ok((&**left, &**right)),
        MergeText::Joined(text) => halves(text),
    }))?;
    Ok(TokenizerJson { vocabulary, subwords, merges, pipeline, named_tokens: file.role_to_token.unwrap_or_default() })
}

fn slot(slots: &mut Vec<Option<Token>>, id: u32) -> Result<&mut Option<Token>> {
    let id = id as usize;
    ensure!(id < MAX_TOKENS, "the token id {id} is beyond the limit of {MAX_TOKENS} tokens");
    if slots.len() <= id {
        slots.resize(id + 1, None);
    }
    Ok(&mut slots[id])
}

/// Leaves out truncation and padding, which must never apply to a prompt.
#[derive(Deserialize)]
struct File<'a> {
    version: Option<String>,
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    normalizer: Option<Value>,
    piece_normalizer: Option<Value>,
    pre_tokenizer: Option<Value>,
    post_processor: Option<Value>,
    decoder: Option<Value>,
    role_to_token: Option<BTreeMap<String, String>>,
    #[serde(borrow)]
    model: Model<'a>,
}

/// Leaves out dropout, which is for training.
#[derive(Deserialize)]
struct Model<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    byte_level: Option<bool>,
    ignore_merges: Option<bool>,
    unk_id: Option<usize>,
    max_input_chars_per_word: Option<u16>,
    #[serde(borrow)]
    vocab: Vocab<'a>,
    #[serde(borrow)]
    merges: Option<Vec<MergeText<'a>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum ModelKind {
    Bpe,
    WordPiece,
    Unigram,
}

impl Model<'_> {
    /// Older files name no type, and are told apart by their fields.
    fn kind(&self) -> Result<ModelKind> {
        let kind = match self.kind.as_deref() {
            Some("BPE") => ModelKind::Bpe,
            Some("WordPiece") => ModelKind::WordPiece,
            Some("Unigram") => ModelKind::Unigram,
            Some(kind) => bail!("the tokenizer model {kind:?} is not supported, only BPE, WordPiece and Unigram"),
            None if self.merges.is_some() => ModelKind::Bpe,
            None if self.vocab.scores.is_empty() => ModelKind::WordPiece,
            None => ModelKind::Unigram,
        };
        match kind {
            ModelKind::Bpe => ensure!(self.merges.is_some(), "BPE needs merges"),
            ModelKind::WordPiece => {
                let is_usual = self.continuing_subword_prefix.as_deref() == Some(CONTINUATION);
                ensure!(is_usual, "WordPiece needs the continuing_subword_prefix {CONTINUATION}");
            }
            ModelKind::Unigram => {
                ensure!(self.byte_fallback != Some(true), "Unigram with byte_fallback is not supported")
            }
        }
        Ok(kind)
    }
}

/// A map from tokens to ids, or for Unigram a list of tokens with their scores.
#[derive(Default)]
struct Vocab<'a> {
    entries: Vec<(Borrowed<'a>, u32)>,
    scores: Vec<f64>,
}

impl<'de: 'a, 'a> Deserialize<'de> for Vocab<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Vocab::default())
    }
}

impl<'de> Visitor<'de> for Vocab<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("tokens with their ids or scores")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.entries.push(entry);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some((text, score)) = list.next_element()? {
            self.entries.push((text, self.scores.len() as u32));
            self.scores.push(score);
        }
        Ok(self)
    }
}

impl File<'_> {
    /// Its model is called BPE in any case, since the library is not asked to cut words.
    fn outline(&self) -> Value {
        let mut outline = json!({
            "version": self.version.as_deref().unwrap_or("1.0"),
            "normalizer": self.normalizer,
            "pre_tokenizer": self.pre_tokenizer,
            "post_processor": self.post_processor,
            "decoder": self.decoder,
            "model": {
                "type": "BPE",
                "unk_token": self.model.unk_token,
                "continuing_subword_prefix": self.model.continuing_subword_prefix,
                "end_of_word_suffix": self.model.end_of_word_suffix,
                "fuse_unk": self.model.fuse_unk,
                "byte_fallback": self.model.byte_fallback,
                "byte_level": self.model.byte_level.unwrap_or(false),
                "ignore_merges": self.model.ignore_merges,
            },
        });
        if let Some(step) = &self.piece_normalizer {
            outline["piece_normalizer"] = step.clone();
        }
        outline
    }
}

/// Serde borrows a `Cow` only as a direct field.
#[derive(Deserialize)]
struct Borrowed<'a>(#[serde(borrow)] Cow<'a, str>);

/// `["a", "b"]`, or `"a b"` in older files. An untagged enum would buffer every entry.
enum MergeText<'a> {
    Pair(Cow<'a, str>, Cow<'a, str>),
    Joined(Cow<'a, str>),
}

impl<'de: 'a, 'a> Deserialize<'de> for MergeText<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = MergeText<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a merge of two tokens")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(MergeText::Joined(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(MergeText::Joined(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pair: A) -> Result<Self::Value, A::Error> {
        match (pair.next_element()?, pair.next_element()?) {
            (Some(Borrowed(left)), Some(Borrowed(right))) => Ok(MergeText::Pair(left, right)),
            _ => Err(de::Error::custom("a merge has fewer than two tokens")),
        }
    }
}
