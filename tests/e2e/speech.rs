//! `transcribe` and the audio endpoints, on a tiny checkpoint whose windows are 3 seconds long.

use std::fs;

use serde_json::{Value, json};

use crate::{
    encoded::{Encoded, write_wave},
    export::program,
    serving::Server,
    support::{kerncast, repository, runnable_targets},
    tiny::Tiny,
};

#[test]
fn a_long_recording_gives_the_same_bits_on_every_target_and_times_that_never_go_back() {
    let tiny = Encoded::new("whisper");
    let audio = tiny.recording(150_000);
    for quant in ["bf16", "q8_0"] {
        let transcribe = |options: &str| {
            kerncast(&format!("transcribe -f json --quant {quant} {options}")).arg(tiny.path()).arg(&audio)
        };
        let expected = transcribe("").json();
        for (target, threads) in runnable_targets().into_iter().zip([3, 1, 2, 3]) {
            assert_eq!(transcribe(&format!("--target {target} --threads {threads}")).json(), expected, "{target}");
        }
        let segments = expected["segments"].as_array().unwrap();
        let times = Vec::from_iter(
            segments.iter().flat_map(|segment| ["start", "end"].map(|key| segment[key].as_f64().unwrap())),
        );
        assert!(segments.len() > 2 && times.is_sorted() && times[times.len() - 1] <= 9.375, "{times:?}");
    }
}

#[test]
fn xray_sees_into_the_features_and_the_encoder() {
    let tiny = Encoded::new("whisper");
    let table = kerncast("xray --table --audio").arg(tiny.recording(20_000)).arg(tiny.path()).stdout();
    let parts = ["features.log_mel", "hear.layer.1.attention", "layer.1.cross_attention", "in every bit"];
    assert!(parts.iter().all(|part| table.contains(part)), "{table}");
}

#[test]
fn the_output_follows_its_ending_and_mistakes_are_named() {
    let (tiny, text_only) = (Encoded::new("whisper"), Tiny::new("llama_odd"));
    let (audio, subtitles) = (tiny.recording(40_000), tiny.folder.path().join("words.VTT"));
    let transcribe = |options: &str| kerncast("transcribe").arg(tiny.path()).arg(&audio).words(options);
    transcribe("-o").arg(&subtitles).stdout();
    assert!(fs::read_to_string(subtitles).unwrap().starts_with("WEBVTT\n\n00:00:0"));
    assert_eq!(transcribe("-f json -l de-AT").json()["language"], "de");
    let texts = ["-l en", "-l de", "-l de --translate", "-l de -p Names"]
        .map(|options| transcribe(&format!("-f json {options}")).stdout());
    assert!(texts.windows(2).all(|pair| pair[0].split("segments").last() != pair[1].split("segments").last()));

    transcribe("-l xx").fails(&["none of the languages: de en"]);
    transcribe("-o").arg(&audio).fails(&["is an input"]);
    transcribe("-f doc").exits_with_usage();
    kerncast("transcribe").arg(text_only.path()).arg(&audio).fails(&["does not transcribe"]);
    kerncast("transcribe").arg(tiny.path()).arg(tiny.path().join("config.json")).fails(&["config.json", "no WAV"]);
    for command in ["run -p Hi", "bench -p 9 -n 2"] {
        kerncast(command).arg(tiny.path()).fails(&["kerncast transcribe"]);
    }
    kerncast("convert -o /dev/null").arg(tiny.path()).fails(&["GGUF cannot describe"]);
    write_wave(&audio, &[0.0, f32::NAN]);
    transcribe("").fails(&["not finite"]);

    write_wave(&audio, &[0.5; 7]);
    let english = tiny.with("generation_config.json", |settings| settings["is_multilingual"] = json!(false));
    let transcribe = |options: &str| kerncast("transcribe").arg(english.path()).arg(&audio).words(options);
    transcribe("--translate").fails(&["only English"]);
    assert_eq!(transcribe("-f json").json()["language"], "en");
}

#[test]
fn a_fine_tuned_model_keeps_its_language_and_task() {
    let tiny = Encoded::new("whisper");
    let (audio, file) = (tiny.recording(40_000), tiny.path().join("generation_config.json"));
    let published: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let transcribe = |presets: Value, options: &str| {
        let mut settings = published.clone();
        presets.as_object().unwrap().iter().for_each(|(key, value)| settings[key] = value.clone());
        fs::write(&file, settings.to_string()).unwrap();
        kerncast("transcribe -f json").arg(tiny.path()).arg(&audio).words(options)
    };
    let [english, german, translated] =
        ["-l en", "-l de", "-l de --translate"].map(|options| transcribe(json!({}), options).stdout());
    let forced = json!([[1, published["lang_to_id"]["<|de|>"]], [2, published["task_to_id"]["translate"]]]);
    for (presets, options, expected) in [
        (json!({"language": "German", "task": "transcribe"}), "", &german),
        (json!({"language": "<|en|>", "forced_decoder_ids": forced}), "", &english),
        (json!({"language": "de"}), "-l en", &english),
        (json!({"language": "de", "task": "translate"}), "", &translated),
        (json!({"forced_decoder_ids": forced}), "", &translated),
    ] {
        assert_eq!(&transcribe(presets.clone(), options).stdout(), expected, "{presets}");
    }
    transcribe(json!({"language": "Hindi"}), "").fails(&["generation_config.json", "Hindi", "lang_to_id"]);
    transcribe(json!({"task": "sing"}), "").fails(&["generation_config.json", "neither"]);
}

#[test]
#[ignore = "needs Python with openai"]
fn the_official_client_transcribes_as_the_command_does() {
    let tiny = Encoded::new("whisper");
    let audio = tiny.recording(100_000);
    let expected = ["text", "srt", "vtt", "json"]
        .map(|format| kerncast("transcribe -l de -f").arg(format).arg(tiny.path()).arg(&audio).stdout());
    let server = Server::new(&tiny.path(), tiny, "");
    let script = repository().join("tests/clients/openai_audio.py");
    program("python3")
        .arg(script)
        .arg(format!("http://{}", server.address))
        .arg(&audio)
        .stdin(json!(expected).to_string())
        .stdout();
}
