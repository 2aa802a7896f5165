//! Messages to a prompt.

mod controls;
mod mask;
mod python;
mod template;
mod tojson;

use std::sync::OnceLock;

use anyhow::{Result, anyhow};

use self::controls::Controls;
use self::mask::Mask;
use self::template::Template;
use crate::description::Description;
use crate::encoder::Encoder;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub role: String,
    pub content: String,
}

#[derive(Clone, Debug, Default)]
pub struct ChatOptions {
    /// What `strftime_now` reports; the local time if `None`.
    pub date: Option<jiff::civil::DateTime>,
    /// More variables for the template, such as `enable_thinking` or `tools`. Like the template, and unlike a message,
    /// they can write control tokens.
    pub variables: serde_json::Map<String, serde_json::Value>,
}

pub(crate) fn render(description: &Description, messages: &[Message], options: &ChatOptions) -> Result<String> {
    Template::new(description, options)?.render(messages)
}

/// What encoding a chat needs beyond the tokenizer, each part built on first use.
#[derive(Default)]
pub(crate) struct Chat {
    controls: OnceLock<Result<Controls>>,
    alias_encoder: OnceLock<Result<Encoder>>,
}

impl Chat {
    /// A template may trim, join or edit messages, so searching them for control tokens would miss some. Instead the
    /// chat is rendered again with the messages masked: the control tokens that remain are the template's own.
    pub fn encode(
        &self,
        description: &Description,
        encoder: &Encoder,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<Vec<u32>> {
        let template = Template::new(description, options)?;
        let controls = built(&self.controls, || Controls::new(&description.vocabulary))?;
        let prompt = template.render(messages)?;
        let mask = Mask::new(controls, template.source(), messages, &prompt)?;
        let masked = template.render(&messages.iter().map(|message| mask.apply(message)).collect::<Vec<_>>())?;

        let ids = encoder.encode(&prompt)?;
        let own = controls.spelled_in(&masked);
        // Normalization or a merge can make a control token that the text does not spell.
        let encoded = ids.iter().filter(|&&id| description.vocabulary.is_control(id)).count();
        if controls.spelled_in(&prompt) == own && encoded <= own.len() {
            return Ok(ids);
        }
        let encoder =
            built(&self.alias_encoder, || Encoder::with_control_aliases(description, |id| controls.alias(id)))?;
        encoder.encode(&mask.remove(controls.replace_with_aliases(&masked)))
    }
}

fn built<T>(cell: &OnceLock<Result<T>>, build: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(build).as_ref().map_err(|error| anyhow!("{error:#}"))
}
