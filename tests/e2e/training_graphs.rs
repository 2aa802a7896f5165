//! `explain` and `xray` on the graphs of training.

use std::fs;

use serde_json::{Value, json};

use crate::{support::kerncast, tiny::Tiny};

#[test]
fn explain_shows_the_entries_and_providers_of_training() {
    let tiny = Tiny::new("qwen3_moe");
    let explain = |options: &str| kerncast("explain --train").words(options).arg(tiny.path());
    let winners = |options: &str| {
        let plans = explain(options).words("--json --context 64").json()["plans"].take();
        let plans = plans.as_array().unwrap();
        assert!(
            plans
                .iter()
                .map(|plan| &plan["entry"])
                .eq(&["loss", "gradients", "sum", "norms", "update"].map(Value::from))
        );
        assert_eq!(plans[1]["bounds"]["rows"], 64);
        Vec::from_iter(plans[1]["operations"].as_array().unwrap().iter().map(|each| each["winner"].clone()))
    };
    let adapted = winners("--lora 2 --quant q8_0");
    assert!(winners("").contains(&json!("add_expert_weights_gradient.f32")));
    assert!(!adapted.contains(&json!("add_expert_weights_gradient.f32")));
    assert!(adapted.contains(&json!("expert_linear_gradient.decoded")));
    assert!(winners("--lora 2 --quant q8_0 --recompute on").len() > adapted.len());
    assert!(explain("--show memory").stdout().contains("of values, gradients and moments"));

    explain("--context 2000").fails(&["at most 1024"]);
    explain("--quant q8_0").fails(&["full training takes safetensors"]);
    kerncast("explain --lora 2").arg(tiny.path()).exits_with_usage();
}

#[test]
fn xray_follows_steps_of_training_in_every_bit() {
    for (name, options, checkpoint) in [
        ("gemma4_experts", "", "gradients.layer.0.blk.0.ffn_up_exps.weight.gradient"),
        ("qwen3_moe", "--lora 2 --quant q8_0 --numerics bf16", "gradients.layer.1.expert_linear_gradient"),
        ("gemma4_experts", "--against scalar", "update.blk.0.ffn_up_exps.weight.value"),
    ] {
        let tiny = Tiny::new(name);
        let table = kerncast("xray --train --table").words(options).arg(tiny.path()).stdout();
        assert!(table.contains(checkpoint) && table.contains("in every bit"), "{table}");
    }
}

#[test]
fn xray_finds_where_the_backward_pass_first_differs() {
    let tiny = Tiny::new("gemma4_experts");
    let (dump, ids) = (tiny.folder.path().join("dump.safetensors"), tiny.folder.path().join("ids.json"));
    let xray = |tiny: &Tiny| kerncast("xray --train").arg(tiny.path());
    fs::write(&ids, "[5, 9, 7]").unwrap();
    xray(&tiny).arg("--tokens").arg(&ids).arg("--save").arg(&dump).stdout();
    assert!(xray(&tiny).arg("--against").arg(&dump).stdout().contains("in every bit"));

    // The padding token changes nothing but the gradient of the embeddings.
    let tiny = tiny.with(|tiny| tiny.config["pad_token_id"] = json!(9));
    let report = xray(&tiny).arg("--against").arg(&dump).exits(1).0;
    assert!(report.contains("from add_embedding_gradient") && report.contains("row 9 of the step"), "{report}");

    for (tokens, cause) in [("[5]", "cannot learn from 1"), ("[5, 320]", "outside the vocabulary")] {
        fs::write(&ids, tokens).unwrap();
        xray(&tiny).arg("--tokens").arg(&ids).fails(&[cause]);
    }
    xray(&tiny).words("--batch 2").exits_with_usage();
}
