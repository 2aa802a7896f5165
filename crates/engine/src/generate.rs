//! One conversation: the scheduler with a batch of one.

use std::ops::ControlFlow;

use kerncast_error::Result;
use kerncast_text::TextStream;

use crate::{
    Capacity, Constraint, Drafter, Job, Model, Outcome, Picking, Pool, Prompt, Request, Scheduler, Sequence, Session,
};

/// It keeps its cache from one prompt to the next.
pub struct Generator {
    session: Session,
    pool: Pool,
    context: usize,
    sequence: Option<Sequence>,
    /// In place of the model's own.
    pub drafter: Option<Box<dyn Drafter>>,
    /// As in a [`Job`].
    pub draft_tokens: Option<usize>,
    pub picking: Picking,
    /// For the next answer alone.
    pub constraint: Option<Box<dyn Constraint>>,
}

impl Model {
    pub fn generator(&self, threads: usize, context: usize) -> Result<Generator> {
        Ok(Generator {
            session: self.session(threads)?,
            pool: self.pool_for(context)?,
            context,
            sequence: None,
            drafter: None,
            draft_tokens: None,
            picking: Picking::default(),
            constraint: None,
        })
    }
}

impl Generator {
    pub fn model(&self) -> &Model {
        &self.session.model
    }

    pub fn context(&self) -> usize {
        self.context
    }

    /// Like [`Generator::generate`], giving `write` the text that `stream` makes of the tokens, up to any of its stops.
    pub fn generate_text(
        &mut self,
        prompt: &Prompt,
        request: &Request,
        mut stream: TextStream,
        mut write: impl FnMut(String) -> anyhow::Result<()>,
    ) -> Result<Outcome> {
        let outcome = self.generate(prompt, request, |token| {
            write(stream.push(token)?)?;
            Ok(if stream.stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        write(stream.finish()?)?;
        Ok(outcome)
    }

    /// Continues `prompt`, giving each new token but an end token to `receive`.
    pub fn generate(
        &mut self,
        prompt: &Prompt,
        request: &Request,
        receive: impl FnMut(u32) -> anyhow::Result<ControlFlow<()>>,
    ) -> Result<Outcome> {
        let capacity = Capacity { context: self.context, parallel: 1, prefix_cache_bytes: 0 };
        let sequence = self.sequence.take().map_or_else(|| self.pool.sequence(self.context), Ok)?;
        let mut scheduler = Scheduler::new(&mut self.session, self.pool.clone(), capacity)?;
        scheduler.submit(Job {
            picking: self.picking.clone(),
            constraint: self.constraint.take().map(|constraint| constraint as _),
            drafter: self.drafter.take(),
            draft_tokens: self.draft_tokens,
            sequence: Some(sequence),
            ..Job::new(prompt.clone(), *request, receive)
        });
        loop {
            if let Some((job, outcome)) = scheduler.step().pop() {
                self.sequence = job.sequence;
                self.drafter = job.drafter;
                return outcome;
            }
        }
    }
}
