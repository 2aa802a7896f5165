//! The tiny checkpoints of `tests/data/tiny.json`, with the weights that `record_models.py` gave to transformers.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{data, floats, kerncast, repository};

pub const NAMES: [&str; 39] = [
    "llama_odd",
    "llama_wide",
    "llama_bands",
    "llama_linear",
    "mistral",
    "nanbeige",
    "smollm3",
    "smollm3_windows",
    "qwen2",
    "qwen2_windows",
    "qwen3",
    "qwen3_yarn",
    "qwen3_moe",
    "qwen3_moe_mixed",
    "qwen3_5",
    "gemma3",
    "gemma4",
    "gemma4_experts",
    "nemotron_h",
    "gpt2",
    "llama_biases",
    "ministral3",
    "phi3",
    "gemma2",
    "gemma4_unified",
    "granite",
    "granite_moe",
    "granite_hybrid",
    "granite_4_dense",
    "lfm2",
    "lfm2_moe",
    "nemotron_h_moe",
    "qwen3_5_moe",
    "qwen3_next",
    "gpt_oss",
    "deepseek_v2",
    "deepseek_v2_groups",
    "deepseek_v3",
    "glm4_moe_lite",
];

/// How many tokens were recorded: enough for the ring of a sliding layer to wrap.
pub const LENGTH: usize = 800;

/// By the end of a tensor's name.
const FACTORS: [(&str, f32); 4] =
    [("A_log", -4.0), ("correction_bias", 0.25), ("expert_bias", 0.25), ("gate_up_proj_bias", 64.0)];

pub fn noise(name: &str, count: usize) -> impl Iterator<Item = i32> {
    let seed = name.bytes().fold(0u32, |seed, byte| seed.wrapping_mul(131).wrapping_add(byte.into()));
    (0..count as u64).map(move |index| {
        let mix = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mix(mix(index + (u64::from(seed) << 32))) >> 56) as i32 - 128
    })
}

pub fn tokens(count: usize) -> Vec<u32> {
    noise("tokens", count).map(|token| (token + 128) as u32).collect()
}

fn read(file: &str, name: &str) -> Value {
    serde_json::from_slice::<Value>(&fs::read(data(file)).unwrap()).unwrap()[name].take()
}

pub struct Tiny {
    name: &'static str,
    pub config: Value,
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    /// Those that are not BF16, each with its dtype, shape and bytes.
    pub packed: BTreeMap<String, (&'static str, Vec<usize>, Vec<u8>)>,
    pub folder: TempDir,
}

impl Tiny {
    /// Saved as a folder with BF16 safetensors and a ChatML tokenizer.
    pub fn new(name: &'static str) -> Self {
        Self::of(name, read("tiny.json", name), read("tiny.recorded.json", name)["tensors"].take())
    }

    pub fn of(name: &'static str, config: Value, shapes: Value) -> Self {
        let shapes: BTreeMap<String, Vec<usize>> = serde_json::from_value(shapes).unwrap();
        let tensors = shapes.into_iter().map(|(name, shape)| {
            let value =
                |noise: i32| if shape.len() == 1 { 1.0 + (noise >> 1) as f32 / 128.0 } else { noise as f32 / 1024.0 };
            let factor = FACTORS.iter().find(|(end, _)| name.ends_with(end)).map_or(1.0, |(_, factor)| *factor);
            let values = noise(&name, shape.iter().product()).map(|noise| factor * value(noise)).collect();
            (name, (shape, values))
        });
        let tiny = Self {
            name,
            config,
            tensors: tensors.collect(),
            packed: BTreeMap::new(),
            folder: tempfile::tempdir().unwrap(),
        };
        fs::create_dir(tiny.path()).unwrap();
        for file in ["tokenizer.json", "tokenizer_config.json"] {
            fs::copy(repository().join("crates/text/tests/data/chatml").join(file), tiny.path().join(file)).unwrap();
        }
        tiny.with(|_| {})
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("model")
    }

    /// Saves it again, in place, after a change.
    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        let (mut header, mut bytes) = (json!({}), Vec::new());
        for (name, (shape, values)) in &self.tensors {
            let start = bytes.len();
            bytes.extend(values.iter().flat_map(|value| ((value.to_bits() >> 16) as u16).to_le_bytes()));
            header[name] = json!({"dtype": "BF16", "shape": shape, "data_offsets": [start, bytes.len()]});
        }
        for (name, (dtype, shape, data)) in &self.packed {
            header[name] =
                json!({"dtype": dtype, "shape": shape, "data_offsets": [bytes.len(), bytes.len() + data.len()]});
            bytes.extend(data);
        }
        let header = header.to_string().into_bytes();
        fs::write(
            self.path().join("model.safetensors"),
            [(header.len() as u64).to_le_bytes().to_vec(), header, bytes].concat(),
        )
        .unwrap();
        fs::write(self.path().join("config.json"), self.config.to_string()).unwrap();
        self
    }

    pub fn gguf(&self, quant: &str) -> PathBuf {
        let path = self.folder.path().join(format!("{quant}.gguf"));
        kerncast(&format!("convert --quant {quant}")).arg(self.path()).arg("-o").arg(&path).stdout();
        path
    }

    /// The largest distance of a model's logits from those of transformers, over the distance that rounding the cache
    /// to FP16 causes in transformers itself.
    pub fn relative_error(&self, model: &Path, options: &str) -> f32 {
        self.relative_error_within(LENGTH, model, options)
    }

    pub fn relative_error_within(&self, length: usize, model: &Path, options: &str) -> f32 {
        let recorded = read("tiny.recorded.json", self.name);
        let expected = floats(&fs::read(data(&format!("{}.f32", self.name))).unwrap());
        let rows: Vec<usize> = serde_json::from_value(recorded["rows"].clone()).unwrap();
        let (logits, vocabulary) =
            (kerncast("logits").arg(model).words(options).logits(&tokens(length)), expected.len() / rows.len());
        assert_eq!(logits.len(), length * vocabulary);
        let ours = rows.iter().filter(|&&row| row < length).flat_map(|row| &logits[row * vocabulary..][..vocabulary]);
        let error = ours.zip(&expected).map(|(ours, theirs)| (ours - theirs).abs()).fold(0.0, f32::max);
        error / recorded["fp16_cache_error"].as_f64().unwrap() as f32
    }
}
