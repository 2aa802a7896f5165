//! Revisions, and pulling, listing and removing models.

use std::fs;

use kerncast_hub::Need::{Weights, WeightsAndProjector};

use crate::{
    GGUFS, MODEL,
    mock::{Fault, Mock, contents},
};

fn names(mock: &Mock) -> Vec<String> {
    let mut names: Vec<String> = mock.hub.stored().into_iter().map(|model| model.name).collect();
    names.sort();
    names
}

fn blobs(mock: &Mock) -> usize {
    fs::read_dir(mock.repository_folder().join("blobs")).unwrap().count()
}

#[test]
fn a_revision_has_its_own_snapshot_and_never_stands_in_for_the_main_branch() {
    let mut mock = Mock::new(&[&MODEL[..], &GGUFS].concat());
    let commit = "b".repeat(40);
    mock.state().revisions.extend(["v2", "refs%2Fpr%2F7", "team%2Fnext"].map(|revision| (revision, commit.clone())));
    let folder = mock.locate("org/repo@v2", Weights);
    assert!(folder.ends_with(&commit));
    for name in ["org/repo@v2:F16", "org/repo@refs/pr/7/m-F16.gguf", "hf://org/repo@team/next:f16"] {
        assert_eq!(mock.locate(name, Weights), folder.join("m-F16.gguf"));
    }
    mock.assert_refused("org/repo@v3", "no revision \"v3\"");
    mock.assert_refused("hf://org/repo@../x", "a hub name is");

    mock.hub.offline = true;
    for name in ["org/repo@v2".to_owned(), format!("org/repo@{commit}"), format!("org/repo@{commit:.7}")] {
        assert_eq!(mock.locate(&name, Weights), folder);
    }
    mock.assert_refused("org/repo", "no complete copy");
}

#[test]
fn pulling_fetches_what_has_changed_and_each_listed_name_finds_its_model() {
    let mut mock = Mock::new(&MODEL);
    let first = mock.hub.pull("org/repo", None).unwrap();
    assert_eq!(mock.take_downloads(), MODEL);
    mock.state().commit = "b".repeat(40);
    mock.state().files.insert("config.json".into(), "newer".into());
    assert_eq!(mock.locate("org/repo", Weights), first);
    let second = mock.hub.pull("org/repo", None).unwrap();
    assert_eq!(mock.take_downloads(), ["config.json"]);

    mock.hub.offline = true;
    assert!(format!("{:#}", mock.hub.pull("org/repo", None).unwrap_err()).contains("HF_HUB_OFFLINE"));
    assert_eq!(names(&mock), ["org/repo", "org/repo@aaaaaaaaaaaa"]);
    for model in mock.hub.stored() {
        assert_eq!(mock.locate(&model.name, Weights), model.path);
        assert_eq!(model.bytes as usize, contents("model.safetensors").len());
    }

    mock.hub.remove("org/repo@aaaaaaaaaaaa").unwrap();
    assert!(!first.exists() && blobs(&mock) == MODEL.len());
    assert_eq!(mock.locate("org/repo", Weights), second);
    mock.hub.remove("org/repo").unwrap();
    assert!(!mock.repository_folder().exists());
}

#[test]
fn removing_a_model_spares_the_others_and_the_files_of_other_programs() {
    let mock = Mock::new(&GGUFS);
    let kept = mock.locate("org/repo:F16", WeightsAndProjector);
    mock.locate("org/repo:Q8_0", Weights);
    assert_eq!(names(&mock), [format!("org/repo/{}", GGUFS[0]), "org/repo/m-F16.gguf".into()]);
    let refusal = |name: &str| format!("{:#}", mock.hub.remove(name).err().unwrap());
    assert!(refusal("org/repo").contains("several models"));
    assert!(refusal("org/repo:Q4_K_M").contains("not among the downloaded"));
    assert!(refusal("../org/repo").contains("a hub name is"));

    mock.hub.remove("org/repo:q8_0").unwrap();
    assert!(kept.is_file() && kept.with_file_name("mmproj-m-F16.gguf").is_file() && blobs(&mock) == 2);
    let foreign = kept.with_file_name("model.onnx");
    fs::write(&foreign, "another program's").unwrap();
    mock.hub.remove("org/repo").unwrap();
    assert!(foreign.is_file() && names(&mock).is_empty());
}

#[test]
fn an_unfinished_download_is_listed_and_removed_by_itself() {
    let mock = Mock::new(&GGUFS);
    let kept = mock.locate("org/repo:F16", Weights);
    mock.state().faults.insert("m-BF16.gguf", Fault::Cut);
    mock.assert_refused("org/repo:BF16", "failed");
    assert_eq!(names(&mock), ["org/repo", "org/repo/m-F16.gguf"]);
    assert!(!mock.hub.remove("org/repo").unwrap()[0].is_finished());
    assert!(kept.is_file() && names(&mock) == ["org/repo/m-F16.gguf"]);
}
