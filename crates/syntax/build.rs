//! Rebuilds the crate when a description changes.

fn main() {
    println!("cargo::rerun-if-changed=embedded/syntaxes");
}
