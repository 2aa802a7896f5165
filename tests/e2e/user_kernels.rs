//! Kernel folders and circuits as a user would write them. The maps here are in schema 1, which must stay readable.

use std::{fs, path::PathBuf};

use tempfile::TempDir;

use crate::support::{Run, kerncast, repository};

pub const ADD_C: &str = r#"#include "kernel.h"

void my_add(float *y, const float *left, const float *right, size_t rows, size_t width) {
    for (size_t at = 0; at < rows * width; at++) y[at] = left[at] + right[at];
}
"#;

const ADD_INTERFACE: &str = r#"schema = 1
id = "add.mine.v1"
computes = [{ operation = "add", inputs = ["left", "right"], output = "y" }]
call = [
    { type = "float *", from = "port.y" },
    { type = "const float *", from = "port.left" },
    { type = "const float *", from = "port.right" },
    { type = "size_t", from = "dim.rows" },
    { type = "size_t", from = "dim.width" },
]
cases = [
    { with = { rows = 0, width = 16 } },
    { with = { rows = 1, width = 1 } },
    { with = { rows = 3, width = 37 } },
    { with = { rows = 8, width = 700 } },
    { with = { rows = 19, width = 256 } },
]

[ports]
left = { dtypes = ["f32"], shape = ["rows", "width"], layout = "rows.v1", access = "read", storage = "activation" }
right = { dtypes = ["f32"], shape = ["rows", "width"], layout = "rows.v1", access = "read", storage = "activation" }
y = { dtypes = ["f32"], shape = ["rows", "width"], layout = "rows.v1", access = "write", storage = "activation", alias_of = "left" }
"#;

const ADD_MAP: &str = r#"schema = 1
id = "add.mine"
interface = "add.mine.v1"

[provides]
phases = ["prefill", "decode"]
batching = ["rows"]

[numerics]
contracts = ["add.f32.v1"]

[selection]
lifecycle = "production"
group = "portable"
priority = 200

[execution]
targets = ["scalar", "avx2", "avx_vnni", "avx512", "neon"]
threading = "serial"
partition = "none"
reorders_reductions = false

[impl]
symbol = "my_add"
sources = ["add.c"]

[evidence]
prefill = ["f32"]
decode = ["f32"]
"#;

const SILU_C: &str = r#"#include "silu.h"
#include "vector/ggml_math.h"

void my_silu(float *y, const float *x, size_t rows, size_t width, my_flavour flavour) {
    for (size_t at = 0; at < rows * width; at += KC_LANES) {
        vf a = f_load_some(x + at, rows * width - at);
        vf theirs = f_div(a, f_add(f_splat(1), kc_ggml_exp(f_sub(f_splat(0), a))));
        f_store_some(y + at, flavour == MY_GGML ? theirs : kc_silu(a), rows * width - at);
    }
}
"#;

pub struct Kernels(TempDir);

pub fn built_in(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

impl Kernels {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A sound, serial `add` with an interface of its own, which outranks the built-in one.
    pub fn add() -> Self {
        Self::empty().file("add.interface.toml", ADD_INTERFACE).file("add.toml", ADD_MAP).file("add.c", ADD_C)
    }

    /// A sound `silu` whose one function has two contracts.
    pub fn silu() -> Self {
        let numerics = r#"contracts = ["silu.f32.v1", "silu.ggml.v1"]
selectors = { "silu.f32.v1" = "MY_PORTABLE", "silu.ggml.v1" = "MY_GGML" }"#;
        let call = "[impl]\nheaders = [\"silu.h\"]\ncall = [{ type = \"my_flavour\", from = \"selector\" }]";
        Self::empty()
            .file("silu.toml", &ADD_MAP.replace("add.mine.v1", "silu.f32.v1").replace("add", "silu"))
            .edit("silu.toml", "contracts = [\"silu.f32.v1\"]", numerics)
            .edit("silu.toml", "[impl]", call)
            .edit("silu.toml", "batching = [\"rows\"]", "batching = [\"rows\"]\nmultiple_of = { width = 8 }")
            .file("silu.h", "#pragma once\ntypedef enum { MY_PORTABLE, MY_GGML } my_flavour;\n")
            .file("silu.c", SILU_C)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn file(self, name: &str, text: &str) -> Self {
        fs::write(self.path(name), text).unwrap();
        self
    }

    #[track_caller]
    pub fn edit(self, name: &str, from: &str, to: &str) -> Self {
        let text = self.read(name);
        assert_eq!(text.matches(from).count(), 1, "{from:?} in {name}");
        self.file(name, &text.replace(from, to))
    }

    /// Adds `mine.star`: Llama, where the first residual addition has the requirement that `requires` evaluates to.
    pub fn circuit(self, requires: &str) -> Self {
        self.file("mine.star", &built_in("circuits/llama.star"))
            .edit("mine.star", "ARCHITECTURES", "load(\"lib/requirement.star\", \"needs\")\n\nARCHITECTURES")
            .edit(
                "mine.star",
                "\"attn_output\", cfg.attention_bias)",
                &format!("\"attn_output\", cfg.attention_bias), requires = {requires}"),
            )
    }

    /// `file:line` of the last line that has `text`.
    #[track_caller]
    pub fn place(&self, name: &str, text: &str) -> String {
        let content = self.read(name);
        format!("{name}:{}", content[..=content.rfind(text).unwrap()].lines().count())
    }

    /// A command with this folder, and with its circuit if it has one.
    pub fn on(&self, words: &str) -> Run {
        let (run, circuit) = (kerncast(words).arg("--kernels").arg(self.0.path()), self.path("mine.star"));
        if circuit.exists() && !words.starts_with("registry") { run.arg("--circuit").arg(circuit) } else { run }
    }
}
