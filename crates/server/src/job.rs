//! One answer on its way to the scheduler, and the events that come back.

use std::{ops::ControlFlow, sync::atomic::AtomicBool};

use kerncast_engine::{Client, Constraint, Job, Logprobs, Outcome, Picking, Prompt, Request, Scope};
use kerncast_error::{ErrorKind, Result};
use kerncast_syntax::Part;
use kerncast_text::Sampling;
use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedSender};

use crate::{answer_stream::AnswerStream, error::ApiError};

#[derive(Clone, Debug, PartialEq)]
pub enum Finish {
    /// The model ended the answer, with no call.
    End,
    Calls,
    StopString(String),
    Length,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub prompt: usize,
    pub cached: usize,
    pub generated: usize,
    /// Those of the generated tokens that were in a thought.
    pub reasoning: usize,
}

#[derive(Debug)]
pub enum Event {
    /// For the next token of the prompt.
    Scored(Logprobs),
    Parts(Vec<Part>, Option<Logprobs>),
    Done(Finish, Usage),
    Failed(ApiError),
}

/// Each event comes with the index of its answer among the request's.
pub type Events = UnboundedSender<(usize, Event)>;

/// How to draw tokens.
#[derive(Clone)]
pub struct Drawing {
    pub sampling: Sampling,
    pub seed: u64,
    pub picking: Picking,
}

pub struct Submission {
    pub prompt: Prompt,
    pub max_tokens: usize,
    pub drawing: Drawing,
    pub constraint: Option<Box<dyn Constraint>>,
    pub scope: Option<Scope>,
    pub fork_group: u64,
    pub listener: Listener,
}

impl Submission {
    pub fn into_job(self, end_tokens: &[u32], draft_tokens: Option<usize>) -> Job<'_, Listener> {
        // A request is cancelled by its client's hanging up instead.
        static NEVER: AtomicBool = AtomicBool::new(false);
        let Drawing { sampling, seed, picking } = self.drawing;
        let request = Request { sampling, seed, max_tokens: self.max_tokens, end_tokens, cancelled: &NEVER };
        let mut job = Job {
            prompt_logprobs: picking.logprobs.filter(|_| self.listener.scores_prompt),
            picking,
            draft_tokens,
            scope: self.scope,
            fork_group: Some(self.fork_group),
            ..Job::new(self.prompt, request, self.listener)
        };
        if let Some(constraint) = self.constraint {
            job.constraint = Some(constraint);
        }
        job
    }
}

/// Turns tokens into events.
pub struct Listener {
    pub index: usize,
    pub answer: AnswerStream,
    pub scores_prompt: bool,
    /// It starts with the length of the prompt.
    pub usage: Usage,
    pub events: Events,
    /// One of the places that the answers of a request take turns at.
    pub _place: OwnedSemaphorePermit,
}

impl Client for Listener {
    fn receive(&mut self, token: u32, logprobs: Option<Logprobs>) -> anyhow::Result<ControlFlow<()>> {
        self.usage.reasoning += usize::from(self.answer.open_thought().is_some());
        let parts = self.answer.push(token)?;
        self.send(Event::Parts(parts, logprobs));
        Ok(if self.answer.has_stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn receive_prompt(&mut self, logprobs: Logprobs) {
        self.send(Event::Scored(logprobs));
    }

    /// Evaluation harnesses ask for one token after a prompt that they score, and drop the last entry unseen.
    fn receive_end(&mut self, logprobs: Logprobs) {
        if self.scores_prompt {
            self.send(Event::Parts(Vec::new(), Some(logprobs)));
        }
    }

    fn is_gone(&self) -> bool {
        self.events.is_closed()
    }
}

impl Listener {
    /// It fails only for a client that has hung up.
    fn send(&self, event: Event) {
        self.events.send((self.index, event)).ok();
    }

    pub fn end(mut self, outcome: Result<Outcome>) {
        let last = match outcome {
            Ok(outcome) => self.done(&outcome),
            Err(error) if error.kind() == ErrorKind::Constraint => Event::Failed(error.into()),
            Err(error) => Event::Failed(ApiError::failure(error.into())),
        };
        self.send(last);
    }

    fn done(&mut self, outcome: &Outcome) -> Event {
        use kerncast_engine::Finish::{ContextFull, MaxTokens};
        let is_cut = matches!(outcome.finish, MaxTokens | ContextFull);
        let parts = self.answer.finish(is_cut);
        self.send(Event::Parts(parts, None));
        let finish = match self.answer.stops.found() {
            _ if is_cut && !self.answer.has_stopped() => Finish::Length,
            _ if self.answer.has_called() => Finish::Calls,
            Some(stop) => Finish::StopString(stop.into()),
            None => Finish::End,
        };
        let cached = self.usage.prompt - outcome.prefilled;
        Event::Done(finish, Usage { cached, generated: outcome.generated, ..self.usage })
    }
}
