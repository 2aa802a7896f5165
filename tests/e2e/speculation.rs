//! Speculative decoding changes no token and no bit of a logit.

use std::{fs, ops::ControlFlow};

use kerncast_engine::{
    Capacity, Client, Constraint, Draft, DraftModel, Drafter, Drafting, Finish, Job, Logprobs, Mask, Model, Ngrams,
    Options, Outcome, Picking, Request, Scheduler,
};
use kerncast_text::{Sampling, Text};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

use crate::{
    generation::{WARM, generate, request},
    serving::{COMPLETE, Server},
    support::{data, kerncast, load},
    tiny::{self, Tiny},
};

/// Each token with the bits of its likeliest logits.
#[derive(Default, Debug, PartialEq)]
struct Answer(Vec<(u32, Option<Logprobs>)>);

impl Client for Answer {
    fn receive(&mut self, token: u32, logprobs: Option<Logprobs>) -> anyhow::Result<ControlFlow<()>> {
        self.0.push((token, logprobs));
        Ok(ControlFlow::Continue(()))
    }
}

impl Answer {
    fn tokens(&self) -> Vec<u32> {
        self.0.iter().map(|(token, _)| *token).collect()
    }
}

fn job(prompt: &[u32], request: Request<'static>) -> Job<'static, Answer> {
    Job {
        picking: Picking { logprobs: Some(3), ..Picking::default() },
        ..Job::new(prompt.into(), request, Answer::default())
    }
}

/// In the order of the prompts' lengths.
fn together(model: &Model, jobs: Vec<Job<'static, Answer>>) -> Vec<(Answer, Outcome)> {
    let mut session = model.session(2).unwrap();
    let capacity = Capacity { context: 1000, parallel: jobs.len(), prefix_cache_bytes: 0 };
    let mut scheduler = Scheduler::new(&mut session, model.pool(1 << 28).unwrap(), capacity).unwrap();
    jobs.into_iter().for_each(|job| scheduler.submit(job));
    let mut answers = Vec::new();
    while !scheduler.is_idle() {
        answers.extend(scheduler.step().into_iter().map(|(job, outcome)| (job.client, outcome.unwrap())));
    }
    answers.sort_by_key(|(_, outcome)| outcome.prefilled);
    answers
}

fn alone(model: &Model, job: Job<'static, Answer>) -> (Answer, Outcome) {
    together(model, vec![job]).remove(0)
}

/// Knows the text to come, and hides it anywhere in a random tree of wrong tokens.
struct Haystack(Vec<u32>, StdRng);

impl Drafter for Haystack {
    fn draft(&mut self, drafting: &mut Drafting) -> anyhow::Result<Draft> {
        let Self(text, random) = self;
        let mut draft = Draft::default();
        let mut nodes = vec![None];
        let mut right = None;
        let mut coming = text[drafting.history.len()..].iter();
        for _ in 0..random.random_range(0..=drafting.room) {
            let chance = random.random_range(0.5..1.0);
            if let Some(&token) = random.random_bool(0.5).then(|| coming.next()).flatten() {
                right = Some(draft.push(right, token, chance));
                nodes.push(right);
            } else {
                let parent = nodes[random.random_range(0..nodes.len())];
                nodes.push(Some(draft.push(parent, random.random_range(0..256), chance)));
            }
        }
        Ok(draft)
    }
}

fn options(kv: &str) -> Options {
    Options { kv: Some(kv.into()), ..Options::default() }
}

#[test]
fn random_trees_give_the_bits_of_plain_decoding_in_every_family() {
    let text = tiny::tokens(tiny::LENGTH);
    let other_caches =
        [("llama_odd", "f16"), ("llama_odd", "q8"), ("gemma4", "f16"), ("gemma4", "q8"), ("gemma4", "f32")];
    for (name, kv) in tiny::NAMES.map(|name| (name, "i16")).into_iter().chain(other_caches) {
        let tiny = Tiny::new(name);
        let model = load(&tiny.path(), &options(kv));
        // One answer crosses the end of a page, and one the point where a ring wraps.
        let asked = [(&text[..1], Sampling::GREEDY), (&text[..100], WARM), (&text[..600], WARM)];
        let jobs = || {
            asked
                .iter()
                .zip(0..)
                .map(|(&(prompt, sampling), seed)| job(prompt, request(sampling, seed, 70 + 5 * seed as usize)))
        };
        let plain = together(&model, jobs().collect());
        let drafting = |(job, (answer, _)): (Job<'static, Answer>, &(Answer, Outcome))| {
            let haystack = Haystack(
                [job.prompt.tokens.clone(), answer.tokens()].concat(),
                StdRng::seed_from_u64(job.request.seed),
            );
            Job { drafter: Some(Box::new(haystack)), draft_tokens: Some(15), ..job }
        };
        let shared = together(&model, jobs().zip(&plain).map(drafting).collect());
        let apart = jobs().zip(&plain).map(|pair| alone(&model, drafting(pair)));
        for ((answer, outcome), (expected, _)) in shared.into_iter().chain(apart).zip(plain.iter().cycle()) {
            assert_eq!(&answer, expected, "{name} {kv}");
            assert!(outcome.accepted >= 20 && outcome.drafted > outcome.accepted, "{name} {kv}: {outcome:?}");
            assert_eq!(outcome.steps + outcome.accepted + 1, outcome.generated);
        }
    }
}

#[test]
fn the_lookup_and_a_second_model_never_change_the_output() {
    let prompt = tiny::tokens(100);
    let narrow = Sampling { top_k: 2, temperature: 0.05, ..WARM };
    let penalised = Sampling { top_p: 0.8, repetition_penalty: 1.3, temperature: 1.5, ..WARM };
    for name in ["llama_wide", "qwen3_5"] {
        let tiny = Tiny::new(name);
        let plain = load(&tiny.path(), &Options::default());
        let model = plain.clone().speculating(Ngrams::new(&Text::load(&tiny.path()).unwrap()).unwrap());
        let small = load(&tiny.path(), &Options { quant: Some("q8_0".into()), ..Options::default() });
        let mut looked_up = 0;
        for (seed, sampling) in (0..).zip([Sampling::GREEDY, narrow, WARM, penalised]) {
            let request = request(sampling, seed, usize::MAX);
            let (expected, outcome) = generate(&mut plain.generator(2, 300).unwrap(), &prompt, &request);
            assert_eq!((expected.len(), outcome.finish, outcome.drafted), (201, Finish::ContextFull, 0));
            for draft_tokens in [None, Some(7)] {
                let mut generator = model.generator(2, 300).unwrap();
                generator.draft_tokens = draft_tokens;
                let (answer, outcome) = generate(&mut generator, &prompt, &request);
                assert_eq!(answer, expected, "{name} {sampling:?}");
                looked_up += draft_tokens.map_or(0, |_| outcome.accepted);

                generator.drafter = Some(Box::new(DraftModel::new(&small, 1, 280).unwrap()));
                let (answer, outcome) = generate(&mut generator, &prompt, &request);
                assert_eq!(answer, expected, "{name} {sampling:?}");
                // The two models share the noise of each draw, so they agree at any temperature.
                let should_agree = draft_tokens.is_some() && sampling.repetition_penalty == 1.0 && sampling.top_k == 0;
                assert!(!should_agree || outcome.accepted > 60, "{name} {sampling:?}: {outcome:?}");
            }
        }
        assert!(looked_up > 10, "{name}: {looked_up}");
    }
}

/// Forces all but every fifth token.
struct Form(Mask, u32);

impl Constraint for Form {
    fn mask(&mut self) -> anyhow::Result<Option<&Mask>> {
        self.0.bits = vec![if self.1.is_multiple_of(5) { 255 } else { 0 }; 32];
        self.0.bits[self.1 as usize / 8] |= 1 << (self.1 % 8);
        Ok((self.1 < 100).then_some(&self.0))
    }

    fn consume(&mut self, _: u32) {
        self.1 += 1;
    }

    fn forced(&mut self) -> anyhow::Result<Vec<u32>> {
        Ok((self.1..self.1.next_multiple_of(5)).collect())
    }
}

#[test]
fn tokens_that_a_constraint_forces_cost_no_step() {
    let tiny = Tiny::new("nemotron_h");
    let plain = load(&tiny.path(), &Options::default());
    let constrained = || Job {
        constraint: Some(Box::new(Form(Mask { bits: Vec::new(), allows_end: false }, 0))),
        draft_tokens: Some(7),
        ..job(&tiny::tokens(20), request(WARM, 1, 200))
    };
    let (expected, outcome) = alone(&plain, constrained());
    assert_eq!((outcome.generated, outcome.steps), (100, 100));
    let (answer, outcome) = alone(&plain.speculating(Ngrams::default()), constrained());
    assert_eq!((answer, outcome.steps), (expected, 20));
}

#[test]
fn the_server_drafts_what_a_schema_forces() {
    let schema = json!({"enum": [{"colour of the harbour light": "green"}, {"colour of the harbour light": "red"}]});
    let format = json!({"type": "json_schema", "json_schema": {"schema": schema}});
    let ask = json!({"prompt": "a", "max_tokens": 100, "temperature": 0, "response_format": format});
    let [(plain, plain_steps), (drafted, steps)] = ["--no-lookup", "--draft-tokens 15"].map(|options| {
        let server = Server::of(Tiny::new("llama_odd"), options);
        (server.post(COMPLETE, &ask)["choices"][0].take(), server.metric("steps_total"))
    });
    assert_eq!(drafted, plain);
    assert!(steps + 10 < plain_steps, "{steps} steps, and {plain_steps} without drafts");
}

pub fn with_mtp_head() -> Tiny {
    Tiny::new("qwen3_5").with(|tiny| {
        let attention = tiny.tensors.keys().find(|name| name.contains("self_attn")).unwrap();
        let layer = attention[..attention.find("self_attn").unwrap()].to_owned();
        let copies = tiny.tensors.iter().filter_map(|(name, tensor)| {
            Some((format!("mtp.layers.0.{}", name.strip_prefix(&layer)?), tensor.clone()))
        });
        let norm = tiny.tensors.iter().find(|(name, _)| name.ends_with("model.norm.weight")).unwrap().1;
        let width = norm.1.len();
        let norms = ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]
            .map(|name| (format!("mtp.{name}.weight"), norm.clone()));
        let projection = (0..2 * width * width).map(|at| f32::from(at % (2 * width + 1) == 0)).collect();
        let mut head: Vec<_> = copies.chain(norms).collect();
        head.push(("mtp.fc.weight".into(), (vec![width, 2 * width], projection)));
        tiny.tensors.extend(head);
    })
}

fn json_of(file: &str) -> Value {
    serde_json::from_slice(&fs::read(data(file)).unwrap()).unwrap()
}

pub fn assistant() -> Tiny {
    Tiny::of("assistant", json_of("assistant.json"), json_of("assistant.recorded.json")["tensors"].take())
}

#[test]
fn gemma_4s_assistant_matches_transformers() {
    let recorded = json_of("assistant.recorded.json");
    let expected: Vec<Vec<f32>> = serde_json::from_value(recorded["logits"].clone()).unwrap();
    let length = recorded["length"].as_u64().unwrap() as usize;
    let (tiny, assistant) = (Tiny::new("gemma4"), assistant());
    let model = load(&tiny.path(), &Options { assistant: Some(assistant.path()), ..Options::default() });
    let (mut session, mut sequence) = (model.session(2).unwrap(), model.sequence(300).unwrap());
    let tokens = tiny::tokens(length + expected.len());
    session.feed(&mut sequence, &tokens[..length]).unwrap();
    let logits = session.predict_with_head(&mut sequence, &tokens[length..]).unwrap().concat();
    assert_eq!(logits.len(), expected.concat().len());
    let error = logits.iter().zip(expected.concat()).map(|(ours, theirs)| (ours - theirs).abs()).fold(0.0, f32::max);
    assert!(f64::from(error) <= recorded["tolerance"].as_f64().unwrap(), "{error}");
}

#[test]
fn draft_heads_are_used_and_never_change_the_output() {
    let (qwen, gemma, assistant) = (with_mtp_head(), Tiny::new("gemma4"), assistant());
    for (tiny, assistant) in [(&qwen, None), (&gemma, Some(assistant.path()))] {
        let plain = load(&tiny.path(), &Options { speculates: false, ..Options::default() });
        let model = load(&tiny.path(), &Options { assistant, ..Options::default() }).speculating(Ngrams::default());
        assert!(plain.compilation.lowered.model.entry("draft").is_none());
        assert!(model.compilation.lowered.model.entry("draft").is_some());
        // At this temperature the noise decides, and only a head looks at every token's.
        let hot = Sampling { temperature: 30.0, ..WARM };
        for (sampling, least_accepted) in [(Sampling::GREEDY, 0), (WARM, 0), (hot, 5)] {
            let job = || job(&tiny::tokens(100), request(sampling, 7, 80));
            let (answer, outcome) = alone(&model, Job { draft_tokens: Some(7), ..job() });
            assert_eq!(answer, alone(&plain, job()).0);
            assert!(outcome.drafted > 100 && outcome.accepted >= least_accepted, "{outcome:?}");
        }
    }
}

#[test]
fn an_assistant_is_given_with_draft_and_must_fit() {
    let (gemma, llama, assistant) = (Tiny::new("gemma4"), Tiny::new("llama_odd"), assistant());
    let run = |model: &Tiny| kerncast("run --raw -p hello -n 20 --seed 1").arg(model.path());
    let assisted = |model: &Tiny, assistant: &Tiny| run(model).words("--draft-tokens 3 --draft").arg(assistant.path());
    assert_eq!(assisted(&gemma, &assistant).stdout(), run(&gemma).arg("--no-lookup").stdout());
    assisted(&llama, &assistant).fails(&["has no assistant", "gemma4_assistant"]);
    run(&assistant).fails(&["only a draft head", "--draft"]);
    let wider = assistant.with(|tiny| tiny.config["backbone_hidden_size"] = json!(128));
    assisted(&gemma, &wider).fails(&["for another model"]);
}
