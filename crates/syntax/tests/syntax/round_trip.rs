//! What a template writes for an answer is read back as that answer.
//!
//! `KERNCAST_TEMPLATES=FOLDER` adds each `.jinja` file there, and `--nocapture` lists what was picked for it.

use std::{collections::BTreeMap, fs, panic::catch_unwind, sync::Arc};

use kerncast_syntax::{Description, Reading, Syntax, Thought};
use kerncast_text::{Message, Text};
use serde_json::{Value, json};

use crate::support::{Said, read, text_with, tool};

/// `ANSWER` stands for what the template writes of the assistant's message `m`.
const FRAME: &str = "{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}\
    {% for m in messages %}<{{ m.role }}>\n{% if m.role == 'assistant' %}\
    {% set calls = (m.tool_calls or []) | map(attribute='function') | list %}ANSWER\
    {% else %}{{ m.content }}{% endif %}<end>{% endfor %}{% if add_generation_prompt %}<assistant>\n{% endif %}";

fn framed(answer: &str) -> Text {
    text_with(&FRAME.replace("ANSWER", answer))
}

fn tools() -> Vec<Value> {
    let typed = |kind: &str| json!({"type": kind, "description": "A value."});
    let list = json!({"type": "array", "description": "Some values.", "items": {"type": "string"}});
    let properties = json!({
        "path": typed("string"), "text": typed("string"), "digits": typed("string"), "line": typed("integer"),
        "share": typed("number"), "force": typed("boolean"), "tags": list, "options": typed("object"),
    });
    vec![tool("write", properties), tool("write_all", json!({}))]
}

fn calls() -> [(String, Value); 3] {
    let rich = json!({
        "path": "caf\u{e9}/\u{1f600}.py",
        "text": "if a < b:\n    say(\"hi\" + x)  # it's {1: [2]}\n",
        "digits": "007",
        "line": -12,
        "share": 0.5,
        "force": true,
        "tags": ["a b", "c"],
        "options": {"deep": {"on": false, "none": null}, "list": [1, 2]},
    });
    [("write".into(), rich), ("write_all".into(), json!({})), ("write".into(), json!({"path": "b"}))]
}

fn calling(calls: &[(String, Value)]) -> Message {
    let call = |(index, (name, arguments)): (usize, &(String, Value))| json!({"id": format!("call0000{index}"), "type": "function", "function": {"name": name, "arguments": arguments}});
    let mut message = Message::new("assistant", "");
    message.more.insert("tool_calls".into(), calls.iter().enumerate().map(call).collect());
    message
}

/// What was written, and what was read of it.
fn round_trip(text: &Text, syntax: &Arc<Syntax>, message: Message) -> anyhow::Result<(String, Said)> {
    let (prompt, answer) = syntax.written_answer(text, &tools(), message)?;
    // Some templates open a thought for a new answer, but only close it in an earlier one.
    let is_only_closed = |thought: &&Thought| answer.contains(&thought.closing) && !answer.contains(&thought.opening);
    let opening = syntax.thoughts.iter().find(is_only_closed).filter(|thought| !thought.anywhere);
    let begun = opening.map_or(syntax.left_open(&prompt), |thought| &thought.opening).into();
    let said = read(&Reading { syntax: syntax.clone(), tools: tools().into(), begun, ..Reading::default() }, &answer);
    Ok((answer, said))
}

/// Gives the name of the description, and each text that was left as content beside calls.
fn check(text: &Text) -> anyhow::Result<(Option<String>, Vec<String>)> {
    let syntax = Arc::new(Syntax::pick(text, None)?);
    let mut leftovers = Vec::new();
    let all = calls();
    let takes_several = syntax.fit(vec![calling(&all)]).len() == 1;
    let runs = all.chunks(1).chain(takes_several.then_some(&all[..])).filter(|_| syntax.calls.is_some());
    for calls in runs {
        let (answer, said) = round_trip(text, &syntax, calling(calls))?;
        assert_eq!(said.calls, calls, "{answer:?}");
        leftovers.push(said.content);
    }

    let mut message = Message::new("assistant", "It is so.");
    message.more.insert("reasoning_content".into(), "Is it?".into());
    let (answer, said) = round_trip(text, &syntax, message)?;
    if syntax.calls.is_some() && answer.contains("Is it?") {
        assert_eq!(said.reasoning, "Is it?", "{answer:?}");
        assert!(said.content.starts_with("It is so."), "{answer:?} gave {said:?}");
    }
    leftovers.dedup();
    Ok((syntax.calls.clone(), leftovers))
}

#[test]
fn each_description_is_picked_by_a_template_and_reads_what_that_writes() {
    let answers: BTreeMap<String, String> = toml::from_str(include_str!("answers.toml")).unwrap();
    for (case, answer) in &answers {
        let (picked, leftovers) = check(&framed(answer)).expect(case);
        assert_eq!(picked.as_deref(), case.split(',').next(), "{case}");
        assert_eq!(leftovers, ["<end>"], "{case}");
    }
    let without_calls = ["mistral-thought", "think"];
    for Description { name, .. } in Description::built_in() {
        assert!(answers.contains_key(name) || without_calls.contains(&name.as_str()), "answers.toml lacks {name}");
    }

    let Some(folder) = std::env::var_os("KERNCAST_TEMPLATES") else { return };
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jinja"));
    paths.sort();
    assert!(!paths.is_empty(), "the folder has no templates");
    let mut failures = 0;
    for path in paths {
        print!("{}: ", path.file_stem().unwrap().display());
        match catch_unwind(|| check(&text_with(&fs::read_to_string(&path).unwrap()))) {
            Ok(Ok((Some(name), leftovers))) => println!("{name}, beside {leftovers:?}"),
            Ok(Ok((None, _))) => println!("no known syntax"),
            Ok(Err(error)) => println!("the template does not run: {}", error.root_cause()),
            Err(_) => failures += 1,
        }
    }
    assert_eq!(failures, 0, "templates whose answers were misread");
}

const SHOUTING: &str = "{% for c in calls %}DO {{ c.name }} WITH {{ c.arguments | tojson }} NOW{% endfor %}";

#[test]
fn a_further_syntax_needs_only_a_description() {
    let text = framed(SHOUTING);
    assert_eq!(Syntax::pick(&text, None).unwrap().calls, None);

    let own = Description::parse("own", r#"calls = [{ call = "DO {name} WITH {arguments} NOW" }]"#).unwrap();
    let syntax = Arc::new(Syntax::pick(&text, Some(&own)).unwrap());
    assert_eq!(round_trip(&text, &syntax, calling(&calls())).unwrap().1.calls, calls());
}

#[test]
fn a_wrong_description_is_refused() {
    let text = framed(SHOUTING);
    for (source, cause) in [
        (r#"calls = [{ call = "RUN {name} WITH {arguments}" }]"#, "does not read the call that the template writes"),
        (r#"calls = [{ call = "DO {nam} WITH {arguments}" }]"#, "{name}"),
        (r#"calls = [{ call = "{object}" }]"#, "only_first"),
        (r#"calls = [{ call = "DO {name}({arguments})", argument = ["{key}={text}"] }]"#, "a mark must follow"),
        (r#"ignored = [""]"#, "must start with a mark"),
        (r#"thought = { opening = "", closing = "a" }"#, "two marks"),
        (r#"also = ["nothing"]"#, "nothing"),
        (r#"sings = []"#, "sings"),
    ] {
        let error = Description::parse("own", source).and_then(|own| Syntax::pick(&text, Some(&own))).unwrap_err();
        assert!(format!("{error:#}").contains(cause), "{source}: {error:#}");
    }
}

#[test]
fn a_template_that_takes_one_call_a_message_gets_each_before_its_result() {
    let text = framed("{{ m.content }}{% if calls %}<tool_call>{{ calls[0] | tojson }}</tool_call>{% endif %}");
    let result = |id: &str, content: &str| {
        let mut message = Message::new("tool", content);
        message.more.insert("tool_call_id".into(), id.into());
        message
    };
    let chat = vec![calling(&calls()[1..]), result("call00001", "written"), result("call00000", "all written")];
    let prompt = text.render_chat(&Syntax::pick(&text, None).unwrap().fit(chat), &Default::default()).unwrap();
    let order = ["\"write\"", "\nwritten", "\"write_all\"", "\nall written"].map(|piece| prompt.find(piece).unwrap());
    assert!(order.is_sorted(), "{prompt}");
}
