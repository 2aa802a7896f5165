//! The sampler and the decoding loop.

use std::{
    ops::ControlFlow,
    sync::atomic::{AtomicBool, Ordering},
};

use kerncast_engine::{Finish, Generator, Options, Outcome, Request};
use kerncast_text::Sampling;

use crate::{
    support::{load, log_softmax},
    tiny::{self, Tiny},
};

static NEVER: AtomicBool = AtomicBool::new(false);
pub const WARM: Sampling = Sampling { temperature: 0.8, ..Sampling::GREEDY };

pub fn request(sampling: Sampling, seed: u64, max_tokens: usize) -> Request<'static> {
    Request { sampling, seed, max_tokens, end_tokens: &[], cancelled: &NEVER }
}

pub fn generate(generator: &mut Generator, prompt: &[u32], request: &Request) -> (Vec<u32>, Outcome) {
    let mut tokens = Vec::new();
    let outcome = generator.generate(&prompt.into(), request, |token| {
        tokens.push(token);
        Ok(ControlFlow::Continue(()))
    });
    (tokens, outcome.unwrap())
}

/// The probabilities that the settings define, in the order that transformers applies them.
fn probabilities(logits: &[f32], history: &[u32], sampling: Sampling) -> Vec<f64> {
    let penalty = sampling.repetition_penalty;
    let scores = logits.iter().zip(0..).map(|(&logit, token)| match history.contains(&token) {
        true if logit < 0.0 => logit * penalty,
        true => logit / penalty,
        false => logit,
    });
    let scaled: Vec<f32> = scores.map(|score| score / sampling.temperature).collect();
    let mut ranked: Vec<(usize, f64)> = log_softmax(&scaled).into_iter().map(f64::exp).enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mass = |ranked: &[(usize, f64)]| ranked.iter().map(|(_, p)| p).sum::<f64>();
    ranked.truncate(if sampling.top_k == 0 { usize::MAX } else { sampling.top_k as usize });
    let enough = (1..ranked.len()).find(|&count| mass(&ranked[..count]) >= f64::from(sampling.top_p) * mass(&ranked));
    ranked.truncate(enough.unwrap_or(usize::MAX));
    let floor = f64::from(sampling.min_p) * ranked[0].1;
    ranked.retain(|(_, p)| *p >= floor);
    let mut all = vec![0.0; logits.len()];
    ranked.iter().for_each(|&(token, p)| all[token] = p / mass(&ranked));
    all
}

#[test]
fn draws_follow_the_probabilities_that_the_settings_define() {
    const DRAWS: u64 = 4000;
    let (tiny, prompt) = (Tiny::new("llama_linear"), tiny::tokens(100));
    let model = load(&tiny.path(), &Options::default());
    let logits = model.session(1).unwrap().feed(&mut model.sequence(100).unwrap(), &prompt).unwrap().to_vec();
    let mut generator = model.generator(1, 100).unwrap();
    let cool = Sampling { temperature: 0.3, ..WARM };
    for sampling in [
        cool,
        Sampling { top_k: 5, ..WARM },
        Sampling { top_p: 0.4, ..cool },
        Sampling { min_p: 0.5, ..WARM },
        Sampling { top_k: 30, top_p: 0.7, min_p: 0.2, repetition_penalty: 1.5, ..cool },
    ] {
        let mut counts = vec![0.0; logits.len()];
        (0..DRAWS).for_each(|seed| {
            counts[generate(&mut generator, &prompt, &request(sampling, seed, 1)).0[0] as usize] += 1.0
        });
        for (token, (count, p)) in counts.iter().zip(probabilities(&logits, &prompt, sampling)).enumerate() {
            let (mean, slack) = (p * DRAWS as f64, if p > 0.0 { 4.0 } else { 0.0 });
            assert!(
                (count - mean).abs() <= 4.5 * mean.sqrt() + slack,
                "{sampling:?}: token {token}, {count} for {mean}"
            );
        }
    }
    let best = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap() as u32;
    assert_eq!(generate(&mut generator, &prompt, &request(Sampling::GREEDY, 9, 1)).0, [best]);
}

#[test]
fn ties_go_to_the_lowest_id() {
    let tiny = Tiny::new("llama_linear").with(|tiny| tiny.tensors.get_mut("lm_head.weight").unwrap().1.fill(0.5));
    let model = load(&tiny.path(), &Options::default());
    let mut generator = model.generator(1, 100).unwrap();
    assert_eq!(generate(&mut generator, &[9], &request(Sampling::GREEDY, 0, 3)).0, [0, 0, 0]);
    let drawn = generate(&mut generator, &[9], &request(Sampling { top_k: 3, ..WARM }, 0, 60)).0;
    assert_eq!(drawn.into_iter().collect::<std::collections::BTreeSet<_>>(), [0, 1, 2].into());
}

#[test]
fn a_kept_cache_saves_work_and_changes_nothing() {
    let (tiny, tokens) = (Tiny::new("llama_odd"), tiny::tokens(700));
    let model = load(&tiny.path(), &Options::default());
    let (mut kept, request) = (model.generator(2, 1000).unwrap(), request(WARM, 5, 10));
    let first = generate(&mut kept, &tokens[..600], &request).0;
    for (prompt, new) in [
        ([&tokens[..600], &first, &tokens[600..]].concat(), 101),
        ([&tokens[..130], &[1, 2]].concat(), 2),
        (tokens[..50].to_vec(), 1),
    ] {
        let (answer, outcome) = generate(&mut kept, &prompt, &request);
        assert_eq!(
            (answer, outcome.prefilled),
            (generate(&mut model.generator(1, 800).unwrap(), &prompt, &request).0, new)
        );
    }
}

#[test]
fn stops_at_any_end_token_or_when_cancelled() {
    let (tiny, prompt) = (Tiny::new("llama_odd"), tiny::tokens(9));
    let model = load(&tiny.path(), &Options::default());
    let (mut generator, request) = (model.generator(1, 100).unwrap(), request(WARM, 1, 20));
    let whole = generate(&mut generator, &prompt, &request).0;
    let (cut, outcome) = generate(&mut generator, &prompt, &Request { end_tokens: &[whole[9], whole[4]], ..request });
    assert_eq!((&cut[..], outcome.finish), (&whole[..4], Finish::EndToken));

    let cancelled = AtomicBool::new(false);
    let outcome = generator.generate(&(&prompt).into(), &Request { cancelled: &cancelled, ..request }, |token| {
        cancelled.store(token == whole[2], Ordering::Relaxed);
        Ok(ControlFlow::Continue(()))
    });
    assert_eq!(outcome.map(|outcome| (outcome.generated, outcome.finish)).unwrap(), (3, Finish::Cancelled));
}

#[test]
fn a_chat_on_a_model_that_cannot_go_back_continues_without_its_history() {
    for name in ["qwen3_5", "nemotron_h", "gemma4"] {
        let (tiny, text) = (Tiny::new(name), tiny::tokens(900));
        let model = load(&tiny.path(), &Options::default());
        let (mut generator, request) = (model.generator(2, 1000).unwrap(), request(WARM, 3, 20));
        let mut turn = |prompt: &[u32]| {
            let (answer, outcome) = generate(&mut generator, prompt, &request);
            assert_eq!(answer, generate(&mut model.generator(1, 1000).unwrap(), prompt, &request).0, "{name}");
            (answer, outcome.prefilled)
        };
        let answer = turn(&text[..700]).0;
        let continued = [&text[..700], &answer, &text[700..730]].concat();
        assert_eq!(turn(&continued).1, 31, "{name}");

        // As when a template drops the last answer's thinking, with the tokens that opened it.
        let rewritten = [&continued[..747], &text[800..830]].concat();
        assert!(turn(&rewritten).1 <= 38, "{name}");
        assert_eq!(turn(&[&text[..10], &text[830..]].concat()).1, 80, "{name}");
    }
}
