//! Rebuilds the crate when a folder that it embeds changes.

fn main() {
    for folder in ["circuits", "kernels", "runtime"] {
        println!("cargo::rerun-if-changed=embedded/{folder}");
    }
}
