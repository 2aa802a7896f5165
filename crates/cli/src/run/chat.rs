//! The interactive chat. Piped input is one turn a line.

use std::io::{self, IsTerminal};

use anyhow::Result;
use kerncast_text::{ChatOptions, Message};
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};

use super::speaker::Speaker;

pub fn chat(speaker: &mut Speaker, mut messages: Vec<Message>, options: &ChatOptions) -> Result<()> {
    let (interactive, opening) = (io::stdin().is_terminal(), messages.len());
    // A missing template should fail before the user has typed anything.
    speaker.text.render_chat(&[&messages[..], &[Message::new("user", "Hello")]].concat(), options)?;
    let behavior = if interactive { Behavior::PreferTerm } else { Behavior::Stdio };
    let mut editor = DefaultEditor::with_config(Config::builder().auto_add_history(true).behavior(behavior).build())?;
    if interactive {
        eprintln!("Ctrl-C stops an answer, /clear starts over, Ctrl-D leaves.");
    }
    loop {
        let line = match editor.readline(if interactive { "> " } else { "" }) {
            Err(ReadlineError::Eof) => return Ok(()),
            Err(ReadlineError::Interrupted) => continue,
            line => line?,
        };
        match line.trim_start_matches('\u{feff}').trim() {
            "" => {}
            "/exit" => return Ok(()),
            "/clear" => messages.truncate(opening),
            turn => {
                messages.push(Message::new("user", turn));
                match speaker.text.encode_chat(&messages, options).and_then(|tokens| speaker.speak(&tokens, false)) {
                    Ok(answer) => messages.push(Message::new("assistant", &answer)),
                    Err(error) if interactive && !error.is::<io::Error>() => {
                        eprintln!("error: {error:#}. That turn was dropped; /clear starts over.");
                        messages.pop();
                    }
                    Err(error) => return Err(error),
                }
            }
        }
    }
}
