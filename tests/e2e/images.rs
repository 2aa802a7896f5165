//! Models that take images, on tiny checkpoints.

use std::{fs, path::Path};

use base64::Engine;
use kerncast::{ChatOptions, Message, Options, Pixels, Prompt, Target, Text};
use kerncast_checkpoint::gguf::{self, TensorInfo};
use kerncast_conformance::{Bench, record_prompt};
use kerncast_engine::Compilation;
use serde_json::{Value, json};

use crate::{
    encoded::{Encoded, SEEING},
    serving::{Server, response},
    support::{NEON_CC, NEON_RUNNER, Run, kerncast, load, runnable_targets, same_bits, shared_cache},
    tiny::{self, Tiny},
};

fn compare(tiny: &Encoded, model: &Path) -> Result<(), String> {
    tiny.trial.run(&load(model, &Options::default()), 2).map(drop).map_err(|error| format!("{error:#}"))
}

#[test]
fn text_and_two_images_match_transformers_from_safetensors_and_from_a_gguf_pair() {
    // The last has the tiles of SmolVLM 2.2B, whose 384 pixels are no whole number of its patches of 14.
    for name in SEEING.into_iter().chain(["qwen3_5_moe_vision", "idefics3_ragged"]) {
        let tiny = Encoded::new(name);
        assert_eq!([compare(&tiny, &tiny.path()), compare(&tiny, &tiny.gguf("f32"))], [Ok(()), Ok(())], "{name}");
    }
    let causal = Encoded::new("gemma4_causal");
    assert_eq!(compare(&causal, &causal.path()), Ok(()));
    kerncast("convert -o /dev/null").arg(causal.path()).fails(&["--image-tokens 0"]);
}

#[test]
fn the_comparison_notices_each_setting() {
    for (name, file, key, value) in [
        ("qwen3_vl", "config.json", "/text_config/rope_scaling/mrope_section", json!([14, 1, 1])),
        ("qwen3_vl", "config.json", "/vision_config/deepstack_visual_indexes", json!([0, 2])),
        ("qwen3_vl", "preprocessor_config.json", "/image_std/1", json!(0.4)),
        ("gemma4_vision", "config.json", "/text_config/use_bidirectional_attention", json!(null)),
        ("gemma4_causal", "config.json", "/text_config/pad_token_id", json!(0)),
        ("idefics3", "preprocessor_config.json", "/size/longest_edge", json!(92)),
        ("qwen3_5_vision", "config.json", "/text_config/rope_parameters/mrope_section", json!([6, 1, 1])),
        ("qwen2_5_vl", "config.json", "/rope_scaling/mrope_section", json!([6, 4, 6])),
        ("qwen2_5_vl", "config.json", "/vision_config/window_size", json!(448)),
        ("qwen2_5_vl", "config.json", "/vision_config/fullatt_block_indexes", json!([])),
        ("gemma3_vision", "config.json", "/text_config/sliding_window", json!(1000)),
        ("gemma3_vision", "preprocessor_config.json", "/resample", json!(3)),
    ] {
        let tiny = Encoded::new(name).with(file, |settings| *settings.pointer_mut(key).unwrap() = value);
        assert!(compare(&tiny, &tiny.path()).unwrap_err().contains("transformers 5.27.1 in FP32 has"), "{key}");
    }
}

pub fn with_pictures(tiny: &Encoded, words: &str) -> Run {
    kerncast(words).arg(tiny.path()).arg("--image").arg(tiny.picture(70, 41)).arg("--image").arg(tiny.picture(13, 30))
}

#[test]
fn targets_threads_and_batches_give_the_same_bits() {
    for (name, quant) in SEEING.into_iter().zip(["q8_0", "bf16"].into_iter().cycle()) {
        let (tiny, mut tokens) = (Encoded::new(name), tiny::tokens(20));
        (tokens[3], tokens[11]) = (tiny.placeholder, tiny.placeholder);
        let logits = |options: &str| {
            let run = with_pictures(&tiny, &format!("logits --quant {quant} {options}"));
            run.with_tokens(&format!("{tokens:?}"), tiny.folder.path()).stdout();
            fs::read(tiny.folder.path().join("logits.npy")).unwrap()
        };
        let expected = logits("");
        assert!(expected.len() > 50 * 320 * 4);
        for target in runnable_targets() {
            for (threads, batch) in [(1, 1), (2, 7), (3, 50)] {
                let options = format!("--target {target} --threads {threads} --batch {batch}");
                assert!(logits(&options) == expected, "{name} {options}");
            }
        }
    }
}

#[test]
#[ignore = "needs aarch64-linux-gnu-gcc and qemu-aarch64"]
fn emulated_neon_equals_this_cpu_in_every_operation_of_encoders() {
    let bench = Bench::new(shared_cache(), Target::Neon, NEON_CC, NEON_RUNNER).unwrap();
    for name in ["qwen2_5_vl", "qwen3_vl", "gemma4_vision", "whisper"] {
        let tiny = Encoded::new(name);
        let (native, steps) = (load(&tiny.path(), &Options::default()), tiny.trial.unbroken_steps());
        let prompt = tiny.trial.prompt(&native).unwrap();
        let neon = Compilation::new(&tiny.path(), &Options { target: Target::Neon, ..Options::default() }).unwrap();
        let (recording, logits) = record_prompt(&neon, &prompt, &steps).unwrap();
        let weights = neon.weights(&bench.cache).unwrap().file;
        bench.replay(&recording, &neon.sources, (&neon.lowered, &neon.program), &weights).unwrap();
        let (mut session, mut sequence) = (native.session(2).unwrap(), native.sequence(prompt.tokens.len()).unwrap());
        let tokens = sequence.rewind_to(&prompt);
        assert!(same_bits(session.feed(&mut sequence, tokens).unwrap(), &logits[logits.len() - native.vocabulary()..]));
    }
}

/// Its images are longer than a usual step, its window, and several chunks of attention.
fn with_long_spans() -> Encoded {
    Encoded::new("gemma4_vision")
        .with("config.json", |config| config["text_config"]["sliding_window"] = json!(200))
        .with("config.json", |config| config["text_config"]["max_position_embeddings"] = json!(4096))
        .with("config.json", |config| config["vision_config"]["pooling_kernel_size"] = json!(1))
        .with("processor_config.json", |processor| processor["image_processor"]["max_soft_tokens"] = json!(560))
}

#[test]
fn xray_sees_into_an_encoder() {
    for tiny in [Encoded::new("qwen3_vl"), with_long_spans()] {
        let table = with_pictures(&tiny, "xray --table").stdout();
        assert!(table.contains("see.layer.1.attention") && table.contains("agree with the interpreter in every bit"));
    }
    let (tiny, folder) = (Encoded::new("idefics3"), tempfile::tempdir().unwrap());
    let dump = folder.path().join("dump.safetensors");
    with_pictures(&tiny, "xray --only see.").arg("--save").arg(&dump).stdout();
    assert!(with_pictures(&tiny, "xray").arg("--against").arg(&dump).stdout().contains("in every bit"));
    let changed = tiny.with("config.json", |config| config["vision_config"]["layer_norm_eps"] = json!(0.1));
    let report = with_pictures(&changed, "xray").arg("--against").arg(&dump).exits(1).0;
    assert!(
        report.contains("First difference: see.layer.0.ln1, from layer_norm") && report.contains("row 0"),
        "{report}"
    );
}

#[test]
fn a_follow_up_encodes_nothing_again_and_another_image_is_not_mistaken_for_the_first() {
    for tiny in ["idefics3", "qwen3_5_vision"].map(Encoded::new).into_iter().chain([with_long_spans()]) {
        let (model, text) = (load(&tiny.path(), &Options::default()), Text::load(&tiny.path()).unwrap());
        let prompt = |shade: u8, later: &[Message]| {
            let image = model.image(&Pixels::new(40, 30, vec![shade; 3600]).unwrap()).unwrap();
            let chat = [&[Message::with_images("user", 2, "")], later].concat();
            model
                .prompt(&text, &text.encode_chat(&chat, &ChatOptions::default()).unwrap(), &[image.clone(), image])
                .unwrap()
        };
        let (mut session, open) = (model.session(2).unwrap(), || model.sequence(model.max_context()).unwrap());
        let mut read = |sequence: &mut kerncast::Sequence, prompt: &Prompt| {
            let (mut rest, mut logits) = (sequence.rewind_to(prompt), Vec::new());
            let profile = session.profile(|session| {
                while !rest.is_empty() {
                    let rows = sequence.next_prompt_rows(100);
                    logits = session.feed(sequence, rest.split_off(..rows).unwrap())?.to_vec();
                }
                Ok(())
            });
            let encoded = profile
                .unwrap()
                .into_iter()
                .any(|(id, time)| id.is_some_and(|id| id.starts_with("full_")) && time > 0.0);
            (logits, encoded)
        };
        let (mut kept, later) = (open(), [Message::new("assistant", "Grey."), Message::new("user", "Sure?")]);
        assert!(read(&mut kept, &prompt(9, &[])).1);
        for (shade, encodes) in [(9, false), (10, true)] {
            let (logits, encoded) = read(&mut kept, &prompt(shade, &later));
            assert!(encoded == encodes && same_bits(&logits, &read(&mut open(), &prompt(shade, &later)).0));
        }
    }
}

fn image_part(file: &Path) -> Value {
    let data = base64::engine::general_purpose::STANDARD.encode(fs::read(file).unwrap());
    json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{data}")}})
}

#[test]
fn the_server_answers_as_run_does_and_keys_its_prefixes_on_pixels() {
    const CHAT: &str = "/v1/chat/completions";
    for tiny in [Encoded::new("qwen3_vl"), with_long_spans()] {
        let expected = with_pictures(&tiny, "run --temp 0 -n 12 -p Hi").stdout();
        let [first, second, other] = [(70, 41), (13, 30), (14, 31)].map(|(x, y)| image_part(&tiny.picture(x, y)));
        let server = Server::new(&tiny.path(), tiny, "");
        let ask = |second: &Value| {
            let content = json!([first, second, {"type": "text", "text": "Hi"}]);
            json!({"messages": [{"role": "user", "content": content}], "temperature": 0, "max_tokens": 12, "logprobs": true})
        };
        let count = |reply: &Value, key: &str| reply["usage"].pointer(key).unwrap().as_u64().unwrap();
        let [cold, warm, unlike] = [&second, &second, &other].map(|second| server.post(CHAT, &ask(second)));
        assert_eq!(cold["choices"][0]["message"]["content"].as_str().unwrap().trim(), expected.trim());
        assert!(warm["choices"] == cold["choices"] && unlike["choices"] != cold["choices"]);
        let [all, same, changed] = [
            (&cold, "/prompt_tokens"),
            (&warm, "/prompt_tokens_details/cached_tokens"),
            (&unlike, "/prompt_tokens_details/cached_tokens"),
        ]
        .map(|(reply, key)| count(reply, key));
        assert!(same + 16 >= all && changed + 20 < all, "{all} {same} {changed}");

        let together: Vec<_> = (0..3).map(|_| server.start(CHAT, &ask(&second))).collect();
        for connection in together {
            assert_eq!(serde_json::from_str::<Value>(&response(connection).2).unwrap()["choices"], cold["choices"]);
        }
        let own = format!("http://{}/health", server.address);
        for (url, reason) in
            [(&*own, "fetches nothing"), ("data:;base64,aGk=", "no PNG"), ("data:;base64,!", "not base64")]
        {
            let (status, _, body) =
                response(server.start(CHAT, &ask(&json!({"type": "image_url", "image_url": {"url": url}}))));
            assert!(status == 400 && body.contains(reason), "{body}");
        }
    }
}

#[test]
fn tiny_and_very_long_images_work_and_a_limit_holds() {
    for name in SEEING {
        let tiny = Encoded::new(name);
        // Every image of Gemma 3 takes the same.
        for limit in [None, Some(if name == "gemma3_vision" { 36 } else { 17 })] {
            let model = load(&tiny.path(), &Options { image_tokens: limit, ..Options::default() });
            for (width, height) in [(1, 1), (2, 3), (1, 20_000), (20_000, 1), (5000, 7), (33, 1500), (700, 699)] {
                let image = model.image(&Pixels::new(width, height, vec![7; 3 * width * height]).unwrap());
                assert!((1..=limit.unwrap_or(160)).contains(&image.unwrap().rows()), "{name}: {width} by {height}");
            }
        }
    }
}

#[test]
fn a_chat_takes_images_at_any_turn_and_a_message_cannot_spell_one() {
    let tiny = Encoded::new("qwen3_vl");
    let turns = format!("<|image_pad|>\n/image {}\nAnd this?\nThanks\n", tiny.picture(9, 9).display());
    let stats = with_pictures(&tiny, "run -n 2 --stats").stdin(turns).both().1;
    let new: Vec<usize> = stats.lines().map(|line| line.split(' ').nth(3).unwrap().parse().unwrap()).collect();
    assert!(new.len() == 3 && new[0] > 80 && new[1] >= new[2] + 16 && new[1] < new[0], "{stats}");

    let file = tiny.picture(9, 9).with_extension("json");
    let typed = format!("One\n/save {}\nTwo\n", file.display());
    let whole = with_pictures(&tiny, "run -n 4 --temp 0").stdin(typed).stdout();
    let typed = format!("/load {}\nTwo\n", file.display());
    assert!(whole.ends_with(&kerncast("run -n 4 --temp 0").arg(tiny.path()).stdin(typed).stdout()));
}

#[test]
fn what_is_missing_or_wrong_is_named() {
    let (tiny, text_only) = (Encoded::new("qwen3_vl"), Tiny::new("llama_odd"));
    let (picture, gguf) = (tiny.picture(20, 20), tiny.gguf("bf16"));
    let run = |model: &Path| kerncast("run -n 3 --temp 0 -p Hi --image").arg(&picture).arg(model);
    run(&text_only.path()).fails(&["takes no images"]);
    run(&tiny.path()).words("--image-tokens 0").fails(&["takes no images"]);
    run(&tiny.path()).words("--raw").fails(&["0 of <|image_pad|> for 1 images"]);
    run(&tiny.path()).words("--context 20").fails(&["do not fit in a context of 20"]);
    run(&tiny.path()).arg("--image").arg(tiny.path().join("config.json")).fails(&["config.json", "no PNG"]);

    let (answer, elsewhere) = (run(&gguf).stdout(), text_only.folder.path().join("encoder.gguf"));
    let words = |model: &Path| kerncast("logits").arg(model).logits(&tiny::tokens(12));
    let with_encoder = words(&gguf);
    fs::rename(gguf.with_file_name("mmproj-tiny-bf16.gguf"), &elsewhere).unwrap();
    run(&gguf).fails(&["--mmproj"]);
    assert!(same_bits(&words(&gguf), &with_encoder));
    assert_eq!(run(&gguf).arg("--mmproj").arg(&elsewhere).stdout(), answer);
    run(&gguf).arg("--mmproj").arg(&gguf).fails(&["no mmproj file"]);

    // An encoder of another family is refused if it is named, and passed over if it only lies there.
    let other = text_only.gguf("bf16");
    run(&other).arg("--mmproj").arg(&elsewhere).fails(&["llama+qwen3vl_merger", "not supported"]);
    fs::rename(elsewhere, other.with_file_name("mmproj-bf16.gguf")).unwrap();
    assert!(!words(&other).is_empty());

    let unread = tiny.with("config.json", |config| config["vision_config"]["depth"] = json!(2));
    run(&unread.path()).fails(&["would have no effect", "visual.blocks.2"]);
}

#[test]
fn text_has_the_same_bits_with_the_encoder_and_without() {
    for name in ["qwen3_5_vision", "qwen2_5_vl", "gemma3_vision"] {
        let tiny = Encoded::new(name);
        let logits = |options: &str| kerncast("logits").arg(tiny.path()).words(options).logits(&tiny::tokens(40));
        assert!(same_bits(&logits(""), &logits("--image-tokens 0")), "{name}");
    }
}

#[test]
fn where_an_encoder_is_optional_its_refusal_waits_for_an_image() {
    let scanning = Encoded::new("gemma3_vision")
        .with("preprocessor_config.json", |processor| processor["do_pan_and_scan"] = json!(true));
    let unprepared = Encoded::new("qwen3_5_vision");
    fs::remove_file(unprepared.path().join("preprocessor_config.json")).unwrap();
    for (tiny, cause) in [(scanning, "do_pan_and_scan"), (unprepared, "needs preprocessor_config.json")] {
        kerncast("run -n 2 -p Hi").arg(tiny.path()).stdout();
        with_pictures(&tiny, "run -n 2 -p Hi").fails(&["takes no images", cause]);
        assert!(kerncast("explain").arg(tiny.path()).stdout().contains(cause));
    }
}

#[test]
fn the_marks_of_an_image_are_encoded_with_the_text_around_them() {
    let tiny = Encoded::new("gemma3_vision");
    let (model, text) = (load(&tiny.path(), &Options::default()), Text::load(&tiny.path()).unwrap());
    let images = vec![model.image(&Pixels::new(1, 1, vec![7; 3]).unwrap()).unwrap(); 2];
    // The processor of transformers replaces each placeholder in the text, and then encodes that.
    let written = "user\n<start_of_image><start_of_image>\nHi";
    let marked = format!("\n\n<start_of_image>{}<end_of_image>\n\n", "<image_soft_token>".repeat(36));
    let expected = text.encode(&written.replace("<start_of_image>", &marked)).unwrap();
    let [short, expanded] = [text.encode(written).unwrap(), expected.clone()];
    let [short, expanded] = [short, expanded].map(|tokens| model.prompt(&text, &tokens, &images).unwrap());
    assert_eq!([&short.tokens, &expanded.tokens], [&expected; 2]);
    assert!(short.spans().eq(expanded.spans()) && short.spans().count() == 2);
}

#[test]
fn early_mmproj_files_may_swap_the_names_of_the_feed_forward_matrices() {
    for name in ["gemma3_vision", "qwen2_5_vl"] {
        let tiny = Encoded::new(name);
        let (model, projector) = (tiny.gguf("f32"), tiny.folder.path().join("mmproj-tiny-f32.gguf"));
        let file = kerncast_checkpoint::Checkpoint::open(&projector).unwrap();
        let swapped = |name: &str| name.replace("_up", "_").replace("_down", "_up").replace("ffn_.", "ffn_down.");
        let tensors = file.tensors.iter().map(|(name, tensor)| TensorInfo {
            name: swapped(name),
            format: tensor.format.unwrap(),
            shape: tensor.shape.clone(),
        });
        let data =
            Vec::from_iter(file.tensors.iter().map(|(name, own)| file.read(name, 0..own.bytes as usize).unwrap()));
        let (metadata, mut bytes) = (gguf::read_metadata(&projector).unwrap(), Vec::new());
        gguf::write(&mut bytes, &metadata, &Vec::from_iter(tensors), |at, out| Ok(out.write_all(&data[at])?)).unwrap();
        fs::write(projector, bytes).unwrap();
        assert_eq!(compare(&tiny, &model), Ok(()), "{name}");
    }
}

#[test]
fn gemma_3s_encoder_is_found_under_its_published_names_too() {
    let tiny = Encoded::new("gemma3_vision").with_tensors(|tensors| {
        tensors.iter_mut().for_each(|(name, _)| *name = name.replace("vision_tower.", "vision_tower.vision_model."));
    });
    assert_eq!(compare(&tiny, &tiny.path()), Ok(()));
}

#[test]
fn a_draft_head_changes_no_answer_about_images() {
    let plain = Encoded::new("qwen3_5_vision");
    // The head is made of tensors of the model's that have its shapes.
    let drafting = Encoded::new("qwen3_5_vision").with_tensors(|tensors| {
        for (name, tensor) in tensors.clone() {
            let own = name.trim_start_matches("model.language_model.").trim_end_matches(".weight");
            let in_layer = own.strip_prefix("layers.1.").map(|rest| format!("layers.0.{rest}"));
            let others: &[&str] = match own {
                "norm" => &["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"],
                "layers.1.self_attn.o_proj" => &["fc"],
                _ => &[],
            };
            let names = others.iter().copied().chain(in_layer.as_deref());
            tensors.extend(names.map(|name| (format!("mtp.{name}.weight"), tensor.clone())));
        }
    });
    assert!(kerncast("explain").arg(drafting.path()).stdout().contains("== draft"));
    assert_eq!(compare(&drafting, &drafting.path()), Ok(()));
    let answer = |tiny: &Encoded| with_pictures(tiny, "run --temp 0.8 --seed 3 -n 30 -p Hi").stdout();
    assert_eq!(answer(&drafting), answer(&plain));
}
