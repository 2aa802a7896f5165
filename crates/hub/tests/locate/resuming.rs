//! Downloads that break off, and those from a store.

use std::fs;

use kerncast_hub::Need::Weights;

use crate::mock::{Fault, Mock, contents};

/// From `printf "all the bytes of m.gguf" | sha256sum`.
const SHA256: &str = "1ed2e53e3039038367a91d603e4cec894c9b34ab5fef80d78b848455908ad8f2";

fn in_a_store() -> Mock {
    let mock = Mock::new(&["m.gguf"]);
    mock.state().in_store.insert("m.gguf", SHA256);
    mock
}

fn break_off(mock: &Mock) {
    mock.state().faults.insert("m.gguf", Fault::Cut);
    mock.assert_refused("org/repo", "the download of m.gguf failed");
    mock.state().faults.clear();
    mock.state().range_starts.clear();
}

#[test]
fn a_download_goes_on_where_it_broke_off() {
    for ignores_ranges in [false, true] {
        let mock = in_a_store();
        mock.state().ignores_ranges = ignores_ranges;
        break_off(&mock);
        let path = mock.locate("org/repo", Weights);
        assert_eq!(fs::read_to_string(&path).unwrap(), contents("m.gguf"));
        assert_eq!(mock.state().range_starts, [contents("m.gguf").len() / 2]);
        assert!(fs::canonicalize(path).unwrap().ends_with(format!("blobs/{SHA256}")));
        assert!(!mock.state().store_got_token);
    }
}

#[test]
fn a_damaged_half_is_noticed_and_fetched_again() {
    let mock = in_a_store();
    break_off(&mock);
    fs::write(mock.hub.stored()[0].path.join(SHA256), "ALL the").unwrap();
    mock.assert_refused("org/repo", "not the file that the hub announced");
    assert_eq!(fs::read_to_string(mock.locate("org/repo", Weights)).unwrap(), contents("m.gguf"));
}

#[test]
fn a_half_of_an_earlier_file_is_not_continued() {
    let mock = Mock::new(&["m.gguf"]);
    break_off(&mock);
    mock.state().files.insert("m.gguf".into(), "quite other contents of a file".into());
    assert_eq!(fs::read_to_string(mock.locate("org/repo", Weights)).unwrap(), "quite other contents of a file");
}

#[test]
fn a_file_name_may_have_spaces() {
    assert!(Mock::new(&["my model.gguf"]).locate("org/repo", Weights).ends_with("my model.gguf"));
}

#[test]
fn a_file_that_the_first_version_never_checked_is_fetched_again() {
    let mut mock = Mock::new(&["m.gguf"]);
    let path = mock.locate("org/repo/m.gguf", Weights);
    fs::write(&path, "?".repeat(contents("m.gguf").len())).unwrap();
    let markers = mock.repository_folder().join(".kerncast").join("a".repeat(40)).join("unverified");
    fs::create_dir(&markers).unwrap();
    fs::write(markers.join("m.gguf"), "").unwrap();
    mock.hub.offline = true;
    mock.assert_refused("org/repo/m.gguf", "no complete copy in the cache");

    mock.hub.offline = false;
    assert_eq!(fs::read_to_string(mock.locate("org/repo/m.gguf", Weights)).unwrap(), contents("m.gguf"));
    mock.hub.offline = true;
    assert_eq!(mock.locate("org/repo/m.gguf", Weights), path);
}
