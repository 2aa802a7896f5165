//! One request on its way to the scheduler, and the events that come back.

use std::{ops::ControlFlow, sync::atomic::AtomicBool};

use kerncast_engine::{Client, Job, Logprobs, Outcome, Picking, Prompt, Request, Scope};
use kerncast_error::{ErrorKind, Result};
use kerncast_text::Sampling;
use tokio::sync::mpsc::UnboundedSender;

use crate::{answer::Part, answer_stream::AnswerStream, error::ApiError, grammar::Matcher};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finish {
    Stop,
    Length,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub prompt: usize,
    pub cached: usize,
    pub generated: usize,
}

#[derive(Debug)]
pub enum Event {
    Parts(Vec<Part>, Option<Logprobs>),
    Done(Finish, Usage),
    Failed(ApiError),
}

/// How to draw tokens.
pub struct Drawing {
    pub sampling: Sampling,
    pub seed: u64,
    pub picking: Picking,
}

pub struct Submission {
    pub prompt: Prompt,
    pub max_tokens: usize,
    pub drawing: Drawing,
    pub matcher: Option<Matcher>,
    pub scope: Option<Scope>,
    pub answer: AnswerStream,
    pub events: UnboundedSender<Event>,
}

impl Submission {
    pub fn into_job(self, end_tokens: &[u32], draft_tokens: Option<usize>) -> Job<'_, Listener> {
        // A request is cancelled by its client's hanging up instead.
        static NEVER: AtomicBool = AtomicBool::new(false);
        let Drawing { sampling, seed, picking } = self.drawing;
        let request = Request { sampling, seed, max_tokens: self.max_tokens, end_tokens, cancelled: &NEVER };
        let listener = Listener { prompt_length: self.prompt.tokens.len(), answer: self.answer, events: self.events };
        let mut job = Job { picking, draft_tokens, scope: self.scope, ..Job::new(self.prompt, request, listener) };
        if let Some(matcher) = self.matcher {
            job.constraint = Some(Box::new(matcher));
        }
        job
    }
}

/// Turns tokens into events. Sending one fails only for a client that has hung up.
pub struct Listener {
    prompt_length: usize,
    answer: AnswerStream,
    events: UnboundedSender<Event>,
}

impl Client for Listener {
    fn receive(&mut self, token: u32, logprobs: Option<Logprobs>) -> anyhow::Result<ControlFlow<()>> {
        self.events.send(Event::Parts(self.answer.push(token)?, logprobs)).ok();
        Ok(if self.answer.has_stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn is_gone(&self) -> bool {
        self.events.is_closed()
    }
}

impl Listener {
    pub fn end(mut self, outcome: Result<Outcome>) {
        let last = match outcome {
            Ok(outcome) => self.done(&outcome),
            Err(error) if error.kind() == ErrorKind::Constraint => Event::Failed(error.into()),
            Err(error) => Event::Failed(ApiError::failure(error.into())),
        };
        self.events.send(last).ok();
    }

    fn done(&mut self, outcome: &Outcome) -> Event {
        use kerncast_engine::Finish::{ContextFull, MaxTokens};
        let is_cut = matches!(outcome.finish, MaxTokens | ContextFull);
        self.events.send(Event::Parts(self.answer.finish(is_cut), None)).ok();
        let finish = if is_cut && !self.answer.has_stopped() { Finish::Length } else { Finish::Stop };
        let prompt = self.prompt_length;
        Event::Done(finish, Usage { prompt, cached: prompt - outcome.prefilled, generated: outcome.generated })
    }
}
