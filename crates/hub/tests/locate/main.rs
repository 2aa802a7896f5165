//! Locates models through a mock hub.

mod managing;
mod mock;
mod resuming;

use std::{fs, path::Path, thread};

use kerncast_hub::Need::{Tokenizer, Weights, WeightsAndProjector};
use mock::{Fault, Mock, contents};

const MODEL: [&str; 5] =
    ["chat_template.jinja", "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];
const CLUTTER: [&str; 6] =
    ["README.md", "consolidated.safetensors", "onnx/config.json", "onnx/model.onnx", "pytorch_model.bin", "vocab.json"];
const GGUFS: [&str; 10] = [
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-IQ4_XS.gguf",
    "m-Q4_K_M.gguf",
    "m-Q5_0.gguf",
    "m-UD-Q5_0.gguf",
    "m.q4_k.gguf",
    "mmproj-m-F16.gguf",
];

#[test]
fn paths_never_reach_the_hub() {
    let mock = Mock::new(&MODEL);
    assert_eq!(mock.locate("src/lib.rs", Weights), Path::new("src/lib.rs"));
    for typo in
        ["model", "model.gguf", "./org/repo", "/org/repo", "~/repo", "modles/m.gguf", "a/b/c", "org/repo/../m.gguf"]
    {
        mock.assert_refused(typo, "no such file or folder");
    }
    mock.assert_refused("src/repo", "write hf://src/repo");
    mock.assert_refused("hf://repo", "a hub name is org/repo");
    assert_eq!(mock.state().requests, 0);
}

#[test]
fn downloads_only_what_is_needed_into_the_standard_cache() {
    let mock = Mock::new(&[&MODEL[..], &CLUTTER, &GGUFS].concat());
    let folder = mock.locate("org/repo", Tokenizer);
    assert_eq!(
        mock.take_downloads(),
        ["chat_template.jinja", "config.json", "tokenizer.json", "tokenizer_config.json"]
    );
    assert_eq!(mock.locate("hf://org/repo", Weights), folder);
    assert_eq!(mock.take_downloads(), ["model.safetensors"]);

    let commit = fs::read_to_string(mock.repository_folder().join("refs/main")).unwrap();
    assert_eq!(folder, mock.repository_folder().join("snapshots").join(commit));
    assert_eq!(fs::read_to_string(folder.join("model.safetensors")).unwrap(), contents("model.safetensors"));
}

#[test]
fn downloads_the_shards_of_the_index() {
    let mock = Mock::new(&["a.safetensors", "b.safetensors", "config.json", "consolidated.safetensors"]);
    let index = r#"{"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}}"#;
    mock.state().files.insert("model.safetensors.index.json".into(), index.into());
    let shard = mock.state().files.remove_entry("b.safetensors").unwrap();
    mock.assert_refused("org/repo", "lacks b.safetensors");
    mock.state().files.extend([shard]);
    mock.locate("org/repo", Weights);
    assert_eq!(
        mock.take_downloads(),
        ["a.safetensors", "b.safetensors", "config.json", "model.safetensors.index.json"]
    );
}

#[test]
fn a_tag_picks_exactly_its_quantization() {
    let mock = Mock::new(&GGUFS);
    let picks = [("q4_k_m", "m-Q4_K_M.gguf"), ("Q4_K", "m.q4_k.gguf"), ("F16", "m-F16.gguf"), ("bf16", "m-BF16.gguf")];
    for (tag, file) in picks {
        assert!(mock.locate(&format!("org/repo:{tag}"), Weights).ends_with(file));
        assert_eq!(mock.take_downloads(), [file]);
    }
    mock.assert_refused("org/repo:Q4_XS", "no Q4_XS model; it has Q8_0/m-Q8_0-00001-of-00002.gguf, m-BF16.gguf");
    mock.assert_refused("org/repo:Q5_0", ": m-Q5_0.gguf, m-UD-Q5_0.gguf");
    mock.assert_refused("org/repo/m.gguf", "no m.gguf; it has");
    mock.assert_refused("org/repo", "name one model");
}

#[test]
fn a_split_gguf_comes_whole_unless_only_its_tokenizer_is_needed() {
    let mock = Mock::new(&GGUFS);
    let first = mock.locate("org/repo:Q8_0", Tokenizer);
    assert_eq!(mock.take_downloads(), GGUFS[..1]);
    assert_eq!(mock.locate(&format!("org/repo/{}", GGUFS[1]), Weights), first);
    assert_eq!(mock.take_downloads(), GGUFS[1..2]);
}

#[test]
fn a_repository_with_one_gguf_means_that_file() {
    let mock = Mock::new(&["config.json", "imatrix.gguf", "m.gguf", "mmproj.gguf"]);
    assert!(mock.locate("org/repo", Weights).ends_with("m.gguf"));
}

#[test]
fn a_cached_model_needs_no_request() {
    let mock = Mock::new(&[&MODEL[..], &GGUFS].concat());
    for model in ["org/repo", "org/repo:Q8_0", "org/repo/m-F16.gguf"] {
        let path = mock.locate(model, Weights);
        mock.state().requests = 0;
        assert_eq!([mock.locate(model, Weights), mock.locate(model, Tokenizer)], [path.clone(), path]);
        assert_eq!(mock.state().requests, 0);
    }
}

#[test]
fn a_failed_download_is_never_taken_for_complete() {
    for (fault, file) in [Fault::Cut, Fault::ErrorPage].into_iter().flat_map(|fault| MODEL.map(|file| (fault, file))) {
        let mut mock = Mock::new(&MODEL);
        mock.state().faults.insert(file, fault);
        mock.assert_refused("org/repo", &format!("the download of {file} failed"));
        assert!(!mock.repository_folder().join("snapshots").join("a".repeat(40)).join(file).exists());

        mock.hub.offline = true;
        mock.assert_refused("org/repo", "no complete copy in the cache, and HF_HUB_OFFLINE is set");

        mock.hub.offline = false;
        mock.state().faults.clear();
        assert_eq!(fs::read_to_string(mock.locate("org/repo", Weights).join(file)).unwrap(), contents(file));
        assert_eq!(mock.take_downloads(), MODEL);
    }
}

#[test]
fn a_deleted_blob_is_fetched_again() {
    let mock = Mock::new(&MODEL);
    let weights = mock.locate("org/repo", Weights).join("model.safetensors");
    fs::remove_file(fs::canonicalize(&weights).unwrap()).unwrap();
    mock.locate("org/repo", Weights);
    assert!(weights.is_file());
}

#[test]
fn another_programs_download_works_offline_unless_it_is_partial() {
    let mut mock = Mock::new(&[&MODEL[..], &GGUFS].concat());
    let models = ["org/repo", "org/repo:Q8_0"];
    let paths = models.map(|model| mock.locate(model, Weights));
    fs::remove_dir_all(mock.repository_folder().join(".kerncast")).unwrap();
    mock.hub.offline = true;
    assert_eq!(models.map(|model| mock.locate(model, Weights)), paths);
    for (model, file) in models.into_iter().zip(["tokenizer.json", GGUFS[1]]) {
        fs::remove_file(paths[0].join(file)).unwrap();
        mock.assert_refused(model, "no complete copy");
    }
}

#[test]
fn a_model_from_an_earlier_commit_works_when_the_hub_is_down() {
    let mock = Mock::new(&GGUFS);
    let earlier = mock.locate("org/repo:F16", Weights);
    mock.state().commit = "b".repeat(40);
    assert_ne!(mock.locate("org/repo:BF16", Weights).parent(), earlier.parent());
    mock.state().down = true;
    assert_eq!(mock.locate("org/repo:F16", Weights), earlier);
    mock.assert_refused("org/repo:Q4_K_M", "the hub cannot be reached");
}

#[test]
fn two_first_runs_download_once() {
    let mock = Mock::new(&MODEL);
    let run = || mock.locate("org/repo", Weights);
    let [first, second] = thread::scope(|scope| [scope.spawn(run), scope.spawn(run)].map(|run| run.join().unwrap()));
    assert_eq!(first, second);
    assert_eq!(mock.take_downloads(), MODEL);
}

#[test]
fn refusals_say_what_to_do() {
    let mock = Mock::new(&MODEL);
    mock.assert_refused("org/other", "no such file or folder, and the hub shows no such repository");
    mock.state().faults.insert("config.json", Fault::Gated);
    mock.assert_refused("org/repo", "gated; accept its terms");

    let mock = Mock::new(&["config.json", "pytorch_model.bin"]);
    mock.assert_refused("org/repo", "PyTorch pickles");
    assert!(mock.take_downloads().is_empty());
}

/// Gives the model and the files downloaded for it. A folder with the same files must mean the same model.
fn found_among(files: &[&str], name: &str) -> (String, Vec<String>) {
    let mock = Mock::new(files);
    let found = mock.locate(name, WeightsAndProjector);
    let downloads = mock.take_downloads();
    if name == "org/repo" {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|file| fs::write(folder.path().join(file), "").unwrap());
        let local = kerncast_checkpoint::resolve(folder.path()).unwrap().1;
        assert_eq!(local.file_name(), found.file_name());
        let projector = kerncast_checkpoint::projector::beside(&local).unwrap();
        assert_eq!(projector.is_some(), downloads.len() == 2);
    }
    (found.file_name().unwrap().to_string_lossy().into_owned(), downloads)
}

#[test]
fn draft_files_and_a_split_copy_hide_neither_the_model_nor_its_projector() {
    let extras: [&[&str]; 6] = [
        &["mtp-m-Q8_0.gguf"],
        &["dflash-m-Q8_0.gguf"],
        &["eagle3-m-Q8_0.gguf"],
        &["dspark-m-Q8_0.gguf"],
        &["m-mtp-Q8_0.gguf"],
        &["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"],
    ];
    let wanted = ["m-Q8_0.gguf", "mmproj-F16.gguf"];
    for (extra, name) in extras.into_iter().flat_map(|extra| ["org/repo", "org/repo:Q8_0"].map(|name| (extra, name))) {
        let (model, downloads) = found_among(&[&wanted, extra].concat(), name);
        assert!(model == wanted[0] && downloads == wanted, "{extra:?}: {downloads:?}");
    }
    let in_folders = ["m-Q8_0.gguf", "MTP/m-Q8_0-MTP.gguf", GGUFS[0], GGUFS[1]];
    assert_eq!(found_among(&in_folders, "org/repo:Q8_0").1, wanted[..1]);
    for whole in ["M-MTP-Q8_0.gguf", "m-mtp-q8_0.gguf"] {
        assert_eq!(found_among(&[whole], "org/repo").0, whole);
    }
}

/// The start of a GGUF file. All its bytes are ASCII.
fn gguf_start(architecture: &str) -> String {
    let number = |value: usize, bytes: usize| String::from_utf8(value.to_le_bytes()[..bytes].into()).unwrap();
    let string = |text: &str| number(text.len(), 8) + text;
    let entry = |key: &str, value: &str| string(key) + &number(8, 4) + &string(value);
    let counts = [number(3, 4), number(0, 8), number(3, 8)].concat();
    format!("GGUF{counts}{}{}", entry("general.name", "m"), entry("general.architecture", architecture))
}

#[test]
fn a_screen_refuses_an_architecture_before_any_weights_are_downloaded() {
    let screen = |architecture: &str| {
        anyhow::ensure!(architecture == "known", "{architecture} is not supported");
        Ok(())
    };
    for (name, first_downloads) in [("org/repo", &["config.json"][..]), ("org/repo:Q8_0", &[])] {
        for architecture in ["known", "unheard_of"] {
            let mock = Mock::new(&[&MODEL[..], &GGUFS].concat());
            mock.state().files.insert("config.json".into(), format!(r#"{{"model_type": "{architecture}"}}"#));
            mock.state().files.insert(GGUFS[0].into(), gguf_start(architecture));
            let locate = |need| mock.hub.locate_screened(Path::new(name), need, Some(&screen));
            if architecture == "known" {
                locate(Weights).unwrap();
                continue;
            }
            assert!(format!("{:#}", locate(Weights).unwrap_err()).contains("unheard_of is not supported"));
            assert_eq!(mock.take_downloads(), first_downloads);
            locate(Tokenizer).unwrap();
            mock.locate(name, Weights);
        }
    }
}

#[test]
fn an_adapter_on_the_hub_comes_with_its_own_files_and_finds_its_base() {
    let own = ["adapter_config.json", "adapter_model.safetensors", "chat_template.jinja", "training.json"];
    let mut mock =
        Mock::new(&[&own[..], &["README.md", "checkpoint-9/adapter_model.safetensors", "m-F16.gguf"]].concat());
    let configure = |mock: &Mock, more: &str| {
        let config = r#""peft_type": "LORA", "r": 1, "lora_alpha": 1, "base_model_name_or_path": "org/repo:F16""#;
        mock.state().files.insert(own[0].into(), format!("{{{config}{more}}}"));
    };
    configure(&mock, "");
    let locate = |mock: &Mock, model: &str, adapter: Option<&str>| {
        mock.hub.locate_adapted(Path::new(model), adapter.map(Path::new), Weights, None)
    };
    let found = locate(&mock, "org/repo", None).unwrap();
    assert_eq!(mock.take_downloads(), [own[0], own[1], own[2], "m-F16.gguf", own[3]]);
    assert!(found.is_named_base && found.model == found.adapter.as_ref().unwrap().join("m-F16.gguf"));

    mock.hub.offline = true;
    let on_another = locate(&mock, "src/lib.rs", Some("org/repo")).unwrap();
    assert!(on_another.adapter == found.adapter && !on_another.is_named_base);

    let mock = Mock::new(&own);
    configure(&mock, r#", "revision": "v2""#);
    mock.state().files.insert("m-F16.gguf".into(), String::new());
    mock.state().revisions.insert("v2", "b".repeat(40));
    assert!(locate(&mock, "org/repo", None).unwrap().model.ends_with("b".repeat(40) + "/m-F16.gguf"));
    Mock::new(&[own[0], "adapter_model.bin"]).assert_refused("org/repo", "PyTorch pickles");
}
