//! The HTML report, as text and in a browser.

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};

use crate::{support::kerncast, tiny::Tiny, user_kernels::Kernels};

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

/// Measures the laid-out page, and leaves the findings in place of it.
const PROBE: &str = r#"<script>
document.querySelectorAll("details").forEach(details => details.open = true);
const boxes = selector => [...document.querySelectorAll(selector)].map(element => element.getBoundingClientRect());
const nodes = boxes(".node rect");
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
document.body.textContent = JSON.stringify({
  title: document.querySelector("h1").textContent,
  images: document.images.length,
  sections: [...document.querySelectorAll("nav a")].filter(link => document.querySelector(link.hash).offsetHeight > 100).length,
  drawn: nodes.length > 40 && boxes(".buffer").filter(box => box.width * box.height > 0).length > 20 && boxes(".gauge span").some(box => box.width > 5),
  overlapping: nodes.filter(a => nodes.some(b => a !== b && overlap(a, b))).length,
  clipped: [...document.querySelectorAll(".node text")].filter(text => text.getBBox().width > text.parentNode.querySelector("rect").getBBox().width).length,
  scrolls_sideways: document.documentElement.scrollWidth > innerWidth,
}).replace(/[<>&]/g, c => "\\u00" + c.charCodeAt(0).toString(16));
</script>"#;

#[test]
#[ignore = "needs chromium"]
fn a_browser_lays_the_page_out() {
    let tiny = Tiny::new("llama_wide");
    let page = report(&tiny);
    fs::write(&page, fs::read_to_string(&page).unwrap() + PROBE).unwrap();
    let is_root = Command::new("id").arg("-u").output().unwrap().stdout == b"0\n";
    for size in ["1400,900", "500,800"] {
        let output = Command::new("chromium")
            .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--dump-dom"])
            .args(["--disable-background-networking", "--disable-component-update"])
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--window-size={size}"))
            .arg(format!("--user-data-dir={}", tiny.folder.path().join(size).display()))
            .arg(format!("file://{}", page.display()))
            .output()
            .unwrap();
        let dom = String::from_utf8_lossy(&output.stdout);
        let body = dom.split_once("<body>").and_then(|(_, body)| body.split_once("</body>")).expect("the page loads").0;
        let expected = json!({"title": MARKUP, "images": 0, "sections": 5, "drawn": true, "overlapping": 0, "clipped": 0, "scrolls_sideways": false});
        assert_eq!(serde_json::from_str::<Value>(body).unwrap(), expected, "at {size}");
    }
}
