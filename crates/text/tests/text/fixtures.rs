use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use kerncast_checkpoint::gguf::{self, Metadata};
use kerncast_text::{ChatOptions, Message, Text, gguf_metadata};
use serde::Deserialize;
use serde_json::{Map, Value};
use tempfile::TempDir;

/// More than either fixture has tokens.
pub const ROWS: usize = 384;

#[derive(Deserialize)]
pub struct Recorded {
    pub texts: Vec<String>,
    pub chats: Vec<Vec<(String, String)>>,
    pub variants: Vec<Variant>,
    pub folder_only_variants: Vec<Variant>,
    pub date: String,
    pub variables: Map<String, Value>,
    pub templates: Vec<TemplateCase>,
}

#[derive(Deserialize)]
pub struct Variant {
    pub fixture: String,
    pub gguf_name: String,
    pub changes: Map<String, Value>,
    pub ids: Vec<Vec<u32>>,
    pub decoded: Vec<String>,
    pub prompt_ids: Vec<u32>,
    pub chat_ids: Vec<Vec<u32>>,
}

#[derive(Deserialize)]
pub struct TemplateCase {
    pub name: String,
    pub source: String,
    pub text: Option<String>,
    pub error: Option<String>,
}

pub static RECORDED: LazyLock<Recorded> =
    LazyLock::new(|| serde_json::from_str(include_str!("../data/recorded.json")).unwrap());

impl Variant {
    pub fn folder(&self) -> Folder {
        self.changes.iter().fold(Folder::of(&self.fixture), |folder, (at, value)| folder.change(at, value.clone()))
    }

    /// Loaded from its folder, and from a GGUF made of that.
    pub fn both_ways(&self) -> [Text; 2] {
        let folder = self.folder();
        [folder.load(), load_gguf(&folder.metadata()).unwrap()]
    }
}

/// A copy of a fixture that a test can change.
pub struct Folder(TempDir);

impl Folder {
    pub fn of(fixture: &str) -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(fixture);
        for name in ["tokenizer.json", "tokenizer_config.json"] {
            fs::copy(source.join(name), folder.file(name)).unwrap();
        }
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn with(self, name: &str, content: impl ToString) -> Folder {
        fs::write(self.file(name), content.to_string()).unwrap();
        self
    }

    /// Replaces the part of tokenizer.json at a JSON pointer.
    pub fn change(self, pointer: &str, value: Value) -> Folder {
        let mut json: Value = serde_json::from_slice(&fs::read(self.file("tokenizer.json")).unwrap()).unwrap();
        *json.pointer_mut(pointer).unwrap() = value;
        self.with("tokenizer.json", json)
    }

    pub fn load(&self) -> Text {
        Text::load(self.path()).unwrap()
    }

    pub fn metadata(&self) -> Metadata {
        gguf_metadata(self.path(), None, ROWS, false).unwrap()
    }
}

pub fn write_gguf(metadata: &Metadata) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.gguf");
    gguf::write(fs::File::create(&path).unwrap(), metadata, &[], |_, _| Ok(())).unwrap();
    (folder, path)
}

pub fn load_gguf(metadata: &Metadata) -> kerncast_error::Result<Text> {
    let (_folder, path) = write_gguf(metadata);
    Text::load(&path)
}

pub fn messages(turns: &[(impl AsRef<str>, impl AsRef<str>)]) -> Vec<Message> {
    turns.iter().map(|(role, content)| Message::new(role.as_ref(), content.as_ref())).collect()
}

pub fn render_hello(text: &Text) -> kerncast_error::Result<String> {
    text.render_chat(&messages(&[("user", "Hello")]), &ChatOptions::default())
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, impl std::fmt::Display>, expected: &[&str]) {
    let Err(error) = outcome else { panic!("accepted, instead of failing with {expected:?}") };
    let message = format!("{error:#}");
    assert!(expected.iter().all(|part| message.contains(part)), "{message:?} lacks some of {expected:?}");
}
