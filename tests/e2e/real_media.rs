//! SmolVLM-256M-Instruct and Whisper, from the hub.

use std::{fs, ops::ControlFlow, sync::atomic::AtomicBool};

use bytemuck::cast_slice;
use kerncast::{ChatOptions, Message, Options, Pixels, Request, Sampling, Text, Transcription, read_audio};
use kerncast_hub::{Need, locate};
use serde_json::{Value, json};

use crate::support::{data, kerncast, load, runnable_targets};

const SEEING: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";

fn recorded(file: &str) -> serde_json::Map<String, Value> {
    serde_json::from_slice(&fs::read(data(file)).unwrap()).unwrap()
}

fn model(name: &str) -> (kerncast::Model, Text) {
    let path = locate(name.as_ref(), Need::Weights).unwrap();
    (load(&path, &Options::default()), Text::load(&path).unwrap())
}

#[test]
#[ignore = "downloads a model"]
fn five_pictures_give_the_pixels_the_prompt_and_the_greedy_tokens_of_transformers() {
    let ((model, text), pictures) = (model(SEEING), recorded("images/recorded.json"));
    let mut generator = model.generator(2, 2048).unwrap();
    assert_eq!(pictures.len(), 5);
    for (name, expected) in pictures {
        let image = model.image(&Pixels::read(&data("images").join(&name)).unwrap()).unwrap();
        let hash = |bytes: &[u8]| blake3::hash(bytes).to_string();
        assert_eq!(hash(cast_slice(&image.preprocessed(model.vision().unwrap()))), expected["pixels_blake3"], "{name}");
        let chat = [Message::with_images("user", 1, expected["question"].as_str().unwrap())];
        let prompt = model.prompt(&text, &text.encode_chat(&chat, &ChatOptions::default()).unwrap(), &[image]).unwrap();
        assert_eq!(hash(cast_slice(&prompt.tokens)), expected["prompt_blake3"], "{name}");

        let wanted: Vec<u32> = serde_json::from_value(expected["tokens"].clone()).unwrap();
        let (mut prompt, mut at, cancelled) = (prompt, 0, &AtomicBool::new(false));
        let start = prompt.tokens.len();
        // After a near tie that goes the other way, the answer goes on from transformers' token.
        while at < wanted.len() {
            prompt.tokens.splice(start.., wanted[..at].iter().copied());
            let max_tokens = wanted.len() - at;
            let request = Request { sampling: Sampling::GREEDY, seed: 0, max_tokens, end_tokens: &[], cancelled };
            let compare = |token: u32| {
                let (is_same, tie) = (token == wanted[at], &expected["near_ties"][at.to_string()]);
                assert!(is_same || tie["second"] == token, "{name}: token {at} is {token}, and no near tie");
                at += 1;
                if is_same {
                    return Ok(ControlFlow::Continue(()));
                }
                eprintln!("{name}: token {at} flips, at a margin of {}", tie["margin"]);
                Ok(ControlFlow::Break(()))
            };
            generator.generate(&prompt, &request, compare).unwrap();
        }
    }
}

#[test]
#[ignore = "downloads a model"]
fn a_real_encoder_gives_the_same_bits_on_the_vector_targets() {
    for target in runnable_targets().into_iter().skip(1).take(1) {
        let xray = kerncast(&format!(
            "xray {SEEING} --quant q8_0 --image-tokens 64 --only output --only logits --against {target}"
        ));
        assert!(xray.arg("--image").arg(data("images/sign.png")).stdout().contains("in every bit"));
    }
}

#[test]
#[ignore = "downloads models"]
fn whisper_gives_the_greedy_tokens_of_transformers() {
    for (name, cases) in recorded("speech/recorded.json") {
        let (model, text) = model(&name);
        let mut transcriber = model.transcriber(2).unwrap();
        for case in cases.as_array().unwrap() {
            let samples = read_audio(&data("speech").join(case["file"].as_str().unwrap()), 16_000).unwrap();
            let (translates, timestamps) = (case["task"] == "translate", case["timestamps"] == true);
            let wanted = Transcription { translates, timestamps, ..Default::default() };
            let heard = transcriber.transcribe(&text, &samples, &wanted, |_, _| ControlFlow::Continue(())).unwrap();
            let tokens = Vec::from_iter(heard.segments.iter().flat_map(|segment| &segment.tokens));
            assert_eq!(
                (json!(heard.language), json!(tokens)),
                (case["language"].clone(), case["tokens"].clone()),
                "{name}"
            );
            // Where a sentence is divided in its middle is a near tie, which the FP16 cache tips in one of these.
            let ends = Vec::from_iter(heard.segments.iter().map(|segment| json!(segment.end)));
            let outer = |ends: &[Value]| (ends.len(), ends[0].clone(), ends[ends.len() - 1].clone());
            assert!(!timestamps || outer(&ends) == outer(case["ends"].as_array().unwrap()), "{name}");
        }
    }
}

#[test]
#[ignore = "downloads models"]
fn words_end_when_transformers_says() {
    let samples = read_audio(&data("speech/ferry.flac"), 16_000).unwrap();
    for (name, expected) in recorded("speech/words.json") {
        let expected: Vec<(String, f64)> = serde_json::from_value(expected).unwrap();
        let (model, text) = model(&name);
        let wanted = Transcription { words: true, ..Default::default() };
        let heard =
            model.transcriber(2).unwrap().transcribe(&text, &samples, &wanted, |_, _| ControlFlow::Continue(()));
        let segments = heard.unwrap().segments;
        let words =
            Vec::from_iter(segments.iter().flat_map(|segment| segment.words.iter().map(move |word| (word, segment))));
        assert_eq!(words.len(), expected.len());
        for ((word, segment), (spelling, end)) in words.into_iter().zip(expected) {
            // One of the encoder's rows.
            let is_near = (word.end - end.clamp(segment.start, segment.end)).abs() < 0.021;
            assert!(word.text.trim() == spelling && is_near, "{name}: {word:?} for {spelling} at {end}");
        }
    }
}

fn words(samples: &[f32]) -> Vec<String> {
    let (model, text) = model("openai/whisper-tiny");
    let heard = model
        .transcriber(2)
        .unwrap()
        .transcribe(&text, samples, &Transcription::default(), |_, _| ControlFlow::Continue(()));
    let said = heard.unwrap().text().to_lowercase();
    said.split(|next: char| !next.is_alphanumeric()).filter(|word| !word.is_empty()).map(String::from).collect()
}

#[test]
#[ignore = "downloads a model"]
fn silence_gives_no_words_and_no_window_edge_loses_one() {
    let hiss = |level: f32, seconds: usize| {
        Vec::from_iter(
            crate::tiny::tokens(16_000 * seconds).into_iter().map(|byte| (byte as f32 / 128.0 - 1.0) * level),
        )
    };
    let hum = Vec::from_iter((0..160_000).map(|at| 0.1 * (at as f32 * 0.02).sin()));
    for silence in [hiss(0.0, 1), hiss(0.0, 70), hiss(1e-4, 5), hiss(0.003, 31), hiss(0.3, 10), hum, vec![0.0; 10]] {
        assert_eq!(words(&silence), [""; 0]);
    }
    let speech = read_audio(&data("speech/ferry.flac"), 16_000).unwrap();
    // It spells "veterinarian" and "they are" in several ways.
    let clear =
        "most of the passengers are not tourists teachers nurses electricians and the occasional people who live \
                 on the mainland and cross the sound because somebody on the other side needs them "
            .repeat(2);
    // The first window ends in the second sentence, at another place each time.
    for start in [23.1, 25.0, 27.3, 29.2, 29.9, 65.0] {
        let mut long = [&speech[..], &hiss(1e-3, 70)].concat();
        long.splice((start * 16_000.0) as usize.., speech.iter().copied());
        let heard = words(&long);
        let mut rest = heard.iter();
        let has_all = clear.split_whitespace().all(|word| rest.any(|next| next == word));
        assert!(has_all && heard.len() <= clear.split_whitespace().count() + 8, "{start}: {}", heard.join(" "));
    }
}
