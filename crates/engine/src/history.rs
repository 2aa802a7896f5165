//! What a sequence has read, and where images lie in that and in what it is about to read.

use std::{ops::Range, sync::Arc};

use crate::{Prompt, prompt::Placed};

#[derive(Default)]
pub struct History {
    pub(crate) tokens: Vec<u32>,
    pub(crate) views: Vec<Placed>,
    pub(crate) clip: Option<Arc<[f32]>>,
    /// The encoder's outputs for the clip, and for the view that starts at this index and is partly read.
    pub(crate) heard: Option<Vec<Vec<f32>>>,
    pub(crate) seen: Option<(usize, Vec<Vec<f32>>)>,
}

impl History {
    /// Empty, and about to read `prompt`.
    pub fn expecting(prompt: &Prompt) -> Self {
        let mut history = Self::default();
        history.expect(prompt);
        history
    }

    /// The tokens so far must be a start of `prompt`.
    pub(crate) fn expect(&mut self, prompt: &Prompt) {
        self.heard.take_if(|_| self.clip != prompt.clip);
        (self.views, self.clip, self.seen) = (prompt.views.clone(), prompt.clip.clone(), None);
        self.extend(&[]);
    }

    pub(crate) fn extend(&mut self, tokens: &[u32]) {
        self.tokens.extend(tokens);
        let length = self.tokens.len();
        self.views
            .iter_mut()
            .take_while(|placed| placed.span().end <= length)
            .for_each(|read| read.view.patches = None);
    }

    /// Forgetting a token forgets the images that were to come as well.
    pub(crate) fn truncate(&mut self, length: usize) {
        if length < self.tokens.len() {
            self.tokens.truncate(length);
            self.views.retain(|placed| placed.start < length);
        }
    }

    /// How many of its first tokens are also the first of `prompt`, and stand for the same pixels.
    pub(crate) fn shared_with(&self, prompt: &Prompt) -> usize {
        let tokens = self.tokens.iter().zip(&prompt.tokens).take_while(|(old, new)| old == new).count();
        let identity = |placed: &Placed| (placed.start, placed.view.grid, placed.view.key);
        let alike =
            self.views.iter().zip(&prompt.views).take_while(|(old, new)| identity(old) == identity(new)).count();
        let others = [&self.views, &prompt.views].into_iter().filter_map(|views| Some(views.get(alike)?.start));
        if self.clip == prompt.clip { others.fold(tokens, usize::min) } else { 0 }
    }

    /// The view that a step would divide by ending at `length`.
    pub(crate) fn divided_at(&self, length: usize) -> Option<Range<usize>> {
        self.views.iter().map(Placed::span).find(|span| span.start < length && length < span.end)
    }

    /// The position of a token, and its y and x. On a grid, all rows of a view have one position, and the text after it
    /// goes on from its largest y or x.
    pub(crate) fn position(&self, index: usize, has_grid: bool) -> [usize; 3] {
        let mut saved = 0;
        for Placed { start, view } in self.views.iter().take_while(|placed| has_grid && placed.start <= index) {
            let (first, within) = (start - saved, index - start);
            if within < view.rows() {
                return [first, first + within / view.grid[1], first + within % view.grid[1]];
            }
            saved += view.rows() - view.grid[0].max(view.grid[1]);
        }
        [index - saved; 3]
    }
}
