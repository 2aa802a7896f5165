//! Texts to an embedding model's inputs.

use anyhow::Context;
use kerncast_error::{Classify, ErrorKind, Result, require};
use kerncast_ir::{Embedding, EmbeddingSizes};
use kerncast_text::{Frame, Framed, Text};

use crate::Compilation;

#[derive(Clone, Debug, Default)]
pub struct EmbedOptions {
    /// One of the model's own prompts, such as `query`. Without it or `prompt`, the model's default applies.
    pub prompt_name: Option<String>,
    /// Goes before each text. A reranker with a template takes it as its instruction.
    pub prompt: Option<String>,
    /// Keeps the first so many numbers of each vector, before any normalizing.
    pub dimensions: Option<usize>,
    /// Whether to scale each vector to a length of 1. By default, as the model says.
    pub normalizes: Option<bool>,
    /// Cuts a text that is too long, which is otherwise an error.
    pub truncates: bool,
    /// The most tokens of an input, if not the number that the model is meant for.
    pub max_tokens: Option<usize>,
}

/// The tokens of a text or a pair, and what to make of its vector.
#[derive(Clone, Debug)]
pub struct EmbeddingInput {
    pub tokens: Vec<u32>,
    /// The tokens before this one have the type 0, and the others 1.
    pub second_type_from: usize,
    /// The tokens before this one are left out of the pooling.
    pub pooled_from: usize,
    pub dimensions: usize,
    pub normalizes: bool,
}

/// Makes inputs under one set of options.
pub struct Framing<'a> {
    text: &'a Text,
    embedding: &'a Embedding,
    vocabulary: usize,
    pub(crate) frame: Frame,
    max_tokens: usize,
    truncates: bool,
    pub dimensions: usize,
    normalizes: bool,
}

fn prompt_of<'a>(embedding: &'a Embedding, options: &'a EmbedOptions) -> Result<&'a str> {
    require!(options.prompt.is_none() || options.prompt_name.is_none(), Input, "give a prompt or its name, not both");
    if let Some(prompt) = &options.prompt {
        return Ok(prompt);
    }
    let Some(name) = options.prompt_name.as_ref().or(embedding.default_prompt.as_ref()) else { return Ok("") };
    let unknown = || match Vec::from_iter(embedding.prompts.keys().map(String::as_str)).join(", ") {
        names if names.is_empty() => {
            format!("this model has no prompt {name:?}, nor any other; give the prompt's text")
        }
        names => format!("this model has no prompt {name:?}; it has {names}"),
    };
    embedding.prompts.get(name).map(String::as_str).with_context(unknown).kind(ErrorKind::Input)
}

impl<'a> Framing<'a> {
    pub(crate) fn new(compilation: &'a Compilation, text: &'a Text, options: &EmbedOptions) -> Result<Self> {
        let embedding = compilation.embedding()?;
        let is_case_kept = embedding.lowercases && !text.lowercases();
        require!(!is_case_kept, Model, "do_lower_case is not implemented for a tokenizer that keeps the case");
        let model = &compilation.lowered.model;
        let EmbeddingSizes { vocabulary, token_types, width } = Embedding::sizes(model)?;
        let prompt = prompt_of(embedding, options)?;
        let mut frame = match (embedding.scores_pairs, embedding.templated) {
            (false, _) => text.single_frame(prompt)?,
            (true, false) => text.pair_frame(prompt)?,
            (true, true) => text.template_frame(prompt)?,
        };
        frame.has_types &= token_types > 1;
        if !embedding.skips_prompt {
            frame.prompt_tokens = 0;
        }

        let dimensions = options.dimensions.or(embedding.dimensions).unwrap_or(width);
        require!((1..=width).contains(&dimensions), Input, "dimensions must be from 1 to {width}");
        let max_tokens = options.max_tokens.unwrap_or(embedding.max_tokens);
        let positions = model.max_length;
        require!(max_tokens <= positions, Input, "this model has positions for {positions} tokens, not {max_tokens}");
        let normalizes = !embedding.scores_pairs && options.normalizes.unwrap_or(embedding.normalizes);
        Ok(Self {
            text,
            embedding,
            vocabulary,
            frame,
            max_tokens,
            truncates: options.truncates,
            dimensions,
            normalizes,
        })
    }

    fn ensure_embeds(&self) -> Result<()> {
        require!(!self.embedding.scores_pairs, Input, "this model is a reranker: it scores a query with a document");
        Ok(())
    }

    fn input(&self, Framed { tokens, second_type_from }: Framed) -> Result<EmbeddingInput> {
        let vocabulary = self.vocabulary;
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(ErrorKind::Input.error(format!("the token {token} is outside the model's {vocabulary}")));
        }
        let Self { dimensions, normalizes, .. } = *self;
        Ok(EmbeddingInput { tokens, second_type_from, pooled_from: self.frame.prompt_tokens, dimensions, normalizes })
    }

    pub fn text(&self, text: &str) -> Result<EmbeddingInput> {
        self.ensure_embeds()?;
        self.input(self.text.framed(&self.frame, text, "", self.max_tokens, self.truncates)?)
    }

    pub fn pair(&self, query: &str, document: &str) -> Result<EmbeddingInput> {
        require!(self.embedding.scores_pairs, Input, "this model is no reranker: it embeds one text at a time");
        self.input(self.text.framed(&self.frame, query, document, self.max_tokens, self.truncates)?)
    }

    /// Takes them as they are, with no prompt or separator.
    pub fn tokens(&self, mut tokens: Vec<u32>) -> Result<EmbeddingInput> {
        self.ensure_embeds()?;
        let (count, limit) = (tokens.len(), self.max_tokens);
        require!(count > 0, Input, "it is empty");
        require!(count <= limit || self.truncates, ContextFull, "it has {count} tokens, and the limit is {limit}");
        tokens.truncate(limit);
        Ok(EmbeddingInput { pooled_from: 0, ..self.input(Framed { tokens, second_type_from: count })? })
    }
}
