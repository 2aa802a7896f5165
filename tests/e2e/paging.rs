//! Shared pages, forks and the prefix tree change how much is computed and stored, and never a bit of a result.

use std::{
    ops::ControlFlow,
    sync::atomic::{AtomicBool, Ordering},
};

use kerncast::{
    Capacity, Client, ErrorKind, Finish, Job, Logprobs, Lookup, Model, Options, Picking, Request, Sampling, Scheduler,
    Scope, Sequence,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    support::{load, same_bits},
    tiny::{self, Tiny},
};

/// A dense, a sliding and two recurrent families.
const FAMILIES: [&str; 4] = ["llama_odd", "gemma4", "qwen3_5", "nemotron_h"];
const END: u32 = 2;
const CONTEXT: usize = 1000;

fn model(name: &'static str) -> (Tiny, Model) {
    let tiny = Tiny::new(name);
    let model = load(&tiny.path(), &Options::default());
    (tiny, model)
}

fn words(random: &mut StdRng, count: usize) -> Vec<u32> {
    (0..count).map(|_| random.random_range(END + 1..256)).collect()
}

#[test]
fn forks_and_rewinds_give_the_logits_of_a_cold_run() {
    for (seed, name) in (0..).zip(FAMILIES) {
        let (_tiny, model) = model(name);
        let random = &mut StdRng::seed_from_u64(seed);
        let mut session = model.session(2).unwrap();
        let pool = model.pool(1 << 30).unwrap();
        let mut sequences: Vec<Sequence> = vec![pool.sequence(CONTEXT).unwrap()];
        for _ in 0..120 {
            let at = random.random_range(0..sequences.len());
            let length = sequences[at].tokens().len();
            match random.random_range(0..8) {
                0 | 1 => sequences.push(sequences[at].fork().unwrap()),
                2 => drop(sequences[at].rewind(length.saturating_sub(random.random_range(0..200)))),
                3 => sequences[at].mark(),
                4 if sequences.len() > 1 => drop(sequences.swap_remove(at)),
                _ if length < CONTEXT => {
                    let count = random.random_range(1..300).min(CONTEXT - length);
                    let warm = session.feed(&mut sequences[at], &words(random, count)).unwrap().to_vec();
                    let cold = session.feed(&mut model.sequence(CONTEXT).unwrap(), sequences[at].tokens()).unwrap();
                    assert!(same_bits(&warm, cold), "{name} after {length} tokens");
                }
                _ => {}
            }
        }
        drop(sequences);
        assert_eq!(pool.used_bytes(), 0, "{name}");
    }
}

#[test]
fn a_fork_takes_no_page_until_it_writes_and_a_full_pool_says_so() {
    let (_tiny, model) = model("llama_odd");
    let page = model.state_bytes(1);
    let pool = model.pool(4 * page).unwrap();
    let mut session = model.session(1).unwrap();
    let mut first = pool.sequence(CONTEXT).unwrap();
    session.feed(&mut first, &tiny::tokens(300)).unwrap();
    let mut forks = [first.fork().unwrap(), first.fork().unwrap()];
    assert_eq!(pool.used_bytes(), 3 * page);
    session.feed(&mut forks[0], &[5]).unwrap();
    assert_eq!(pool.used_bytes(), 4 * page);
    assert_eq!(session.feed(&mut forks[1], &[6]).unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop(first);
    session.feed(&mut forks[1], &[6]).unwrap();
}

/// Keeps each token with its log probabilities, which show the logits' bits.
#[derive(Default)]
struct Recorder {
    number: usize,
    answer: Vec<Logprobs>,
}

impl Client for Recorder {
    fn receive(&mut self, _: u32, logprobs: Option<Logprobs>) -> anyhow::Result<ControlFlow<()>> {
        self.answer.extend(logprobs);
        Ok(ControlFlow::Continue(()))
    }
}

fn job<'a>(prompt: &[u32], max_tokens: usize, cancelled: &'a AtomicBool) -> Job<'a, Recorder> {
    let sampling = Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, repetition_penalty: 1.0 };
    let request = Request { sampling, seed: 7, max_tokens, end_tokens: &[END], cancelled };
    // An answer ends by itself about as often as by its limit.
    let picking = Picking { logprobs: Some(3), bias: vec![(END, 2.0)], ..Picking::default() };
    Job { picking, scope: Some(Scope::default()), ..Job::new(prompt.into(), request, Recorder::default()) }
}

fn cold_answer(model: &Model, prompt: &[u32], max_tokens: usize) -> Vec<Logprobs> {
    let mut session = model.session(1).unwrap();
    let capacity = Capacity { context: prompt.len() + max_tokens, parallel: 1, prefix_cache_bytes: 0 };
    let never = AtomicBool::new(false);
    let mut scheduler = Scheduler::new(&mut session, model.pool(1 << 30).unwrap(), capacity).unwrap();
    scheduler.submit(job(prompt, max_tokens, &never));
    std::iter::repeat_with(|| scheduler.step()).flatten().next().unwrap().0.client.answer
}

/// An earlier conversation, perhaps edited at some place, with one more message.
fn next_prompt(random: &mut StdRng, conversations: &[Vec<u32>]) -> Vec<u32> {
    let mut prompt = conversations[random.random_range(0..conversations.len())].clone();
    if prompt.len() > 600 || random.random_bool(0.4) {
        prompt.truncate(random.random_range(0..=prompt.len().min(600)));
    }
    let count = random.random_range(0..250);
    prompt.extend(words(random, count));
    prompt.extend([END, 9, 10]);
    prompt
}

#[test]
fn random_forks_edits_aborts_and_evictions_match_a_cold_run() {
    const JOBS: usize = 60;
    const MOST_TOKENS: usize = 140;
    for (seed, name) in (0..).zip(FAMILIES) {
        let (_tiny, model) = model(name);
        let random = &mut StdRng::seed_from_u64(seed);
        let flags: Vec<AtomicBool> = (0..JOBS).map(|_| AtomicBool::new(false)).collect();
        let budget = 4 * model.state_bytes(CONTEXT);
        let pool = model.pool(budget).unwrap();
        let mut session = model.session(2).unwrap();
        let capacity = Capacity { context: CONTEXT, parallel: 6, prefix_cache_bytes: budget / 4 * 3 };
        let mut scheduler = Scheduler::new(&mut session, pool.clone(), capacity).unwrap();
        let mut conversations = vec![[words(random, 200), vec![END]].concat()];
        let mut prompts = Vec::new();
        let mut aborted = 0;
        while prompts.len() < JOBS || !scheduler.is_idle() {
            let arrives = scheduler.is_idle() || random.random_bool(0.02);
            for _ in 0..random.random_range(1..4) * usize::from(arrives) {
                let Some(flag) = flags.get(prompts.len()) else { break };
                let prompt = next_prompt(random, &conversations);
                let mut job = job(&prompt, MOST_TOKENS, flag);
                job.client.number = prompts.len();
                job.drafter = Some(Box::<Lookup>::default());
                job.draft_tokens = Some(1 + prompts.len() % 5);
                scheduler.submit(job);
                conversations.push(prompt.clone());
                prompts.push(prompt);
            }
            if random.random_bool(0.02) {
                flags[prompts.len() - 1].store(true, Ordering::Relaxed);
            }
            for (job, outcome) in scheduler.step() {
                let Recorder { number, answer } = job.client;
                let mut expected = cold_answer(&model, &prompts[number], MOST_TOKENS);
                if outcome.unwrap().finish == Finish::Cancelled {
                    expected.truncate(answer.len());
                    aborted += 1;
                }
                assert_eq!(answer, expected, "{name}, job {number}");
                conversations.push([job.prompt.tokens, vec![END]].concat());
            }
            assert!(pool.used_bytes() <= budget && scheduler.prefix_cache_bytes() <= capacity.prefix_cache_bytes);
        }
        let counts = scheduler.counts();
        assert!(aborted > 0 && counts.cached_tokens > counts.prompt_tokens / 20, "{name}: {aborted}, {counts:?}");
        drop(scheduler);
        assert_eq!(pool.used_bytes(), 0, "{name}");
    }
}

#[test]
fn requests_that_arrive_together_compute_and_store_their_system_prompt_once() {
    for name in FAMILIES {
        let tiny = Tiny::new(name).with(|tiny| tiny.config["max_position_embeddings"] = 4096.into());
        let model = load(&tiny.path(), &Options::default());
        let random = &mut StdRng::seed_from_u64(1);
        let system = [words(random, 1999), vec![END]].concat();
        let prompts: Vec<Vec<u32>> = (0..8).map(|_| [system.clone(), words(random, 20)].concat()).collect();
        let pool = model.pool(1 << 30).unwrap();
        let mut session = model.session(2).unwrap();
        let capacity = Capacity { context: 2100, parallel: 8, prefix_cache_bytes: 1 << 30 };
        let never = AtomicBool::new(false);
        let mut scheduler = Scheduler::new(&mut session, pool.clone(), capacity).unwrap();
        for (number, prompt) in prompts.iter().enumerate() {
            let mut job = job(prompt, 5, &never);
            job.client.number = number;
            scheduler.submit(job);
        }
        let mut most_bytes = 0;
        while !scheduler.is_idle() {
            for (job, _) in scheduler.step() {
                assert_eq!(job.client.answer, cold_answer(&model, &prompts[job.client.number], 5), "{name}");
            }
            most_bytes = most_bytes.max(pool.used_bytes());
        }
        let counts = scheduler.counts();
        assert!(counts.cached_tokens == 7 * 2000 && counts.rows <= 2000 + 8 * 25, "{name}: {counts:?}");
        // Each has the page that its own message is in, its recurrent state or rings, and one checkpoint of those.
        let own = model.state_bytes(1) + model.state_bytes(0);
        assert!(most_bytes <= model.state_bytes(2000) + 9 * own, "{name}: {most_bytes}");
    }
}

#[test]
fn jobs_that_outgrow_the_pool_are_preempted_and_give_the_same_bits() {
    for name in FAMILIES {
        let (_tiny, model) = model(name);
        let random = &mut StdRng::seed_from_u64(2);
        let budget = 3 * model.state_bytes(384).max(model.state_bytes(CONTEXT).div_ceil(3));
        let mut session = model.session(2).unwrap();
        let never = AtomicBool::new(false);
        let prompts: Vec<Vec<u32>> = (0..4).map(|_| words(random, 100)).collect();
        let mut answer_all = |budget: usize| {
            let capacity = Capacity { context: CONTEXT, parallel: 4, prefix_cache_bytes: budget };
            let mut scheduler = Scheduler::new(&mut session, model.pool(budget).unwrap(), capacity).unwrap();
            for (number, prompt) in prompts.iter().enumerate() {
                let mut job = job(prompt, 700, &never);
                job.picking.forbids_end = true;
                job.client.number = number;
                scheduler.submit(job);
            }
            let mut ended: Vec<_> = std::iter::repeat_with(|| scheduler.step()).flatten().take(4).collect();
            ended.sort_by_key(|(job, _)| job.client.number);
            (Vec::from_iter(ended.into_iter().map(|(job, _)| job.client.answer)), scheduler.counts().preemptions)
        };
        let (ample, none) = answer_all(1 << 30);
        let (tight, some) = answer_all(budget);
        assert!(ample == tight && ample.iter().all(|answer| answer.len() == 700), "{name}");
        assert!(none == 0 && some > 0, "{name}: {some}");
    }
}
