//! No half-written or stale artifact is ever used.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use crate::{
    support::{Run, kerncast, same_bits},
    tiny::Tiny,
};

const TOKENS: [u32; 3] = [5, 6, 7];

fn logits(tiny: &Tiny) -> Run {
    kerncast("logits --target scalar").arg(tiny.path())
}

fn in_own_cache(run: Run, tiny: &Tiny) -> Run {
    run.env("KERNCAST_CACHE", tiny.folder.path().join("cache"))
}

fn script(path: &Path, body: &str) {
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn first_runs_at_once_share_one_entry_which_clear_removes() {
    let tiny = Tiny::new("llama_odd");
    let expected = logits(&tiny).logits(&TOKENS);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert!(same_bits(&in_own_cache(logits(&tiny), &tiny).logits(&TOKENS), &expected)));
        }
    });
    let cache = |words: &str| in_own_cache(kerncast(words), &tiny).stdout();
    let listing = cache("cache");
    assert_eq!(listing.matches(&format!("{} (bf16 f32)", tiny.path().display())).count(), 1, "{listing}");
    let manifest = fs::read(Path::new(listing.lines().nth(1).unwrap().trim()).join("manifest.json")).unwrap();
    let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap();
    assert_eq!(manifest["tensors"]["model.norm.weight"]["shape"], serde_json::json!([72]));
    assert_eq!(manifest["circuit"]["entries"][1]["name"], "forward");

    let foreign = tiny.folder.path().join("cache/weights").join("0".repeat(32));
    fs::write(&foreign, "a user's own file").unwrap();
    cache("cache clear");
    assert!(cache("cache list").trim().starts_with("0 B") && foreign.exists());
}

#[test]
fn a_checkpoint_replaced_in_place_is_packed_again() {
    let tiny = Tiny::new("llama_odd");
    let (before, file) = (logits(&tiny).logits(&TOKENS), tiny.path().join("model.safetensors"));
    let modified = fs::metadata(&file).unwrap().modified().unwrap();
    let tiny = tiny
        .with(|tiny| tiny.tensors.get_mut("model.norm.weight").unwrap().1.iter_mut().for_each(|value| *value *= 2.0));
    fs::File::options().write(true).open(&file).unwrap().set_modified(modified).unwrap();
    assert!(same_bits(&logits(&tiny).logits(&TOKENS), &before.iter().map(|logit| logit * 2.0).collect::<Vec<_>>()));
}

#[test]
fn a_killed_build_and_a_full_disk_leave_nothing_that_is_used() {
    let tiny = Tiny::new("llama_wide");
    let (folder, expected) = (tiny.folder.path(), logits(&tiny).logits(&TOKENS));
    let (compiler, marker) = (folder.join("cc"), folder.join("cc.armed"));
    // While armed, it writes half a library and kills kerncast.
    script(
        &compiler,
        r#"for last; do :; done
case "$*" in *-shared*) if rm "$0.armed" 2>/dev/null; then echo half >"$last"; kill -9 $PPID; exit 1; fi; esac
exec cc "$@""#,
    );
    fs::write(&marker, "").unwrap();
    let attempt = || in_own_cache(logits(&tiny), &tiny).env("CC", &compiler);
    assert_eq!(attempt().with_tokens("[1]", folder).0.status().unwrap().code(), None);
    assert!(!marker.exists());

    let plain = attempt().with_tokens("[1]", folder).0;
    let mut limited = Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 1024; exec \"$@\"", "sh"])
        .arg(plain.get_program())
        .args(plain.get_args());
    limited.envs(plain.get_envs().map(|(name, value)| (name, value.unwrap())));
    Run(limited).fails(&["cannot write the packed weights", "KERNCAST_CACHE"]);

    assert!(same_bits(&attempt().logits(&TOKENS), &expected));
    let weights = fs::read_dir(folder.join("cache/weights"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.is_dir());
    fs::File::options().write(true).open(weights.unwrap().join("weights.bin")).unwrap().set_len(4096).unwrap();
    attempt().with_tokens("[1]", folder).fails(&["cut short", "kerncast cache clear"]);
}
