//! Token streams, and the pool that their state comes from.

use std::sync::Arc;

use kerncast_error::{Result, require};

use crate::{
    History, Model, Prompt,
    draft::Layout,
    native::{self, Checkpoint, PAGE, Page, State},
};

/// Memory for the state of many sequences, within a budget. Clones share it.
#[derive(Clone)]
pub struct Pool {
    pub(crate) model: Model,
    pub(crate) memory: Arc<native::Pool>,
}

impl Model {
    /// Memory is taken as tokens arrive, and given back as sequences are dropped.
    pub fn pool(&self, budget_bytes: usize) -> Result<Pool> {
        let memory = native::Pool::new(self.compilation.whole(), self.leader, budget_bytes, usize::MAX)?;
        Ok(Pool { model: self.clone(), memory })
    }

    /// A pool with the pages of one sequence.
    pub(crate) fn pool_for(&self, capacity: usize) -> Result<Pool> {
        self.check_capacity(capacity)?;
        let memory = native::Pool::new(self.compilation.whole(), self.leader, usize::MAX, capacity.div_ceil(PAGE))?;
        Ok(Pool { model: self.clone(), memory })
    }

    /// A sequence with a pool to itself. Memory is taken as tokens arrive, not for the whole capacity.
    pub fn sequence(&self, capacity: usize) -> Result<Sequence> {
        self.pool_for(capacity)?.sequence(capacity)
    }

    pub(crate) fn check_capacity(&self, capacity: usize) -> Result<()> {
        let most = self.max_context();
        let fits = (1..=most).contains(&capacity);
        require!(fits, Input, "a context of {capacity} tokens is outside this model's 1 to {most}");
        Ok(())
    }

    /// The nearest to `rows` that a step after `fed` tokens can take, if an image must be read at once: fewer, unless
    /// the image comes first.
    pub fn whole_rows(&self, history: &History, fed: usize, rows: usize) -> usize {
        match history.divided_at(fed + rows).filter(|_| self.decoder.joins()) {
            Some(image) if image.start > fed => image.start - fed,
            Some(image) => image.end - fed,
            None => rows,
        }
    }

    /// Checks that `tokens` can follow what the sequence holds.
    pub fn check(&self, sequence: &Sequence, tokens: &[u32]) -> Result<()> {
        require!(sequence.is_of(self), Input, "the sequence belongs to another model");
        self.check_tokens(sequence.tokens().len(), tokens, sequence.capacity)
    }

    pub(crate) fn check_tokens(&self, start: usize, tokens: &[u32], capacity: usize) -> Result<()> {
        require!(!tokens.is_empty(), Input, "the input is empty: it has 0 tokens, and at least 1 is needed");
        let length = start + tokens.len();
        require!(
            length <= capacity,
            ContextFull,
            "{length} tokens do not fit in a context of {capacity} (the model allows {})",
            self.max_context()
        );
        let vocabulary = self.vocabulary();
        for (position, &token) in (start..).zip(tokens) {
            let is_known = (token as usize) < vocabulary;
            require!(is_known, Input, "token {token} at position {position} is outside the vocabulary of {vocabulary}");
        }
        Ok(())
    }
}

impl Pool {
    pub fn sequence(&self, capacity: usize) -> Result<Sequence> {
        self.model.check_capacity(capacity)?;
        Ok(Sequence {
            model: self.model.clone(),
            state: State::new(&self.memory)?,
            history: History::default(),
            hidden: Vec::new(),
            capacity,
            mark: None,
            reading: Reading::default(),
        })
    }

    pub fn used_bytes(&self) -> usize {
        self.memory.used_bytes()
    }
}

/// A length that a sequence can return to.
#[derive(Clone)]
struct Mark {
    length: usize,
    /// Made only when a step is about to write over what that needs.
    checkpoint: Option<Arc<Checkpoint>>,
}

/// The prompt that a sequence is reading.
#[derive(Clone, Copy, Default)]
struct Reading {
    length: usize,
    mark_at: Option<usize>,
}

/// A token stream and the state that the model keeps of it.
pub struct Sequence {
    model: Model,
    pub(crate) state: State,
    pub(crate) history: History,
    /// For a draft head: the hidden row of its last token if that is known, and until `accept` those of a draft.
    pub(crate) hidden: Vec<f32>,
    capacity: usize,
    mark: Option<Mark>,
    reading: Reading,
}

impl Sequence {
    pub fn tokens(&self) -> &[u32] {
        self.history.tokens()
    }

    pub(crate) fn is_of(&self, model: &Model) -> bool {
        model.is(&self.model)
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// A copy of one of the model's states, in its layout.
    pub fn state(&self, index: usize) -> Vec<u8> {
        self.state.read(index)
    }

    /// Another sequence with the same tokens. The two share their pages until one writes to a page, so both need room
    /// in the [`Pool`] that this one is from.
    pub fn fork(&self) -> Result<Self> {
        Ok(Self {
            model: self.model.clone(),
            state: self.state.fork()?,
            history: self.history.clone(),
            hidden: self.hidden.clone(),
            capacity: self.capacity,
            mark: self.mark.clone(),
            reading: self.reading,
        })
    }

    /// Makes the present length one that [`Sequence::rewind`] can return to, in place of any earlier mark.
    pub fn mark(&mut self) {
        self.mark = Some(Mark { length: self.tokens().len(), checkpoint: None }).filter(|mark| mark.length > 0);
    }

    /// Takes the memory for `rows` more tokens.
    pub(crate) fn reserve(&mut self, rows: usize) -> Result<()> {
        if let Some(mark) = &mut self.mark
            && mark.checkpoint.is_none()
            && !self.state.reaches_after(rows, mark.length)
        {
            mark.checkpoint = Some(Arc::new(self.state.checkpoint()?));
        }
        self.state.reserve(rows)
    }

    /// Goes on with the rows on a path through the last step's draft.
    pub(crate) fn accept(&mut self, draft: &Layout, path: u32) {
        self.state.accept(path);
        self.history.extend(&Vec::from_iter(draft.tokens_on(path)));
        let last = (u32::BITS - path.leading_zeros()) as usize;
        self.hidden = self.hidden.chunks(self.model.decoder.hidden).nth(last).unwrap_or_default().to_vec();
    }

    /// Forgets every token from `length` on, and gives the length that is left. A recurrent state cannot go back, nor a
    /// sliding window far: such a sequence returns to its mark if that is early enough, and else to its start.
    pub fn rewind(&mut self, length: usize) -> usize {
        let mut length = length.min(self.tokens().len());
        let mut checkpoint = None;
        if !self.state.reaches_after(0, length) {
            length = length.min(self.mark.as_ref().map_or(0, |mark| mark.length));
            checkpoint = self.mark.as_ref().and_then(|mark| mark.checkpoint.as_deref());
            checkpoint = checkpoint.filter(|checkpoint| checkpoint.reaches(length));
            if checkpoint.is_none() {
                length = 0;
            }
        }
        if length < self.tokens().len() {
            self.hidden.clear();
        }
        self.state.cut(length, checkpoint);
        self.mark.take_if(|mark| length < mark.length);
        self.history.truncate(length);
        length
    }

    /// Like [`Sequence::rewind`], but an error if it has to forget more.
    pub fn truncate(&mut self, length: usize) -> Result<()> {
        let left = self.rewind(length);
        require!(left == length, Input, "the sequence could not go back to {length} tokens, and now has {left}");
        Ok(())
    }

    /// How many of its first tokens are also the first of `prompt`, and stand for the same images.
    pub fn shared_with(&self, prompt: &Prompt) -> usize {
        self.history.shared_with(prompt)
    }

    /// Keeps what it can of what the sequence shares with `prompt`, short of its last token, and gives the rest. Steps
    /// that feed those tokens then read the prompt's images in their places.
    pub fn rewind_to<'t>(&mut self, prompt: &'t Prompt) -> &'t [u32] {
        let shared = self.shared_with(prompt).min(prompt.tokens.len().saturating_sub(1));
        let divided = self.history.divided_at(shared).filter(|_| self.model.decoder.joins());
        let kept = self.rewind(divided.map_or(shared, |image| image.start));
        self.history.expect(prompt);
        // The next prompt of a chat may rewrite the answer and the few tokens that open it.
        let mark = prompt.tokens.len().saturating_sub(self.model.decoder.decode_rows).max(kept);
        let mark = self.history.divided_at(mark).map_or(mark, |image| image.end);
        let can_go_back = self.state.pool().rewinding.intact_length >= self.capacity;
        self.reading = Reading { length: prompt.tokens.len(), mark_at: (!can_go_back).then_some(mark) };
        &prompt.tokens[kept..]
    }

    /// Becomes the first `length` tokens of `prompt`, from state that another sequence of the pool computed.
    pub(crate) fn resume(
        &mut self,
        prompt: &Prompt,
        length: usize,
        pages: Vec<Arc<Page>>,
        checkpoint: Option<&Checkpoint>,
    ) {
        self.state.resume(pages, length, checkpoint);
        self.history = History::expecting(prompt);
        self.history.extend(&prompt.tokens[..length]);
        self.hidden.clear();
        self.mark = None;
        self.reading = Reading { length: prompt.tokens.len(), mark_at: None };
    }

    /// The rows for the next step of the prompt that [`Sequence::rewind_to`] began: about `most`. On the way it
    /// [marks](Sequence::mark) a sequence that could not otherwise go back to near the prompt's end.
    pub fn next_prompt_rows(&mut self, most: usize) -> usize {
        let fed = self.tokens().len();
        if self.reading.mark_at == Some(fed) {
            self.mark();
        }
        let end = self.reading.mark_at.filter(|&mark| fed < mark).unwrap_or(self.reading.length);
        self.model.whole_rows(&self.history, fed, most.min(end.saturating_sub(fed)))
    }
}
