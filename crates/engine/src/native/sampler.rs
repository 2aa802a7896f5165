//! The runtime's sampler.

use std::sync::Arc;

use kerncast_error::{Result, require};
use kerncast_text::Sampling;

use super::{
    abi::RawSampling,
    library::{Library, Owned},
};

pub struct Sampler {
    raw: Owned,
    vocabulary: usize,
    library: Arc<Library>,
}

impl Library {
    pub fn sampler(self: &Arc<Self>, vocabulary: usize, suppressed: &[u32]) -> Result<Sampler> {
        // SAFETY: the runtime checks the ids, and copies them.
        let open = |out| unsafe { (self.api.kc_sampler_open)(vocabulary, suppressed.as_ptr(), suppressed.len(), out) };
        Ok(Sampler { raw: self.api.open(open, self.api.kc_sampler_close)?, vocabulary, library: self.clone() })
    }

    /// A draw picks the token with the largest probability over this number.
    pub fn sampling_noise(&self, seed: u64, position: usize, token: u32) -> f32 {
        // SAFETY: it takes only numbers.
        unsafe { (self.api.kc_sampling_noise)(seed, position, token) }
    }
}

impl Sampler {
    /// Picks the token that follows `history`. The result depends on the arguments alone.
    pub fn sample(&mut self, sampling: &Sampling, seed: u64, logits: &[f32], history: &[u32]) -> Result<u32> {
        let vocabulary = self.vocabulary;
        require!(logits.len() == vocabulary, Input, "{} logits for a vocabulary of {vocabulary}", logits.len());
        let &Sampling { temperature, top_k, top_p, min_p, repetition_penalty } = sampling;
        let sampling = RawSampling { seed, temperature, top_k, top_p, min_p, repetition_penalty };
        let api = &self.library.api;
        let mut token = 0;
        // SAFETY: the logits' length is checked above; the runtime checks the history's ids.
        let status = unsafe {
            (api.kc_sample)(
                self.raw.handle,
                &sampling,
                logits.as_ptr(),
                history.as_ptr(),
                history.len(),
                &raw mut token,
            )
        };
        api.check(status).map(|()| token)
    }
}
