//! Runs the encoders of images and speech ahead of a step, for compiled code and for the interpreter alike.

use anyhow::{Context, Result};
use bytemuck::{cast_slice, cast_slice_mut};
use kerncast_compiler::Lowered;
use kerncast_ir::{Speech, Vision};

use crate::{
    image::{View, levels},
    native::Places,
};

/// Runs a plan with these dimensions, inputs and outputs.
pub type Runner<'a> = dyn FnMut(usize, &[usize], &[&[u8]], &mut [&mut [u8]]) -> Result<()> + 'a;

/// Each output of an encoder.
pub(crate) type Encoded = Vec<Vec<f32>>;

/// Runs an entry with no state. The inputs after those given count from zero.
fn run_entry(lowered: &Lowered, entry: &str, dims: &[usize], given: &[&[u8]], run: &mut Runner) -> Result<Encoded> {
    let plan = lowered.tightest_plan(entry, dims)?;
    let graph = lowered.graph(&lowered.plans[plan]);
    let types = graph.input_types();
    let counts: Vec<Vec<u32>> =
        types[given.len()..].iter().map(|ty| (0..ty.bytes(dims) as u32 / 4).collect()).collect();
    let inputs: Vec<&[u8]> = given.iter().copied().chain(counts.iter().map(|count| cast_slice(count))).collect();
    let mut outputs: Encoded = graph.output_types().iter().map(|ty| vec![0.0; ty.bytes(dims) / 4]).collect();
    run(plan, dims, &inputs, &mut Vec::from_iter(outputs.iter_mut().map(|output| cast_slice_mut(output))))?;
    Ok(outputs)
}

pub(crate) fn encode_image(lowered: &Lowered, view: &View, run: &mut Runner) -> Result<Encoded> {
    let vision = lowered.model.vision.as_ref().context("the prompt has an image, and this model takes none")?;
    let patches = view.patches.as_ref().context("the sequence went back into an image; give it the prompt again")?;
    let pixels = levels(vision, &patches.bytes);
    let Places { y, x, in_window, squares } = &*patches.places;
    let mut inputs = vec![cast_slice(&pixels), cast_slice(y), cast_slice(x), cast_slice(squares)];
    inputs.extend((vision.window > 0).then_some(cast_slice(in_window)));
    run_entry(lowered, Vision::ENTRY, &[y.len(), view.rows()], &inputs, run)
}

/// As `runtime/media/speech.c` does it for a recording of one window.
pub(crate) fn encode_audio(lowered: &Lowered, speech: &Speech, clip: &[f32], run: &mut Runner) -> Result<Encoded> {
    let [frame, _, window, _] = Speech::sizes(&lowered.model)?;
    let last = window * speech.hop - 1;
    let sample = |at: usize| clip.get(last - last.abs_diff(at.abs_diff(frame / 2))).copied().unwrap_or(0.0);
    let frames: Vec<f32> = (0..window * frame).map(|at| sample(at / frame * speech.hop + at % frame)).collect();
    let mut features = run_entry(lowered, Speech::FEATURES, &[window], &[cast_slice(&frames)], run)?.remove(0);
    let floor = features.iter().copied().fold(f32::NEG_INFINITY, f32::max) - speech.dynamic_range;
    features.iter_mut().filter(|feature| **feature < floor).for_each(|feature| *feature = floor);
    run_entry(lowered, Speech::ENTRY, &[], &[cast_slice(&features)], run)
}
