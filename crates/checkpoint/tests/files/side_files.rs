use kerncast_checkpoint::{limits::MAX_SIDE_FILE_BYTES, read_json, read_text};
use serde_json::json;

use super::*;

#[test]
fn reads_what_python_and_windows_write() {
    let folder = Folder::new();
    assert_eq!(read_text(folder.put("t.jinja", "\u{feff}é\r\n")).unwrap(), "é\r\n");
    let text = "\u{feff}".to_owned() + r#"{"a": [-1, Infinity,-Infinity,NaN], "é\"NaN\\": "Infinity é"}"#;
    let expected = json!({"a": [-1, "Infinity", "-Infinity", "NaN"], "é\"NaN\\": "Infinity é"});
    assert_eq!(read_json(folder.put("c.json", text)).unwrap(), expected);
}

#[test]
fn says_what_is_wrong_with_a_file() {
    let folder = Folder::new();
    let cases = [
        (LFS_POINTER.into(), "Git LFS pointer"),
        (b"{\"a\": [1,".to_vec(), "truncated"),
        (b"{\n'a': 1}".to_vec(), "not valid JSON: key must be a string at line 2"),
        (b"\xff\xfe{\0}\0".to_vec(), "not UTF-8"),
        (b"[".repeat(1000), "recursion limit"),
    ];
    for (bytes, cause) in cases {
        assert_refused(read_json(folder.put("c.json", bytes)), "c.json", cause);
    }
    let path = folder.path().join("huge.json");
    fs::File::create(&path).unwrap().set_len(MAX_SIDE_FILE_BYTES + 1).unwrap();
    assert_refused(read_text(path), "huge.json", "the limit is");
    assert_refused(read_text(folder.path()), folder.path().to_str().unwrap(), "not a regular file");
}
