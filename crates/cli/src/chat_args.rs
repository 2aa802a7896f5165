//! The options that go to a chat template.

use anyhow::{Result, ensure};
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
        let date = Some(self.date.unwrap_or_else(|| jiff::ZonedDateTime::now().datetime()));
        let with = |think: Option<bool>| ChatOptions {
            date,
            variables: think.iter().map(|&think| (ChatOptions::THINKING.to_owned(), think.into())).collect(),
        };
        let render = |think: bool| text.render_chat(&[Message::new("user", "Hello")], &with(Some(think)));
        let has_effect = self.think.is_none() || render(true)? != render(false)?;
        ensure!(has_effect, "this model's chat template has no switch for thinking");
        Ok(with(self.think))
    }
}
