//! Experts that are read only once a step chooses them.

use std::{fs, path::PathBuf};

use kerncast_engine::{Logits, Options};

use crate::{
    support::{kerncast, load, same_bits, shared_cache},
    tiny::{self, Tiny},
};

fn logits(tiny: &Tiny, options: &str, tokens: usize) -> Vec<f32> {
    kerncast("logits").arg(tiny.path()).words(options).logits(&tiny::tokens(tokens))
}

fn entry(tiny: &Tiny) -> PathBuf {
    let own =
        shared_cache().models().unwrap().into_iter().filter(|model| tiny.path().as_os_str() == &*model.checkpoint);
    own.map(|model| model.folder).find(|folder| folder.join(".hashes").exists()).unwrap()
}

fn unpacked_matrices(tiny: &Tiny) -> usize {
    fs::read(entry(tiny).join(".hashes")).unwrap().chunks(32).filter(|hash| *hash == [0; 32]).count()
}

#[test]
fn paging_changes_no_bit() {
    for name in ["gpt_oss", "deepseek_v3", "gemma4_experts"] {
        let tiny = Tiny::new(name);
        let quant = if name == "gemma4_experts" { "--quant bf16" } else { "--quant q8_0" };
        let expected = logits(&tiny, quant, 90);
        for options in ["--threads 3 --batch 1", "--threads 2 --batch 64"] {
            let paged = logits(&tiny, &format!("{quant} --page-experts on {options}"), 90);
            assert!(same_bits(&paged, &expected), "{name} {options}");
            fs::remove_file(entry(&tiny).join(".weights.bin")).unwrap();
        }
    }
}

#[test]
fn only_chosen_experts_are_packed_and_damage_is_mended() {
    let tiny = Tiny::new("qwen3_moe");
    let paged = |tokens: usize| logits(&tiny, "--quant q4_0 --page-experts on", tokens);
    paged(1);
    // In each of 2 layers, a token leaves out 3 of the 5 experts, which have 3 matrices each.
    assert_eq!(unpacked_matrices(&tiny), 2 * 3 * 3);

    let expected = logits(&tiny, "--quant q4_0", 90);
    assert!(same_bits(&paged(90), &expected));
    assert_eq!(unpacked_matrices(&tiny), 0);

    let file = entry(&tiny).join(".weights.bin");
    fs::write(&file, vec![0x55; file.metadata().unwrap().len() as usize]).unwrap();
    assert!(same_bits(&paged(90), &expected));
}

#[test]
fn a_checkpoint_that_changes_under_a_running_model_is_an_error() {
    let tiny = Tiny::new("qwen3_moe");
    let options = Options { quant: Some("q4_0".into()), pages_experts: Some(true), ..Options::default() };
    let model = load(&tiny.path(), &options);
    assert_eq!(unpacked_matrices(&tiny), 2 * 5 * 3);

    let _changed = tiny.with(|tiny| tiny.tensors.values_mut().for_each(|(_, values)| values.reverse()));
    let mut sequence = model.sequence(8).unwrap();
    let mut session = model.session(2).unwrap();
    let error = session.step(&mut [(&mut sequence, &[1, 2], Logits::Last)]).unwrap_err();
    assert!(format!("{error:#}").contains("model.safetensors: the file changed"), "{error:#}");
}
