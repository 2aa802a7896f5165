//! The interactive chat. Piped input is read as if it were typed.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use kerncast_error::cause_of_type;
use kerncast_system::is_same_file;
use kerncast_text::{ChatOptions, Message};

use super::{
    conversation::{Attachment, Conversation, Turn},
    speaker::Speaker,
    typing::{HELP, Keyboard, Typed},
};
use crate::output::{Inputs, write_file};

/// The most tokens that are kept free for an answer; in a short context, an eighth of it.
const ROOM_FOR_AN_ANSWER: usize = 1024;

struct Chat<'a, 's> {
    speaker: &'a mut Speaker<'s>,
    options: &'a ChatOptions,
    conversation: Conversation,
    /// For the next message.
    attachments: Vec<Attachment>,
    /// Those that this conversation was saved to or loaded from, which alone it may replace.
    own_files: Vec<PathBuf>,
}

impl Chat<'_, '_> {
    fn prompt_tokens(&self, forgotten: usize) -> Result<usize> {
        let Speaker { model, text, .. } = &*self.speaker;
        let (messages, images) = self.conversation.seen_after(forgotten);
        Ok(model.prompt(text, &text.encode_chat(&messages, self.options)?, &images)?.tokens.len())
    }

    /// How many turns to forget. Since the rest must then be read again, it frees half of the context at once.
    fn turns_to_forget(&self) -> Result<usize> {
        let context = self.speaker.generator.context();
        let room = ROOM_FOR_AN_ANSWER.min(context / 8).min(self.speaker.max_tokens);
        let forgotten = self.conversation.forgotten;
        if self.prompt_tokens(forgotten)? + room <= context {
            return Ok(forgotten);
        }
        let starts = self.conversation.later_starts();
        let too_long =
            starts.partition_point(|&start| self.prompt_tokens(start).is_ok_and(|count| count > context / 2));
        Ok(starts.get(too_long).or(starts.last()).copied().unwrap_or(forgotten))
    }

    fn answer_last_turn(&mut self) -> Result<()> {
        let forgotten = self.turns_to_forget()?;
        let (messages, images) = self.conversation.seen_after(forgotten);
        let answer = self.speaker.speak(&self.speaker.text.encode_chat(&messages, self.options)?, &images, false)?;
        if forgotten > self.conversation.forgotten {
            eprintln!(
                "The context is full, so the model no longer sees the first {forgotten} messages. /save keeps them."
            );
        }
        self.conversation.forgotten = forgotten;
        self.conversation.turns.push(Turn::new("assistant", Vec::new(), &answer));
        Ok(())
    }

    fn send(&mut self, text: &str) -> Result<()> {
        self.conversation.turns.push(Turn::new("user", std::mem::take(&mut self.attachments), text));
        self.answer_last_turn().inspect_err(|_| drop(self.conversation.turns.pop()))
    }

    fn save(&mut self, path: &Path) -> Result<()> {
        let is_free = !path.is_file() || self.own_files.iter().any(|own| is_same_file(own, path));
        ensure!(is_free, "{} exists, and is not this chat's; choose another name", path.display());
        write_file(path, &Inputs::default(), |out| Ok(writeln!(out, "{}", self.conversation.to_json())?))?;
        self.own_files.push(path.to_owned());
        eprintln!("Saved {} messages.", self.conversation.turns.len());
        Ok(())
    }

    fn load(&mut self, path: &Path) -> Result<()> {
        self.conversation = self.conversation.read(path, self.speaker.model)?;
        self.own_files = vec![path.to_owned()];
        eprintln!("Loaded {} messages.", self.conversation.turns.len());
        Ok(())
    }

    fn follow(&mut self, typed: Typed) -> Result<()> {
        match typed {
            Typed::Message(text) => self.send(&text)?,
            Typed::Help => eprintln!("{HELP}"),
            Typed::Clear => {
                self.conversation.turns.clear();
                self.conversation.forgotten = 0;
                self.own_files.clear();
            }
            Typed::Save(path) => self.save(&path)?,
            Typed::Load(path) => self.load(&path)?,
            Typed::Image(path) => self.attachments.push(Attachment::read(self.speaker.model, &path)?),
            Typed::Incomplete(command) => bail!("{command} needs the name of a file"),
            Typed::Exit => {}
        }
        Ok(())
    }
}

/// The `images` go with the first turn.
pub fn chat(speaker: &mut Speaker, opening: Vec<Message>, images: &[PathBuf], options: &ChatOptions) -> Result<()> {
    // A missing template should fail before the user has typed anything.
    speaker.text.render_chat(&[&opening[..], &[Message::new("user", "Hello")]].concat(), options)?;
    let attachments = images.iter().map(|path| Attachment::read(speaker.model, path)).collect::<Result<_>>()?;
    let mut chat =
        Chat { speaker, options, conversation: Conversation::new(opening), attachments, own_files: Vec::new() };
    let mut keyboard = Keyboard::new()?;
    if keyboard.is_terminal {
        eprintln!("/help lists the commands. Ctrl-C stops an answer, and Ctrl-D leaves.");
    }
    let is_unread = |error: &anyhow::Error| {
        cause_of_type::<std::io::Error>(error).is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    loop {
        let outcome = match keyboard.next()? {
            Typed::Exit => return Ok(()),
            typed => chat.follow(typed),
        };
        match outcome {
            Err(error) if keyboard.is_terminal && !is_unread(&error) => eprintln!("error: {error:#}"),
            outcome => outcome?,
        }
    }
}
