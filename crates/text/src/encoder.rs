//! Text to ids, through the `tokenizers` library.

use anyhow::{Result, anyhow};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use tokenizers::{EncodeOptions, Tokenizer};

use crate::description::Description;
use crate::vocabulary::{Index, Kind, Matching, Merge, Token};

pub(crate) struct Encoder(Tokenizer);

impl Encoder {
    pub fn new(description: &Description) -> Result<Encoder> {
        Encoder::build(description, &description.vocabulary.tokens, &description.merges, &description.pipeline.bpe)
    }

    /// An encoder that knows control tokens only by `alias`, so their real spellings are ordinary text to it.
    pub fn with_control_aliases(description: &Description, alias: impl Fn(u32) -> String) -> Result<Encoder> {
        let vocabulary = &description.vocabulary;
        let mut tokens = vocabulary.tokens.clone();
        for (id, token) in (0..).zip(&mut tokens).filter(|(_, token)| token.kind == Kind::Control) {
            token.text = alias(id).into();
            token.matching = Matching { normalized: false, single_word: false, ..token.matching };
        }
        let index = Index::new(&tokens)?;
        let mut merges = description.merges.clone();
        merges.retain(|merge| index.get(&merge.map(|id| &*tokens[id as usize].text).concat()).is_some());
        let mut bpe = description.pipeline.bpe.clone();
        if let Some(id) = description.pipeline.unknown_token().and_then(|text| vocabulary.id_of(text)) {
            bpe.insert("unk_token".into(), Value::from(&*tokens[id as usize].text));
        }
        Encoder::build(description, &tokens, &merges, &bpe)
    }

    fn build(description: &Description, tokens: &[Token], merges: &[Merge], bpe: &Map<String, Value>) -> Result<Self> {
        let added = (0..).zip(tokens).filter(|(_, token)| matches!(token.kind, Kind::Added | Kind::Control));
        let document = Document {
            steps: &description.pipeline.steps,
            added_tokens: added.map(|(id, token)| AddedToken::new(id, token)).collect(),
            model: Model { bpe, vocab: Vocab(tokens), merges: Merges(tokens, merges) },
        };
        let tokenizer = tokenizers::from_json(&serde_json::to_string(&document)?);
        Ok(Encoder(tokenizer.map_err(|error| anyhow!("invalid tokenizer: {error}"))?))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        let outcome = self.0.encode_into(text, &EncodeOptions::no_specials(), &mut tokens);
        outcome.map_err(|error| anyhow!("cannot tokenize the text: {error}"))?;
        Ok(tokens.into_iter().map(u32::from).collect())
    }
}

/// A tokenizer.json that borrows its tokens: as a JSON tree they would take many times the memory.
#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    steps: &'a Map<String, Value>,
    added_tokens: Vec<AddedToken<'a>>,
    model: Model<'a>,
}

#[derive(Serialize)]
struct Model<'a> {
    #[serde(flatten)]
    bpe: &'a Map<String, Value>,
    vocab: Vocab<'a>,
    merges: Merges<'a>,
}

#[derive(Serialize)]
struct AddedToken<'a> {
    id: u32,
    content: &'a str,
    single_word: bool,
    lstrip: bool,
    rstrip: bool,
    normalized: bool,
    special: bool,
    control: bool,
}

impl AddedToken<'_> {
    fn new(id: u32, token: &Token) -> AddedToken<'_> {
        let Matching { single_word, lstrip, rstrip, normalized } = token.matching;
        let special = token.kind == Kind::Control;
        AddedToken { id, content: &token.text, single_word, lstrip, rstrip, normalized, special, control: special }
    }
}

/// Lists added tokens too: the library would renumber any that it does not find here.
struct Vocab<'a>(&'a [Token]);

impl Serialize for Vocab<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|token| &token.text).zip(0u32..))
    }
}

struct Merges<'a>(&'a [Token], &'a [Merge]);

impl Serialize for Merges<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.1.iter().map(|merge| merge.map(|id| &self.0[id as usize].text)))
    }
}
