//! Checkpoints that hold the same weights in other forms.

use std::{fs, io::Write};

use kerncast_checkpoint::{
    Checkpoint,
    gguf::{self, TensorInfo, Value as Gguf},
};
use kerncast_quant::{Format, quantize};
use serde_json::json;

use crate::{
    support::{kerncast, same_bits},
    tiny::{self, Tiny, noise},
};

fn logits(tiny: &Tiny, options: &str) -> Vec<f32> {
    kerncast("logits").arg(tiny.path()).words(options).logits(&tiny::tokens(30))
}

fn random_bytes(name: &str, count: usize) -> Vec<u8> {
    noise(name, count).map(|value| value as u8).collect()
}

fn signed(magnitude: f32, is_negative: bool) -> f32 {
    if is_negative { -magnitude } else { magnitude }
}

#[test]
fn experts_in_mxfp4_are_those_that_their_codes_stand_for() {
    const MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    let (mut plain, mut packed) = (Tiny::new("gpt_oss"), Tiny::new("gpt_oss"));
    packed.config["quantization_config"] = json!({"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]});
    for (name, (shape, values)) in plain.tensors.iter_mut().filter(|(name, _)| name.ends_with("_proj")) {
        // Only the plain ones are transposed.
        let [experts, depth, rows] = shape[..] else { panic!("{name} is a stack") };
        let codes = random_bytes(name, values.len() / 2);
        let exponents: Vec<u8> = (0..values.len() / 32).map(|block| 120 + (block % 3) as u8).collect();
        for at in 0..values.len() {
            let code = codes[at / 2] >> (at % 2 * 4) & 15;
            let magnitude = MAGNITUDES[usize::from(code & 7)] * 2f32.powi(i32::from(exponents[at / 32]) - 127);
            let (expert, row, column) = (at / depth / rows, at / depth % rows, at % depth);
            values[(expert * depth + column) * rows + row] = signed(magnitude, code >= 8);
        }
        packed.tensors.remove(name);
        packed.packed.insert(format!("{name}_blocks"), ("U8", vec![experts, rows, depth / 32, 16], codes));
        packed.packed.insert(format!("{name}_scales"), ("U8", vec![experts, rows, depth / 32], exponents));
    }
    let (plain, packed) = (plain.with(|_| {}), packed.with(|_| {}));
    assert!(same_bits(&logits(&plain, "--quant bf16"), &logits(&packed, "--quant bf16")));

    let file = packed.gguf("q8_0");
    assert_eq!(Checkpoint::open(&file).unwrap().tensors["blk.0.ffn_up_exps.weight"].dtype, "MXFP4");
    let from_file = kerncast("logits").arg(file).logits(&tiny::tokens(30));
    assert!(same_bits(&from_file, &logits(&packed, "--quant q8_0")));
}

#[test]
fn fp8_matrices_are_their_numbers_times_the_scales_of_their_blocks() {
    for block in [Some([48, 40]), None] {
        let (mut plain, mut packed) = (Tiny::new("ministral3"), Tiny::new("ministral3"));
        packed.config["quantization_config"] = json!({"quant_method": "fp8", "weight_block_size": block});
        for (name, (shape, values)) in plain.tensors.iter_mut().filter(|(name, _)| name.ends_with("_proj.weight")) {
            let [block_rows, block_columns] = block.unwrap_or([shape[0], shape[1]]);
            let grid = [shape[0].div_ceil(block_rows), shape[1].div_ceil(block_columns)];
            let scales: Vec<f32> = (0..grid[0] * grid[1]).map(|at| (3 + at) as f32 / 16384.0).collect();
            let mut codes = random_bytes(name, values.len());
            codes.iter_mut().filter(|code| **code & 0x7f == 0x7f).for_each(|not_a_number| *not_a_number = 0);
            for (at, (value, code)) in values.iter_mut().zip(&codes).enumerate() {
                let (exponent, fraction) = (i32::from(code >> 3 & 15), f32::from(code & 7) / 8.0);
                let magnitude =
                    if exponent == 0 { fraction / 64.0 } else { (1.0 + fraction) * 2f32.powi(exponent - 7) };
                let scale = scales[at / shape[1] / block_rows * grid[1] + at % shape[1] / block_columns];
                *value = signed(magnitude * scale, *code >= 128);
            }
            let scales = quantize(Format::F32, &scales).unwrap();
            packed.tensors.remove(name);
            packed.tensors.insert(name.replace("weight", "activation_scale"), (Vec::new(), vec![0.5]));
            packed.packed.insert(name.clone(), ("F8_E4M3", shape.clone(), codes));
            packed
                .packed
                .insert(format!("{name}_scale_inv"), ("F32", block.map_or(Vec::new(), |_| grid.into()), scales));
        }
        let packed = packed.with(|_| {});
        assert!(same_bits(&logits(&plain.with(|_| {}), ""), &logits(&packed, "")), "{block:?}");

        let misfit = packed.with(|tiny| tiny.config["quantization_config"]["weight_block_size"] = json!([16, 16]));
        kerncast("explain").arg(misfit.path()).fails(&["F8_E4M3"]);
    }
}

#[test]
fn an_older_gguf_has_both_expansions_of_the_latent_in_one_matrix() {
    let tiny = Tiny::new("deepseek_v2");
    let newer = tiny.gguf("bf16");
    let checkpoint = Checkpoint::open(&newer).unwrap();
    let mut tensors = Vec::new();
    for (name, tensor) in checkpoint.tensors.iter().filter(|(name, _)| !name.ends_with("_b.weight")) {
        let info = TensorInfo { name: name.clone(), format: tensor.format.unwrap(), shape: tensor.shape.clone() };
        tensors.push((info, checkpoint.read(name, 0..tensor.bytes as usize).unwrap()));
    }
    for layer in 0..2 {
        let (shape, values) = tiny.tensors[&format!("model.layers.{layer}.self_attn.kv_b_proj.weight")].clone();
        let info = TensorInfo { name: format!("blk.{layer}.attn_kv_b.weight"), format: Format::Bf16, shape };
        tensors.push((info, quantize(Format::Bf16, &values).unwrap()));
    }
    let mut metadata = gguf::read_metadata(&newer).unwrap();
    metadata.insert("deepseek2.attention.head_count_kv".into(), Gguf::U32(2));
    for key in ["deepseek2.attention.key_length", "deepseek2.attention.value_length"] {
        let of_a_head = metadata.remove(&format!("{key}_mla")).unwrap();
        metadata.insert(key.into(), of_a_head);
    }

    let older = tiny.folder.path().join("older.gguf");
    let (infos, bytes): (Vec<_>, Vec<_>) = tensors.into_iter().unzip();
    let copy = |at: usize, out: &mut dyn Write| Ok(out.write_all(&bytes[at])?);
    gguf::write(fs::File::create(&older).unwrap(), &metadata, &infos, copy).unwrap();
    assert!(same_bits(&kerncast("logits").arg(older).logits(&tiny::tokens(30)), &logits(&tiny, "")));
}
