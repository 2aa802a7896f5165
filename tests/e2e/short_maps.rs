//! Kernel maps in schema 2: their defaults, CPU features and formats, and the line that each mistake cites.

use serde_json::{Value, json};

use crate::{
    tiny::Tiny,
    user_kernels::{ADD_C, Kernels},
};

const ADD: &str = r#"schema = 2

[interface."add.mine.v1"]
computes = ["y = add(left, right)"]
call = ["y", "left", "right", "rows", "width"]
ports.left = { shape = ["rows", "width"] }
ports.right = { shape = ["rows", "width"] }
ports.y = { shape = ["rows", "width"], alias_of = "left" }
cases = [{ rows = 3, width = 37 }]

[provider."add.mine"]
contracts = ["add.f32.v1"]
priority = 200
threading = "serial"
symbol = "my_add"
evidence = { prefill = ["f32"], decode = ["f32"] }
"#;

const LOOKUP: &str = r#"schema = 2

[provider."lookup.{format}"]
interface = "embedding.float.v1"
formats = ["f16", "bf16"]
contracts = ["embedding.exact.v1"]
dtypes = { table = ["{format}"] }
priority = 200
threading = "serial"
symbol = "lookup"
headers = ["layout/formats.h"]
evidence = { prefill = ["{format}"], decode = ["{format}"] }
"#;

const LOOKUP_C: &str = r#"#include "layout/weights.h"

void KC_FOR_FORMAT(lookup)(float *y, const uint32_t *tokens, const void *table, size_t rows, size_t width,
                           kc_float_type type) {
    (void)type;
    for (size_t row = 0; row < rows; row++)
        for (size_t at = 0; at < width; at++) {
            size_t line = tokens[row] / KC_FLOAT_PANEL * width + at;
            uint16_t halves[KC_LANES] = {((const uint16_t *)table)[line * KC_FLOAT_PANEL + tokens[row] % KC_FLOAT_PANEL]};
            f_store_some(y + row * width + at, kc_load_floats(FORMAT, halves), 1);
        }
}
"#;

fn add() -> Kernels {
    Kernels::empty().file("add.toml", ADD).file("add.c", ADD_C)
}

fn listed(kernels: &Kernels, only: &str) -> Value {
    kernels.on(&format!("registry list --json --only {only}")).json()["providers"].take()
}

#[test]
fn the_short_form_means_what_the_full_form_says() {
    let [mut short, mut full] = [add(), Kernels::add()].map(|kernels| listed(&kernels, "add.mine"));
    short[0]["map"].take();
    full[0]["map"].take();
    assert_eq!(short, full);
    assert!(add().on("registry check --target scalar").stdout().starts_with("ok "));
}

#[test]
fn features_choose_the_targets_that_have_them() {
    let targets = |features: &str| {
        let kernels = add().edit("add.toml", "priority", &format!("features = {features}\npriority"));
        listed(&kernels, "add.mine")[0]["targets"].take()
    };
    assert_eq!(targets(r#"["fma"]"#), json!(["avx2", "avx_vnni", "avx512"]));
    assert_eq!(targets(r#"["avx512vnni", "f16c"]"#), json!(["avx512"]));
    assert_eq!(targets(r#"["dotprod"]"#), json!(["neon"]));
}

#[test]
fn one_map_and_one_c_file_serve_several_formats() {
    let kernels = Kernels::empty().file("lookup.toml", LOOKUP).file("lookup.c", LOOKUP_C);
    let checked = kernels.on("registry check --json --target scalar").json();
    let ids: Vec<&Value> = checked["providers"].as_array().unwrap().iter().map(|provider| &provider["id"]).collect();
    assert_eq!(ids, ["lookup.bf16", "lookup.f16"]);
    assert_eq!(listed(&kernels, "lookup.bf16")[0]["evidence"]["decode"], json!(["bf16"]));
    let mistaken = kernels.edit("lookup.c", "(FORMAT, halves)", "(KC_F16, halves)");
    mistaken.fails_the_check("lookup.toml", "symbol", "lookup.bf16 fails its leaf test");
}

#[test]
fn each_mistake_is_refused_with_its_line() {
    for (from, to, line, said) in [
        ("schema = 2", "schema = 3", "schema", "reads 1 and 2"),
        ("priority", "speed = 9\npriority", "speed", "unknown field"),
        ("y = add(left, right)", "add(left, right)", "computes", "is not of the form"),
        ("y = add(", "y = sum(", "computes", "sum"),
        ("\"rows\", \"width\"]\nports.left", "\"rows\", \"depth\"]\nports.left", "call", "is called \"depth\""),
        ("\"left\", \"right\", \"rows\"", "\"left\", \"rows\"", "ports.right", "port right is missing"),
        ("cases = [", "ports.bias = { shape = [\"width\"] }\ncases = [", "ports.bias", "no operation uses port bias"),
        ("alias_of", "dtypes = [\"f24\"], alias_of", "ports.y", "unknown dtype \"f24\""),
        ("cases = [{ rows = 3, width = 37 }]", "cases_of = \"add.f32.v1\"", "cases_of", "this file has no interface"),
        ("cases = [{ rows = 3, width = 37 }]", "", "[interface", "needs cases"),
        ("\"add.mine\"]", "\"add.other\"]", "[provider", "no interface \"add.other.v1\""),
        ("contracts = [\"add.f32.v1\"]", "", "[provider", "none is a contract of add"),
        ("priority", "features = [\"avx2\", \"neon\"]\npriority", "features", "no target has avx2 and neon"),
        ("priority", "formats = [\"q9\"]\npriority", "formats", "unknown weight format \"q9\""),
        ("priority = 200", "priority = 100", "priority", "tied at priority 100"),
        ("my_add", "my_sum", "symbol", "my_sum is not defined in add.c"),
        ("decode = [\"f32\"]", "decode = [\"{format}\"]", "evidence", "no trial \"{format}\""),
        ("{ prefill = [\"f32\"], decode = [\"f32\"] }", "{}", "evidence", "needs a phase"),
    ] {
        add().edit("add.toml", from, to).is_refused("add.toml", line, said);
    }
    let unexpanded = Kernels::empty().file("lookup.toml", LOOKUP).file("lookup.c", LOOKUP_C);
    let unexpanded = unexpanded.edit("lookup.toml", "formats = [\"f16\", \"bf16\"]\n", "");
    unexpanded.is_refused("lookup.toml", "[provider", "needs `formats`");
}

const ATTENTION: &str = r#"schema = 2

[interface."attention.mine.v1"]
computes = ["y = attention(q, cache, joined)"]
call = ["y", "q", "cache", "joined", "segments"]
ports.q = { shape = ["rows", "width"] }
ports.cache = { shape = ["kv_heads", "head_size"], dtypes = ["f16"], storage = "state", layout = "kv_chunks.v1" }
ports.joined = { shape = ["rows"], dtypes = ["index"], optional = true }
ports.y = { shape = ["rows", "width"] }
cases = [{ rows = 1, width = 2, kv_heads = 1, head_size = 2, scale = 1.0, segments = [[0, 1]] }]
"#;

#[test]
fn only_an_operand_that_may_be_left_out_is_optional() {
    let with = |from: &str, to: &str| add().file("attention.toml", ATTENTION).edit("attention.toml", from, to);
    with("q = { shape", "q = { optional = true, shape").is_refused(
        "attention.toml",
        "ports.q",
        "attention always has q",
    );
    let own_dimension = with("[\"rows\"]", "[\"pairs\"]").edit("attention.toml", "\"segments\"]", "\"pairs\"]");
    own_dimension.is_refused("attention.toml", "call", "is called \"pairs\"");
    with("(q, cache, joined)", "(q, cache, joined, q, q)").is_refused(
        "attention.toml",
        "computes",
        "2 to 4 operands, not 5",
    );
}

#[test]
fn a_stored_map_and_circuit_may_still_say_span_attention() {
    let map = r#"schema = 1
id = "span_attention.mine"
interface = "span_attention.f16_cache.v1"
provides = { phases = ["prefill"], batching = ["segmented_append"], windows = true }
numerics = { contracts = ["span_attention.chunks_of_128.v1"] }
selection = { lifecycle = "production", group = "portable", priority = 200 }
execution = { targets = ["scalar"], threading = "parallel", partition = "blocks", reorders_reductions = false }
evidence = { prefill = ["gemma4_vision"] }

[impl]
symbol = "my_attention"
sources = ["mine.c"]
call = [{ type = "void *", from = "scratch" }]
scratch = "80 * 1024 + 3 * 96 * 64 * (head_size / 16 + 1)"
"#;
    let code = r#"#define CACHE KC_KV_F16
#define ATTENTION_TILED my_tiles
#include "attention/tiled.h"

void my_attention(float *y, const float *q, kc_state cache, const uint32_t *joined, kc_segments segments, size_t width,
                  size_t kv_heads, size_t head_size, float scale, void *scratch, kc_work *work) {
    my_tiles(y, q, cache, joined, NULL, segments, width, kv_heads, head_size, scale, 0, 0, scratch, work);
}
"#;
    let kernels = Kernels::empty().file("mine.toml", map).file("mine.c", code);
    let checked = kernels.on("registry check --json --target scalar").json();
    assert_eq!(checked["providers"][0]["passed"][0]["trials"][0]["public_route"], "selected");

    let tiny = Tiny::new("llama_odd");
    let requires = r#"needs("span_attention.chunks_of_128.v1", "segmented_append")"#;
    let naming =
        Kernels::add().circuit("None").edit("mine.star", "cfg.scale)", &format!("cfg.scale, requires = {requires})"));
    assert!(naming.on("explain").arg(tiny.path()).stdout().contains("won by attention.tiled"));
}
