//! The chat in a terminal.

use std::{
    fs,
    io::{Read, Write},
    path::Path,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::{
    support::{Run, kerncast},
    tiny::Tiny,
};

fn chat(tiny: &Tiny, options: &str, typed: &str) -> Run {
    let mut run = kerncast("run -n 5 --temp 0").words(options).arg(tiny.path()).stdin(typed);
    run.0.current_dir(tiny.folder.path());
    run
}

fn saved(tiny: &Tiny, file: impl AsRef<Path>) -> Vec<Value> {
    let chat: Value = serde_json::from_slice(&fs::read(tiny.folder.path().join(file)).unwrap()).unwrap();
    chat["messages"].as_array().unwrap().clone()
}

#[test]
fn a_chat_keeps_its_cache_until_it_is_cleared() {
    let tiny = Tiny::new("llama_odd");
    let chat = |turns: &str| kerncast("run -n 5 --stats").arg(tiny.path()).stdin(turns).both();
    let (answers, stats) = chat("hello there\n\nand again\n/clear\nhello there\n");
    let counts: Vec<Vec<usize>> =
        stats.lines().map(|line| line.split(' ').filter_map(|word| word.parse().ok()).collect()).collect();
    assert_eq!(counts.len(), 3);
    assert!(counts[1][0] - counts[1][1] >= counts[0][0], "the second turn reads the first from the cache: {stats}");
    let single = kerncast("run -n 5 -p").arg("hello there").arg(tiny.path()).stdout();
    assert!(answers.starts_with(&single) && answers.ends_with(&single));
    assert_eq!(chat("\u{feff}hello there\r\n\r\nand again\r\n/clear\r\nhello there").0, answers);
}

#[test]
fn ctrl_c_stops_the_answer_and_the_chat_goes_on() {
    let tiny = Tiny::new("llama_wide").with(|tiny| tiny.config["max_position_embeddings"] = json!(1_000_000));
    let mut run = kerncast("run --temp 1 --top-k 20 --seed 1 --stats").arg(tiny.path());
    fs::write(tiny.path().join("generation_config.json"), "{}").unwrap();
    // With its logit at zero the end token stays out of the top 20, so the answer never ends by itself.
    let _tiny = tiny.with(|tiny| tiny.tensors.get_mut("lm_head.weight").unwrap().1[..3 * 256].fill(0.0));
    let mut child = run.0.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"hello\n/exit\n").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 20]).unwrap();
    assert!(Command::new("sh").arg("-c").arg(format!("kill -INT {}", child.id())).status().unwrap().success());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("answer:"), "{output:?}");
}

#[test]
fn commands_stay_away_from_the_model_and_a_fence_holds_lines_together() {
    let tiny = Tiny::new("llama_odd");
    let (answers, notes) = chat(&tiny, "", "/help\n/bye\nnot read\n").both();
    assert!(answers.is_empty() && notes.contains("/save FILE"));
    chat(&tiny, "", "/save\n").fails(&["/save needs"]);

    let typed = ["\"\"\"", "  if x:", "", "/clear", "\"\"\"", "/no_think hi", "\"\"\"a\"\"\" is b", "/save c.json"];
    chat(&tiny, "", &typed.join("\r\n")).stdout();
    let asked = Vec::from_iter(saved(&tiny, "c.json").into_iter().step_by(2).map(|message| message["content"].clone()));
    assert_eq!(asked, ["  if x:\n\n/clear", typed[5], typed[6]]);
}

#[test]
fn a_saved_chat_goes_on_as_if_it_had_not_stopped_and_replaces_no_other_file() {
    let tiny = Tiny::new("llama_odd");
    let whole = chat(&tiny, "--system Brief.", "one\ntwo\n").stdout();
    let first = chat(&tiny, "--system Brief.", "one\n/save 'my chat.json'\n").stdout();
    let second = chat(&tiny, "", "/load my chat.json\ntwo\n/save my chat.json\n").stdout();
    assert_eq!(first + &second, whole);
    let messages = saved(&tiny, "my chat.json");
    assert!(messages.len() == 5 && messages[0] == json!({"role": "system", "content": "Brief."}));

    chat(&tiny, "", "/save my chat.json\n").fails(&["is not this chat's"]);
    chat(&tiny, "", "/load my chat.json\n/clear\n/save my chat.json\n").fails(&["is not this chat's"]);
    assert_eq!(saved(&tiny, "my chat.json"), messages);
    chat(&tiny, "", "/load model/config.json\n").fails(&["config.json", "no list of messages"]);
}

#[test]
fn a_full_context_forgets_the_oldest_turns_and_keeps_the_system_prompt() {
    let tiny = Tiny::new("llama_odd");
    let options = "--system Brief. --context 200";
    let questions = Vec::from_iter((0..12).map(|number| format!("question {number}\n")));
    let (_, notes) = chat(&tiny, options, &(questions.concat() + "/save all.json\n")).both();
    let mut messages = saved(&tiny, "all.json");
    assert_eq!(messages.len(), 1 + 2 * 12);

    let last_note = notes.lines().rfind(|line| line.contains("no longer sees")).unwrap();
    let forgotten: usize = last_note.split(' ').find_map(|word| word.parse().ok()).unwrap();
    messages.drain(1..=forgotten);
    let last_answer = messages.split_off(messages.len() - 2).remove(1);
    fs::write(tiny.folder.path().join("rest.json"), json!(messages).to_string()).unwrap();
    let answer = chat(&tiny, "", &format!("/load rest.json\n{}", questions[11])).stdout();
    assert_eq!(answer.strip_suffix('\n').unwrap(), last_answer["content"]);
    chat(&tiny, options, &"word ".repeat(300)).fails(&["context of 200"]);
}

#[test]
fn every_answer_follows_a_schema() {
    let tiny = Tiny::new("llama_odd");
    let schema = json!({"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]});
    let file = tiny.folder.path().join("schema.json");
    fs::write(&file, format!("\u{feff}{schema:#}")).unwrap();
    let run = || kerncast("run --temp 1 --seed 1").arg(tiny.path()).arg("--schema");
    let answers = run().arg(&file).stdin("one\ntwo\n").stdout() + &run().arg(schema.to_string()).words("-p x").stdout();
    assert_eq!(
        answers.lines().filter(|line| [r#"{"ok": true}"#, r#"{"ok": false}"#].contains(line)).count(),
        3,
        "{answers}"
    );
    run().arg(r#"{"type": "array", "uniqueItems": true}"#).words("-p x").fails(&["uniqueItems"]);
    run().arg("{type}").words("-p x").fails(&["--schema is not JSON"]);
}
