//! Holds an answer to a grammar.
//!
//! No check of a schema bounds the stack, memory and time that llguidance will take for it, and running out of stack or
//! memory aborts a process. So each grammar in use has a process of its own, which later grammars use again.

mod alone;
mod constraint;
mod frames;
mod gbnf;
mod schema;
mod worker;

use std::{
    ffi::OsString,
    io::{self, BufReader, BufWriter, Write},
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result, anyhow, bail};
use kerncast_engine::Mask;
use kerncast_text::Text;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::{
    alone::Schema,
    constraint::{Constraint, Format},
    worker::run_grammar_worker,
};
use crate::{answer_stream::SilentTokens, error::ApiError, lanes};

struct Worker {
    process: Child,
    input: BufWriter<ChildStdin>,
    output: BufReader<ChildStdout>,
    owes_reply: bool,
    /// The first part of the latest reply, once it has been read.
    forced: Option<Vec<u8>>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

impl Worker {
    fn start(grammars: &Grammars, end_token: u32) -> Result<Self> {
        let (program, arguments) = grammars.command.split_first().context("it has no command")?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // Ctrl-C is for the server, which lets answers finish.
        kerncast_system::shield_from_interrupts(&mut command);
        let mut process = command.spawn()?;
        let input = BufWriter::new(process.stdin.take().context("it has no input")?);
        let output = BufReader::new(process.stdout.take().context("it has no output")?);
        let mut worker = Self { process, input, output, owes_reply: false, forced: None };
        for token in 0..grammars.vocabulary as u32 {
            let mark = grammars.silent_tokens.get(&token);
            let spelling = mark.map_or_else(|| grammars.text.bytes_of(token), |mark| mark.as_bytes().to_vec());
            frames::write(&mut worker.input, frames::SPELLING, &spelling)?;
        }
        frames::write(&mut worker.input, frames::END_TOKEN, &end_token.to_ne_bytes())?;
        Ok(worker)
    }

    /// A failure to send shows when the reply is read.
    fn ask(&mut self, kind: u8, bytes: &[u8]) {
        self.owes_reply = true;
        self.forced = None;
        frames::write(&mut self.input, kind, bytes).and_then(|()| self.input.flush()).ok();
    }

    /// It does not wait for the mask.
    fn forced(&mut self) -> io::Result<&[u8]> {
        let bytes = self.forced.take().map_or_else(|| frames::read(&mut self.output).map(|(_, bytes)| bytes), Ok)?;
        Ok(self.forced.insert(bytes))
    }

    fn reply(&mut self) -> io::Result<(u8, Vec<u8>)> {
        self.forced()?;
        let reply = frames::read(&mut self.output)?;
        self.owes_reply = false;
        Ok(reply)
    }

    /// Whether it lives, once it has done what the last answer asked of it.
    fn is_ready(&mut self) -> bool {
        (!self.owes_reply || self.reply().is_ok()) && matches!(self.process.try_wait(), Ok(None))
    }
}

#[derive(Default)]
struct Idle(Mutex<Vec<Worker>>);

impl Idle {
    fn pop(&self) -> Option<Worker> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).pop()
    }

    fn extend(&self, worker: Option<Worker>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(worker);
    }
}

pub struct Grammars {
    /// The program that a worker runs, and its arguments.
    command: Vec<OsString>,
    text: Arc<Text>,
    vocabulary: usize,
    silent_tokens: SilentTokens,
    idle: Arc<Idle>,
    turns: Arc<Semaphore>,
}

impl Grammars {
    pub fn new(
        command: Vec<OsString>,
        text: Arc<Text>,
        vocabulary: usize,
        silent_tokens: SilentTokens,
        most_processes: usize,
    ) -> Self {
        Self {
            command,
            silent_tokens,
            text,
            vocabulary,
            idle: Arc::default(),
            turns: Arc::new(Semaphore::new(most_processes)),
        }
    }
}

/// One answer's place in its grammar. Each mask is computed while the model takes its step.
pub struct Matcher {
    worker: Option<Worker>,
    /// The last that was received, or `None` once the grammar is complete.
    mask: Option<Mask>,
    /// The one that stands for all of the model's end tokens.
    end_token: u32,
    text: Arc<Text>,
    idle: Arc<Idle>,
    _turn: OwnedSemaphorePermit,
}

impl Drop for Matcher {
    fn drop(&mut self) {
        self.idle.extend(self.worker.take());
    }
}

impl Matcher {
    /// One for each of `count` answers, which may not be more than there are processes. They take their turns all at
    /// once, so that two requests cannot wait for each other's.
    pub async fn compile(grammars: Arc<Grammars>, grammar: Arc<str>, count: usize) -> Result<Vec<Self>, ApiError> {
        let mut turns = lanes::turns(&grammars.turns, count).await;
        lanes::blocking(move || {
            std::iter::from_fn(|| turns.split(1)).map(|turn| Self::start(&grammars, &grammar, turn)).collect()
        })
        .await
    }

    /// A `$ref` to another document is an error: nothing is fetched.
    fn start(grammars: &Grammars, grammar: &str, turn: OwnedSemaphorePermit) -> Result<Self, ApiError> {
        let end_token = grammars.text.end_tokens().iter().find(|&&token| (token as usize) < grammars.vocabulary);
        let end_token = *end_token.context("this model has no end token, so it cannot end a constrained answer")?;
        let idle = grammars.idle.clone();
        let ready = std::iter::from_fn(|| idle.pop()).find_map(|mut worker| worker.is_ready().then_some(worker));
        let worker = ready.map_or_else(|| Worker::start(grammars, end_token), Ok);
        let mut worker = worker.map_err(|error| ApiError::internal(format!("no process for a grammar: {error}")))?;
        worker.ask(frames::GRAMMAR, grammar.as_bytes());
        let text = grammars.text.clone();
        let mut matcher = Self { worker: Some(worker), mask: None, end_token, text, idle, _turn: turn };
        kerncast_engine::Constraint::mask(&mut matcher)?;
        Ok(matcher)
    }
}

impl kerncast_engine::Constraint for Matcher {
    fn consume(&mut self, token: u32) {
        if let Some(worker) = &mut self.worker {
            worker.ask(frames::TOKEN, &token.to_ne_bytes());
        }
    }

    /// A process that has failed forces nothing, and the mask says why.
    fn forced(&mut self) -> Result<Vec<u32>> {
        /// More than a step's draft can spell.
        const MOST_BYTES: usize = 256;
        let bytes = self.worker.as_mut().and_then(|worker| worker.forced().ok()).unwrap_or_default();
        let spelling = bytes[..bytes.len().min(MOST_BYTES)].utf8_chunks().next().map_or("", |chunk| chunk.valid());
        // A tokenizer may put a space before its first word, so that is a line break which is then skipped.
        let tokens = self.text.encode_words(&format!("\n{spelling}")).unwrap_or_default();
        let spells = |tokens: &&[u32]| tokens.iter().flat_map(|&token| self.text.bytes_of(token)).eq(spelling.bytes());
        Ok((0..tokens.len().min(3)).map(|skipped| &tokens[skipped..]).find(spells).unwrap_or_default().to_vec())
    }

    fn mask(&mut self) -> Result<Option<&Mask>> {
        if let Some(worker) = self.worker.as_mut().filter(|worker| worker.owes_reply) {
            self.mask = match worker.reply() {
                Ok((frames::MASK, bits)) => {
                    let mask = Mask { bits, allows_end: false };
                    Some(Mask { allows_end: mask.allows(self.end_token), ..mask })
                }
                Ok((frames::COMPLETE, _)) => None,
                Ok((_, reason)) => return Err(unsupported(&String::from_utf8_lossy(&reason))),
                Err(_) => {
                    self.worker = None;
                    bail!(
                        "the schema or pattern is too complex: it passed a limit of depth, of {} MiB or of {} seconds",
                        worker::MEMORY_BYTES >> 20,
                        worker::COMPILING_SECONDS
                    );
                }
            };
        }
        Ok(self.mask.as_ref())
    }
}

/// Leaves out the places in a grammar that the client has never seen, and the quotations from it.
fn unsupported(reason: &str) -> anyhow::Error {
    let mut lines = reason.lines();
    let first = lines.next().unwrap_or_default();
    let cause = first.strip_prefix("at ").and_then(|rest| rest.split_once("): ")).map_or(first, |(_, cause)| cause);
    let of_regex = lines.find_map(|line| line.strip_prefix("error:")).unwrap_or_default();
    anyhow!("the schema or pattern is not supported: {cause}{of_regex}")
}
