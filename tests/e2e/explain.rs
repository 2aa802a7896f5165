//! `explain` tells what runs.

use serde_json::Value;

use crate::{
    support::{kerncast, same_bits},
    tiny::{self, Tiny},
    user_kernels::Kernels,
};

pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn plan<'a>(explanation: &'a Value, phase: &str) -> &'a Value {
    items(&explanation["plans"]).iter().find(|plan| plan["entry"] == "forward" && plan["phase"] == phase).unwrap()
}

#[test]
fn every_provider_of_an_operation_is_the_winner_or_has_a_reason() {
    let tiny = Tiny::new("qwen3");
    let explanation = kerncast("explain --json --quant q4_k_m --target neon").arg(tiny.path()).json();
    let listed = kerncast("registry list --json").json();
    for phase in ["prefill", "decode"] {
        for operation in items(&plan(&explanation, phase)["operations"]) {
            let on_offer = items(&listed["providers"])
                .iter()
                .filter(|map| items(&map["operations"]) == [operation["operation"].clone()]);
            let losers = items(&operation["losers"]);
            let mut accounted: Vec<&str> = losers
                .iter()
                .map(|loser| &loser["provider"])
                .chain([&operation["winner"]])
                .filter_map(Value::as_str)
                .collect();
            accounted.sort();
            assert_eq!(accounted, on_offer.filter_map(|map| map["id"].as_str()).collect::<Vec<_>>());
            assert!(losers.iter().all(|loser| loser["reason"].as_str().unwrap().len() > 10));
        }
    }
    let text = kerncast("explain --quant q4_k_m --only layer.0.attn_q").arg(tiny.path()).stdout();
    for part in [
        "layer.0.attn_q = linear(q8x256[rows, 256], q4_k[512, 256])  qwen3.star:26",
        "requires linear.blocks_of_256.v1, batched by rows",
        "won by linear.q4_k.gemv (kernels/linear/quantized.toml)",
        "lost on phase: linear.q4_k.gemm, linear.q4_k.gemm.amx, linear.q4_k.gemm.i8mm: is for prefill, not decode",
    ] {
        assert!(text.contains(part), "{part} in {text}");
    }
}

#[test]
fn each_ir_and_the_memory_plan_print_as_text() {
    let tiny = Tiny::new("llama_wide");
    for (view, parts) in [
        ("decisions", &["circuit  llama.star", "fused into add_rms_norm_quantize.q8", "and 1 more"][..]),
        (
            "memory",
            &[
                "528 bytes a token  kv_codes.v1  cache.1",
                "scratch of attention.i16.split",
                "layer.0.attn_q, layer.0.rope_q",
            ],
        ),
        ("graph", &["entry forward", "_rope_q = rope(", "state $cache.0: i16[2, 64]"]),
        ("lowered", &["as quantized_panels.v1", "plan forward decode", "epoch 2: "]),
        ("calls", &["function forward prefill", "kc_linear_gemm_q8_0(", "barrier"]),
        ("c", &["/* layer 1 */", "kc_barrier(work);", "kc_compiled_model"]),
    ] {
        let text = kerncast("explain --quant q8_0 --show").arg(view).arg(tiny.path()).stdout();
        assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} in {text}");
    }
}

/// Both kernels say when they run, so the evidence comes from the C and not from the compiler.
#[test]
fn the_calls_executed_are_the_calls_traced() {
    let serial = Kernels::add().edit("add.c", "#include", "#include <stdio.h>\n#include").edit(
        "add.c",
        "{\n",
        "{\n    fputs(\"add.mine\\n\", stderr);\n",
    );
    let code = serial.read("add.c").replace("my_add", "shared_add").replace("add.mine", "add.shared");
    let code = code.replace("width) {\n", "width, kc_work *work) {\n    KC_FOR_TILES(tile, work, 1) {\n") + "}\n";
    let map = serial
        .read("add.toml")
        .replace("my_add", "shared_add")
        .replace("add.mine\"", "add.shared\"")
        .replace("add.c", "shared.c");
    let kernels = serial
        .file("shared.c", &code)
        .file("shared.toml", &map.replace("serial", "parallel").replace("200", "300"))
        .circuit("dict(needs(\"add.f32.v1\"), **{[\"prefill\", \"decode\"][step.index]: needs(\"add.f32.v1\", threading = \"serial\")[\"*\"]})");

    let (tiny, tokens) = (Tiny::new("llama_odd"), tiny::tokens(10));
    let explanation = kernels.on("explain --json").arg(tiny.path()).json();
    let traced = ["prefill", "decode"].map(|phase| {
        let calls = items(&plan(&explanation, phase)["calls"]).iter().filter_map(|call| call["provider"].as_str());
        calls.filter(|id| id.starts_with("add.")).collect::<Vec<_>>()
    });
    let (mine, shared) = ("add.mine", "add.shared");
    assert_eq!(traced, [[mine, shared, shared, shared], [shared, shared, mine, shared]]);
    let logits = || kernels.on("logits --prefill 9 --batch 1 --threads 3").arg(tiny.path());
    let (_, executed) = logits().with_tokens(&format!("{tokens:?}"), tiny.folder.path()).both();
    assert_eq!(executed.lines().collect::<Vec<_>>(), traced.concat());
    assert!(same_bits(&logits().logits(&tokens), &kerncast("logits").arg(tiny.path()).logits(&tokens)));

    let report = kernels.on("bench -p 9 -n 1 -r 1 --profile --json").arg(tiny.path()).json();
    for phase in ["prefill", "decode"] {
        let plans = items(&explanation["plans"]).iter().filter(|plan| plan["phase"] == phase);
        let ids = plans.flat_map(|plan| items(&plan["calls"])).filter_map(|call| call["provider"].as_str());
        let counted = report["details"][phase]["profile"].as_object().unwrap().keys().map(String::as_str);
        assert_eq!(std::collections::BTreeSet::from_iter(ids.chain(["waiting"])), counted.collect());
    }
}
