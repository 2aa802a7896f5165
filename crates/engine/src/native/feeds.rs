//! What a step of a language model is given, checked and laid out for the runtime.

use std::{marker::PhantomData, ptr};

use anyhow::{Context, Result, ensure};
use kerncast_compiler::Lowered;
use kerncast_ir::{Decoder, Speech};

use super::{
    abi::{RawFeed, RawSpan, RawView},
    state::State,
};

/// A view of an image among a sequence's tokens.
pub struct View<'a> {
    pub start: usize,
    pub grid: [usize; 2],
    /// What the encoder made of it; nothing unless the step reads it.
    pub outputs: &'a [Vec<f32>],
}

/// One sequence's share of a step.
pub struct Feed<'a> {
    pub state: &'a mut State,
    pub tokens: &'a [u32],
    /// Those of the last tokens, which are a draft.
    pub paths: &'a [u32],
    /// How many of the last rows get logits.
    pub wanted: usize,
    pub views: Vec<View<'a>>,
    /// What a speech encoder made of the recording.
    pub memories: &'a [Vec<f32>],
}

/// The lists that a [`RawFeed`] points to.
struct Pointers {
    _outputs: Vec<Vec<*const f32>>,
    views: Vec<RawView>,
    memories: Vec<*const f32>,
}

fn or_null<T>(list: &[T]) -> *const T {
    if list.is_empty() { ptr::null() } else { list.as_ptr() }
}

impl Feed<'_> {
    /// After its step.
    pub fn advance(&mut self) {
        self.state.advance(self.tokens.len() - self.paths.len(), self.paths.len());
    }

    /// Kernels that take no trees are given a chain as they would be any rows.
    fn raw(&mut self, pointers: &Pointers, takes_trees: bool) -> Result<RawFeed> {
        Ok(RawFeed {
            span: self.state.span(self.tokens.len(), if takes_trees { self.paths } else { &[] })?,
            tokens: self.tokens.as_ptr(),
            wanted: self.wanted,
            views: or_null(&pointers.views),
            view_count: pointers.views.len(),
            memories: or_null(&pointers.memories),
        })
    }

    fn pointers(&self, lowered: &Lowered, decoder: &Decoder) -> Result<Pointers> {
        let starts = |buffers: &[Vec<f32>]| buffers.iter().map(Vec::as_ptr).collect::<Vec<_>>();
        let has_sizes = |buffers: &[Vec<f32>], sizes: &[usize]| buffers.iter().map(Vec::len).eq(sizes.iter().copied());
        for View { grid, outputs, .. } in self.views.iter().filter(|view| !view.outputs.is_empty()) {
            let sizes = vec![grid[0] * grid[1] * decoder.hidden; decoder.image_outputs];
            ensure!(has_sizes(outputs, &sizes), "an image was encoded for another model");
        }
        if let Some(encoder) = lowered.model.entry(Speech::ENTRY).filter(|_| !self.memories.is_empty()) {
            let sizes: Vec<usize> = encoder.output_types().iter().map(|ty| ty.bytes(&[]) / 4).collect();
            ensure!(has_sizes(self.memories, &sizes), "a recording was encoded for another model");
        }
        let outputs: Vec<Vec<*const f32>> = self.views.iter().map(|view| starts(view.outputs)).collect();
        let views = self.views.iter().zip(&outputs).map(|(view, outputs)| RawView {
            start: view.start,
            down: view.grid[0],
            across: view.grid[1],
            outputs: or_null(outputs),
        });
        Ok(Pointers { views: views.collect(), _outputs: outputs, memories: starts(self.memories) })
    }
}

/// The feeds of one step. Their states must be from a pool of the model.
pub struct Feeds<'a> {
    pub(super) raw: Vec<RawFeed>,
    /// For a step of the draft head, a hidden row for each token.
    pub(super) hidden: Option<&'a [f32]>,
    _pointers: Vec<Pointers>,
    _feeds: PhantomData<&'a mut State>,
}

impl<'a> Feeds<'a> {
    pub fn new((lowered, decoder): (&Lowered, &Decoder), feeds: &'a mut [Feed], takes_trees: bool) -> Result<Self> {
        let pointers: Vec<Pointers> =
            feeds.iter().map(|feed| feed.pointers(lowered, decoder)).collect::<Result<_>>()?;
        let raw = feeds.iter_mut().zip(&pointers).map(|(feed, pointers)| feed.raw(pointers, takes_trees));
        Ok(Self { raw: raw.collect::<Result<_>>()?, hidden: None, _pointers: pointers, _feeds: PhantomData })
    }

    pub fn of_draft_head(model: (&Lowered, &Decoder), feed: &'a mut Feed, mut hidden: &'a [f32]) -> Result<Self> {
        let decoder = model.1;
        let head = decoder.draft_head.context("this model has no draft head")?;
        let Feed { tokens, wanted, .. } = *feed;
        let fit = hidden.len() == tokens.len() * decoder.hidden && wanted <= tokens.len();
        ensure!(fit, "the draft head's rows do not fit their buffers");
        let mut feeds = Self::new(model, std::slice::from_mut(feed), true)?;
        if !head.appends {
            // No row sees another, so only the wanted ones are computed. Their spans only read the memory that they share.
            let unwanted = tokens.len() - wanted;
            let whole = feeds.raw[0];
            let span = RawSpan { rows: 1, drafted: 0, ..whole.span };
            feeds.raw =
                tokens[unwanted..].iter().map(|token| RawFeed { span, tokens: token, wanted: 1, ..whole }).collect();
            hidden = &hidden[unwanted * decoder.hidden..];
        }
        Ok(Self { hidden: Some(hidden), ..feeds })
    }

    pub fn rows(&self) -> usize {
        self.raw.iter().map(|feed| feed.span.rows).sum()
    }

    /// How many rows get logits.
    pub fn wanted(&self) -> usize {
        self.raw.iter().map(|feed| feed.wanted).sum()
    }

    /// The same work as several steps of about `most` rows. A draft stays whole, and so does a feed with images if `joins`.
    pub(super) fn pieces(&self, most: usize, joins: bool) -> Vec<Vec<RawFeed>> {
        let mut pieces = vec![Vec::new()];
        let mut room = most;
        for mut rest in self.raw.iter().copied() {
            let stays_whole = rest.span.drafted > 0 || (joins && rest.view_count > 0);
            while rest.span.rows > 0 {
                if room == 0 {
                    pieces.push(Vec::new());
                    room = most;
                }
                let rows = if stays_whole { rest.span.rows } else { rest.span.rows.min(room) };
                let left = rest.span.rows - rows;
                let first =
                    RawFeed { span: RawSpan { rows, ..rest.span }, wanted: rest.wanted.saturating_sub(left), ..rest };
                pieces.last_mut().expect("there is one").push(first);
                room = room.saturating_sub(rows);
                rest.span = RawSpan { start: rest.span.start + rows, rows: left, accepted: 0, ..rest.span };
                rest.tokens = rest.tokens.wrapping_add(rows);
                rest.wanted = rest.wanted.min(left);
            }
        }
        pieces
    }
}
