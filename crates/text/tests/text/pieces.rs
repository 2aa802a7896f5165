//! WordPiece and Unigram, against what tests/oracle/record_pieces.py recorded from `tokenizers`.

use kerncast_text::gguf_metadata;
use serde_json::Value;

use crate::fixtures::{Folder, ROWS, load_gguf};

#[test]
fn both_containers_give_the_recorded_ids_and_the_same_separators() {
    let recorded: Value = serde_json::from_str(include_str!("../data/pieces.recorded.json")).unwrap();
    for variant in recorded["variants"].as_array().unwrap() {
        let changes = variant["changes"].as_object().unwrap().iter();
        let folder = Folder::of(variant["fixture"].as_str().unwrap());
        let folder = changes.fold(folder, |folder, (stage, step)| folder.change(&format!("/{stage}"), step.clone()));
        let both = [folder.load(), load_gguf(&gguf_metadata(folder.path(), None, ROWS, true).unwrap()).unwrap()];
        for text in &both[..if variant["folder_only"] == true { 1 } else { 2 }] {
            for (each, ids) in recorded["texts"].as_array().unwrap().iter().zip(variant["ids"].as_array().unwrap()) {
                assert_eq!(
                    Value::from(text.encode(each.as_str().unwrap()).unwrap()),
                    *ids,
                    "{each} {}",
                    variant["changes"]
                );
            }
        }
        let [from_folder, from_gguf] = both.map(|text| format!("{:?}", [text.single_frame(""), text.pair_frame("")]));
        assert_eq!(from_folder, from_gguf);
    }
}
