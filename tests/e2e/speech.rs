//! `transcribe` and the audio endpoints, on a tiny checkpoint whose windows are 3 seconds long.

use std::{fs, io::Write, process::Stdio};

use serde_json::{Value, json};

use crate::{
    encoded::{Encoded, write_wave},
    export::program,
    serving::{Server, response},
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
        let starts_in_its_window = |segment: &Value| {
            let window = segment["seek"].as_f64().unwrap() / 100.0;
            (window..=window + 3.0).contains(&segment["start"].as_f64().unwrap())
        };
        assert!(segments.iter().all(starts_in_its_window), "{expected}");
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
    assert_eq!(transcribe("-f json -l auto").json()["language"], "en");
}

#[test]
fn a_pipe_on_standard_input_is_read_as_the_file_is() {
    let tiny = Encoded::new("whisper");
    let transcribe = || kerncast("transcribe -f json").arg(tiny.path());
    let encoded = ["tones.m4a", "tones.mp3"].map(|name| repository().join("crates/media/tests/data").join(name));
    for file in encoded.into_iter().chain([tiny.recording(40_000)]) {
        let mut piped = transcribe().arg("-").0.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        piped.stdin.take().unwrap().write_all(&fs::read(&file).unwrap()).unwrap();
        assert_eq!(piped.wait_with_output().unwrap().stdout, transcribe().arg(&file).stdout().as_bytes());
    }
    transcribe().arg("-").fails(&["standard input", "no WAV"]);
}

#[test]
fn each_field_of_the_form_is_read_harmless_or_named() {
    let tiny = Encoded::new("whisper");
    let server = Server::new(&tiny.path(), tiny, "");
    let post = |name: &str, value: &str| {
        let field = |name, value| format!("--x\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n");
        let body = field(name, value) + &field("file", "words") + "--x--\r\n";
        let kind = "Content-Type: multipart/form-data; boundary=x\r\n";
        let (status, _, body) = response(server.send("POST /v1/audio/transcriptions", kind, &body));
        assert_eq!(status, 400);
        body
    };
    // A form that passes gets as far as its file.
    for (name, value) in [("model", "any"), ("language", "auto"), ("stream", "False"), ("chunking_strategy", "auto")] {
        assert!(post(name, value).contains("no WAV"), "{name}");
    }
    for (name, value) in [("include[]", "logprobs"), ("keywords[]", "Ada"), ("response_format", "diarized_json")] {
        assert!(post(name, value).contains(name), "{name}");
    }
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
    let [detected, english, german, translated] =
        ["", "-l en", "-l de", "-l de --translate"].map(|options| transcribe(json!({}), options).stdout());
    let forced = json!([[1, published["lang_to_id"]["<|de|>"]], [2, published["task_to_id"]["translate"]]]);
    for (presets, options, expected) in [
        (json!({"language": "German", "task": "transcribe"}), "", &german),
        (json!({"language": "<|en|>", "forced_decoder_ids": forced}), "", &english),
        (json!({"language": "de"}), "-l en", &english),
        (json!({"language": "de"}), "-l auto", &detected),
        (json!({"language": "en"}), "-l auto", &detected),
        (json!({"language": "de", "task": "translate"}), "", &translated),
        (json!({"forced_decoder_ids": forced}), "", &translated),
    ] {
        assert_eq!(&transcribe(presets.clone(), options).stdout(), expected, "{presets}");
    }
    transcribe(json!({"language": "Hindi"}), "").fails(&["generation_config.json", "Hindi", "lang_to_id"]);
    transcribe(json!({"task": "sing"}), "").fails(&["generation_config.json", "neither"]);
}

fn with_alignment_heads(heads: Value) -> Encoded {
    let tiny = Encoded::new("whisper");
    let file = tiny.path().join("generation_config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    config["alignment_heads"] = heads;
    fs::write(file, config.to_string()).unwrap();
    tiny
}

#[test]
fn words_lie_in_order_in_their_segments_with_the_same_bits_and_change_no_token() {
    let (tiny, misfit) = (with_alignment_heads(json!([[0, 3], [1, 1]])), with_alignment_heads(json!([[2, 0]])));
    let audio = tiny.recording(150_000);
    let transcribe = |tiny: &Encoded, options: &str| kerncast("transcribe").arg(tiny.path()).arg(&audio).words(options);
    let timed = transcribe(&tiny, "-f json --words").json();
    assert_eq!(transcribe(&tiny, "-f json --words --target scalar -t 3").json(), timed);
    assert_eq!(transcribe(&misfit, "-f json").json()["segments"], timed["segments"]);

    let words = timed["words"].as_array().unwrap();
    let times = Vec::from_iter(words.iter().flat_map(|word| ["start", "end"].map(|key| word[key].as_f64().unwrap())));
    assert!(times.is_sorted() && times[times.len() - 1] <= timed["duration"].as_f64().unwrap(), "{times:?}");
    let letters = |text: &str| text.replace(char::is_whitespace, "");
    let spelled = String::from_iter(words.iter().map(|word| word["word"].as_str().unwrap()));
    assert_eq!(letters(&spelled), letters(timed["text"].as_str().unwrap()));
    transcribe(&misfit, "-f json --words").fails(&["alignment_heads"]);
    transcribe(&tiny, "--words").fails(&["--format json"]);
}

#[test]
#[ignore = "needs Python with openai"]
fn the_official_client_transcribes_as_the_command_does() {
    let tiny = with_alignment_heads(json!([[0, 3], [1, 1]]));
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
