//! Drafts with a second model.

use anyhow::Result;

use super::{
    Draft, Drafter, Drafting,
    levels::{Levels, Network, with_ancestors},
};
use crate::{Logits, Model, Prompt, Sequence, Session, session::Rows};

/// Asks a smaller model with the same vocabulary.
pub struct DraftModel(Levels<Second>);

struct Second {
    session: Session,
    sequence: Sequence,
}

impl DraftModel {
    /// It drafts while the history fits in `context`.
    pub fn new(model: &Model, threads: usize, context: usize) -> kerncast_error::Result<Self> {
        let second = Second { session: model.session(threads)?, sequence: model.sequence(context)? };
        Ok(Self(Levels::new(second, model.lookup())))
    }
}

impl Drafter for DraftModel {
    fn draft(&mut self, drafting: &mut Drafting) -> Result<Draft> {
        self.0.draft(drafting)
    }

    fn observe(&mut self, context: &[u32], logits: &[f32]) {
        self.0.observe(context, logits);
    }
}

impl Second {
    /// Gives the logits after the history.
    fn catch_up(&mut self, history: &[u32]) -> Result<Vec<f32>> {
        let Self { session, sequence } = self;
        let fed = sequence.tokens().len();
        let goes_on = fed > 0 && fed < history.len() && history.starts_with(sequence.tokens());
        if !goes_on {
            sequence.rewind_to(&Prompt::from(history));
            while let rows = sequence.next_prompt_rows(session.model.max_step())
                && let rest = &history[sequence.tokens().len()..]
                && rows < rest.len()
            {
                session.step(&mut [(sequence, &rest[..rows], Logits::None)])?;
            }
        }
        let rest = &history[sequence.tokens().len()..];
        Ok(session.feed(sequence, rest)?.to_vec())
    }
}

impl Network for Second {
    fn room(&self, drafting: &mut Drafting) -> Option<[usize; 2]> {
        let model = &self.session.model;
        let length = drafting.history.len();
        let left = self.sequence.capacity().checked_sub(length)?;
        let is_readable = drafting.history.iter().all(|&token| (token as usize) < model.vocabulary());
        is_readable.then(|| [left.min(model.max_draft()), model.branching_room(length)])
    }

    fn predict(&mut self, drafting: &mut Drafting, draft: &Draft, frontier: &[Option<usize>]) -> Result<Vec<f32>> {
        if frontier == [None] {
            return self.catch_up(drafting.history);
        }
        let layout = draft.lay_out(&with_ancestors(draft, frontier));
        let rows =
            Rows { sequence: &mut self.sequence, tokens: &layout.tokens, paths: &layout.paths, wanted: frontier.len() };
        Ok(self.session.step_rows(&mut [rows], None)?.to_vec())
    }
}
