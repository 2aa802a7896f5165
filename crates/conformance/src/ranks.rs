//! A language model that ranks share, on the interpreter.

use std::thread;

use anyhow::Result;
use kerncast_compiler::{Channel, Lowered, Share, Split, lower};
use kerncast_engine::{Compilation, Prompt};
use kerncast_ops::{Data, Interpreter, Sequence};

use crate::{Reading, Recording, encode::POISON, peers::InterpretedPeers};

/// Every rank's share of a model.
pub struct Shares {
    pub lowered: Vec<Lowered>,
    pub channels: Vec<Channel>,
}

struct Rank<'a> {
    lowered: &'a Lowered,
    interpreter: Interpreter,
    recording: Recording,
}

impl Rank<'_> {
    fn step(
        &mut self,
        plan: usize,
        dims: &[usize],
        inputs: &[Data],
        spans: &mut [(&mut Sequence, usize)],
    ) -> Result<Vec<Data>> {
        self.recording.step((self.lowered, &self.interpreter), plan, dims, inputs, spans)
    }

    /// Does nothing if it has no share of the entry.
    fn follow(&mut self, entry: &str, dims: &[usize], inputs: &[Data], sequence: &mut Sequence) -> Result<()> {
        let Some(graph) = self.lowered.model.entry(entry) else { return Ok(()) };
        let mut spans = Vec::from_iter(graph.segmented_dim().map(|rows| (sequence, rows.at(dims))));
        self.step(self.lowered.tightest_plan(entry, dims)?, dims, inputs, &mut spans).map(drop)
    }
}

impl Shares {
    pub fn of(whole: &Compilation, split: Split, portions: &[usize]) -> Result<Self> {
        let mut shares = Self { lowered: Vec::new(), channels: Vec::new() };
        for rank in 0..portions.len() {
            let (model, channels) = Share { split, rank, portions: portions.into() }.of(&whole.lowered.model)?;
            shares.lowered.push(lower(model, &whole.sources.registry, whole.lowered.target)?);
            shares.channels = channels;
        }
        Ok(shares)
    }

    /// Like [`record_prompt`](crate::record_prompt), with a recording for each rank.
    pub fn record_prompt(
        &self,
        whole: &Compilation,
        prompt: &Prompt,
        steps: &[usize],
    ) -> Result<(Vec<Recording>, Vec<f32>)> {
        let mut ranks = Vec::new();
        for (lowered, peers) in self.lowered.iter().zip(InterpretedPeers::of_each(self.lowered.len(), &self.channels)) {
            let mut interpreter = Interpreter::new(&lowered.model, |weight| whole.read_weight(weight))?;
            let mut recording = Recording::default();
            recording.link(&mut interpreter, peers);
            ranks.push(Rank { lowered, interpreter, recording });
        }
        let (leader, followers) = ranks.split_first_mut().expect("there is a rank");
        let sequence_of = |rank: &Rank| Sequence::new(&rank.lowered.model, prompt.tokens.len(), POISON);
        let mut sequences: Vec<Sequence> = followers.iter().map(sequence_of).collect();
        let lowered = leader.lowered;
        let mut reading = Reading::new(lowered, prompt, POISON);
        let mut logits = Vec::new();
        let mut tokens = &prompt.tokens[..];
        for &rows in steps {
            logits.extend(reading.step(
                tokens.split_off(..rows).unwrap_or_default(),
                |plan, dims, inputs, spans| {
                    let entry = &lowered.graph(&lowered.plans[plan]).name;
                    thread::scope(|scope| {
                        let pairs = followers.iter_mut().zip(&mut sequences);
                        let threads =
                            pairs.map(|(rank, sequence)| scope.spawn(|| rank.follow(entry, dims, inputs, sequence)));
                        let threads = Vec::from_iter(threads);
                        let outputs = leader.step(plan, dims, inputs, spans);
                        threads.into_iter().try_for_each(|thread| thread.join().expect("no rank panics")).and(outputs)
                    })
                },
            )?);
        }
        Ok((ranks.into_iter().map(|rank| rank.recording).collect(), logits))
    }
}
