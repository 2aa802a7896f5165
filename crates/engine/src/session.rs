//! Feeds tokens to a model.

use anyhow::{Result, bail, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use kerncast_ir::ValueId;

use crate::{Limits, Model, all_finite, native};

/// Is given an entry's index, one of its values, and that value's bytes in its layout.
pub type Observer<'a> = dyn FnMut(usize, ValueId, &[u8]) + Send + 'a;

type Span<'s, 'm> = (&'s mut native::Sequence<'m>, usize);

/// A token stream and the state that the model keeps of it.
pub struct Sequence<'a> {
    state: native::Sequence<'a>,
    tokens: Vec<u32>,
    capacity: usize,
}

impl Sequence<'_> {
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The model's states, each in its layout, where `Model::state_spans` of the IR puts them.
    pub fn state(&self) -> &[u8] {
        self.state.state()
    }

    /// Makes the present length one that [`Sequence::rewind`] can return to, in place of any earlier mark.
    pub fn mark(&mut self) {
        self.state.mark();
    }

    /// Forgets every token from `length` on, and gives the length that is left. A recurrent state cannot go back, nor a
    /// sliding window far: such a sequence returns to its mark if that is early enough, and else to its start.
    pub fn rewind(&mut self, length: usize) -> usize {
        self.tokens.truncate(self.state.rewind(length));
        self.tokens.len()
    }

    /// Like [`Sequence::rewind`], but an error if it has to forget more.
    pub fn truncate(&mut self, length: usize) -> Result<()> {
        let left = self.rewind(length);
        ensure!(left == length, "the sequence could not go back to {length} tokens, and now has {left}");
        Ok(())
    }

    /// How many of its first tokens are also the first of `tokens`.
    pub fn shared_with(&self, tokens: &[u32]) -> usize {
        self.tokens.iter().zip(tokens).take_while(|(old, new)| old == new).count()
    }

    /// Keeps what it can of what the sequence shares with `tokens`, short of their last one, and gives the rest.
    pub fn rewind_to<'t>(&mut self, tokens: &'t [u32]) -> &'t [u32] {
        &tokens[self.rewind(self.shared_with(&tokens[..tokens.len().saturating_sub(1)]))..]
    }
}

/// Which of a sequence's rows in a step get logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logits {
    None,
    Last,
    All,
}

/// Threads and working memory. It can serve any number of the model's sequences.
pub struct Session<'a> {
    pub(crate) model: &'a Model,
    native: native::Session<'a>,
    embeddings: Vec<f32>,
    logits: Vec<f32>,
}

impl Model {
    pub fn session(&self, threads: usize) -> Result<Session<'_>> {
        Ok(Session { model: self, native: self.library.session(threads)?, embeddings: Vec::new(), logits: Vec::new() })
    }

    /// Memory is taken as tokens arrive, not for the whole capacity.
    pub fn sequence(&self, capacity: usize) -> Result<Sequence<'_>> {
        let most = self.max_context();
        ensure!((1..=most).contains(&capacity), "a context of {capacity} tokens is outside this model's 1 to {most}");
        Ok(Sequence { state: self.library.sequence(capacity)?, tokens: Vec::new(), capacity })
    }

    /// Checks that `tokens` can follow what the sequence holds.
    pub fn check(&self, sequence: &Sequence, tokens: &[u32]) -> Result<()> {
        ensure!(!tokens.is_empty(), "the input is empty: it has 0 tokens, and at least 1 is needed");
        let (length, capacity) = (sequence.tokens.len() + tokens.len(), sequence.capacity);
        ensure!(
            length <= capacity,
            "{length} tokens do not fit in a context of {capacity} (the model allows {})",
            self.max_context()
        );
        if let Some(at) = tokens.iter().position(|&token| token as usize >= self.vocabulary()) {
            let position = sequence.tokens.len() + at;
            bail!("token {} at position {position} is outside the vocabulary of {}", tokens[at], self.vocabulary());
        }
        Ok(())
    }
}

/// `length` elements of a buffer that only grows.
fn room(buffer: &mut Vec<f32>, length: usize) -> &mut [f32] {
    if buffer.len() < length {
        *buffer = vec![0.0; length];
    }
    &mut buffer[..length]
}

impl Session<'_> {
    /// Continues several sequences in one step of at most [`Model::max_step`] tokens. Gives the logits asked for, row
    /// by row. Under the `portable` profile they have the same bits however tokens are divided among steps.
    pub fn step(&mut self, batch: &mut [(&mut Sequence, &[u32], Logits)]) -> Result<&[f32]> {
        let checkpoint = &self.model.compilation.checkpoint.path;
        let logits = self.observed_step(batch, None)?;
        ensure!(
            all_finite(logits),
            "{}: the logits are not finite: a weight is damaged, or a key or value overflows FP16",
            checkpoint.display()
        );
        Ok(logits)
    }

    /// Like [`Session::step`], on the very same code, showing `observer` each result that reaches memory. Logits that
    /// are not finite pass, so that their source can be found.
    pub fn observed_step(
        &mut self,
        batch: &mut [(&mut Sequence, &[u32], Logits)],
        mut observer: Option<&mut Observer>,
    ) -> Result<&[f32]> {
        let (mut tokens, mut positions, mut wanted) = (Vec::<u32>::new(), Vec::<u32>::new(), Vec::<u32>::new());
        for (sequence, new, logits) in batch.iter() {
            self.model.check(sequence, new)?;
            positions.extend((sequence.tokens.len() as u32..).take(new.len()));
            tokens.extend(*new);
            let count = [0, 1, new.len()][*logits as usize];
            wanted.extend((tokens.len() - count) as u32..tokens.len() as u32);
        }
        let (model, dims) = (self.model, [tokens.len(), wanted.len()]);
        let mut run = |entry: &str, dims: &[usize], inputs: &[&[u8]], output: &mut [f32], spans: &mut [Span]| {
            let (plan, graph) = model.plan(entry, dims)?;
            let Some(observer) = observer.as_deref_mut() else {
                return self.native.run((plan, graph), dims, inputs, &mut [cast_slice_mut(output)], spans, None);
            };
            let plan_ir = &model.compilation.lowered.plans[plan];
            let mut at_barrier = |epoch: usize, arena: &[u8]| {
                for (value, offset) in plan_ir.finished_in(epoch) {
                    observer(plan_ir.entry, value, &arena[offset..][..graph.values[value.0].ty.bytes(dims)]);
                }
            };
            self.native.run(
                (plan, graph),
                dims,
                inputs,
                &mut [cast_slice_mut(output)],
                spans,
                Some(&mut at_barrier),
            )?;
            observer(plan_ir.entry, graph.outputs[0].1, cast_slice(output));
            Ok(())
        };
        let embeddings = room(&mut self.embeddings, tokens.len() * model.interface.hidden);
        run("embed", &dims[..1], &[cast_slice(&tokens)], embeddings, &mut [])?;

        let logits = room(&mut self.logits, wanted.len() * model.vocabulary());
        let mut spans: Vec<_> = batch.iter_mut().map(|(sequence, new, _)| (&mut sequence.state, new.len())).collect();
        run(
            "forward",
            &dims,
            &[cast_slice(embeddings), cast_slice(&positions), cast_slice(&wanted), cast_slice(&tokens)],
            logits,
            &mut spans,
        )?;
        batch.iter_mut().for_each(|(sequence, new, _)| sequence.tokens.extend(*new));
        Ok(logits)
    }

    /// Feeds any number of tokens and gives the logits of the last.
    pub fn feed(&mut self, sequence: &mut Sequence, tokens: &[u32]) -> Result<&[f32]> {
        self.model.check(sequence, tokens)?;
        let (earlier, last) = tokens.split_at((tokens.len() - 1) / self.model.max_step() * self.model.max_step());
        for tokens in earlier.chunks(self.model.max_step()) {
            self.step(&mut [(sequence, tokens, Logits::None)])?;
        }
        self.step(&mut [(sequence, last, Logits::Last)])
    }

    /// Runs `work` and gives the seconds spent in each provider, then under `None` those spent waiting.
    pub fn profile(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<(Option<String>, f64)>> {
        self.native.profile(true);
        let (result, seconds) = (work(self), self.native.profile(false));
        let providers = self.model.compilation.program.providers.iter().map(|provider| Some(provider.id().to_owned()));
        result.map(|()| providers.chain([None]).zip(seconds).collect())
    }

    pub fn measure_limits(&mut self) -> Limits {
        self.native.measure_limits()
    }
}
