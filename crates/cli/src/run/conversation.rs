//! The messages of a chat, and how many of them the model sees.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kerncast_checkpoint::read_json;
use kerncast_engine::{Image, Model};
use kerncast_text::{Message, Part};
use serde_json::{Value, json};

use crate::media_args::read_image;

#[derive(Clone)]
pub struct Attachment {
    path: PathBuf,
    image: Image,
}

impl Attachment {
    pub fn read(model: &Model, path: &Path) -> Result<Self> {
        Ok(Self { image: read_image(model, path)?, path: std::path::absolute(path)? })
    }
}

#[derive(Clone)]
pub struct Turn {
    message: Message,
    /// One for each image among the message's parts.
    attachments: Vec<Attachment>,
}

impl Turn {
    pub fn new(role: &str, attachments: Vec<Attachment>, text: &str) -> Self {
        Self { message: Message::with_images(role, attachments.len(), text), attachments }
    }

    /// As transformers spells a message.
    fn to_json(&self) -> Value {
        let mut paths = self.attachments.iter().map(|attachment| attachment.path.to_string_lossy());
        let part_json = |part: &Part| match part {
            Part::Text(text) => json!({"type": "text", "text": text}),
            Part::Image => json!({"type": "image", "path": paths.next()}),
        };
        let content = match &self.message.content[..] {
            [Part::Text(text)] => json!(text),
            parts => parts.iter().map(part_json).collect(),
        };
        let mut message = json!({"role": self.message.role, "content": content});
        self.message.more.iter().for_each(|(name, value)| message[name] = value.clone());
        message
    }

    /// An image's path starts from `folder`.
    fn from_json(given: &Value, model: &Model, folder: &Path) -> Result<Self> {
        let (message, images) = Message::from_json(given)?;
        let attachments = images.into_iter().map(|path| Attachment::read(model, &folder.join(path)));
        Ok(Self { message, attachments: attachments.collect::<Result<_>>()? })
    }
}

#[derive(Clone, Default)]
pub struct Conversation {
    /// The system prompt, which the model always sees.
    opening: Vec<Turn>,
    pub turns: Vec<Turn>,
    /// How many of the first turns no longer fit in the context.
    pub forgotten: usize,
}

impl Conversation {
    pub fn new(opening: Vec<Message>) -> Self {
        let opening = opening.into_iter().map(|message| Turn { message, attachments: Vec::new() });
        Self { opening: opening.collect(), ..Self::default() }
    }

    /// What the model sees if it forgets so many turns.
    pub fn seen_after(&self, forgotten: usize) -> (Vec<Message>, Vec<Image>) {
        let seen = || self.opening.iter().chain(&self.turns[forgotten..]);
        let images = seen().flat_map(|turn| &turn.attachments).map(|attachment| attachment.image.clone());
        (seen().map(|turn| turn.message.clone()).collect(), images.collect())
    }

    /// The turns from which the model could start to see it: the user's.
    pub fn later_starts(&self) -> Vec<usize> {
        (self.forgotten + 1..self.turns.len()).filter(|&at| self.turns[at].message.role == "user").collect()
    }

    pub fn to_json(&self) -> Value {
        json!({"messages": Vec::from_iter(self.opening.iter().chain(&self.turns).map(Turn::to_json))})
    }

    /// A file with no system prompt keeps this one's.
    pub fn read(&self, path: &Path, model: &Model) -> Result<Self> {
        let given = read_json(path)?;
        let read = || {
            let messages = given.as_array().or(given["messages"].as_array()).context("it has no list of messages")?;
            ensure!(given["tools"].is_null(), "it has tools, which this chat cannot offer");
            let folder = path.parent().unwrap_or(path);
            let turn = |(number, message): (usize, &Value)| {
                Turn::from_json(message, model, folder).with_context(|| format!("message {number}"))
            };
            (1..).zip(messages).map(turn).collect::<Result<Vec<_>>>()
        };
        let mut turns = read().with_context(|| path.display().to_string())?;
        let is_system = |turn: &&Turn| ["system", "developer"].contains(&turn.message.role.as_str());
        let opening: Vec<Turn> = turns.drain(..turns.iter().take_while(is_system).count()).collect();
        Ok(Self { opening: if opening.is_empty() { self.opening.clone() } else { opening }, turns, forgotten: 0 })
    }
}
