//! Turns a step's tokens into calls of a model's entries, for compiled code and for the interpreter alike.

use anyhow::{Context, Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use kerncast_compiler::Lowered;
use kerncast_ir::{Speech, Vision};

use crate::{
    History,
    image::{View, levels},
    interface::Interface,
};

/// Which of a sequence's rows in a step get logits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logits {
    None,
    Last,
    All,
}

/// Runs a plan with these dimensions, inputs and outputs. A plan with state continues the step's sequences.
pub type Runner<'a> = dyn FnMut(usize, &[usize], &[&[u8]], &mut [&mut [u8]]) -> Result<()> + 'a;

pub struct Feeder<'a> {
    lowered: &'a Lowered,
    interface: Interface,
    /// The embeddings, and then whatever else an image's encoder adds to its rows.
    rows: Vec<Vec<f32>>,
    logits: Vec<f32>,
}

/// `length` elements of a buffer that only grows.
fn room(buffer: &mut Vec<f32>, length: usize) -> &mut [f32] {
    if buffer.len() < length {
        *buffer = vec![0.0; length];
    }
    &mut buffer[..length]
}

impl<'a> Feeder<'a> {
    pub fn new(lowered: &'a Lowered) -> Result<Self> {
        let interface = Interface::of(&lowered.model)?;
        let rows = vec![Vec::new(); if lowered.model.vision.is_some() { interface.encoded } else { 1 }];
        Ok(Self { lowered, interface, rows, logits: Vec::new() })
    }

    /// Runs an entry with no state. The inputs after those given count from zero.
    fn encode(&self, entry: &str, dims: &[usize], given: &[&[u8]], run: &mut Runner) -> Result<Vec<Vec<f32>>> {
        let plan = self.lowered.tightest_plan(entry, dims)?;
        let graph = self.lowered.graph(&self.lowered.plans[plan]);
        let types = graph.input_types();
        let counts: Vec<Vec<u32>> =
            types[given.len()..].iter().map(|ty| (0..ty.bytes(dims) as u32 / 4).collect()).collect();
        let inputs: Vec<&[u8]> = given.iter().copied().chain(counts.iter().map(|count| cast_slice(count))).collect();
        let mut outputs: Vec<Vec<f32>> = graph.output_types().iter().map(|ty| vec![0.0; ty.bytes(dims) / 4]).collect();
        run(plan, dims, &inputs, &mut Vec::from_iter(outputs.iter_mut().map(|output| cast_slice_mut(output))))?;
        Ok(outputs)
    }

    fn see(&self, vision: &Vision, view: &View, run: &mut Runner) -> Result<Vec<Vec<f32>>> {
        let patches =
            view.patches.as_ref().context("the sequence went back into an image; give it the prompt again")?;
        let (pixels, [y, x]) = (levels(vision, patches), view.places(vision.merge));
        self.encode(Vision::ENTRY, &[y.len(), view.rows()], &[cast_slice(&pixels), cast_slice(&y), cast_slice(&x)], run)
    }

    /// As `runtime/media/speech.c` does it for a recording of one window.
    fn hear(&self, speech: &Speech, clip: &[f32], run: &mut Runner) -> Result<Vec<Vec<f32>>> {
        let [frame, _, window, _] = Speech::sizes(&self.lowered.model)?;
        let last = window * speech.hop - 1;
        let sample = |at: usize| clip.get(last - last.abs_diff(at.abs_diff(frame / 2))).copied().unwrap_or(0.0);
        let frames: Vec<f32> = (0..window * frame).map(|at| sample(at / frame * speech.hop + at % frame)).collect();
        let mut features = self.encode(Speech::FEATURES, &[window], &[cast_slice(&frames)], run)?.remove(0);
        let floor = features.iter().copied().fold(f32::NEG_INFINITY, f32::max) - speech.dynamic_range;
        features.iter_mut().filter(|feature| **feature < floor).for_each(|feature| *feature = floor);
        self.encode(Speech::ENTRY, &[], &[cast_slice(&features)], run)
    }

    /// Writes the rows of images among a history's next `count`, which are the step's from `first_row` on.
    fn fill_image_rows(
        &mut self,
        history: &mut History,
        first_row: usize,
        count: usize,
        run: &mut Runner,
    ) -> Result<()> {
        let Some(vision) = &self.lowered.model.vision else { return Ok(()) };
        let (from, hidden) = (history.tokens.len(), self.interface.hidden);
        for placed in history.views.iter().filter(|placed| placed.start < from + count && from < placed.span().end) {
            let (span, kept) = (placed.span(), history.seen.take().filter(|(start, _)| *start == placed.start));
            let outputs = kept.map_or_else(|| self.see(vision, &placed.view, run), |(_, outputs)| Ok(outputs))?;
            let (start, end) = (span.start.max(from), span.end.min(from + count));
            for (rows, output) in self.rows.iter_mut().zip(&outputs) {
                let part = &output[(start - span.start) * hidden..(end - span.start) * hidden];
                rows[(first_row + start - from) * hidden..][..part.len()].copy_from_slice(part);
            }
            history.seen = (end < span.end).then_some((span.start, outputs));
        }
        Ok(())
    }

    /// The inputs of `forward` that are indices, in their order.
    fn indices(&self, batch: &[(&mut History, &[u32], Logits)]) -> Result<Vec<Vec<u32>>> {
        let Interface { has_grid, joins, .. } = self.interface;
        let ([mut wanted, mut tokens, mut joined], mut positions) =
            ([vec![], vec![], vec![]], [vec![], vec![], vec![]]);
        let row_token = self.lowered.model.vision.as_ref().map_or(0, |vision| vision.row_token);
        for (history, new, logits) in batch {
            let from = history.tokens.len();
            let divided = [from, from + new.len()].into_iter().find_map(|end| history.divided_at(end));
            ensure!(!joins || divided.is_none(), "this model reads an image in one step, and this one would divide it");
            for (index, &token) in (from..).zip(*new) {
                positions.iter_mut().zip(history.position(index, has_grid)).for_each(|(axis, at)| axis.push(at as u32));
                let span = history.views.iter().map(|placed| placed.span()).find(|span| span.contains(&index));
                joined.push(u32::from(span.as_ref().is_some_and(|span| index + 1 < span.end)));
                tokens.push(if span.is_some() { row_token } else { token });
            }
            wanted.extend((tokens.len() - [0, 1, new.len()][*logits as usize]) as u32..tokens.len() as u32);
        }
        let [positions, y, x] = positions;
        let optional = [(has_grid, y), (has_grid, x), (joins, joined)].into_iter().filter(|(is_taken, _)| *is_taken);
        Ok([positions, wanted, tokens].into_iter().chain(optional.map(|(_, indices)| indices)).collect())
    }

    /// Continues each history with its tokens, and gives the logits asked for, row by row.
    pub fn step(&mut self, batch: &mut [(&mut History, &[u32], Logits)], run: &mut Runner) -> Result<&[f32]> {
        let (lowered, indices) = (self.lowered, self.indices(batch)?);
        let dims = [indices[0].len(), indices[1].len()];
        let (forward, floats) = (lowered.tightest_plan("forward", &dims)?, dims[0] * self.interface.hidden);
        if let Some(speech) = &lowered.model.speech {
            let [(History { clip: Some(clip), heard, .. }, ..)] = batch else {
                anyhow::bail!("this model transcribes speech, one recording at a time: use `kerncast transcribe`")
            };
            *heard = Some(heard.take().map_or_else(|| self.hear(speech, clip, run), Ok)?);
        }
        let embeddings = cast_slice_mut(room(&mut self.rows[0], floats));
        run(lowered.tightest_plan("embed", &dims[..1])?, &dims[..1], &[cast_slice(&indices[2])], &mut [embeddings])?;
        self.rows[1..].iter_mut().for_each(|rows| room(rows, floats).fill(0.0));
        let mut first_row = 0;
        for (history, new, _) in batch.iter_mut() {
            self.fill_image_rows(history, first_row, new.len(), run)?;
            first_row += new.len();
        }

        let mut inputs: Vec<&[u8]> = self.rows.iter().map(|rows| cast_slice(&rows[..floats])).collect();
        inputs.splice(1..1, indices.iter().map(|indices| cast_slice(indices)));
        let memories = batch.iter().flat_map(|(history, ..)| &history.heard);
        inputs.extend(memories.flatten().map(|memory| cast_slice::<f32, u8>(memory)));
        let logits = room(&mut self.logits, dims[1] * self.interface.vocabulary);
        run(forward, &dims, &inputs, &mut [cast_slice_mut(logits)])?;
        batch.iter_mut().for_each(|(history, new, _)| history.extend(new));
        Ok(logits)
    }
}
