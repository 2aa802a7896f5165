//! Gathers one prompt from standard input, a file and the command line.

use std::{
    fs::File,
    io::{self, BufRead, IsTerminal},
    path::Path,
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kerncast_checkpoint::read_text_from;
use kerncast_engine::World;

/// How long a prompt under mpirun waits for standard input to start.
const PIPE_WAIT: Duration = Duration::from_millis(500);

/// mpirun gives rank 0 a pipe even from a terminal, where nothing would ever come.
fn stdin_is_piped() -> bool {
    if World::joined().is_none() {
        return !io::stdin().is_terminal();
    }
    let (report, has_started) = mpsc::channel();
    thread::spawn(move || report.send(io::stdin().lock().fill_buf().is_ok()));
    let is_piped = has_started.recv_timeout(PIPE_WAIT).is_ok();
    if !is_piped {
        eprintln!("Nothing has come on standard input, so it is not read. Under mpirun, `-f -` waits for it.");
    }
    is_piped
}

/// The parts come in that order, with a blank line between them. With neither a `file` nor `text` there is no prompt,
/// and standard input is left to the chat.
pub fn gather(file: Option<&Path>, text: Option<&str>) -> Result<Option<String>> {
    if file.is_none() && text.is_none() {
        return Ok(None);
    }
    let names_stdin = file.is_some_and(|path| path == "-" || path == "/dev/stdin");
    let mut parts = Vec::new();
    if names_stdin || stdin_is_piped() {
        parts.push(read_text_from(io::stdin()).context("standard input")?);
    }
    if let Some(path) = file.filter(|_| !names_stdin) {
        let content = File::open(path).map_err(anyhow::Error::from).and_then(read_text_from);
        parts.push(content.with_context(|| path.display().to_string())?);
    }
    parts.extend(text.map(str::to_owned));
    parts.retain(|part| !part.is_empty());
    ensure!(!parts.is_empty(), "the prompt is empty: it has 0 characters, and at least 1 is needed");
    Ok(parts.into_iter().reduce(|before, part| format!("{}\n\n{part}", before.trim_end_matches(['\r', '\n']))))
}
