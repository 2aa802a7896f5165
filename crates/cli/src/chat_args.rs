//! The options that go to a chat template.

use anyhow::Result;
use clap::builder::BoolishValueParser;
use kerncast_text::{ChatOptions, Message, Text};

#[derive(clap::Args)]
pub struct ChatArgs {
    /// The system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// The date and time that the chat template sees, such as 2025-07-26 [default: now]
    #[arg(long)]
    date: Option<jiff::civil::DateTime>,
    /// Turns thinking on or off, in a model whose chat template has that switch [default: the template's own]
    #[arg(long, value_name = "on|off", hide_possible_values = true, value_parser = BoolishValueParser::new())]
    think: Option<bool>,
}

impl ChatArgs {
    pub fn opening(&self) -> Vec<Message> {
        self.system.iter().map(|system| Message::new("system", system)).collect()
    }

    pub fn thinks(&self) -> bool {
        self.think == Some(true)
    }

    pub fn options(&self, text: &Text) -> Result<ChatOptions> {
        Ok(text.chat_options(self.date, self.think)?)
    }
}
