//! Builds the C that the engine calls without a model, and rebuilds the crate when a folder that it embeds changes.

fn main() {
    for folder in ["circuits", "common", "kernels", "runtime"] {
        println!("cargo::rerun-if-changed=embedded/{folder}");
    }
    cc::Build::new()
        .std("gnu11")
        .opt_level(2)
        .includes(["embedded/common", "embedded/runtime"])
        .files(
            ["replay/replay.c", "seating.c", "system.c", "topology.c"].map(|file| format!("embedded/runtime/{file}")),
        )
        .compile("kerncast_host");
}
