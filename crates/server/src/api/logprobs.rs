//! The two forms of log probabilities in OpenAI's API.
//!
//! An answer may have millions of them, so they are written straight from their few bytes each.

use kerncast_engine::Logprobs;
use kerncast_text::Text;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Value, json};

use crate::tokens::spelling;

/// A list whose items exist one at a time, while they are written.
pub struct Lazy<I>(pub I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Lazy<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

/// The `logprobs` of a choice.
pub struct Listing<'a> {
    pub text: &'a Text,
    /// The first token of a prompt, which nothing predicts.
    pub first: Option<u32>,
    pub rest: Vec<Logprobs>,
    /// Where each token starts in the choice's text. A chat has none.
    pub offsets: Option<Vec<usize>>,
}

impl Listing<'_> {
    fn spelled(&self, token: u32) -> String {
        String::from_utf8_lossy(&spelling(self.text, token)).into_owned()
    }

    fn chat_entry(&self, logprobs: &Logprobs) -> Value {
        let entry = |&(token, logprob): &(u32, f32)| {
            let bytes = self.text.bytes_of(token);
            json!({"token": String::from_utf8_lossy(&bytes), "logprob": logprob, "bytes": bytes})
        };
        let mut chosen = entry(&logprobs.chosen);
        chosen["top_logprobs"] = logprobs.top.iter().map(entry).collect();
        chosen
    }

    /// Of two tokens with one spelling, the likelier is written last and so stays.
    fn alternatives(&self, logprobs: &Logprobs) -> Value {
        logprobs.top.iter().rev().map(|&(token, logprob)| (self.spelled(token), logprob)).collect()
    }
}

impl Serialize for Listing<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.first.is_none() && self.rest.is_empty() {
            return serializer.serialize_none();
        }
        let mut fields = serializer.serialize_map(None)?;
        let rest = self.rest.iter();
        let Some(offsets) = &self.offsets else {
            fields.serialize_entry("content", &Lazy(rest.map(|each| self.chat_entry(each))))?;
            return fields.end();
        };
        let null = self.first.iter().map(|_| Value::Null);
        let chosen = null.clone().chain(rest.clone().map(|each| Value::from(each.chosen.1)));
        let alternatives = null.chain(rest.clone().map(|each| self.alternatives(each)));
        let tokens = self.first.into_iter().chain(rest.map(|each| each.chosen.0));
        fields.serialize_entry("text_offset", offsets)?;
        fields.serialize_entry("token_logprobs", &Lazy(chosen))?;
        fields.serialize_entry("top_logprobs", &Lazy(alternatives))?;
        fields.serialize_entry("tokens", &Lazy(tokens.map(|token| self.spelled(token))))?;
        fields.end()
    }
}
