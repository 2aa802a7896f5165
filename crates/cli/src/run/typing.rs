//! Reads what is typed in a chat: a message of one or more lines, or a command.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::Result;
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};

const FENCE: &str = r#"""""#;

pub const HELP: &str = r#"/clear        starts over
/save FILE    writes the chat as JSON
/load FILE    goes on with a saved chat
/image FILE   shows an image with the next message
/exit         leaves, as Ctrl-D does
"""           starts a message of several lines, and ends it
Ctrl-C stops an answer. Anything else, also with a slash in front, goes to the model."#;

pub enum Typed {
    Message(String),
    Help,
    Exit,
    Clear,
    Save(PathBuf),
    Load(PathBuf),
    Image(PathBuf),
    /// A command that lacks its file.
    Incomplete(String),
}

/// As a terminal pastes a file that is dropped on it, or as a shell would take it.
fn path_of(argument: &str) -> PathBuf {
    let path = argument.trim().trim_matches(['"', '\'']);
    match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => path.into(),
    }
}

fn parse(line: &str) -> Typed {
    match line.split_once(' ').unwrap_or((line, "")) {
        ("/help" | "/?", "") => Typed::Help,
        ("/exit" | "/quit" | "/bye", "") => Typed::Exit,
        ("/clear", "") => Typed::Clear,
        ("/save" | "/load" | "/image", "") => Typed::Incomplete(line.to_owned()),
        ("/save", file) => Typed::Save(path_of(file)),
        ("/load", file) => Typed::Load(path_of(file)),
        ("/image", file) => Typed::Image(path_of(file)),
        _ => Typed::Message(line.to_owned()),
    }
}

pub struct Keyboard {
    editor: DefaultEditor,
    /// Otherwise the input is a pipe or a file.
    pub is_terminal: bool,
}

impl Keyboard {
    pub fn new() -> Result<Self> {
        let is_terminal = io::stdin().is_terminal();
        let behavior = if is_terminal { Behavior::PreferTerm } else { Behavior::Stdio };
        let config = Config::builder().auto_add_history(true).behavior(behavior).build();
        Ok(Self { editor: DefaultEditor::with_config(config)?, is_terminal })
    }

    fn line(&mut self, prompt: &str) -> rustyline::Result<String> {
        self.editor.readline(if self.is_terminal { prompt } else { "" })
    }

    /// Reads up to the closing fence, or the end of the input.
    fn fenced(&mut self, first: &str) -> rustyline::Result<String> {
        let mut text = first.to_owned();
        while !text.trim_end().ends_with(FENCE) {
            match self.line("... ") {
                Err(ReadlineError::Eof) => break,
                line => text += &format!("\n{}", line?),
            }
        }
        let text = text.trim_end();
        Ok(text.strip_suffix(FENCE).unwrap_or(text).trim_end().trim_start_matches('\n').to_owned())
    }

    fn entry(&mut self) -> rustyline::Result<Typed> {
        let line = self.line("> ")?;
        let line = line.trim_start_matches('\u{feff}').trim();
        match line.strip_prefix(FENCE) {
            Some(first) if first.ends_with(FENCE) || !first.contains(FENCE) => self.fenced(first).map(Typed::Message),
            _ => Ok(parse(line)),
        }
    }

    /// Ctrl-C drops what has been typed.
    pub fn next(&mut self) -> Result<Typed> {
        loop {
            match self.entry() {
                Ok(Typed::Message(text)) if text.is_empty() => {}
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(Typed::Exit),
                typed => return Ok(typed?),
            }
        }
    }
}
