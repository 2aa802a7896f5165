//! The HTML report, as text and in a browser.

use std::{fs, path::PathBuf};

use crate::{chat_page::browser_script, explain::items, support::kerncast, tiny::Tiny, user_kernels::Kernels};

const MARKUP: &str = "<img src=x onerror=document.title=1>'&amp;";

/// For a model whose folder, sections and results are all named with markup.
fn report(tiny: &Tiny) -> PathBuf {
    let (model, page) = (tiny.folder.path().join(MARKUP), tiny.folder.path().join("report.html"));
    fs::rename(tiny.path(), &model).unwrap();
    let kernels = Kernels::add().circuit("None").edit("mine.star", "rope_q", MARKUP);
    let kernels =
        kernels.edit("mine.star", "    q, k, v =", &format!("    section(\"{MARKUP}%d\" % step.index)\n    q, k, v ="));
    kerncast("report -p 20 -n 2 -r 1 --quant q4_k_m --circuit")
        .arg(kernels.path("mine.star"))
        .arg(model)
        .arg("-o")
        .arg(&page)
        .stdout();
    page
}

#[test]
fn the_page_is_self_contained_and_names_stay_text() {
    let tiny = Tiny::new("llama_wide");
    let page = fs::read_to_string(report(&tiny)).unwrap();
    for part in ["<svg", "linear.q4_k.gemv", "class=\"buffer", "memory reads", "kc_compiled_model", "&#60;img"] {
        assert!(page.contains(part), "{part}");
    }
    for part in ["<img", "<script", "<link", "url(", "http", "NaN", tiny.folder.path().to_str().unwrap()] {
        assert!(!page.contains(part), "{part}");
    }
}

/// The page's text between two pieces of it, without the tags.
fn text(page: &str, start: &str, end: &str) -> String {
    let part = page.split_once(start).expect(start).1.split_once(end).expect(end).0;
    part.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text)).collect()
}

#[test]
fn the_page_names_the_build_and_agrees_with_explain() {
    let tiny = Tiny::new("llama_wide");
    let (kernels, file) = (Kernels::add(), tiny.folder.path().join("report.html"));
    let run = |words: &str| kernels.on(words).words("--quant q4_k_m").arg(tiny.path());
    run("report -p 20 -n 2 -r 1 -d 5 --batch 3").arg("-o").arg(&file).stdout();
    let page = fs::read_to_string(file).unwrap();

    let facts = text(&page, "<dl>", "</dl>");
    for fact in ["2 layers", "Quantizationq4_k_m", "q4_k ", "q6_k ", "i16 cache"] {
        assert!(facts.contains(fact), "{fact} in {facts}");
    }
    for heading in ["prefill of 20 tokens at depth 5", "decode of 2 tokens at depth 5", "batches at depth 5"] {
        assert!(page.contains(heading), "{heading}");
    }

    let why = |provider: &str| text(&page, &format!("id=\"provider-{provider}\""), "</div></details>");
    assert!(why("add.mine").contains("2 fit, and it has the highest priority"));
    assert!(why("linear.q4_k.gemv").contains("only it fits"));
    for plan in items(&run("explain --json").json()["plans"]) {
        let times = text(&page, &format!("id=\"speed-{}\"", plan["phase"].as_str().unwrap()), "</table>");
        for provider in items(&plan["calls"]).iter().map(|call| call["provider"].as_str().unwrap()) {
            assert!(times.contains(provider), "{provider} in {times}");
        }
        for operation in items(&plan["operations"]) {
            let winner = operation["winner"].as_str().unwrap();
            if let Some(fusion) = operation["fused_into"].as_str() {
                assert!(why(fusion).split_once("in place of").unwrap().1.contains(winner), "{fusion}");
                continue;
            }
            let why = why(winner);
            for loser in items(&operation["losers"]) {
                let [provider, reason] = ["provider", "reason"].map(|key| loser[key].as_str().unwrap());
                assert!(why.contains(&format!("{provider}: {reason}")), "{loser} in {why}");
            }
        }
    }

    let index = text(&page, "Index to the C", "</nav>");
    for entry in ["Packed weights", "forward_prefill", "forward_decode", "layer 1", "kc_compiled_model"] {
        assert!(index.contains(entry), "{entry} in {index}");
    }
}

#[test]
#[ignore = "needs Chromium, and Python with playwright"]
fn a_browser_lays_the_page_out() {
    let tiny = Tiny::new("llama_wide");
    browser_script("report.py").arg(report(&tiny)).arg(MARKUP).stdout();
}
