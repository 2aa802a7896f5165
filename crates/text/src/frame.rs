//! The tokens of an embedding model's input: a text or a pair, with a prompt and the tokenizer's separators.

use anyhow::{Context, anyhow, ensure};
use kerncast_error::{Classify, ErrorKind, Result, require};

use crate::{ChatOptions, Message, Text};

/// The name of a GGUF file's template for pairs, and its places.
pub(crate) const PAIR_TEMPLATE: &str = "rerank";
const QUERY: &str = "{query}";
const DOCUMENT: &str = "{document}";

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Separators {
    /// What follows a single text. The prefix of a raw prompt goes before it.
    pub after: Vec<u32>,
    pub pair: Option<PairSeparators>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct PairSeparators {
    pub before: Vec<u32>,
    pub between: Vec<u32>,
    pub after: Vec<u32>,
    /// Whether the tokens after `between` have the type 1.
    pub has_types: bool,
}

/// What stands around the texts of an input, in order.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub before: Vec<u32>,
    /// It is tokenized together with the first text.
    pub lead: String,
    pub between: Vec<u32>,
    /// In a template, all from `lead` to the end of the second text is one text, with this between the two.
    pub middle: Option<String>,
    pub after: Vec<u32>,
    pub has_types: bool,
    /// How many tokens an input has up to the end of its prompt, or 0 without one.
    pub prompt_tokens: usize,
}

#[derive(Clone, Debug)]
pub struct Framed {
    pub tokens: Vec<u32>,
    /// The tokens before this one have the type 0, and the others 1.
    pub second_type_from: usize,
}

impl Text {
    pub fn lowercases(&self) -> bool {
        self.description.pipeline.lowercases()
    }

    pub fn single_frame(&self, prompt: &str) -> Result<Frame> {
        let before = self.description.prompt_prefix.clone();
        let prompt_tokens = if prompt.is_empty() { 0 } else { before.len() + self.encode(prompt)?.len() };
        let after = self.description.separators.after.clone();
        Ok(Frame { before, lead: prompt.into(), after, prompt_tokens, ..Frame::default() })
    }

    pub fn pair_frame(&self, prompt: &str) -> Result<Frame> {
        let pair = self.description.separators.pair.clone().context("the tokenizer does not say how to join two texts");
        let PairSeparators { before, between, after, has_types } = self.named(pair)?;
        Ok(Frame { before, lead: prompt.into(), between, after, has_types, ..Frame::default() })
    }

    /// A chat template is given the prompt as its system message, as sentence-transformers does it.
    fn pair_messages(prompt: &str) -> Vec<Message> {
        let system = (!prompt.is_empty()).then(|| Message::new("system", prompt));
        system.into_iter().chain([Message::new("query", QUERY), Message::new("document", DOCUMENT)]).collect()
    }

    /// With `{query}` and `{document}` in the places of the texts, and under the name that GGUF has for it.
    pub fn pair_template(&self, prompt: &str) -> Result<(&'static str, String)> {
        let templates = self.description.templates.as_ref().map_err(|error| anyhow!("{error:#}"));
        let Some(fixed) = self.named(templates)?.get(PAIR_TEMPLATE) else {
            return Ok((PAIR_TEMPLATE, self.render_chat(&Self::pair_messages(prompt), &ChatOptions::default())?));
        };
        require!(prompt.is_empty(), Input, "this model's template has its instruction, and takes no prompt");
        Ok((PAIR_TEMPLATE, fixed.clone()))
    }

    pub fn template_frame(&self, prompt: &str) -> Result<Frame> {
        let vocabulary = &self.description.vocabulary;
        let is_plain = self.encode(prompt)? == self.encode_words(prompt)?;
        let has_place = prompt.contains(QUERY) || prompt.contains(DOCUMENT);
        require!(is_plain && !has_place, Input, "the prompt spells a control token, {QUERY} or {DOCUMENT}");
        let (_, template) = self.pair_template(prompt)?;
        let split = || {
            let misfit = "its template must write the query, plain text, the document and then a control token";
            let (head, rest) = template.split_once(QUERY).context(misfit)?;
            let (middle, tail) = rest.split_once(DOCUMENT).context(misfit)?;
            let mut before = self.encode(head)?;
            before.truncate(before.iter().rposition(|&id| vocabulary.is_control(id)).map_or(0, |last| last + 1));
            let last_control = before.last().map(|&id| &*vocabulary.tokens[id as usize].text);
            let lead = last_control.and_then(|spelling| head.rsplit(spelling).next()).unwrap_or(head);
            let after = self.encode(tail)?;
            let is_closed = after.first().is_none_or(|&id| vocabulary.is_control(id));
            ensure!(is_closed && self.encode(middle)? == self.encode_words(middle)?, misfit);
            Ok(Frame { before, lead: lead.into(), middle: Some(middle.into()), after, ..Frame::default() })
        };
        self.named(split())
    }

    /// Fails if the input has more than `limit` tokens, unless it `truncates`. The longer text then loses its end first.
    pub fn framed(&self, frame: &Frame, first: &str, second: &str, limit: usize, truncates: bool) -> Result<Framed> {
        let Frame { before, lead, between, after, .. } = frame;
        let (mut first, mut second) = match &frame.middle {
            // A document must not write the template's turns, and with them its own score.
            Some(middle) => (self.encode_words(&[lead, first, middle, second].concat())?, Vec::new()),
            None => (self.encode(&[lead, first].concat())?, self.encode(second)?),
        };
        let fixed = before.len() + between.len() + after.len();
        let count = fixed + first.len() + second.len();
        require!(count > 0, Input, "it is empty, and this model puts no token around a text");
        if count > limit {
            let room = limit.checked_sub(fixed).filter(|&room| truncates && room > 0);
            let room = room.with_context(|| format!("it has {count} tokens, and the limit is {limit}"));
            let room = room.kind(ErrorKind::ContextFull)?;
            let (shorter, longer) =
                if first.len() <= second.len() { (&mut first, &mut second) } else { (&mut second, &mut first) };
            shorter.truncate(room / 2);
            longer.truncate(room - shorter.len());
        }
        let tokens = [&before[..], &first, between, &second, after].concat();
        let second_type_from = tokens.len() - if frame.has_types { second.len() + after.len() } else { 0 };
        Ok(Framed { tokens, second_type_from })
    }
}
