//! Streams one answer to stdout.

use std::{
    io::{self, Write},
    sync::{
        Once,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Result;
use kerncast_engine::{Finish, Generator, Image, Model, Outcome, Request};
use kerncast_server::Schema;
use kerncast_system::{Signal, on_signals};
use kerncast_text::{Sampling, Text};

const EXIT_INTERRUPTED: i32 = 130;

/// Clear only while an answer is being written.
static IDLE: AtomicBool = AtomicBool::new(true);

/// Ctrl-C stops the answer; at any other time it ends the program, as usual.
fn catch_interrupts() -> Result<()> {
    static INSTALL: Once = Once::new();
    let mut installed = Ok(());
    INSTALL.call_once(|| {
        installed = on_signals(&[Signal::Interrupt], |_| {
            if IDLE.swap(true, Ordering::Relaxed) {
                std::process::exit(EXIT_INTERRUPTED);
            }
        });
    });
    Ok(installed?)
}

pub struct Speaker<'a> {
    pub model: &'a Model,
    pub generator: Generator,
    pub text: &'a Text,
    pub sampling: Sampling,
    pub seed: u64,
    pub max_tokens: usize,
    pub stops: &'a [String],
    pub stats: bool,
    pub schema: Option<Schema>,
}

impl Speaker<'_> {
    /// Prints the answer to a prompt and returns it. A `continuation` goes on from the prompt's own text.
    pub fn speak(&mut self, tokens: &[u32], images: &[Image], continuation: bool) -> Result<String> {
        let prompt = &self.model.prompt(self.text, tokens, images)?;
        let stream = self.text.stream(if continuation { tokens } else { &[] }, self.stops);
        let (mut answer, mut out) = (String::new(), io::stdout().lock());
        let print = |piece: String| {
            answer.push_str(&piece);
            Ok(out.write_all(piece.as_bytes()).and_then(|()| out.flush())?)
        };
        let Self { sampling, seed, max_tokens, .. } = *self;
        let request = Request { sampling, seed, max_tokens, end_tokens: self.text.end_tokens(), cancelled: &IDLE };
        self.generator.constraint = self.schema.as_ref().map(|schema| schema.constraint(tokens)).transpose()?;
        catch_interrupts()?;
        IDLE.store(false, Ordering::Relaxed);
        let outcome = self.generator.generate_text(prompt, &request, stream, print);
        IDLE.store(true, Ordering::Relaxed);
        let outcome = outcome?;
        writeln!(out)?;
        self.report(&outcome, prompt.tokens.len());
        Ok(answer)
    }

    fn report(&self, outcome: &Outcome, prompt: usize) {
        let Outcome { finish, prefilled, prefill_time, generated, decode_time, steps, drafted, accepted } = *outcome;
        if finish == Finish::ContextFull {
            eprintln!("The answer was cut: the context is full at {} tokens.", prompt + generated - 1);
        }
        if self.stats {
            let decoded = (generated + usize::from(finish == Finish::EndToken)).saturating_sub(1);
            eprintln!(
                "prompt: {prompt} tokens, {prefilled} new, {:.1} a second; answer: {generated} tokens, {:.1} a second, \
                 {:.2} a step, {accepted} of {drafted} draft tokens accepted; seed {}",
                prefilled as f64 / prefill_time.as_secs_f64(),
                decoded as f64 / decode_time.as_secs_f64(),
                decoded as f64 / steps.max(1) as f64,
                self.seed
            );
        }
    }
}
