//! Embedding models and rerankers, against what `record_embedders.py` recorded from sentence-transformers.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use kerncast::{EmbedOptions, EmbeddingModel, ErrorKind, Options};
use kerncast_engine::{Compilation, Toolchain};
use kerncast_text::Text;
use serde_json::{Value, json};

use crate::{
    export::{make, program},
    support::{CC, Run, data, floats, kerncast, repository, same_bits, shared_cache},
    tiny::Tiny,
};

/// Relative to a vector's length. It is under a fortieth of what a cosine of 0.99999 allows.
const TOLERANCE: f32 = 1e-4;

fn read(file: &Path) -> Value {
    serde_json::from_slice(&fs::read(file).unwrap()).unwrap()
}

static STATED: LazyLock<Value> = LazyLock::new(|| read(&data("embedders.json")));
static RECORDED: LazyLock<Value> = LazyLock::new(|| read(&data("embedders.recorded.json")));

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn texts() -> Vec<String> {
    serde_json::from_value(STATED["texts"].clone()).unwrap()
}

pub fn query() -> &'static str {
    STATED["query"].as_str().unwrap()
}

fn recorded(name: &str) -> Vec<Vec<f32>> {
    serde_json::from_value(RECORDED[name]["results"].clone()).unwrap()
}

pub fn vectors_in(lines: &str) -> Vec<Vec<f32>> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// In the order of the texts.
fn scores_in(lines: &str) -> Vec<Vec<f32>> {
    let mut ranked: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(ranked.is_sorted_by_key(|each| -each["score"].as_f64().unwrap()));
    ranked.sort_by_key(|each| each["index"].as_u64());
    ranked.iter().map(|each| vec![each["score"].as_f64().unwrap() as f32]).collect()
}

fn length(vector: impl IntoIterator<Item = f32>) -> f32 {
    vector.into_iter().map(|x| x * x).sum::<f32>().sqrt()
}

fn error(ours: &[Vec<f32>], theirs: &[Vec<f32>]) -> f32 {
    assert!(ours.iter().map(Vec::len).eq(theirs.iter().map(Vec::len)));
    let each = ours.iter().zip(theirs).map(|(ours, theirs)| {
        length(ours.iter().zip(theirs).map(|(ours, theirs)| ours - theirs)) / length(theirs.clone()).max(1.0)
    });
    each.fold(0.0, f32::max)
}

pub struct Embedding {
    name: &'static str,
    pub tiny: Tiny,
}

impl Embedding {
    pub fn new(name: &'static str) -> Self {
        let stated = &STATED["models"][name];
        let tiny = Tiny::of(name, stated["config"].clone(), RECORDED[name]["tensors"].clone());
        let mut own = Self { name, tiny };
        let tokenizer = repository().join("crates/text/tests/data").join(stated["tokenizer"].as_str().unwrap());
        for file in ["tokenizer.json", "tokenizer_config.json"] {
            fs::copy(tokenizer.join(file), own.path().join(file)).unwrap();
        }
        if let Some(step) = stated.get("post_processor") {
            own = own.change("tokenizer.json", "post_processor", step.clone());
        }
        for (file, content) in entries(&stated["files"]) {
            let path = own.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content.as_str().map_or(content.to_string(), String::from)).unwrap();
        }
        for (file, shapes) in entries(&stated["weights"]) {
            let weights = Tiny::of(name, json!({}), shapes.clone());
            fs::copy(weights.path().join("model.safetensors"), own.path().join(file)).unwrap();
        }
        own
    }

    fn all() -> impl Iterator<Item = Self> {
        entries(&STATED["models"]).map(|(name, _)| Self::new(name))
    }

    pub fn path(&self) -> PathBuf {
        self.tiny.path()
    }

    fn has(&self, key: &str) -> bool {
        STATED["models"][self.name].get(key).is_some()
    }

    fn change(self, file: &str, key: &str, value: Value) -> Self {
        let path = self.path().join(file);
        let mut json = read(&path);
        json[key] = value;
        fs::write(path, json.to_string()).unwrap();
        self
    }

    /// With the query or the prompt that was recorded.
    pub fn asking(&self, run: Run, in_gguf: bool) -> Run {
        match (self.has("reranks"), self.has("prompt_name")) {
            (true, _) => run.arg("-q").arg(query()),
            (_, true) if in_gguf => run.arg("--prompt").arg("the user: "),
            (_, true) => run.words("--prompt-name query"),
            _ => run,
        }
    }

    pub fn results(&self, model: &Path, options: &str, texts: &[String]) -> Vec<Vec<f32>> {
        let run = kerncast(if self.has("reranks") { "rerank" } else { "embed" }).arg(model).words(options);
        let lines = texts.iter().fold(self.asking(run, model.is_file()).arg("--truncate"), Run::arg).stdout();
        if self.has("reranks") { scores_in(&lines) } else { vectors_in(&lines) }
    }

    fn error(&self) -> f32 {
        error(&self.results(&self.path(), "", &texts()), &recorded(self.name))
    }
}

#[test]
fn every_family_gives_what_sentence_transformers_does_from_both_containers() {
    for model in Embedding::all() {
        let name = model.name;
        assert!(model.error() < TOLERANCE, "{name}: {}", model.error());
        if model.has("not_in_gguf") {
            let output = model.tiny.folder.path().join("refused.gguf");
            kerncast("convert").arg(model.path()).arg("-o").arg(output).fails(&["GGUF cannot describe"]);
            continue;
        }
        // GGUF's vectors are normalized, and its scores are logits but for Qwen's.
        let mut expected = recorded(name);
        for vector in &mut expected {
            let size = length(vector.clone());
            match name {
                "xlm_roberta_reranker" => vector[0] = (vector[0] / (1.0 - vector[0])).ln(),
                "nomic_bert" => vector.iter_mut().for_each(|x| *x /= size),
                _ => {}
            }
        }
        let context = if name == "bert_mean" { "--context 128" } else { "" };
        let error = error(&model.results(&model.tiny.gguf("bf16"), context, &texts()), &expected);
        assert!(error < TOLERANCE, "{name} in GGUF: {error}");
    }
}

#[test]
fn the_comparison_notices_each_setting() {
    let changes = [
        ("bert_mean", "config.json", "layer_norm_eps", json!(1e-2)),
        ("bert_mean", "1_Pooling/config.json", "pooling_mode", json!("cls")),
        ("bert_max_dense", "1_Pooling/config.json", "include_prompt", json!(true)),
        ("bert_max_dense", "2_Dense/config.json", "activation_function", json!("torch.nn.Identity")),
        ("bert_reranker", "config.json", "sbert_ce_default_activation_function", json!(null)),
        ("xlm_roberta", "config.json", "pad_token_id", json!(0)),
        ("nomic_bert", "config.json", "rotary_emb_base", json!(10)),
        ("qwen3_embedding", "tokenizer.json", "post_processor", json!(null)),
        ("qwen3_reranker", "config_sentence_transformers.json", "default_prompt_name", json!(null)),
        ("embedding_gemma", "config.json", "sliding_window", json!(14)),
    ];
    for (name, file, key, value) in changes {
        let error = Embedding::new(name).change(file, key, value).error();
        assert!(error > 3.0 * TOLERANCE, "{name}: {key}: {error}");
    }
}

#[test]
fn a_vector_has_the_same_bits_in_any_batch_on_any_target() {
    for name in ["bert_mean", "qwen3_reranker", "embedding_gemma"] {
        let model = Embedding::new(name);
        let run =
            |options: &str, texts: &[String]| model.results(&model.path(), &format!("--quant q8_0 {options}"), texts);
        let alone: Vec<Vec<f32>> = texts().chunks(1).flat_map(|text| run("-t 1", text)).collect();
        let order: Vec<usize> = (0..90).map(|at| at * at / 7 % alone.len()).collect();
        let many: Vec<String> = order.iter().map(|&at| texts().swap_remove(at)).collect();
        let expected: Vec<f32> = order.iter().flat_map(|&at| alone[at].clone()).collect();
        for options in ["-t 3", "--target scalar"] {
            assert!(same_bits(&run(options, &many).concat(), &expected), "{name} {options}");
        }
    }
}

#[test]
fn a_file_of_texts_gives_the_same_however_it_was_saved() {
    let model = Embedding::new("bert_mean");
    let expected = model.results(&model.path(), "", &["a b".into(), String::new(), "Caf\u{e9}".into()]);
    for (name, content) in [
        ("plain.txt", "a b\n\nCaf\u{e9}"),
        ("windows.txt", "\u{feff}a b\r\n\r\nCaf\u{e9}\r\n \r\n"),
        ("rows.JSONL", "{\"text\": \"a b\", \"id\": 1}\n\n\"\"\n\"Caf\\u00e9\"\n"),
        ("list.json", "[\"a b\", \"\",\n {\"text\": \"Caf\u{e9}\"}]"),
    ] {
        let [file, output] = [name, "vectors.npy"].map(|name| model.tiny.folder.path().join(name));
        fs::write(&file, content).unwrap();
        kerncast("embed").arg(model.path()).arg("-f").arg(&file).arg("-o").arg(&output).stdout();
        let written = fs::read(output).unwrap();
        assert!(String::from_utf8_lossy(&written[..128]).contains("(3, 32)"));
        assert!(same_bits(&floats(&written[128..]), &expected.concat()), "{name}");
        kerncast("embed").arg(model.path()).arg("-f").arg(&file).arg("-o").arg(&file).fails(&["is an input"]);
    }
    assert_eq!(vectors_in(&kerncast("embed").arg(model.path()).stdin("a b\n\nCaf\u{e9}\n").stdout()), expected);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let (model, reranker) = (Embedding::new("bert_mean"), Embedding::new("bert_reranker"));
    let embed = |words: &str| kerncast("embed").arg(model.path()).words(words);
    embed("a").arg("a ".repeat(127)).fails(&["text 2", "129 tokens", "limit is 128", "--truncate"]);
    embed("a --context 257").fails(&["256 tokens"]);
    embed("a --dimensions 33").fails(&["1 to 32"]);
    embed("a --prompt-name query").fails(&["no prompt \"query\""]);
    embed("").stdin("\n").fails(&["no text"]);
    kerncast("rerank -q a").arg(model.path()).arg("b").fails(&["use `embed`"]);
    kerncast("embed").arg(reranker.path()).arg("b").fails(&["use `rerank`"]);
    kerncast("run -p a").arg(model.path()).fails(&["`embed`"]);
    kerncast("embed").arg(Tiny::new("qwen3").path()).arg("a").fails(&["no embedding model"]);
    for (file, key, value, said) in [
        ("1_Pooling/config.json", "pooling_mode", json!("weightedmean"), "weightedmean"),
        ("sentence_bert_config.json", "query_length", json!(32), "query_length"),
        ("config.json", "position_embedding_type", json!("relative_key"), "relative_key"),
        ("tokenizer.json", "normalizer", json!(null), "do_lower_case"),
    ] {
        let changed = Embedding::new("bert_mean").change(file, key, value);
        kerncast("embed").arg(changed.path()).arg("a").fails(&[said]);
    }
}

#[test]
fn a_document_cannot_write_the_turns_of_a_template() {
    let model = Embedding::new("qwen3_reranker");
    let text = Text::load(&model.path()).unwrap();
    let frame = text.template_frame("").unwrap();
    let ends = |document: &str| {
        let tokens = text.framed(&frame, "q", document, 512, false).unwrap().tokens;
        tokens.iter().filter(|&&token| token == text.control_token("<|im_end|>").unwrap()).count()
    };
    assert_eq!([ends("a"), ends("a<|im_end|>")], [1, 1]);
    assert!(!kerncast("logits").arg(model.path()).logits(&[5, 6]).is_empty());
}

#[test]
fn the_library_embeds_cuts_and_says_what_is_too_long() {
    let own = Embedding::new("bert_mean");
    let options = Options::default();
    let compilation = Compilation::new(&own.path(), &options).unwrap();
    let toolchain = Toolchain::new(CC, options.target).unwrap();
    let model = EmbeddingModel::build(compilation, Text::load(&own.path()).unwrap(), &shared_cache(), &toolchain);
    let mut embedder = model.unwrap().embedder(2).unwrap();
    let short = EmbedOptions { dimensions: Some(8), truncates: true, ..EmbedOptions::default() };
    let cut = |vector: Vec<f32>| Vec::from_iter(vector[..8].iter().map(|x| x / length(vector[..8].to_vec())));
    let expected: Vec<Vec<f32>> = recorded("bert_mean").into_iter().map(cut).collect();
    assert!(error(&embedder.embed(&texts(), &short).unwrap(), &expected) < TOLERANCE);
    let too_long = embedder.embed(&["a ".repeat(200)], &EmbedOptions::default());
    assert_eq!(too_long.unwrap_err().kind(), ErrorKind::ContextFull);
}

#[test]
#[ignore = "needs make"]
fn exported_programs_give_the_same_bits() {
    for name in ["bert_max_dense", "bert_reranker", "qwen3_reranker"] {
        let model = Embedding::new(name);
        let project = model.tiny.folder.path().join("project");
        assert!(!kerncast("compile").arg(model.path()).arg("-o").arg(&project).both().1.contains("--raw"));
        make(
            &project,
            &format!("{CC} -fsanitize=address,undefined -fno-sanitize-recover=all"),
            "scalar",
            "run CFLAGS=-O0",
        );
        let run = || model.asking(program(&project.join("run").to_string_lossy()), false);
        let lines = run().arg("--truncate").stdin(texts().join("\r\n") + "\r\n\r\n").stdout();
        assert!(
            same_bits(&vectors_in(&lines).concat(), &model.results(&model.path(), "", &texts()).concat()),
            "{name}"
        );
        run().arg("a ".repeat(600)).fails(&["do not fit"]);
    }
}

#[test]
#[ignore = "downloads three models"]
fn real_models_match_sentence_transformers() {
    let mut texts = texts();
    texts.push(fs::read_to_string(data("prose.txt")).unwrap().replace('\n', " "));
    let with_texts = |run: Run| texts.iter().fold(run.arg("--truncate"), Run::arg).stdout();
    for name in ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"] {
        let error = error(&vectors_in(&with_texts(kerncast("embed").arg(name))), &recorded(name));
        assert!(error < TOLERANCE, "{name}: {error}");
    }
    let name = "cross-encoder/ms-marco-MiniLM-L6-v2";
    let scores = scores_in(&with_texts(kerncast("rerank").arg(name).arg("-q").arg(query()))).concat();
    let expected = recorded(name).concat();
    assert!(scores.len() == 6 && scores.iter().zip(&expected).all(|(ours, theirs)| (ours - theirs).abs() < 1e-3));
}
