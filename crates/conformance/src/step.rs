//! What a step passes to a language model's entries. This is the definition that `runtime/step.c` must match.

use std::ops::Range;

use anyhow::{Result, ensure};
use bytemuck::{cast_slice, cast_slice_mut};
use kerncast_compiler::Lowered;
use kerncast_engine::{History, Runner, View};
use kerncast_ir::{Decoder, InputRole};

fn span(view: &View) -> Range<usize> {
    view.start..view.start + view.grid[0] * view.grid[1]
}

/// The position of a token, and its y and x. On a grid, all rows of a view have one position, and the text after it
/// goes on from its largest y or x.
fn place(views: &[View], index: usize) -> [usize; 3] {
    let mut saved = 0;
    for view in views.iter().take_while(|view| view.start <= index) {
        let [down, across] = view.grid;
        let first = view.start - saved;
        let within = index - view.start;
        if within < down * across {
            return [first, first + within / across, first + within % across];
        }
        saved += down * across - down.max(across);
    }
    [index - saved; 3]
}

/// Continues a history with `tokens`, and gives the logits of each.
pub(crate) fn step(lowered: &Lowered, history: &mut History, tokens: &[u32], run: &mut Runner) -> Result<Vec<f32>> {
    let decoder = Decoder::of(&lowered.model)?;
    history.encode_ahead(lowered, tokens.len(), run)?;
    let start = history.tokens().len();
    let rows = start..start + tokens.len();
    let views = history.views();
    let view_at = |index: usize| views.iter().find(|view| span(view).contains(&index));
    let divides = |end: usize| view_at(end).is_some_and(|view| view.start < end);
    let is_whole = !decoder.joins() || !(divides(rows.start) || divides(rows.end));
    ensure!(is_whole, "this model reads an image in one step, and this one would divide it");

    let indices = |of: &dyn Fn(usize) -> usize| -> Vec<u8> {
        rows.clone().flat_map(|index| (of(index) as u32).to_ne_bytes()).collect()
    };
    let row_token = lowered.model.vision.as_ref().map_or(0, |vision| vision.row_token);
    let row_tokens = indices(&|index| view_at(index).map_or(tokens[index - start], |_| row_token) as usize);
    let on_grid = if decoder.has_grid() { &views[..] } else { &[] };
    let with_views = |mut floats: Vec<f32>, output: usize| -> Vec<u8> {
        for (index, row) in rows.clone().zip(floats.chunks_mut(decoder.hidden)) {
            if let Some(view) = view_at(index) {
                row.copy_from_slice(&view.outputs[output][(index - view.start) * decoder.hidden..][..decoder.hidden]);
            }
        }
        cast_slice(&floats).to_vec()
    };

    let dims = [tokens.len(); 2];
    let zeros = vec![0.0; tokens.len() * decoder.hidden];
    let mut embeddings = zeros.clone();
    let embed = lowered.tightest_plan(Decoder::EMBED, &dims[..1])?;
    run(embed, &dims[..1], &[&row_tokens], &mut [cast_slice_mut(&mut embeddings)])?;

    let inputs = decoder.inputs.iter().enumerate().map(|(at, role)| {
        let earlier = decoder.inputs[..at].iter().filter(|other| *other == role).count();
        match role {
            InputRole::Embeddings => with_views(embeddings.clone(), 0),
            InputRole::ImageRows => with_views(zeros.clone(), 1 + earlier),
            InputRole::Memory => cast_slice(&history.memories()[earlier]).to_vec(),
            InputRole::Hidden => unreachable!("only a draft head takes hidden rows"),
            InputRole::Tokens => row_tokens.clone(),
            InputRole::Wanted => indices(&|index| index - start),
            InputRole::Positions => indices(&|index| place(on_grid, index)[0]),
            InputRole::YPositions => indices(&|index| place(on_grid, index)[1]),
            InputRole::XPositions => indices(&|index| place(on_grid, index)[2]),
            InputRole::Joined => indices(&|index| usize::from(divides(index + 1))),
        }
    });
    let inputs: Vec<Vec<u8>> = inputs.collect();
    let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
    let mut logits = vec![0.0; tokens.len() * decoder.vocabulary];
    let mut hidden = zeros;
    let mut outputs = vec![cast_slice_mut(&mut logits)];
    outputs.extend(decoder.draft_head.map(|_| cast_slice_mut(&mut hidden)));
    run(lowered.tightest_plan(Decoder::FORWARD, &dims)?, &dims, &inputs, &mut outputs)?;
    history.extend(tokens);
    Ok(logits)
}
