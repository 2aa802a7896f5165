//! Feeds tokens to a model.

use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
};

use kerncast_error::{Classify, ErrorKind, Result, require};

use crate::{
    Limits, Model, Observer, Sampler, Sequence, TileLoop, all_finite,
    draft::RowCosts,
    history::ONLY_TRANSCRIBES,
    native::{self, Feed, Feeds},
};

/// Which of a sequence's rows in a step get logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logits {
    None,
    Last,
    All,
}

impl Logits {
    pub(crate) fn rows(self, fed: usize) -> usize {
        match self {
            Self::None => 0,
            Self::Last => 1,
            Self::All => fed,
        }
    }
}

/// One sequence's share of a step.
pub(crate) struct Rows<'a> {
    pub sequence: &'a mut Sequence,
    pub tokens: &'a [u32],
    /// Those of the last tokens, which are a draft. The sequence takes in none of them before [`Sequence::accept`].
    pub paths: &'a [u32],
    /// How many of the last rows get logits.
    pub wanted: usize,
}

impl Rows<'_> {
    fn feed(&mut self) -> Feed<'_> {
        let Sequence { state, history, .. } = self.sequence;
        let Self { tokens, paths, wanted, .. } = *self;
        Feed { state, tokens, paths, wanted, views: history.views(), memories: history.memories() }
    }
}

/// A step that has been started. Ranks may still be at work on it.
pub(crate) struct Flight {
    /// The rows of its logits.
    wanted: usize,
    /// The leader's numbers for its pieces.
    pieces: Range<usize>,
}

/// Threads and working memory. It can serve any number of the model's sequences.
pub struct Session {
    pub(crate) model: Model,
    pub(crate) native: native::Session,
    /// It starts with those of the last step that landed.
    logits: Vec<f32>,
    /// For a draft head, the hidden row behind each of them.
    hidden: Vec<f32>,
    /// One for each thread.
    samplers: Vec<Mutex<Sampler>>,
    pub(crate) costs: RowCosts,
}

impl Model {
    pub fn session(&self, threads: usize) -> Result<Session> {
        let native = self.library.session(threads)?;
        let samplers = (0..threads).map(|_| self.sampler().map(Mutex::new)).collect::<Result<_>>()?;
        Ok(Session {
            model: self.clone(),
            native,
            logits: Vec::new(),
            hidden: Vec::new(),
            samplers,
            costs: RowCosts::default(),
        })
    }
}

impl Session {
    /// Continues several sequences in one step of at most [`Model::max_step`] tokens. Gives the logits asked for, row
    /// by row. Under the `portable` profile they have the same bits however tokens are divided among steps.
    pub fn step(&mut self, batch: &mut [(&mut Sequence, &[u32], Logits)]) -> Result<&[f32]> {
        let length = self.observed_step(batch, None)?.len();
        self.model.check_finite(&self.logits[..length])?;
        Ok(&self.logits[..length])
    }

    /// Like [`Session::step`], on the very same code, showing `observer` each result that reaches memory. Logits that
    /// are not finite pass, so that their source can be found.
    pub fn observed_step(
        &mut self,
        batch: &mut [(&mut Sequence, &[u32], Logits)],
        observer: Option<&mut Observer>,
    ) -> Result<&[f32]> {
        let rows = batch.iter_mut().map(|(sequence, tokens, logits)| Rows {
            sequence,
            tokens,
            paths: &[],
            wanted: logits.rows(tokens.len()),
        });
        self.step_rows(&mut Vec::from_iter(rows), observer)
    }

    pub(crate) fn step_rows(&mut self, batch: &mut [Rows], observer: Option<&mut Observer>) -> Result<&[f32]> {
        let flight = self.start_rows(batch, observer)?;
        let length = self.land(flight);
        let mut row = 0;
        for Rows { sequence, paths, wanted, .. } in batch {
            self.keep_hidden(sequence, row..row + *wanted, paths.len());
            row += *wanted;
        }
        Ok(&self.logits[..length])
    }

    /// The sequences advance at once. No more flights than the model has stages may wait to [land](Session::land).
    pub(crate) fn start_rows(&mut self, batch: &mut [Rows], mut observer: Option<&mut Observer>) -> Result<Flight> {
        self.check(batch)?;
        let model = self.model.clone();
        let lowered = &model.compilation.lowered;
        for Rows { sequence, tokens, .. } in batch.iter_mut() {
            sequence.reserve(tokens.len())?;
            let encoded = sequence.history.encode_ahead(lowered, tokens.len(), &mut |plan, dims, inputs, outputs| {
                self.native.run(lowered, plan, dims, inputs, outputs, observer.as_deref_mut())
            });
            encoded.kind(ErrorKind::Input)?;
        }
        let mut feeds: Vec<Feed> = batch.iter_mut().map(Rows::feed).collect();
        let flight = self.start(&Feeds::new((lowered, &model.decoder), &mut feeds, model.takes_trees())?, observer)?;
        feeds.iter_mut().for_each(Feed::advance);
        for Rows { sequence, tokens, paths, .. } in batch {
            sequence.history.extend(&tokens[..tokens.len() - paths.len()]);
            sequence.hidden.clear();
        }
        Ok(flight)
    }

    fn start(&mut self, feeds: &Feeds, observer: Option<&mut Observer>) -> Result<Flight> {
        let Self { model, native, logits, hidden, .. } = self;
        let compiled = (&model.compilation.lowered, &*model.decoder);
        let wanted = feeds.wanted();
        if let Some(leader) = model.leader {
            require!(observer.is_none(), Input, "a model that ranks share cannot be observed");
            let most_rows = if model.is_step_invariant() { leader.piece_rows(feeds.rows()) } else { feeds.rows() };
            let steps = native.prepare(compiled, feeds, most_rows)?;
            return Ok(Flight { wanted, pieces: leader.start(native, steps)? });
        }
        let length = wanted * model.vocabulary();
        if logits.len() < length {
            *logits = vec![0.0; length];
        }
        native.step(compiled, feeds, &mut logits[..length], observer)?;
        if model.decoder.draft_head.is_some() {
            native.hidden_rows(&model.decoder, wanted).clone_into(hidden);
        }
        Ok(Flight { wanted, pieces: 0..0 })
    }

    /// Makes a step's logits the session's, and gives their length. For one with none, it does not wait.
    pub(crate) fn land(&mut self, flight: Flight) -> usize {
        if let Some(leader) = self.model.leader.filter(|_| flight.wanted > 0) {
            let mut outputs = leader.finish(&mut self.native, flight.pieces).into_iter();
            self.logits = outputs.next().unwrap_or_default();
            self.hidden = outputs.next().unwrap_or_default();
        }
        flight.wanted * self.model.vocabulary()
    }

    /// Before the session falls idle.
    pub(crate) fn settle(&mut self) {
        if let Some(leader) = self.model.leader {
            leader.settle(&mut self.native);
        }
    }

    /// For a draft head, gives a sequence the hidden rows behind its `rows` of the logits, from its last sure token on.
    pub(crate) fn keep_hidden(&self, sequence: &mut Sequence, rows: Range<usize>, drafted: usize) {
        if rows.len() > drafted && self.model.decoder.draft_head.is_some() {
            sequence.hidden.extend((rows.end - drafted - 1..rows.end).flat_map(|row| self.hidden_row(row)));
        }
    }

    /// The rows are the sequence's next token and a draft after it, each with a `hidden` row. The state does not advance.
    pub(crate) fn step_draft_head(&mut self, mut rows: Rows, hidden: &[f32]) -> Result<&[f32]> {
        let compiled = (&self.model.compilation.lowered, &*self.model.decoder);
        let mut feed = rows.feed();
        let feeds = Feeds::of_draft_head(compiled, &mut feed, hidden)?;
        let flight = self.start(&feeds, None)?;
        let length = self.land(flight);
        Ok(&self.logits[..length])
    }

    pub(crate) fn hidden_row(&self, row: usize) -> &[f32] {
        &self.hidden[row * self.model.decoder.hidden..][..self.model.decoder.hidden]
    }

    fn check(&self, batch: &[Rows]) -> Result<()> {
        let model = &self.model;
        for Rows { sequence, tokens, .. } in batch {
            model.check(sequence, tokens)?;
            let start = sequence.tokens().len();
            let divides = [start, start + tokens.len()].iter().any(|&end| sequence.history.divided_at(end).is_some());
            let is_whole = !(divides && model.decoder.joins());
            require!(is_whole, Input, "this model reads an image in one step, and this one would divide it");
        }
        let rows: usize = batch.iter().map(|rows| rows.tokens.len()).sum();
        require!(rows <= model.max_step(), Input, "a step takes at most {} tokens, not {rows}", model.max_step());
        require!(model.speech().is_none() || batch.len() == 1, Input, "{ONLY_TRANSCRIBES}");
        Ok(())
    }

    /// Feeds any number of tokens and gives the logits of the last.
    pub fn feed(&mut self, sequence: &mut Sequence, mut tokens: &[u32]) -> Result<&[f32]> {
        self.model.check(sequence, tokens)?;
        while let rows = self.model.whole_rows(&sequence.history, sequence.tokens().len(), self.model.max_step())
            && rows < tokens.len()
        {
            self.step(&mut [(sequence, &tokens[..rows], Logits::None)])?;
            tokens = &tokens[rows..];
        }
        self.step(&mut [(sequence, tokens, Logits::Last)])
    }

    /// Shares the items out among the threads. `work` is also given the last step's logits, and a sampler.
    pub(crate) fn for_each<T: Send>(&mut self, items: &mut [T], work: impl Fn(&mut T, &[f32], &mut Sampler) + Sync) {
        let Self { native, logits, samplers, .. } = self;
        native.for_each(items, |item, thread| {
            work(item, logits, &mut samplers[thread].lock().unwrap_or_else(PoisonError::into_inner));
        });
    }

    /// Runs `work` and gives the seconds spent in each provider, then under `None` those spent waiting.
    pub fn profile(
        &mut self,
        work: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> Result<Vec<(Option<String>, f64)>> {
        self.native.profile(true);
        let result = work(self);
        let seconds = self.native.profile(false);
        result?;
        let providers = self.model.compilation.program.providers.iter().map(|provider| Some(provider.id().to_owned()));
        Ok(providers.chain([None]).zip(seconds).collect())
    }

    /// In a session of one thread, runs `work` with the tiles that `threads` would have, and gives their times.
    pub fn record(
        &mut self,
        threads: usize,
        work: impl FnOnce(&mut Self) -> anyhow::Result<()>,
    ) -> Result<Vec<TileLoop>> {
        self.native.start_recording(threads)?;
        let result = work(self);
        let recorder = self.native.stop_recording();
        result?;
        Ok(recorder.loops)
    }

    pub fn measure_limits(&mut self) -> Limits {
        self.native.measure_limits()
    }
}

impl Model {
    pub(crate) fn check_finite(&self, logits: &[f32]) -> Result<()> {
        let causes = "the logits are not finite: a weight is damaged, or a key or value overflows the cache's type";
        let checked = if all_finite(logits) { Ok(()) } else { Err(ErrorKind::NotFinite.error(causes)) };
        Ok(anyhow::Context::with_context(checked, || self.compilation.checkpoint.path.display().to_string())?)
    }
}
