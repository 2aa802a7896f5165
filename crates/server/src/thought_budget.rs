//! Closes a thought for the model once it has had its tokens.

use std::{collections::VecDeque, sync::Arc};

use anyhow::Result;
use kerncast_engine::{Constraint, Mask};
use kerncast_text::Text;

use crate::{answer_stream::AnswerStream, grammar::Matcher};

pub struct ThoughtBudget {
    text: Arc<Text>,
    /// Only to tell where the thought is.
    answer: AnswerStream,
    tokens_left: usize,
    /// The tokens of the closing mark that are still to come.
    closing: VecDeque<u32>,
    /// It holds as well.
    matcher: Option<Matcher>,
    /// Allows every token.
    free: Mask,
    only_closing: Mask,
}

impl ThoughtBudget {
    pub fn new(text: Arc<Text>, answer: AnswerStream, tokens: usize, matcher: Option<Matcher>, free: Mask) -> Self {
        let only_closing = Mask { bits: Vec::new(), allows_end: false };
        Self { text, answer, tokens_left: tokens, closing: VecDeque::new(), matcher, free, only_closing }
    }

    /// The token that has to come next, if the budget is spent.
    fn due(&mut self) -> Result<Option<u32>> {
        let Some(thought) = self.answer.open_thought().filter(|_| self.tokens_left == 0) else { return Ok(None) };
        if self.closing.is_empty() {
            self.closing = self.text.encode(&thought.closing)?.into();
        }
        let next = self.closing.front().copied();
        // A grammar first lets a character be finished.
        let Some(matcher) = &mut self.matcher else { return Ok(next) };
        Ok(matcher.mask()?.and_then(|mask| next.filter(|&token| mask.allows(token))))
    }
}

impl Constraint for ThoughtBudget {
    fn mask(&mut self) -> Result<Option<&Mask>> {
        if let Some(token) = self.due()? {
            self.only_closing.bits = vec![0; token as usize / 8];
            self.only_closing.bits.push(1 << (token % 8));
            return Ok(Some(&self.only_closing));
        }
        match &mut self.matcher {
            Some(matcher) => matcher.mask(),
            None => Ok(Some(&self.free)),
        }
    }

    fn consume(&mut self, token: u32) {
        self.closing.pop_front_if(|next| *next == token);
        if self.answer.open_thought().is_some() {
            self.tokens_left = self.tokens_left.saturating_sub(1);
        }
        // The client's own stream is given the same token, and reports any error.
        self.answer.push(token).ok();
        if let Some(matcher) = &mut self.matcher {
            matcher.consume(token);
        }
    }

    fn forced(&mut self) -> Result<Vec<u32>> {
        self.matcher.as_mut().map_or(Ok(Vec::new()), Matcher::forced)
    }
}
