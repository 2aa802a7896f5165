//! How often the threads of a decode step wait for each other, and the epilogues that spare them more.

use std::{fs, sync::LazyLock};

use kerncast_compiler::{Epilogue, Plan, Statement};
use kerncast_engine::{Compilation, Options, Sources};
use kerncast_ir::Decoder;

use crate::{
    support::{kerncast, same_bits},
    tiny::{self, Tiny},
};

const DENSE_LAYER: usize = 6;

/// These have attention and one feed-forward network in every layer, and no other product.
const DENSE: [&str; 21] = [
    "llama_odd",
    "llama_wide",
    "llama_bands",
    "llama_linear",
    "llama_biases",
    "mistral",
    "ministral3",
    "nanbeige",
    "smollm3",
    "smollm3_windows",
    "qwen2",
    "qwen2_windows",
    "qwen3",
    "qwen3_yarn",
    "gemma2",
    "gemma3",
    "gemma4_unified",
    "gpt2",
    "phi3",
    "granite",
    "granite_4_dense",
];

/// The barriers of each layer.
const OTHERS: [(&str, &[usize]); 18] = [
    ("gemma4", &[8, 8, 9, 9]),
    ("gemma4_experts", &[9, 9]),
    ("qwen3_moe", &[7, 7]),
    ("qwen3_moe_mixed", &[6, 7]),
    ("granite_moe", &[7]),
    ("gpt_oss", &[7, 7]),
    ("deepseek_v2", &[8, 10]),
    ("deepseek_v2_groups", &[11]),
    ("deepseek_v3", &[9, 11]),
    ("glm4_moe_lite", &[9, 11]),
    ("qwen3_5", &[5, 6, 5]),
    ("qwen3_5_moe", &[7, 8]),
    ("qwen3_next", &[7, 8]),
    ("granite_hybrid", &[7, 8]),
    ("lfm2", &[4, 6]),
    ("lfm2_moe", &[6, 5]),
    ("nemotron_h", &[3, 4, 3, 2]),
    ("nemotron_h_moe", &[3, 6, 4]),
];

fn compile(tiny: &Tiny, quant: &str) -> Compilation {
    static SOURCES: LazyLock<Sources> = LazyLock::new(|| Sources::load(&[]).unwrap());
    let options = Options { quant: Some(quant.into()), ..Options::default() };
    Compilation::with_sources(&tiny.path(), &options, SOURCES.clone()).unwrap()
}

fn decode_plan(compilation: &Compilation) -> usize {
    compilation.lowered.tightest_plan(Decoder::FORWARD, &[1, 1]).unwrap()
}

/// For each layer, the barriers before its calls in a step of one row, and how many more a step of several has.
fn barriers_by_layer(compilation: &Compilation) -> Vec<(usize, usize)> {
    let mut sections: Vec<(&str, (usize, usize))> = Vec::new();
    let mut pending = (0, 0);
    for statement in &compilation.program.functions[decode_plan(compilation)].statements {
        match statement {
            Statement::Section(name) => sections.push((name, (0, 0))),
            Statement::Barrier => pending.0 += 1,
            Statement::ShareRows { .. } => pending.1 += 1,
            Statement::ReadAhead(_) => {}
            _ => {
                let (barriers, more) = std::mem::take(&mut pending);
                let Some((_, counts)) = sections.last_mut() else { continue };
                *counts = (counts.0 + barriers, counts.1 + more);
            }
        }
    }
    sections.into_iter().filter(|(name, _)| name.starts_with("layer ")).map(|(_, counts)| counts).collect()
}

#[test]
fn a_dense_decode_layer_has_six_barriers_and_every_family_its_count() {
    for name in tiny::NAMES {
        let tiny = Tiny::new(name);
        for quant in ["f16", "q8_0"] {
            let layers = barriers_by_layer(&compile(&tiny, quant));
            let counts: Vec<usize> = layers.iter().map(|(barriers, _)| *barriers).collect();
            if DENSE.contains(&name) {
                assert_eq!(counts.iter().max(), Some(&DENSE_LAYER), "{name} in {quant}: {counts:?}");
                continue;
            }
            let (_, most) = OTHERS.iter().find(|(other, _)| *other == name).expect("every family has a count");
            // A layer of floats has nothing to quantize, and may need fewer.
            let is_within = counts.len() == most.len() && counts.iter().zip(*most).all(|(count, most)| count <= most);
            assert!(if quant == "f16" { is_within } else { counts == *most }, "{name} in {quant}: {counts:?}");
        }
    }
}

#[test]
fn several_rows_add_a_barrier_for_each_norm_of_whole_rows() {
    let layers = barriers_by_layer(&compile(&Tiny::new("llama_wide"), "q4_k_m"));
    assert_eq!(layers[1], (DENSE_LAYER, 2));
}

#[test]
fn the_verifier_refuses_each_wrong_epilogue() {
    fn epilogue<'a>(plan: &'a mut Plan, provider: &str) -> &'a mut Epilogue {
        let mut calls = plan.steps.iter_mut().filter(|step| step.choice.provider().id() == provider);
        calls.find_map(|step| step.epilogue.as_mut()).unwrap()
    }
    const NORM: &str = "add_rms_norm_quantize.q8";
    const GATE: &str = "silu_mul_quantize.q8";
    type Mistake = fn(&mut Plan);
    let mistakes: [(Mistake, &str); 8] = [
        (|plan| plan.steps.iter_mut().for_each(|step| step.epilogue = None), "too early"),
        (|plan| epilogue(plan, GATE).producers.truncate(1), "does not wait for"),
        (|plan| epilogue(plan, GATE).awaited.width /= 2, "would not fill"),
        (|plan| epilogue(plan, GATE).part = 32, "cannot be cut at 32"),
        (|plan| epilogue(plan, NORM).part = 128, "cannot be cut at 128"),
        (|plan| epilogue(plan, "kv_append.i16").first_counter = 0, "shares a counter"),
        (|plan| epilogue(plan, "kv_append.i16").by_rows = true, "cannot take a row alone"),
        (
            |plan| {
                plan.steps
                    .iter_mut()
                    .filter_map(|step| step.epilogue.as_mut())
                    .take(2)
                    .for_each(|rope| rope.by_rows = true)
            },
            "would miss the rows",
        ),
    ];
    let tiny = Tiny::new("llama_wide");
    for (mistake, reason) in mistakes {
        let mut compilation = compile(&tiny, "q8_0");
        let index = decode_plan(&compilation);
        let lowered = &mut compilation.lowered;
        mistake(&mut lowered.plans[index]);
        let error = lowered.plans[index].verify(lowered.graph(&lowered.plans[index])).unwrap_err().to_string();
        assert!(error.contains(reason), "{error:?} should say {reason:?}");
    }
}

/// Prefill has no epilogues, so its logits are an independent reference.
#[test]
fn epilogues_keep_the_bits_on_more_threads_than_cores() {
    let tokens = tiny::tokens(140);
    for (name, quant) in [("llama_wide", "q4_k_m"), ("qwen3_moe", "q4_0"), ("qwen3_5", "q8_0"), ("gemma3", "q8_0")] {
        let tiny = Tiny::new(name);
        let logits = |options: &str| kerncast(&format!("logits --quant {quant} {options}")).arg(tiny.path());
        let expected = logits("--threads 1").logits(&tokens);
        for options in ["--threads 7 --batch 1", "--threads 64 --batch 1", "--threads 33 --batch 5"] {
            assert!(same_bits(&logits(options).logits(&tokens), &expected), "{name} {options}");
        }
    }
}

/// A folder with another `add`, whose map ends with `more`.
fn own_add(body: &str, more: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let head =
        "void own_add(float *y, const float *left, const float *right, size_t rows, size_t width, kc_work *work)";
    fs::write(folder.path().join("own.c"), format!("#include \"partition.h\"\n{head} {{\n{body}\n}}\n")).unwrap();
    let map = "schema = 2\n[provider.\"add.own\"]\ninterface = \"add.f32.v1\"\npriority = 200\nsymbol = \"own_add\"\n\
               evidence = { prefill = [\"f32\"], decode = [\"f32\"] }\n";
    fs::write(folder.path().join("own.toml"), format!("{map}{more}\n")).unwrap();
    folder
}

const ADD_ROWS: &str = "KC_FOR_TILES(row, work, rows)
    for (size_t at = row * width; at < (row + 1) * width; at++) y[at] = left[at] + right[at];";

#[test]
fn a_partition_in_words_keeps_its_barriers() {
    let tiny = Tiny::new("llama_odd");
    let kernels = own_add(ADD_ROWS, "partition = \"rows\"");
    let options = Options { kernels: vec![kernels.path().into()], ..Options::default() };
    let layers = barriers_by_layer(&Compilation::new(&tiny.path(), &options).unwrap());
    assert_eq!(layers[0].0, DENSE_LAYER + 3, "one before each add, and one after the first");
}

#[test]
fn a_kernel_that_does_not_keep_to_its_partition_fails_its_leaf_test() {
    let tiny = Tiny::new("llama_odd");
    for by in ["tiles", "rows"] {
        let kernels = own_add(ADD_ROWS, &format!("partition = {{ by = \"{by}\" }}"));
        let run = kerncast("logits").arg(tiny.path()).arg("--kernels").arg(kernels.path());
        run.with_tokens("[1, 2, 3]", tiny.folder.path()).fails(&["add.own fails its leaf test"]);
    }
}

#[test]
fn a_partition_that_cannot_hold_is_refused() {
    for (partition, reason) in [
        ("{ by = \"heads\" }", "unknown variant `heads`"),
        ("3", "a string, or a table with `by`"),
        ("{ by = \"blocks\" }", "`along` must name the ports"),
        ("{ by = \"blocks\", along = [\"left\", \"y\"] }", "it reads no activation \"y\""),
        ("{ by = \"blocks\", along = [\"right\"] }", "a result may overwrite left"),
        ("{ by = \"blocks\", along = [\"left\"], unit = \"head_size\" }", "unknown symbol \"head_size\""),
        ("{ by = \"rows\", unit = \"16\" }", "are for `blocks` and `columns`"),
        ("{ by = \"rows\" }\nthreading = \"serial\"", "a serial provider has no partition"),
        ("{ by = \"rows\" }\ncall = [\"scratch\"]\nscratch = \"64\"", "can only be partitioned by `tiles`"),
    ] {
        let kernels = own_add(ADD_ROWS, &format!("partition = {partition}"));
        kerncast("registry list --kernels").arg(kernels.path()).fails(&["own.toml:7", reason]);
    }
}
