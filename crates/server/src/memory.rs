//! How much memory the state of requests may take.

use kerncast_engine::{Compilation, Model, World, memory_bytes};

/// What a model takes before any request: its weights and its working memory.
pub(crate) fn model_bytes(Compilation { lowered, .. }: &Compilation) -> usize {
    lowered.weights.bytes + lowered.arena_bytes()
}

/// Three quarters of what the model leaves. The rest is for requests being read, grammars, and other programs.
pub fn default_memory_bytes(model: &Model) -> usize {
    let total = memory_bytes();
    let ranks_here = World::joined().map_or(1, |world| world.place_on_machine().1);
    let left = total.saturating_sub(ranks_here * model_bytes(&model.compilation));
    // Weights are read from their file again when they do not fit, so some memory is always to be had.
    (left / 4 * 3).max(total / 10)
}

/// For all of several models.
pub fn default_total_bytes() -> usize {
    memory_bytes() / 4 * 3
}

/// For one of several models: a quarter of what its weights leave of the `total`, or less if its requests cannot fill that.
/// It does not depend on which others are loaded, so nor does the model's context.
pub fn share_of_total_bytes(model: &Model, total: usize, most_needed: usize) -> usize {
    let left = total.saturating_sub(model_bytes(&model.compilation));
    (left / 4).max(total / 10).min(most_needed)
}

/// The longest context, up to `most`, in which one request fits in `bytes`.
pub fn context_within(model: &Model, bytes: usize, most: usize) -> usize {
    let mut fits = 0;
    let mut too_long = most + 1;
    while too_long - fits > 1 {
        let middle = fits.midpoint(too_long);
        if model.state_bytes(middle) <= bytes {
            fits = middle;
        } else {
            too_long = middle;
        }
    }
    fits
}
