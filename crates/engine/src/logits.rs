//! Arithmetic on logits, outside the model.

/// With no early exit, so that it vectorises.
pub fn all_finite(logits: &[f32]) -> bool {
    logits.iter().fold(true, |finite, logit| finite & logit.is_finite())
}

/// The largest logit of a row, and the logarithm of the sum of e^(logit - largest).
pub fn softmax_terms(logits: &[f32]) -> (f32, f64) {
    let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    (largest, libm::log(logits.iter().map(|logit| f64::from(libm::expf(logit - largest))).sum()))
}
