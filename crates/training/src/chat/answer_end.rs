//! Makes the result stop after an answer. A base model often has a chat template, yet stops only at the end of a document.

use anyhow::{Context, Result};
use kerncast_text::{Message, Text};

use crate::rows::Chat;

const PROBE: &str = "Xq7answer7qX";

/// What the template writes after an answer.
#[derive(Clone, Copy, PartialEq)]
pub enum AnswerEnd {
    /// A token that the model stops at.
    Stop,
    /// A special token that the model does not stop at.
    Token(u32),
    /// Text, or nothing.
    Text,
}

/// How the model's end of text gets into what is learned.
#[derive(Clone, Copy, Debug)]
pub enum Remedy {
    /// It is predicted in place of the template's token. That one's row of the head was never trained, so it is next
    /// to the same as those of other unused tokens, and an adapter could not learn to single it out.
    Replace { end_of_turn: u32, end_of_text: u32 },
    /// It follows each answer.
    Append { end_of_text: u32 },
}

impl AnswerEnd {
    /// Asks the template in the setting of this chat's first answer.
    pub fn find(text: &Text, chat: &Chat) -> Result<Self> {
        let mut messages = chat.messages[..chat.trained[0]].to_vec();
        messages.push(Message::new("assistant", PROBE));
        let rendered = text.render_chat(&messages, &chat.options_to_finish())?;
        let after = text.encode(rendered.rsplit_once(PROBE).map_or("", |(_, after)| after))?;
        if after.iter().any(|token| text.end_tokens().contains(token)) {
            return Ok(Self::Stop);
        }
        Ok(after.into_iter().find(|&token| text.is_special(token)).map_or(Self::Text, Self::Token))
    }

    pub fn remedy(self, text: &Text) -> Result<Option<Remedy>> {
        Ok(match self {
            Self::Stop => None,
            Self::Token(end_of_turn) => {
                text.end_of_text().map(|end_of_text| Remedy::Replace { end_of_turn, end_of_text })
            }
            Self::Text => {
                let end_of_text = text.end_of_text().context("neither the model nor its template has an end token")?;
                Some(Remedy::Append { end_of_text })
            }
        })
    }
}
