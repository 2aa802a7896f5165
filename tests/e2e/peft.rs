//! Adapters as PEFT writes them, against models whose tensors are changed by LoRA's definition.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
};

use kerncast_checkpoint::{Checkpoint, TensorEntry, read_json, write_safetensors};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    encoded::{Encoded, SEEING},
    support::{Run, floats, kerncast, same_bits},
    tiny::{self, Tiny},
};

const RANK: usize = 2;
const SCALE: f32 = 3.0;
const NPY_HEADER_BYTES: usize = 128;

type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

fn write_tensors(path: &Path, tensors: &Tensors) {
    let entries = Vec::from_iter(tensors.iter().map(|(name, (shape, _))| TensorEntry::floats(name.clone(), shape)));
    write_safetensors(&mut File::create(path).unwrap(), &entries, |index, out| {
        Ok(out.write_all(bytemuck::cast_slice(&tensors[&entries[index].name].1))?)
    })
    .unwrap();
}

/// Those of a file of F32 or BF16.
fn read_tensors(folder: &Path) -> Tensors {
    let checkpoint = Checkpoint::open(folder).unwrap();
    let tensors = checkpoint.tensors.iter().map(|(name, tensor)| {
        let mut bytes = checkpoint.read(name, 0..tensor.bytes as usize).unwrap();
        if tensor.dtype == "BF16" {
            bytes = bytes.chunks(2).flat_map(|half| [0, 0, half[0], half[1]]).collect();
        }
        (name.clone(), (tensor.shape.clone(), floats(&bytes)))
    });
    tensors.collect()
}

fn wave(count: usize, pitch: f32) -> Vec<f32> {
    (0..count).map(|index| (index as f32 * pitch).sin() / 8.0).collect()
}

/// An adapter, and the tensors that its base should then act as if it had.
pub struct Peft {
    base: PathBuf,
    config: Value,
    tensors: Tensors,
    expected: Tensors,
    expected_config: Value,
    merge_options: &'static str,
    folder: TempDir,
}

impl Peft {
    pub fn on(base: &Path) -> Self {
        // With keys that no version of PEFT has at once.
        let config = json!({
            "peft_type": "LORA", "peft_version": "0.18.1", "task_type": "CAUSAL_LM", "inference_mode": true,
            "base_model_name_or_path": base, "revision": "unsloth", "r": RANK, "lora_alpha": SCALE * RANK as f32,
            "lora_dropout": 0.05, "bias": "none", "init_lora_weights": true, "target_modules": "all-linear",
            "auto_mapping": {"unsloth_fixed": true}, "megatron_core": "megatron.core", "qalora_group_size": 16,
            "loftq_config": {}, "rank_pattern": {}, "use_dora": false, "merge_weights": false, "enable_lora": null,
        });
        Self {
            base: base.to_owned(),
            config,
            tensors: Tensors::new(),
            expected: read_tensors(base),
            expected_config: read_json(base.join("config.json")).unwrap(),
            merge_options: "",
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// Gives the change that they make, row after row.
    pub fn add_factors(&mut self, module: &str, rows: usize, width: usize, strength: f32) -> Vec<f32> {
        let down = wave(RANK * width, 1.7);
        let up = Vec::from_iter(wave(rows * RANK, 2.3).iter().map(|value| strength * value));
        let change = (0..rows * width).map(|at| {
            SCALE * (0..RANK).map(|inner| up[at / width * RANK + inner] * down[inner * width + at % width]).sum::<f32>()
        });
        let change = change.collect();
        self.tensors.insert(format!("base_model.model.{module}.lora_A.weight"), (vec![RANK, width], down));
        self.tensors.insert(format!("base_model.model.{module}.lora_B.weight"), (vec![rows, RANK], up));
        change
    }

    fn adapt(mut self, module: &str, strength: f32) -> Self {
        let name = format!("{module}.weight");
        let shape = self.expected[&name].0.clone();
        let change = self.add_factors(module, shape[0], shape[1], strength);
        self.expected.get_mut(&name).unwrap().1.iter_mut().zip(change).for_each(|(value, change)| *value += change);
        self
    }

    /// Saves the tensor `name` under the name `saved`, with other values and so many `more` rows.
    fn replace(mut self, name: &str, saved: &str, more: usize) -> Self {
        let (shape, values) = self.expected.get_mut(name).unwrap();
        shape[0] += more;
        *values = wave(shape.iter().product(), 0.1 * name.len() as f32);
        self.tensors.insert(format!("base_model.model.{saved}"), (shape.clone(), values.clone()));
        self
    }

    fn expect_head_like(mut self, name: &str) -> Self {
        self.expected.insert("lm_head.weight".into(), self.expected[name].clone());
        self.expected_config["tie_word_embeddings"] = json!(false);
        self
    }

    fn with(mut self, key: &str, value: Value) -> Self {
        self.config[key] = value;
        self
    }

    pub fn save(&self) -> PathBuf {
        let folder = self.folder.path().join("adapter");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("adapter_config.json"), self.config.to_string()).unwrap();
        write_tensors(&folder.join("adapter_model.safetensors"), &self.tensors);
        folder
    }

    fn save_expected(&self) -> PathBuf {
        let folder = self.folder.path().join("expected");
        fs::create_dir_all(&folder).unwrap();
        for file in fs::read_dir(&self.base).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), folder.join(file.file_name())).unwrap();
        }
        fs::write(folder.join("config.json"), self.expected_config.to_string()).unwrap();
        write_tensors(&folder.join("model.safetensors"), &self.expected);
        folder
    }

    fn convert(&self, output: &str) -> PathBuf {
        let path = self.folder.path().join(output);
        kerncast("convert").arg(self.save()).arg("-o").arg(&path).words(self.merge_options).stdout();
        path
    }

    fn on_base(&self, command: &str, base: &Path) -> Run {
        kerncast(command).arg(base).arg("--adapter").arg(self.save())
    }

    /// The adapter acts as expected: by itself, merged into either container, and on the `other_bases`.
    #[track_caller]
    fn check(&self, other_bases: &[&Path], logits: impl Fn(Run) -> Vec<f32>) {
        let of = |model: &Path| logits(kerncast("logits").arg(model));
        let expected = of(&self.save_expected());
        let distance = |logits: &[f32]| logits.iter().zip(&expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        let effect = distance(&of(&self.base));
        let mut results = vec![of(&self.save()), of(&self.convert("merged/")), of(&self.convert("merged.gguf"))];
        results.extend(other_bases.iter().map(|base| logits(self.on_base("logits", base))));
        for (index, result) in results.iter().enumerate() {
            let error = distance(result);
            assert!(result.len() == expected.len() && error < effect / 50.0, "way {index}: {error} of {effect}");
        }
    }
}

fn of_text(run: Run) -> Vec<f32> {
    run.logits(&tiny::tokens(8))
}

fn of_image(model: &Encoded, run: Run) -> Vec<f32> {
    let folder = model.folder.path();
    let tokens = format!("[5, {}, 6]", model.placeholder);
    run.arg("--image").arg(model.picture(40, 30)).with_tokens(&tokens, folder).stdout();
    floats(&fs::read(folder.join("logits.npy")).unwrap()[NPY_HEADER_BYTES..])
}

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

#[test]
fn the_head_can_be_adapted_and_modules_saved_whole() {
    let tiny = Tiny::new("llama_linear");
    let (base, gguf) = (tiny.path(), tiny.gguf("f32"));
    let peft = Peft::on(&base).adapt("model.layers.0.self_attn.q_proj", 1.0);
    let peft = peft.replace(HEAD, "lm_head.base_layer.weight", 0).adapt("lm_head", 1.0);
    let mut peft = peft.replace(EMBEDDING, EMBEDDING, 0).with("modules_to_save", json!(["embed_tokens", "norm"]));
    peft.check(&[&gguf], of_text);

    peft = peft.replace("model.norm.weight", "model.norm.weight", 0);
    assert!(!same_bits(&of_text(kerncast("logits").arg(peft.save())), &of_text(kerncast("logits").arg(&base))));
    peft.on_base("explain", &gguf).fails(&["model.norm.weight", "give the base as safetensors"]);

    let mut resized = Peft::on(&base).replace(EMBEDDING, EMBEDDING, 3);
    kerncast("explain").arg(resized.save()).fails(&["323 tokens in only one"]);
    resized = resized.replace(HEAD, HEAD, 3).replace("model.norm.weight", "model.norm.weight", 0);
    resized.expected_config["vocab_size"] = json!(323);
    resized.check(&[], of_text);
}

#[test]
fn a_tie_between_embedding_and_head_lasts_as_it_does_in_peft() {
    let tiny = Tiny::new("llama_odd");
    let (base, gguf) = (tiny.path(), tiny.gguf("f32"));
    // Factors change the head alone, and a saved module is a copy.
    let head = Peft::on(&base).expect_head_like(EMBEDDING).adapt("lm_head", 1.0);
    head.check(&[&gguf], of_text);
    let copied = || {
        let peft = Peft::on(&base).expect_head_like(EMBEDDING).replace(EMBEDDING, EMBEDDING, 0);
        peft.with("modules_to_save", json!(["embed_tokens"]))
    };
    copied().check(&[&gguf], of_text);
    copied().with("ensure_weight_tying", json!(true)).expect_head_like(EMBEDDING).check(&[], of_text);
}

#[test]
fn every_product_of_each_image_encoder_can_be_adapted() {
    for name in SEEING {
        let model = Encoded::new(name);
        // These random encoders magnify the rounding to F16.
        let peft = Peft { merge_options: "--quant f32", ..Peft::on(&model.path()) };
        let matrices = peft.expected.iter().filter(|(_, (shape, _))| shape.len() == 2);
        let modules = matrices.filter_map(|(name, _)| name.strip_suffix(".weight").map(String::from));
        let is_of_encoder = |name: &String| ["vision", "visual", "connector"].iter().any(|word| name.contains(word));
        let products: Vec<String> = modules.filter(|name| is_of_encoder(name) && !name.contains("pos")).collect();
        products.iter().fold(peft, |peft, module| peft.adapt(module, 1.0)).check(&[], |run| of_image(&model, run));
    }
}

#[test]
fn an_encoder_is_found_where_transformers_has_dropped_a_part_of_its_name() {
    let published = Encoded::new("gemma3_vision").with_tensors(|tensors| {
        tensors.iter_mut().for_each(|(name, _)| *name = name.replace("vision_tower.", "vision_tower.vision_model."));
    });
    let [on_published, on_resaved] = [published, Encoded::new("gemma3_vision")].map(|model| {
        let mut peft = Peft::on(&model.path());
        peft.add_factors("model.vision_tower.encoder.layers.0.self_attn.v_proj", 32, 32, 4.0);
        of_image(&model, peft.on_base("logits", &model.path()))
    });
    assert!(same_bits(&on_published, &on_resaved));
}

#[test]
fn adapters_of_routed_experts_are_refused_by_name() {
    let tiny = Tiny::new("qwen3_moe");
    let one_by_one = Peft::on(&tiny.path()).adapt("model.layers.0.mlp.experts.1.up_proj", 1.0);
    one_by_one.on_base("explain", &tiny.path()).fails(&["experts.1.up_proj", "lets no adapter add to that"]);
    let stacked = one_by_one.with("target_parameters", json!(["mlp.experts.down_proj"]));
    stacked.on_base("explain", &tiny.path()).fails(&["target_parameters"]);
}

#[test]
fn an_image_encoder_in_gguf_takes_only_factors_without_effect() {
    let model = Encoded::new("idefics3");
    let (base, gguf) = (model.path(), model.gguf("f32"));
    let of_image = |run: Run| of_image(&model, run);
    let adapted = |strength: f32| {
        let peft = Peft::on(&base).adapt("model.vision_model.encoder.layers.0.self_attn.v_proj", strength);
        peft.adapt("model.connector.modality_projection.proj", strength)
    };
    let peft = adapted(4.0);
    peft.on_base("explain", &gguf).fails(&["adapts the image encoder", "--image-tokens 0"]);
    for base in [&base, &gguf] {
        peft.on_base("explain --image-tokens 0", base).stdout();
    }
    assert!(same_bits(&of_image(adapted(0.0).on_base("logits", &gguf)), &of_image(kerncast("logits").arg(&gguf))));
}

#[test]
fn tensors_that_cannot_be_used_are_refused_with_their_cause() {
    let tiny = Tiny::new("llama_linear");
    for (name, cause) in [
        ("model.embed_tokens.lora_embedding_A", "adapts the embedding"),
        ("model.layers.0.mlp.up_proj.lora_magnitude_vector", "variant of LoRA"),
        ("model.layers.0.mlp.up_proj.lora_A.weight", "only one of the two factors"),
        ("score.weight", "the base has none such"),
        ("model.layers.0.mlp.up_proj.weight", "has the shape"),
    ] {
        let mut peft = Peft::on(&tiny.path());
        peft.tensors.insert(format!("base_model.model.{name}"), (vec![2, 2], vec![1.0; 4]));
        kerncast("explain").arg(peft.save()).fails(&["does not fit", cause]);
    }
    let peft = Peft::on(&tiny.path()).adapt("lm_head", 1.0);
    let folder = peft.save();
    fs::rename(folder.join("adapter_model.safetensors"), folder.join("adapter_model.bin")).unwrap();
    kerncast("explain").arg(folder).fails(&["adapter_model.bin", "pickle"]);
}

#[test]
fn merged_safetensors_keep_the_other_tensors_and_take_the_adapters_side_files() {
    let tiny = Tiny::new("llama_odd");
    fs::write(tiny.path().join("chat_template.jinja"), "the base's").unwrap();
    let peft = Peft::on(&tiny.path()).adapt("model.layers.1.mlp.down_proj", 1.0);
    let mut tokenizer_config = read_json(tiny.path().join("tokenizer_config.json")).unwrap();
    tokenizer_config["chat_template"] = json!("the adapter's");
    fs::write(peft.save().join("tokenizer_config.json"), tokenizer_config.to_string()).unwrap();
    fs::write(tiny.path().join("generation_config.json"), r#"{"eos_token_id": 8, "top_k": 2}"#).unwrap();
    fs::write(peft.save().join("generation_config.json"), r#"{"eos_token_id": 9, "top_k": 3}"#).unwrap();
    fs::create_dir(peft.folder.path().join("single")).unwrap();

    let [folder, file] = ["merged/", "single/merged.safetensors"].map(|output| peft.convert(output));
    let bytes = fs::read(folder.join("model.safetensors")).unwrap();
    assert!(bytes == fs::read(&file).unwrap());
    let written = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let original = fs::read(tiny.path().join("model.safetensors")).unwrap();
    let original = safetensors::SafeTensors::deserialize(&original).unwrap();
    let changed = original.iter().filter(|(name, tensor)| written.tensor(name).unwrap() != *tensor);
    assert_eq!(Vec::from_iter(changed.map(|(name, _)| name)), ["model.layers.1.mlp.down_proj.weight"]);
    assert_eq!(written.len(), original.len());
    for folder in [&folder, file.parent().unwrap()] {
        assert_eq!(read_json(folder.join("config.json")).unwrap(), tiny.config);
        let generation = read_json(folder.join("generation_config.json")).unwrap();
        assert!(
            generation["top_k"] == 3
                && [8, 9].iter().all(|id| generation["eos_token_id"].as_array().unwrap().contains(&json!(id)))
        );
        assert_eq!(read_json(folder.join("tokenizer_config.json")).unwrap(), tokenizer_config);
        assert!(folder.join("tokenizer.json").exists() && !folder.join("chat_template.jinja").exists());
    }

    // The file can be written again, but not among another model's side files.
    peft.convert("single/merged.safetensors");
    let convert = |model: &Path, output: PathBuf| kerncast("convert").arg(model).arg("-o").arg(output);
    convert(&tiny.path(), file.with_file_name("other.safetensors")).fails(&["is not this model's", "-o DIR/"]);
    convert(&tiny.path(), folder.join("new/")).words("--quant q8_0").fails(&["q8_0", ".gguf"]);
    convert(&tiny.gguf("f16"), folder.join("new/")).fails(&["is GGUF", "--adapter"]);
}

/// GPT-2 stores its matrices with a row for each input.
#[test]
fn a_transposed_matrix_is_merged_into_safetensors() {
    let tiny = Tiny::new("gpt2");
    let mut peft = Peft::on(&tiny.path());
    let name = peft.expected.keys().find(|name| name.ends_with("h.0.mlp.c_fc.weight")).unwrap().clone();
    let [width, rows] = peft.expected[&name].0[..] else { panic!("{name} is a matrix") };
    let change = peft.add_factors("transformer.h.0.mlp.c_fc", rows, width, 4.0);
    for (at, value) in peft.expected.get_mut(&name).unwrap().1.iter_mut().enumerate() {
        *value += change[at % rows * width + at / rows];
    }
    peft.check(&[], of_text);
}

#[test]
fn an_adapters_own_image_processor_counts() {
    let model = Encoded::new("qwen3_vl");
    let peft = Peft::on(&model.path()).adapt("model.language_model.layers.0.mlp.up_proj", 1.0);
    let file = "preprocessor_config.json";
    let mut settings: Value = serde_json::from_slice(&fs::read(model.path().join(file)).unwrap()).unwrap();
    settings["image_std"][1] = json!(0.4);
    let logits = || of_image(&model, peft.on_base("logits", &model.path()));
    let plain = logits();
    fs::write(peft.save().join(file), settings.to_string()).unwrap();
    let own = logits();
    fs::rename(peft.save().join(file), model.path().join(file)).unwrap();
    assert!(own != plain && own == logits());
}
