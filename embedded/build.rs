//! Builds the C that the engine calls without a model, and rebuilds the crate when a folder that it embeds changes.

fn main() {
    for folder in ["circuits", "common", "kernels", "runtime", "syntaxes"] {
        println!("cargo::rerun-if-changed={folder}");
    }
    cc::Build::new()
        .std("gnu11")
        .opt_level(2)
        .includes(["common", "runtime"])
        .files(["replay/replay.c", "seating.c", "system.c", "topology.c"].map(|file| format!("runtime/{file}")))
        .compile("kerncast_host");
}
