//! The C tokenizer against the Rust one, on each tokenizer that was recorded from `tokenizers`.

use std::{fs, path::Path};

use kerncast_text::{ChatOptions, Message, Text};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::Value;

use crate::{
    export::program,
    support::{CC, repository},
};

const PIECES: [&str; 34] = [
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "\u{a0}",
    "\u{1c}",
    "'s",
    "'LL",
    "'\u{17f}",
    "the",
    " The",
    "1234",
    "\u{663}",
    "!?",
    "/",
    "e",
    "\u{301}",
    "\u{323}",
    "\u{1100}",
    "\u{1161}",
    "\u{11a8}",
    "\u{212b}",
    "\u{65e5}\u{672c}",
    "\u{1f600}",
    "\u{2581}",
    "\0",
    "<|im_start|>",
    "<|im_end|>",
    "<think>",
    "<s>",
    "</s>",
    "<",
    "_",
];

fn random_text(random: &mut StdRng) -> String {
    let pieces = (0..random.random_range(1..14)).map(|_| match random.random_range(0..8) {
        0 => random.random::<char>().to_string(),
        1 => random.random_range('\0'..'\u{3100}').to_string(),
        _ => PIECES.choose(random).unwrap().to_string(),
    });
    pieces.collect()
}

fn build(folder: &Path) -> String {
    let (sources, built) = (repository().join("runtime/standalone"), folder.join("tokenize"));
    fs::copy(sources.join("api.h"), folder.join("kcm_api.h")).unwrap();
    let compile = program(CC).arg("-O1").arg("-I").arg(folder).arg("-I").arg(repository().join("runtime"));
    let files = ["bpe.c", "chat.c", "pieces.c", "printer.c", "tokenizer.c", "unicode.c"].map(|name| sources.join(name));
    files
        .into_iter()
        .fold(compile, |run, file| run.arg(file))
        .arg(repository().join("tests/programs/tokenize.c"))
        .arg("-o")
        .arg(&built)
        .stdout();
    built.to_str().unwrap().into()
}

/// The lines of numbers that `built` prints for the texts.
fn in_c(built: &str, text: &Text, texts: &[String]) -> Vec<Vec<u32>> {
    let tables = text.tables(&[], &ChatOptions::default(), &[]).unwrap();
    assert_eq!(tables.no_chat.is_none(), text.has_chat_template());
    let records = [&tables.bytes[..]].into_iter().chain(texts.iter().map(String::as_bytes));
    let input: Vec<u8> = records.flat_map(|record| [&(record.len() as u32).to_le_bytes(), record].concat()).collect();
    let output = program(built).stdin(input).stdout();
    output.lines().map(|line| line.split_whitespace().map(|number| number.parse().unwrap()).collect()).collect()
}

fn load(fixture: &str, change: impl FnOnce(&mut Value), template: Option<&str>) -> Text {
    let (source, folder) = (repository().join("crates/text/tests/data").join(fixture), tempfile::tempdir().unwrap());
    let mut json: Value = serde_json::from_slice(&fs::read(source.join("tokenizer.json")).unwrap()).unwrap();
    change(&mut json);
    fs::write(folder.path().join("tokenizer.json"), json.to_string()).unwrap();
    fs::copy(source.join("tokenizer_config.json"), folder.path().join("tokenizer_config.json")).unwrap();
    template.inspect(|template| fs::write(folder.path().join("chat_template.jinja"), template).unwrap());
    Text::load(folder.path()).unwrap()
}

#[test]
fn any_text_gives_the_same_ids_and_any_ids_the_same_text() {
    let folder = tempfile::tempdir().unwrap();
    let (built, mut random) = (build(folder.path()), StdRng::seed_from_u64(1));
    let recorded = fs::read(repository().join("crates/text/tests/data/recorded.json")).unwrap();
    let recorded: Value = serde_json::from_slice(&recorded).unwrap();
    for variant in recorded["variants"].as_array().unwrap() {
        let changes = variant["changes"].as_object().unwrap();
        let apply =
            |json: &mut Value| changes.iter().for_each(|(at, value)| *json.pointer_mut(at).unwrap() = value.clone());
        let text = load(variant["fixture"].as_str().unwrap(), apply, None);
        let texts: Vec<String> = (0..400).map(|_| random_text(&mut random)).collect();
        let lines = in_c(&built, &text, &texts);
        assert_eq!(lines.len(), 4 * texts.len());
        for (each, lines) in texts.iter().zip(lines.chunks(4)) {
            let ids: Vec<u32> = each.bytes().zip(0..).map(|(byte, at)| (u32::from(byte) * 7 + at * 31) % 320).collect();
            let expected = [
                text.encode_chat(&[Message::new("user", each)], &ChatOptions::default()).unwrap(),
                text.encode_prompt(each).unwrap(),
                text.encode(each).unwrap(),
                text.decode(&ids).unwrap().bytes().map(u32::from).collect(),
            ];
            assert_eq!(lines, expected, "{each:?} with {changes:?}");
        }
    }
}

#[test]
fn word_piece_and_unigram_give_the_same_ids() {
    let folder = tempfile::tempdir().unwrap();
    let (built, mut random) = (build(folder.path()), StdRng::seed_from_u64(2));
    let recorded = fs::read(repository().join("crates/text/tests/data/pieces.recorded.json")).unwrap();
    let recorded: Value = serde_json::from_slice(&recorded).unwrap();
    for variant in recorded["variants"].as_array().unwrap() {
        let changes = variant["changes"].as_object().unwrap();
        let apply = |json: &mut Value| json.as_object_mut().unwrap().extend(changes.clone());
        let text = load(variant["fixture"].as_str().unwrap(), apply, None);
        let mut texts: Vec<String> = serde_json::from_value(recorded["texts"].clone()).unwrap();
        texts.extend((0..1000).map(|_| random_text(&mut random)));
        let lines = in_c(&built, &text, &texts);
        assert_eq!(lines.len(), 4 * texts.len());
        for (each, lines) in texts.iter().zip(lines.chunks(4)) {
            assert_eq!(lines[2], text.encode(each).unwrap(), "{each:?} with {changes:?}");
        }
    }
}

#[test]
fn a_template_that_trims_is_followed_and_one_that_reacts_to_a_word_refuses_that_word() {
    let folder = tempfile::tempdir().unwrap();
    let template =
        "<|im_start|>{{ 'quick' if '/fast' in messages[0].content }} {{ messages[0].content | trim }}<|im_end|>";
    let text = load("chatml", |_| {}, Some(template));
    let lines = in_c(&build(folder.path()), &text, &["\n a b\t".into(), "go /fast now".into()]);
    assert_eq!(lines[0], text.encode("<|im_start|> a b<|im_end|>").unwrap());
    assert!(lines[4].is_empty());

    let shouting = load("chatml", |_| {}, Some("{{ messages[0].content | upper }}"));
    assert!(shouting.tables(&[], &ChatOptions::default(), &[]).unwrap().no_chat.is_some());
}

#[test]
fn longer_chats_give_the_ids_of_the_template_or_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let built = build(folder.path()) + " chats";
    let random = &mut StdRng::seed_from_u64(2);
    let chatml = |content: &str| {
        format!(
            "{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}\n{{{{ {content} }}}}<|im_end|>\n{{% endfor %}}<|im_start|>"
        )
    };
    let drops_thoughts = "m.content.split('</think>')[-1].lstrip('\\n') if m.role == 'assistant' and '</think>' in m.content \
        else m.content";
    let without_controls = "{% for m in messages %}[{{ m.role }}] {{ m.content | trim }} {% endfor %}";
    for (fixture, template) in [
        ("chatml", None),
        ("sentencepiece", None),
        ("chatml", Some(&*chatml(drops_thoughts))),
        ("sentencepiece", Some(without_controls)),
    ] {
        let text = load(fixture, |_| {}, template);
        let mut message = || {
            let thought = if random.random_bool(0.3) { "Hm</think>\n\n" } else { "" };
            (random_text(random) + thought + &random_text(random)).replace('\0', "")
        };
        let chats: Vec<Vec<String>> = (0..100).map(|at| (0..at % 4 * 2 + 1).map(|_| message()).collect()).collect();
        let records: Vec<String> = chats.iter().map(|chat| chat.join("\0") + "\0").collect();
        let lines = in_c(&built, &text, &records);
        assert_eq!(lines.len(), chats.len());
        for (chat, ids) in chats.iter().zip(lines) {
            let roles = ["user", "assistant"].into_iter().cycle();
            let messages: Vec<Message> = roles.zip(chat).map(|(role, content)| Message::new(role, content)).collect();
            assert_eq!(ids, text.encode_chat(&messages, &ChatOptions::default()).unwrap(), "{chat:?} in {template:?}");
        }
    }

    let reacts =
        load("chatml", |_| {}, Some(&chatml("'-' if m.role == 'assistant' and 'oops' in m.content else m.content")));
    let lines = in_c(&built, &reacts, &["oops\0b\0c\0".into(), "a\0oops\0c\0".into()]);
    assert!(!lines[0].is_empty() && lines[1].is_empty());
    let numbers = load("chatml", |_| {}, Some(&chatml("loop.index ~ m.content")));
    assert!(numbers.tables(&[], &ChatOptions::default(), &[]).unwrap().no_dialogue.is_some());
    assert_eq!(
        Vec::from_iter(in_c(&built, &numbers, &["a\0".into(), "a\0b\0c\0".into()]).iter().map(Vec::is_empty)),
        [false, true]
    );
}
