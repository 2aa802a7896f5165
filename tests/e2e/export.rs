//! `compile`: the C project against `kerncast run`.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::SystemTime,
};

use tempfile::TempDir;

use crate::{
    encoded::Encoded,
    same_bits::FAMILIES,
    settings::suppress_all_but_abc,
    support::{CC, CLANG, NEON_CC, NEON_RUNNER, Run, kerncast, repository, runnable_targets},
    tiny::Tiny,
};

pub fn program(words: &str) -> Run {
    let mut words = words.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).stdin(Stdio::null());
    Run(command)
}

fn export(tiny: &Tiny, options: &str) -> PathBuf {
    let project = tiny.folder.path().join("project");
    kerncast("compile").arg(tiny.path()).words(options).arg("-o").arg(&project).stdout();
    project
}

pub fn make(project: &Path, compiler: &str, targets: &str, goal: &str) {
    program("make -j2 -C")
        .arg(project)
        .arg(format!("CC={compiler}"))
        .arg(format!("TARGETS={targets}"))
        .words(goal)
        .stdout();
}

/// Marks the objects that do not depend on the model as new, and removes the others.
fn keep_shared_objects(folder: &Path) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            keep_shared_objects(&path);
        } else if ["model.o", "api.o", "images.o", "variant.o"].iter().any(|own| path.ends_with(own)) {
            fs::remove_file(path).unwrap();
        } else {
            File::open(path).unwrap().set_modified(SystemTime::now()).unwrap();
        }
    }
}

fn every_family_prints_what_run_prints(compiler: &str, target: &str, runner: &str) {
    let (objects, long) = (tempfile::tempdir().unwrap(), "Caf\u{e9} <|im_end|> 12 ".repeat(45));
    for (name, quant) in FAMILIES.into_iter().chain([("llama_odd", "bf16")]) {
        let tiny = Tiny::new(name);
        let project = export(&tiny, &format!("--quant {quant}"));
        keep_shared_objects(objects.path());
        std::os::unix::fs::symlink(objects.path(), project.join("build")).unwrap();
        make(&project, compiler, target, "run");
        for (options, prompt) in [("--temp 0.9 --top-p 0.9 --seed 7 -n 40", &*long), ("--raw --temp 0 -n 9", "Hi")] {
            let expected = kerncast(&format!("run --quant {quant} {options} -p")).arg(prompt).arg(tiny.path()).stdout();
            let run = program(&format!("{runner} {} --threads 3 {options} -p", project.join("run").display()));
            assert_eq!(run.arg(prompt).both(), (expected, String::new()), "{name} {options}");
        }
        let options = "--temp 0.9 --seed 7 -n 40 --stop e --stop th --stop tx";
        let turns = "Hi\n\n  And then?\r\nWhy <|im_end|>?\n/clear\nHi\nNo\n/exit\nUnread";
        let expected = kerncast(&format!("run --quant {quant} {options}")).arg(tiny.path()).stdin(turns).stdout();
        let chat = program(&format!("{runner} {} --chat {options}", project.join("run").display()));
        assert_eq!(chat.stdin(turns).both(), (expected, String::new()), "{name}");
    }
    encoders_print_what_run_prints(
        &["idefics3", "qwen3_vl", "gemma4_vision", "whisper"],
        &objects,
        compiler,
        target,
        runner,
    );
}

fn encoders_print_what_run_prints(names: &[&str], objects: &TempDir, compiler: &str, target: &str, runner: &str) {
    for &name in names {
        let tiny = Encoded::new(name);
        let project = tiny.folder.path().join("project");
        kerncast("compile --quant q8_0").arg(tiny.path()).arg("-o").arg(&project).stdout();
        keep_shared_objects(objects.path());
        std::os::unix::fs::symlink(objects.path(), project.join("build")).unwrap();
        make(&project, compiler, target, "run");
        let run = || program(&format!("{runner} {} --threads 3", project.join("run").display()));
        if name == "whisper" { hears_as_kerncast_does(&tiny, run) } else { sees_as_kerncast_does(&tiny, run) }
    }
}

fn sees_as_kerncast_does(tiny: &Encoded, run: impl Fn() -> Run) {
    let pictures = [tiny.picture(70, 41), tiny.picture(13, 30)];
    let ask = |run: Run, ending: &str| {
        let run = pictures.iter().fold(run, |run, picture| run.arg("--image").arg(picture.with_extension(ending)));
        run.words("--temp 0.9 --seed 7 -n 40 -p Hi")
    };
    let expected = ask(kerncast("run --quant q8_0").arg(tiny.path()), "png").stdout();
    assert_eq!(ask(run(), "ppm").both(), (expected, String::new()));
    ask(run(), "png").fails(&["no whole 8-bit P6"]);
    ask(run().words("--raw"), "ppm").fails(&["placeholder"]);
}

/// The same recording as RF64 with no length, and with its inverse as a second channel.
fn inverted_stereo(mono: &Path) -> Vec<u8> {
    let samples = crate::support::floats(&fs::read(mono).unwrap()[44..]);
    let frames = Vec::from_iter(samples.into_iter().flat_map(|sample| [sample, -sample]));
    let format = [16, 0x0002_0003, 16_000, 128_000, 0x0020_0008u32];
    [b"RF64\0\0\0\0WAVEfmt ", bytemuck::cast_slice(&format), b"data\0\0\0\0", bytemuck::cast_slice::<_, u8>(&frames)]
        .concat()
}

pub fn hears_as_kerncast_does(tiny: &Encoded, run: impl Fn() -> Run) {
    let audio = tiny.recording(150_000);
    let expected = kerncast("transcribe --quant q8_0").arg(tiny.path()).arg(&audio).stdout();
    assert_ne!(expected.trim(), "");
    assert_eq!(run().arg(&audio).stdout().trim(), expected.trim());
    assert_eq!(run().words("-l auto -").stdin(inverted_stereo(&audio)).stdout().trim(), expected.trim());
    run().arg(&audio).words("-l xx").fails(&["language"]);
    run().arg(tiny.path().join("config.json")).fails(&["no WAV"]);
}

fn native() -> &'static str {
    kerncast_engine::native_target().name()
}

#[test]
#[ignore = "needs make"]
fn every_family_exports() {
    every_family_prints_what_run_prints(CC, native(), "");
}

/// Their kernels are those of other families, which every compiler builds.
#[test]
#[ignore = "needs make"]
fn windows_of_patches_and_joined_line_breaks_export() {
    let names = ["qwen2_5_vl", "gemma3_vision", "qwen3_5_vision"];
    encoders_print_what_run_prints(&names, &tempfile::tempdir().unwrap(), CC, native(), "");
}

#[test]
#[ignore = "needs make and clang"]
fn every_family_exports_for_clang() {
    every_family_prints_what_run_prints(CLANG, native(), "");
}

#[test]
#[ignore = "needs make, aarch64-linux-gnu-gcc and qemu-aarch64"]
fn every_family_exports_for_arm() {
    every_family_prints_what_run_prints(NEON_CC, "neon", NEON_RUNNER);
}

#[test]
#[ignore = "needs make, clang and its sanitizers"]
fn every_family_is_clean_of_bad_accesses_and_undefined_behaviour() {
    every_family_prints_what_run_prints(
        "clang -fsanitize=address,undefined -fno-sanitize-recover=all",
        native(),
        "setarch -R",
    );
}

#[test]
#[ignore = "needs make, clang and its sanitizers"]
fn every_family_is_clean_of_races() {
    every_family_prints_what_run_prints("clang -fsanitize=thread", native(), "setarch -R");
}

#[test]
#[ignore = "needs make"]
fn one_build_runs_every_target_and_refuses_files_that_are_not_its_own() {
    let tiny = Tiny::new("llama_odd");
    suppress_all_but_abc(&tiny);
    let project = export(&tiny, "--system brief");
    program("make -j2 -C").arg(&project).env("CC", CC).stdout();
    assert!(["libmodel.a", "libmodel.so", "model_api.h", "README.md"].iter().all(|file| project.join(file).is_file()));
    assert!(!project.join("src/linear/quantized.q4_k.c").exists());
    let run = |options: &str| program(&format!("{} --seed 3 --temp 1 -n 30 {options}", project.join("run").display()));
    let expected = kerncast("run --seed 3 --temp 1 -n 30 --system brief -p Hi").arg(tiny.path()).stdout();
    for target in runnable_targets() {
        assert_eq!(run(&format!("-p Hi --target {target}")).stdout(), expected);
    }
    assert_eq!(run("").stdin("\u{feff}Hi").stdout(), expected);
    let joined = kerncast("run --seed 3 --temp 1 -n 30 --system brief -p Hi").arg(tiny.path()).stdin("A note.\r\n");
    assert_eq!(run("-p Hi").stdin("\u{feff}A note.\r\n").stdout(), joined.stdout());
    run("-p Hi --target vax").fails(&["instruction set"]);
    run("-p Hi --context 5").fails(&["do not fit in a context of 5"]);
    run("").fails(&["empty"]);
    run("-p Hi --temp hot").exits_with_usage();

    let retrained = Tiny::new("llama_odd").with(|tiny| tiny.tensors.get_mut("model.norm.weight").unwrap().1[3] = 2.0);
    run("-p Hi --files").arg(export(&retrained, "--system brief")).fails(&["another model"]);
    for file in ["weights.bin", "tokenizer.bin"].map(|name| project.join(name)) {
        let sound = fs::read(&file).unwrap();
        let mut flipped = sound.clone();
        flipped[sound.len() / 2] ^= 1;
        for damaged in [&flipped[..], &sound[..sound.len() - 4], &[]] {
            fs::write(&file, damaged).unwrap();
            run("-p Hi").fails(&["damaged"]);
        }
        fs::remove_file(&file).unwrap();
        run("-p Hi").fails(&["cannot read"]);
        fs::write(&file, sound).unwrap();
    }
}

#[test]
#[ignore = "needs make and the GNU linker"]
fn two_models_link_into_one_program_and_decode_without_allocating() {
    let models = [("first", Tiny::new("llama_odd")), ("second", Tiny::new("qwen3_5"))];
    let linked = models[0].1.folder.path().join("both");
    let mut link = program(CC).arg(repository().join("tests/programs/two_models.c")).arg("-o").arg(&linked);
    let (mut both, mut expected) = (program(linked.to_str().unwrap()), String::new());
    for (name, tiny) in &models {
        let (project, library) = (export(tiny, &format!("--name {name}")), format!("lib{name}.a"));
        make(&project, CC, native(), &library);
        (link, both) = (link.arg("-I").arg(&project).arg(project.join(library)), both.arg(&project));
        expected += &kerncast("run -p Hello --seed 0 --temp 1 -n 200").arg(tiny.path()).stdout();
    }
    link.words("-pthread -lm -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=mmap").stdout();
    assert_eq!(both.stdout(), expected);
}

#[test]
fn a_folder_that_holds_something_is_left_alone_and_a_failure_leaves_nothing() {
    let tiny = Tiny::new("llama_odd");
    kerncast("compile").arg(tiny.path()).arg("-o").arg(tiny.path()).fails(&["not empty"]);
    let project = tiny.folder.path().join("project");
    kerncast("compile --name $(x)").arg(tiny.path()).arg("-o").arg(&project).fails(&["lowercase"]);
    assert_eq!(fs::read_dir(tiny.folder.path()).unwrap().count(), 1);
}

#[test]
#[ignore = "downloads a model; needs make, and Python with tokenizers"]
fn the_real_program_is_small_and_tokenizes_like_the_tokenizers_library() {
    const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
    let folder = tempfile::tempdir().unwrap();
    kerncast("compile").arg(MODEL).arg("-o").arg(folder.path()).stdout();
    program("make -j2 -C").arg(folder.path()).env("CC", CC).stdout();
    let run = folder.path().join("run");
    program("strip").arg(&run).stdout();
    assert!(fs::metadata(&run).unwrap().len() < 1_000_000);
    let ask = |run: Run| run.words("--seed 5 --temp 0.8 -n 30 -p").arg("Describe the sea.").stdout();
    assert_eq!(ask(program(run.to_str().unwrap())), ask(kerncast("run").arg(MODEL)));

    let source = kerncast_hub::locate(MODEL.as_ref(), kerncast_hub::Need::Weights).unwrap();
    let script = repository().join("tests/clients/tokenizers_library.py");
    program("python3").arg(script).arg(folder.path()).arg(source.join("tokenizer.json")).stdout();
}

#[test]
#[ignore = "needs make"]
fn an_adapter_is_exported_in_the_one_weight_file() {
    let tiny = Tiny::new("llama_odd");
    let mut peft = crate::peft::Peft::on(&tiny.path());
    peft.add_factors("lm_head", 315, 72, 8.0);
    let adapter = format!("--adapter {}", peft.save().display());
    let project = export(&tiny, &adapter);
    make(&project, CC, "scalar", "run");
    let options = "--raw --temp 0 -n 12 -p Hi";
    let [plain, adapted] =
        ["", &adapter].map(|more| kerncast("run").arg(tiny.path()).words(options).words(more).stdout());
    assert_ne!(plain, adapted);
    assert_eq!(program(&format!("{} {options}", project.join("run").display())).stdout(), adapted);
}
