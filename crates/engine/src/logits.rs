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

/// Tokens with their log probabilities: those of the model itself, before any setting changes them.
#[derive(Clone, Debug, PartialEq)]
pub struct Logprobs {
    pub chosen: (u32, f32),
    /// The likeliest first.
    pub top: Vec<(u32, f32)>,
}

impl Logprobs {
    pub fn new(logits: &[f32], chosen: u32, alternatives: usize) -> Self {
        let (largest, log_total) = softmax_terms(logits);
        let entry = |token: u32| (token, (f64::from(logits[token as usize] - largest) - log_total) as f32);
        Self { chosen: entry(chosen), top: likeliest(logits, alternatives).into_iter().map(entry).collect() }
    }
}

/// In order, with ties to the lowest token.
pub(crate) fn likeliest(logits: &[f32], count: usize) -> Vec<u32> {
    const RUN: usize = 32;
    let mut top: Vec<u32> = Vec::new();
    for (first, run) in (0..).step_by(RUN).zip(logits.chunks(RUN)) {
        // With no early exit, so that it vectorises. Nearly every run is passed over.
        let bar = top.last().filter(|_| top.len() == count).map(|&last| logits[last as usize]);
        if bar.is_some_and(|bar| run.iter().fold(true, |is_below, logit| is_below & (*logit < bar))) {
            continue;
        }
        for (token, logit) in (first..).zip(run) {
            let stays_ahead = |earlier: &u32| logits[*earlier as usize].total_cmp(logit).is_ge();
            if top.len() < count || !top.last().is_none_or(stays_ahead) {
                top.insert(top.partition_point(stays_ahead), token);
                top.truncate(count);
            }
        }
    }
    top
}
