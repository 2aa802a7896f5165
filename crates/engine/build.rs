//! Builds the C that the engine calls without a model, and rebuilds the crate when a folder that it embeds changes.

fn main() {
    for folder in ["circuits", "common", "kernels", "runtime"] {
        println!("cargo::rerun-if-changed=embedded/{folder}");
    }
    cc::Build::new()
        .std("gnu11")
        .opt_level(2)
        .includes(["embedded/common", "embedded/runtime"])
        .file("embedded/runtime/replay/replay.c")
        .compile("kerncast_host");
}
