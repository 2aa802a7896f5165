use std::{fs, path::Path};

use kerncast_syntax::{Description, Part, Reader, Reading, Syntax};
use kerncast_text::Text;
use serde_json::{Value, json};

#[derive(Debug, Default, PartialEq)]
pub struct Said {
    pub reasoning: String,
    pub content: String,
    /// The name and the arguments of each call that ended.
    pub calls: Vec<(String, Value)>,
}

pub fn said(reasoning: &str, content: &str, calls: &[(&str, Value)]) -> Said {
    let calls = calls.iter().map(|(name, arguments)| (name.to_string(), arguments.clone())).collect();
    Said { reasoning: reasoning.into(), content: content.into(), calls }
}

pub fn tool(name: &str, properties: Value) -> Value {
    let parameters = json!({"type": "object", "properties": properties, "required": []});
    json!({"type": "function", "function": {"name": name, "description": "Does it.", "parameters": parameters}})
}

/// With the calls of the first built-in description, and the thoughts of all these.
pub fn syntax_of(names: &[&str]) -> Syntax {
    let named = |name: &str| Description::built_in().iter().find(|each| each.name == name).unwrap();
    let mut syntax = Syntax::default();
    names.iter().for_each(|name| syntax.add(named(name)));
    syntax.set_calls(named(names[0]));
    syntax
}

/// A small tokenizer with this chat template.
pub fn text_with(template: &str) -> Text {
    let folder = tempfile::tempdir().unwrap();
    for file in ["tokenizer.json", "tokenizer_config.json"] {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../text/tests/data/chatml").join(file);
        fs::copy(source, folder.path().join(file)).unwrap();
    }
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    Text::load(folder.path()).unwrap()
}

/// The parts, which must be the same however the answer is cut into pieces.
pub fn parts(reading: &Reading, answer: &str, is_cut: bool) -> Vec<Part> {
    let characters: Vec<char> = answer.chars().collect();
    let in_pieces = |size: usize| {
        let mut reader = Reader::new(reading.clone());
        let mut all = Vec::new();
        for piece in characters.chunks(size) {
            reader.push(&String::from_iter(piece)).into_iter().for_each(|part| part.append_to(&mut all));
        }
        reader.finish(is_cut).into_iter().for_each(|part| part.append_to(&mut all));
        all
    };
    let whole = in_pieces(usize::MAX);
    [1, 2, 3, 7].into_iter().for_each(|size| assert_eq!(in_pieces(size), whole, "{answer:?}"));
    whole
}

/// What must be the same whether or not arguments are streamed.
pub fn read(reading: &Reading, answer: &str) -> Said {
    let [held, streamed] = [false, true].map(|streams_arguments| {
        let mut said = Said::default();
        let mut call = (String::new(), String::new());
        for part in parts(&Reading { streams_arguments, ..reading.clone() }, answer, false) {
            match part {
                Part::Reasoning(text) => said.reasoning += &text,
                Part::Content(text) => said.content += &text,
                Part::CallStart(name) => call = (name, String::new()),
                Part::Arguments(text) => call.1 += &text,
                Part::CallEnd => said.calls.push((call.0.clone(), serde_json::from_str(&call.1).expect(&call.1))),
            }
        }
        said
    });
    assert_eq!(held, streamed, "{answer:?}");
    held
}
