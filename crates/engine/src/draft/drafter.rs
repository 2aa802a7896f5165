//! What the scheduler asks of a drafter, and tells it.

use anyhow::Result;

use super::{Draft, Prices};
use crate::{Request, Sequence, Session};

pub trait Drafter: Send {
    /// Tokens that may follow the history.
    fn draft(&mut self, drafting: &mut Drafting) -> Result<Draft>;

    /// Is shown the logits of each row of a step, rejected ones too, with the last few tokens that led to them. It is
    /// called on any of the session's threads.
    fn observe(&mut self, context: &[u32], logits: &[f32]) {
        let _ = (context, logits);
    }
}

/// One answer, before its next step.
pub struct Drafting<'a> {
    /// The prompt and the answer so far.
    pub history: &'a [u32],
    pub request: &'a Request<'a>,
    /// The most tokens of the draft that can be checked.
    pub room: usize,
    pub(crate) prices: &'a Prices,
    pub(crate) target: Target<'a>,
}

/// The model that is drafted for.
pub(crate) struct Target<'a> {
    pub session: &'a mut Session,
    /// It holds all of the history but the last token.
    pub sequence: &'a mut Sequence,
}

impl Drafting<'_> {
    /// The noise that `token` will have in the draw after `depth` more tokens.
    pub(crate) fn noise(&self, depth: usize, token: u32) -> f32 {
        self.target.session.model.library.sampling_noise(self.request.seed, self.history.len() + depth, token)
    }
}
