//! A trial: a tiny checkpoint with hashed weights, some steps, and what an outside oracle made of them.
//! The `record_*_trials.py` scripts in `tests/oracle` write them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::BufWriter,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::{
    Checkpoint,
    gguf::{self, TensorInfo, Value},
};
use kerncast_engine::{
    Compilation, EmbeddingInput, Logits, Model, Options, Prompt, Sources, TokenEmbedder, training::Trainee,
};
use kerncast_media::Pixels;
use kerncast_quant::Format;
use kerncast_registry::Target;
use safetensors::{Dtype, tensor::TensorView};
use serde::Deserialize;

use crate::{Lesson, Shares, hashed::hashed_bytes, texts::TrialText};

const VERSION: u32 = 1;
const MAX_ELEMENTS: usize = 1 << 28;
const MAX_TOKENS: usize = 1 << 16;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    schema: u32,
    /// Who computed the expected logits.
    pub oracle: String,
    pub numerics: String,
    /// The type of the cache.
    #[serde(default = "f16")]
    kv: String,
    /// How far a logit may be from the oracle's.
    #[serde(default)]
    tolerance: f32,
    /// Tokens are hashed bytes modulo this.
    pub vocabulary: u8,
    /// GGUF metadata, or a `config.json` if it has a `model_type`.
    settings: BTreeMap<String, serde_json::Value>,
    /// More JSON files of a folder, by name.
    #[serde(default)]
    side_files: BTreeMap<String, serde_json::Value>,
    /// Where each image starts among the tokens, its width and its height. Pixels are hashed bytes.
    #[serde(default)]
    images: Vec<[u16; 3]>,
    /// How many samples a speech model hears. They are hashed bytes too.
    #[serde(default)]
    samples: u16,
    /// What keeps hashed blocks to sensible magnitudes: an offset in each block, the bits kept there, and the bits set.
    patterns: BTreeMap<String, Vec<(usize, u8, u8)>>,
    /// Format, pattern and shape.
    tensors: BTreeMap<String, (String, String, Vec<usize>)>,
    /// It has these, texts or training.
    #[serde(default)]
    steps: Vec<Step>,
    #[serde(default)]
    texts: Vec<TrialText>,
    pub training: Option<Lesson>,
    /// If given, so many `ranks` share the model: `tensor` or `layers`.
    split: Option<String>,
    #[serde(default)]
    ranks: u8,
}

fn f16() -> String {
    "f16".into()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    /// The sequence is first cut back to this length.
    start: usize,
    rows: usize,
    /// Asks for no logits but the last row's.
    #[serde(default)]
    last_only: bool,
    last_logits: Vec<f32>,
    /// What the draft head makes of the tokens that follow, one after another.
    #[serde(default)]
    head_logits: Vec<Vec<f32>>,
    /// Of all the step's logits, where the oracle must be matched in every bit.
    blake3: Option<String>,
}

impl Trial {
    pub fn parse(text: &str) -> Result<Self> {
        let trial: Self = serde_json::from_str(text)?;
        ensure!(trial.schema == VERSION, "schema {} is unknown; this kerncast reads {VERSION}", trial.schema);
        let within = |step: &Step| step.rows > 0 && step.start.saturating_add(step.rows) <= MAX_TOKENS;
        let kinds = [!trial.steps.is_empty(), !trial.texts.is_empty(), trial.training.is_some()];
        ensure!(kinds.iter().filter(|&&has| has).count() == 1, "a trial has either steps, texts or training");
        ensure!(trial.steps.iter().all(within), "steps must cover 1 to {MAX_TOKENS} tokens");
        trial.training.iter().try_for_each(Lesson::check)?;
        let can_split = trial.ranks > 1 && !trial.steps.is_empty() && trial.images.is_empty();
        ensure!(trial.split.is_none() || can_split, "a split takes two or more ranks, and steps of text");
        ensure!(trial.vocabulary > 0, "the vocabulary is empty");
        let sizes =
            trial.tensors.values().map(|(.., shape)| shape.iter().fold(1, |all, size| size.saturating_mul(all)));
        ensure!(sizes.fold(0, usize::saturating_add) <= MAX_ELEMENTS, "a trial has at most {MAX_ELEMENTS} weights");
        Ok(trial)
    }

    /// `path` is where it was written.
    pub fn compile(&self, path: &Path, target: Target, sources: Sources) -> Result<Compilation> {
        let options =
            Options { target, numerics: self.numerics.clone(), kv: Some(self.kv.clone()), ..Options::default() };
        let Some(lesson) = &self.training else { return Compilation::with_sources(path, &options, sources) };
        Trainee::new(Checkpoint::open(path)?, &options, lesson.lora.as_ref())?.compile(sources, lesson.rows(), None)
    }

    /// None unless it is a trial of ranks.
    pub(crate) fn shares(&self, whole: &Compilation) -> Result<Option<Shares>> {
        self.split.as_ref().map(|split| Shares::of(whole, split.parse()?, &vec![1; self.ranks.into()])).transpose()
    }

    pub(crate) fn tokens(&self) -> Vec<u32> {
        let length = self.steps.iter().map(|step| step.start + step.rows + step.head_logits.len()).max().unwrap_or(0);
        hashed_bytes("tokens", length).into_iter().map(|byte| u32::from(byte % self.vocabulary)).collect()
    }

    /// Compares the logits of every token of the [unbroken steps](Trial::unbroken_steps) with the oracle's.
    pub(crate) fn compare_unbroken(&self, mut logits: &[f32]) -> Result<()> {
        self.steps.iter().take(self.unbroken_steps().len()).try_for_each(|step| {
            self.compare(
                step,
                logits.split_off(..step.rows * step.last_logits.len()).context("there are too few logits")?,
            )
        })
    }

    /// All that the steps read.
    pub fn prompt(&self, model: &Model) -> Result<Prompt> {
        let tokens = self.tokens();
        let mut prompt = Prompt::default();
        for (index, [start, width, height]) in self.images.iter().map(|image| image.map(usize::from)).enumerate() {
            prompt.tokens.extend(tokens.get(prompt.tokens.len()..start).context("its images overlap")?);
            ensure!(width * height <= MAX_TOKENS, "a trial's image has at most {MAX_TOKENS} pixels");
            let pixels = Pixels::new(width, height, hashed_bytes(&format!("image {index}"), 3 * width * height))?;
            prompt.push_image(&model.image(&pixels)?, 0, |_, _| Ok(()))?;
        }
        prompt.tokens.extend(tokens.get(prompt.tokens.len()..).context("an image reaches past its steps")?);
        let samples =
            hashed_bytes("samples", self.samples.into()).into_iter().map(|byte| f32::from(byte) / 128.0 - 1.0);
        prompt.clip = (self.samples > 0).then(|| samples.collect());
        Ok(prompt)
    }

    /// Those of an embedding model; otherwise none.
    pub fn inputs(&self) -> Vec<EmbeddingInput> {
        self.texts.iter().enumerate().map(|(index, text)| text.input(index, self.vocabulary)).collect()
    }

    /// Compares their vectors with the oracle's.
    pub fn embed(&self, embedder: &mut TokenEmbedder) -> Result<()> {
        let vectors = embedder.run(&self.inputs())?;
        let mut pairs = vectors.iter().zip(&self.texts).enumerate();
        pairs.try_for_each(|(index, (ours, text))| {
            self.compare_logits(ours, &text.vector).context(format!("text {index}"))
        })
    }

    /// The rows of each step, for as long as each continues the one before.
    pub fn unbroken_steps(&self) -> Vec<usize> {
        let mut length = 0;
        let unbroken =
            self.steps.iter().take_while(|step| step.start == std::mem::replace(&mut length, step.start + step.rows));
        unbroken.map(|step| step.rows).collect()
    }

    fn weights(&self, info: &TensorInfo) -> Result<Vec<u8>> {
        let pattern = &self.tensors[&info.name].1;
        let pattern = self.patterns.get(pattern).with_context(|| format!("there is no pattern {pattern:?}"))?;
        let mut bytes = hashed_bytes(&info.name, info.format.bytes(info.shape.iter().product()));
        for block in bytes.chunks_mut(info.format.block_bytes()) {
            for &(offset, kept, set) in pattern {
                let byte = block.get_mut(offset).context("a pattern reaches past its block")?;
                *byte = *byte & kept | set;
            }
        }
        Ok(bytes)
    }

    /// Writes the checkpoint: a GGUF file, or a folder with safetensors.
    pub fn write(&self, path: &Path) -> Result<()> {
        let tensors = self.tensors.iter().map(|(name, (format, _, shape))| {
            Ok(TensorInfo { name: name.clone(), format: format.parse::<Format>()?, shape: shape.clone() })
        });
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        if self.settings.contains_key("model_type") {
            self.write_folder(path, &tensors)
        } else {
            self.write_gguf(path, &tensors)
        }
    }

    fn write_folder(&self, path: &Path, tensors: &[TensorInfo]) -> Result<()> {
        let data = tensors.iter().map(|info| self.weights(info)).collect::<Result<Vec<_>>>()?;
        let views = tensors.iter().zip(&data).map(|(info, bytes)| {
            ensure!(info.format == Format::Bf16, "a trial's safetensors are bf16");
            Ok((&info.name, TensorView::new(Dtype::BF16, info.shape.clone(), bytes)?))
        });
        fs::create_dir(path)?;
        fs::write(path.join("config.json"), serde_json::to_string(&self.settings)?)?;
        for (name, settings) in &self.side_files {
            ensure!(name.ends_with("_config.json") && !name.contains('/'), "{name:?} cannot be a side file");
            fs::write(path.join(name), settings.to_string())?;
        }
        Ok(fs::write(
            path.join("model.safetensors"),
            safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?,
        )?)
    }

    fn write_gguf(&self, path: &Path, tensors: &[TensorInfo]) -> Result<()> {
        let metadata = self.settings.iter().map(|(key, setting)| {
            let value = match (setting.as_str(), setting.as_u64(), setting.as_f64()) {
                (Some(text), ..) => Value::String(text.into()),
                (_, Some(count), _) => Value::U32(count.try_into()?),
                (.., Some(number)) => Value::F32(number as f32),
                _ => bail!("the setting {key} must be a string or a number"),
            };
            Ok((key.clone(), value))
        });
        let metadata = metadata.collect::<Result<_>>()?;
        let mut out = BufWriter::new(File::create(path)?);
        gguf::write(&mut out, &metadata, tensors, |at, out| Ok(out.write_all(&self.weights(&tensors[at])?)?))?;
        Ok(out.into_inner().map(drop)?)
    }

    /// Runs the steps through the public interface, and compares their logits with the oracle's. Gives each phase and
    /// provider that the runtime's own counters saw run.
    pub fn run(&self, model: &Model, threads: usize) -> Result<Vec<(String, String)>> {
        let (prompt, lowered) = (self.prompt(model)?, &model.compilation.lowered);
        let (mut session, mut sequence, mut ran) =
            (model.session(threads)?, model.sequence(prompt.tokens.len())?, Vec::new());
        let tokens = sequence.rewind_to(&prompt);
        for step @ Step { start, rows, .. } in &self.steps {
            let wanted = if step.last_only { Logits::Last } else { Logits::All };
            let profile = session.profile(|session| {
                sequence.truncate(*start)?;
                self.compare(step, session.step(&mut [(&mut sequence, &tokens[*start..][..*rows], wanted)])?)?;
                if !step.head_logits.is_empty() {
                    let ahead =
                        session.predict_with_head(&mut sequence, &tokens[start + rows..][..step.head_logits.len()])?;
                    self.compare_logits(&ahead.concat(), &step.head_logits.concat()).context("the draft head")?;
                }
                Ok(())
            });
            let profile = profile.with_context(|| format!("{rows} tokens after {start}"))?;
            let plan = &lowered.plans[lowered.tightest_plan("forward", &[*rows, *rows])?];
            let phase = &lowered.graph(plan).phases[plan.phase].name;
            let used = profile.into_iter().filter(|(_, seconds)| *seconds > 0.0).filter_map(|(provider, _)| provider);
            ran.extend(used.map(|provider| (phase.clone(), provider)));
        }
        Ok(ran)
    }

    fn compare(&self, step: &Step, logits: &[f32]) -> Result<()> {
        ensure!(
            logits.len() == if step.last_only { 1 } else { step.rows } * step.last_logits.len(),
            "the oracle has another number of logits"
        );
        let last = &logits[logits.len() - step.last_logits.len()..];
        self.compare_logits(last, &step.last_logits)?;
        let hash = blake3::hash(bytemuck::cast_slice(logits)).to_hex();
        ensure!(
            step.blake3.as_ref().is_none_or(|wanted| *wanted == *hash),
            "an earlier row differs from {}",
            self.oracle
        );
        Ok(())
    }

    fn compare_logits(&self, ours: &[f32], theirs: &[f32]) -> Result<()> {
        ensure!(ours.len() == theirs.len(), "the oracle has another number of logits");
        for (token, (ours, theirs)) in ours.iter().zip(theirs).enumerate() {
            let (oracle, tolerance) = (&self.oracle, self.tolerance);
            ensure!(
                (ours - theirs).abs() <= tolerance,
                "logit {token} is {ours}; {oracle} has {theirs}, within {tolerance}"
            );
        }
        Ok(())
    }
}
