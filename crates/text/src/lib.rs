//! Text in and out of a model: its tokenizer, chat template, end tokens and sampling defaults.
//!
//! A model folder and a GGUF file are both read into one `Description`, and nothing later knows which it was.

mod chat;
mod description;
mod encoder;
mod folder;
mod frame;
mod gguf;
mod pipeline;
mod sampling;
mod special;
mod stops;
mod stream;
mod tables;
mod vocabulary;

use std::path::{Path, PathBuf};

use anyhow::Context;
use kerncast_checkpoint::gguf::{Metadata, read_metadata};
use kerncast_checkpoint::{Checkpoint, Container, resolve};
use kerncast_error::{Classify, ErrorKind, Result};

use crate::chat::Chat;
pub use crate::chat::{ChatOptions, Message, Part};
use crate::description::Description;
use crate::encoder::Encoder;
pub use crate::frame::{Frame, Framed};
pub use crate::sampling::Sampling;
pub use crate::stops::Stops;
pub use crate::stream::TextStream;
pub use crate::tables::Tables;

/// Everything a model states about text.
pub struct Text {
    model: PathBuf,
    description: Description,
    encoder: Encoder,
    chat: Chat,
}

impl Text {
    /// Reads a GGUF file or a model folder. The weights need not be there.
    pub fn load(model: &Path) -> Result<Text> {
        Self::load_with_adapter(model, None)
    }

    /// That of an open checkpoint, with its adapter.
    pub fn of(checkpoint: &Checkpoint) -> Result<Text> {
        Self::load_with_adapter(&checkpoint.path, checkpoint.adapter.as_deref())
    }

    /// Like [`Text::load`], but an adapter's own tokenizer, chat template and generation settings come first.
    pub fn load_with_adapter(model: &Path, adapter: Option<&Path>) -> Result<Text> {
        let (container, model) = resolve(model).kind(ErrorKind::NotFound)?;
        let description = describe(container, &model, adapter).kind(ErrorKind::Model)?;
        let encoder = Encoder::new(&description).with_context(|| model.display().to_string()).kind(ErrorKind::Model)?;
        Ok(Text { model, description, encoder, chat: Chat::default() })
    }

    /// The ids of `text`, with control tokens recognised and nothing added.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.named(self.encoder.encode(text))
    }

    /// The ids of `text` as words, whatever control token it spells.
    pub fn encode_words(&self, text: &str) -> Result<Vec<u32>> {
        let (mut ids, vocabulary) = (Vec::new(), &self.description.vocabulary);
        self.named(self.encoder.append(text, true, &|id| !vocabulary.is_control(id), &mut ids))?;
        Ok(ids)
    }

    /// The id of a token that has to be one piece.
    pub fn control_token(&self, spelling: &str) -> Result<u32> {
        let id = self.description.vocabulary.id_of(spelling);
        self.named(id.with_context(|| format!("the vocabulary has no token {spelling}")))
    }

    /// The ids of a raw prompt, with exactly one BOS if the model adds one.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        let prefix = self.description.prompt_prefix.as_slice();
        let ids = self.encode(text)?;
        let mut body = ids.as_slice();
        while !prefix.is_empty() && body.starts_with(prefix) {
            body = &body[prefix.len()..];
        }
        Ok([prefix, body].concat())
    }

    /// The chat as the model's template writes it, ending with the generation prompt.
    pub fn render_chat(&self, messages: &[Message], options: &ChatOptions) -> Result<String> {
        self.named(chat::render(&self.description, messages, options))
    }

    /// The ids of [`Text::render_chat`]. Only the template can write a control token: one in a message stays text.
    pub fn encode_chat(&self, messages: &[Message], options: &ChatOptions) -> Result<Vec<u32>> {
        self.named(self.chat.encode(&self.description, &self.encoder, messages, options))
    }

    /// For a chat at this `date`, or now, with thinking on, off or as the template has it. Refuses a switch that the
    /// template does not heed.
    pub fn chat_options(&self, date: Option<jiff::civil::DateTime>, think: Option<bool>) -> Result<ChatOptions> {
        let date = Some(date.unwrap_or_else(|| jiff::ZonedDateTime::now().datetime()));
        let with = |think: Option<bool>| ChatOptions {
            date,
            variables: think.iter().map(|&think| (ChatOptions::THINKING.to_owned(), think.into())).collect(),
        };
        let render = |think: bool| self.render_chat(&[Message::new("user", "Hello")], &with(Some(think)));
        let has_effect = think.is_none() || render(true)? != render(false)?;
        kerncast_error::require!(has_effect, Input, "this model's chat template has no switch for thinking");
        Ok(with(think))
    }

    /// Whether each chat gets one BOS whatever its template writes, as a GGUF file may ask.
    pub fn adds_chat_bos(&self) -> bool {
        self.description.chat_bos.is_some()
    }

    /// From now on, a chat has a BOS only where its template writes one.
    pub fn leave_bos_to_the_template(&mut self) {
        self.description.chat_bos = None;
    }

    /// Every token that ends an answer, in ascending order.
    pub fn end_tokens(&self) -> &[u32] {
        &self.description.end_tokens
    }

    /// The token that ends a document.
    pub fn end_of_text(&self) -> Option<u32> {
        let named =
            self.description.named_tokens.get("eos_token").and_then(|text| self.description.vocabulary.id_of(text));
        named.or(self.end_tokens().first().copied())
    }

    /// One that cannot be read counts, so that using it says what is wrong.
    pub fn has_chat_template(&self) -> bool {
        !self.description.templates.as_ref().is_ok_and(|templates| templates.is_empty())
    }

    /// The model's own sampling defaults. Where it states none, a folder is greedy and a GGUF file has the usual ones.
    pub fn sampling(&self) -> Sampling {
        self.description.sampling
    }

    /// Starts decoding an answer. `context` is the tokens that a raw continuation follows, and empty for a chat.
    pub fn stream(&self, context: &[u32], stops: &[String]) -> TextStream {
        TextStream::new(self.description.vocabulary.clone(), context, stops)
    }

    /// The text of `ids`, without control tokens.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let mut stream = self.stream(&[], &[]);
        let text = ids.iter().map(|&id| stream.push(id)).collect::<Result<String>>()?;
        Ok(text + &stream.finish()?)
    }

    /// The bytes that a token prints, which may be part of a character. A control token has none.
    pub fn bytes_of(&self, id: u32) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.description.vocabulary.print(id, &mut bytes);
        bytes
    }

    /// How a prompt spells a control token. Any other token gives `None`.
    pub fn control_spelling(&self, id: u32) -> Option<&str> {
        let vocabulary = &self.description.vocabulary;
        vocabulary.is_control(id).then(|| &*vocabulary.tokens[id as usize].text)
    }

    /// The source of the template that a chat with these options gets.
    pub fn chat_template(&self, options: &ChatOptions) -> Result<&str> {
        self.named(chat::source(&self.description, options))
    }

    /// Whether an id means the same to both models, so that one can draft for the other.
    pub fn same_vocabulary(&self, other: &Text) -> bool {
        self.description.vocabulary.agrees_with(&other.description.vocabulary)
    }

    /// Puts the model's name before an error.
    fn named<T>(&self, result: anyhow::Result<T>) -> Result<T> {
        result.with_context(|| self.model.display().to_string()).kind(ErrorKind::Input)
    }
}

fn describe(container: Container, model: &Path, adapter: Option<&Path>) -> anyhow::Result<Description> {
    let base = match container {
        Container::Gguf => gguf::read(&read_metadata(model)?).with_context(|| model.display().to_string())?,
        Container::Safetensors => folder::read(model)?,
    };
    match adapter.filter(|adapter| folder::has_text_files(adapter)) {
        Some(adapter) => folder::overlay(base, adapter),
        None => Ok(base),
    }
}

/// The metadata for a GGUF of `model`, whose embedding has `vocabulary_rows` rows: that of a GGUF model, and the
/// `tokenizer.*` and `general.sampling.*` keys of a folder or an adapter. Only a model that `embeds` has tokens after a text.
pub fn gguf_metadata(
    model: &Path,
    adapter: Option<&Path>,
    vocabulary_rows: usize,
    embeds: bool,
) -> anyhow::Result<Metadata> {
    let (container, model) = resolve(model)?;
    let adapter = adapter.filter(|adapter| folder::has_text_files(adapter));
    let mut metadata = match container {
        Container::Gguf if adapter.is_none() => return read_metadata(&model),
        Container::Gguf => read_metadata(&model)?,
        Container::Safetensors if !folder::has_tokenizer(&model) => return Ok(gguf::no_vocabulary()),
        Container::Safetensors => Metadata::new(),
    };
    let written = gguf::write(&describe(container, &model, adapter)?, vocabulary_rows, embeds)
        .with_context(|| format!("{}: cannot write the tokenizer to GGUF", model.display()))?;
    metadata.retain(|key, _| !gguf::is_about_text(key));
    metadata.extend(written);
    Ok(metadata)
}
