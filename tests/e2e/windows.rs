//! Exported projects, built by MinGW and run under Wine, against `kerncast` on this system.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    embeddings::{Embedding, vectors_in},
    encoded::Encoded,
    export::{hears_as_kerncast_does, make, program},
    support::{CC, Run, kerncast, runnable_targets, same_bits, scratch},
    threads::Program,
    tiny::Tiny,
};

const MINGW: &str = "x86_64-w64-mingw32-gcc -Wall -Wextra -Werror";
/// No one code page holds these, and the wave is two units of UTF-16.
const FOREIGN: &str = "Caf\u{e9} \u{6d77} \u{416} \u{1f30a}";

fn build(model: &Path, folder: &Path, options: &str, targets: &str) -> PathBuf {
    let project = folder.join(FOREIGN);
    kerncast("compile").arg(model).words(options).arg("-o").arg(&project).stdout();
    make(&project, MINGW, targets, "all");
    project
}

/// Wine's first start fills its prefix, which takes long. Its services would keep a pipe open until they end.
fn wine(project: &Path) -> Run {
    let run =
        program("sh -c").arg(r#"wine "$@" >"$0/out" 2>"$0/err"; code=$?; cat "$0/out"; cat "$0/err" >&2; exit $code"#);
    run.arg(project)
        .arg(project.join("run.exe"))
        .env("WINEPREFIX", scratch().join("wine"))
        .env("WINEDEBUG", "-all")
        .env("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe=")
        .env("LC_ALL", "C.UTF-8")
}

#[test]
#[ignore = "needs make, MinGW and Wine"]
fn programs_print_under_wine_what_kerncast_prints() {
    // One after the other, as two first starts of Wine would race for the prefix.
    answers_and_chats();
    transcribes();
    embeds();
}

fn answers_and_chats() {
    let tiny = Tiny::new("qwen3_5");
    let targets = Vec::from_iter(runnable_targets().into_iter().map(|target| target.name()));
    let project = build(&tiny.path(), tiny.folder.path(), "--quant q8_0", &targets.join(" "));
    assert!(project.join("model.dll").is_file());
    let linux = || kerncast("run --quant q8_0 --temp 0.9 --seed 7 -n 40").arg(tiny.path());
    let windows = || wine(&project).words("--threads 3 --temp 0.9 --seed 7 -n 40");

    // It fills several pages, which are committed as it goes. Text mode would alter the note.
    let prompt = format!("\"{FOREIGN}\" \\ ").repeat(12);
    let note = "One\r\ntwo\u{1a}three\n";
    let expected = linux().arg("-p").arg(&prompt).stdin(note).stdout();
    for target in targets {
        let answer = windows().words("--target").arg(target).arg("-p").arg(&prompt).stdin(note);
        assert_eq!(answer.stdout(), expected, "{target}");
    }

    let turns = format!("{FOREIGN}\r\nAnd then?\n/clear\nHi");
    assert_eq!(windows().arg("--chat").stdin(&turns).stdout(), linux().stdin(&turns).stdout());
    windows().arg(format!("--{FOREIGN}")).exits_with_usage();
    windows().words("-p Hi --files").arg(tiny.path()).fails(&["cannot read"]);
    fs::write(project.join("weights.bin"), "").unwrap();
    windows().words("-p Hi").fails(&["damaged"]);
}

fn transcribes() {
    let tiny = Encoded::new("whisper");
    let project = build(&tiny.path(), tiny.folder.path(), "--quant q8_0", kerncast_engine::native_target().name());
    hears_as_kerncast_does(&tiny, || wine(&project));
    wine(&project).arg(project.join("README.md")).fails(&[FOREIGN, "no WAV"]);
}

/// On the scalar target, since an answer's text could hide a wrong last bit of its multiply-adds.
fn embeds() {
    let model = Embedding::new("bert_max_dense");
    let project = build(&model.path(), model.tiny.folder.path(), "", "scalar");
    let printed = model.asking(wine(&project), false).arg(FOREIGN).stdout();
    assert!(same_bits(&vectors_in(&printed).concat(), &model.results(&model.path(), "", &[FOREIGN.into()]).concat()));
}

#[test]
fn the_multiply_adds_for_mingw_round_once() {
    let hard_cases = Program::build(&format!("{CC} -ffp-contract=off"), "fused", &[]).run("").json();
    let [floats, doubles] = serde_json::from_value::<[usize; 2]>(hard_cases).unwrap();
    assert!(floats > 1000 && doubles > 1000, "{floats} and {doubles}");
}
