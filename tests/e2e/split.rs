//! How the compiler shares a model out among ranks. These need no MPI: the ranks are interpreted.

use kerncast_compiler::{Lowered, Split};
use kerncast_conformance::{Shares, record_prompt};
use kerncast_engine::{Compilation, Options, Prompt};
use kerncast_ir::{Model, State};
use serde_json::json;

use crate::{
    support::same_bits,
    tiny::{self, NAMES, Tiny},
};

/// With four times the heads and columns, so that four ranks can divide each.
pub fn widened(name: &'static str) -> Tiny {
    Tiny::new(name).with(|tiny| {
        for (key, value) in tiny.config.as_object_mut().unwrap() {
            if ["hidden_size", "intermediate_size", "_heads"].iter().any(|end| key.ends_with(end)) {
                *value = json!(4 * value.as_u64().unwrap());
            }
        }
        let shapes = tiny.tensors.iter().map(|(name, (shape, _))| {
            let is = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
            let grows = |axis: usize| match axis {
                0 => !is(&["embed_tokens", "lm_head", "mlp.gate.", "q_norm", "k_norm", "linear_attn.norm"]),
                _ => !is(&["conv1d"]),
            };
            let sizes = shape.iter().enumerate().map(|(axis, size)| if grows(axis) { 4 * size } else { *size });
            (name.clone(), json!(Vec::from_iter(sizes)))
        });
        tiny.tensors = Tiny::of(name, tiny.config.clone(), shapes.collect()).tensors;
    })
}

fn compiled(tiny: &Tiny) -> Compilation {
    Compilation::new(&tiny.path(), &Options::default()).unwrap()
}

fn gathers(shares: &Shares, section: &str) -> usize {
    let nodes = &shares.lowered[0].model.entry("forward").unwrap().nodes;
    nodes.iter().filter(|node| node.section == section && node.signature.name == "all_gather").count()
}

fn parameters(lowered: &Lowered) -> usize {
    let packed = lowered.weights.items.iter().map(|item| &lowered.model.weights[item.weight]);
    packed.map(|weight| weight.rows() * weight.width()).sum()
}

fn state_bytes(model: &Model) -> usize {
    model.states.iter().map(State::bytes_per_token).sum::<usize>()
        + model.states.iter().filter(|state| !state.is_cache()).map(|state| state.ty.bytes(&[])).sum::<usize>()
}

#[test]
fn every_family_has_the_same_bits_in_both_splits() {
    let prompt = Prompt::from(&tiny::tokens(11)[..]);
    let steps = [9, 2];
    for name in NAMES {
        let whole = compiled(&Tiny::new(name));
        let (_, expected) = record_prompt(&whole, &prompt, &steps).unwrap();
        for (split, portions) in
            [(Split::Tensor, &[1, 1][..]), (Split::Tensor, &[1, 3, 2]), (Split::Layers, &[1, 1, 1])]
        {
            let shares = Shares::of(&whole, split, portions).expect(name);
            let (_, logits) = shares.record_prompt(&whole, &prompt, &steps).unwrap();
            assert!(same_bits(&logits, &expected), "{name} {split} {portions:?}");
        }
    }
}

#[test]
fn a_rank_holds_its_share_of_the_weights_and_the_state() {
    for name in ["qwen2", "qwen3_moe", "qwen3_5"] {
        let whole = compiled(&widened(name));
        let shares = Shares::of(&whole, Split::Tensor, &[1; 4]).unwrap();
        assert_eq!(gathers(&shares, "layer 0"), 4, "{name}");
        for (rank, share) in shares.lowered.iter().enumerate() {
            let embeddings = if rank == 0 { 320 * 256 } else { 0 };
            let part = (parameters(share) - embeddings) as f64 / parameters(&whole.lowered) as f64;
            assert!(part < 0.26, "{name}: rank {rank} has {part}");
            assert_eq!(4 * state_bytes(&share.model), state_bytes(&whole.lowered.model), "{name}");
        }
    }
}

#[test]
fn shares_may_be_uneven() {
    let whole = compiled(&widened("smollm3"));
    for split in [Split::Tensor, Split::Layers] {
        let shares = Shares::of(&whole, split, &[1, 3]).unwrap();
        let [small, large] = [0, 1].map(|rank| state_bytes(&shares.lowered[rank].model));
        assert_eq!(3 * small, large, "{split}");
    }
}

#[test]
fn more_ranks_than_places_to_cut_are_refused() {
    let error = Shares::of(&compiled(&Tiny::new("llama_linear")), Split::Layers, &[1; 40]).err().unwrap();
    assert!(error.to_string().contains("more ranks than"), "{error}");
}
