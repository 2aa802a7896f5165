//! `kerncast xray`

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish};
use kerncast_checkpoint::Checkpoint;
use kerncast_engine::{Cache, Compilation, Model, Options, Prompt, Toolchain, training::Trainable};
use kerncast_inspect::xray::{Comparison, Compiled, Dump, Interpreted, Side, Snapshot, Training};
use kerncast_registry::Target;
use kerncast_text::Text;

use crate::{
    feeding::{Feeding, read_tokens},
    media_args::MediaArgs,
    model_args::{ModelArgs, Wanted},
    output::{Inputs, say, write_file},
    training_args::TrainingArgs,
};

const INTERPRETER: &str = "interpreter";
/// One step of prefill, then decode, when no tokens are given.
const SAMPLE_PREFILL: usize = 9;
const SAMPLE_DECODE: usize = 2;
/// Half of an adapter's gradients are zero in the first.
const TRAINING_STEPS: usize = 2;

/// With no tokens, it reads a few arbitrary ones in both phases. A difference exits 1.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input"))]
#[command(mut_arg("train", |train| train.conflicts_with_all(["images", "audio", "batch", "prefill"])))]
pub struct Args {
    /// `interpreter`, a target, or a dump file, which brings its own tokens [default: interpreter, unless --save]
    #[arg(long, value_name = "WHAT")]
    against: Option<String>,
    /// A JSON array of token ids
    #[arg(long, value_name = "FILE", group = "input")]
    tokens: Option<PathBuf>,
    /// Text to read, with no chat template
    #[arg(short, long, value_name = "TEXT", group = "input", allow_hyphen_values = true)]
    prompt: Option<String>,
    #[command(flatten)]
    media: MediaArgs,
    #[command(flatten)]
    feeding: Feeding,
    /// Captures only the checkpoints with this in their name; can be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// How far an element may be off, as a share of its row's largest magnitude
    #[arg(long, value_name = "SHARE", default_value = "0")]
    tolerance: f32,
    /// Writes the checkpoints as a dump
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Also lists every checkpoint with its distance
    #[arg(long)]
    table: bool,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    training: TrainingArgs,
}

/// What the model is compared with.
enum Against {
    Nothing,
    Interpreter,
    Target(Target),
    Dump(Dump),
}

impl Against {
    fn dump(&self) -> Option<&Dump> {
        if let Self::Dump(dump) = self { Some(dump) } else { None }
    }
}

impl Args {
    fn has_input(&self) -> bool {
        self.tokens.is_some() || self.prompt.is_some()
    }

    fn against(&self) -> Result<Against> {
        let name = match self.against.as_deref() {
            None if self.save.is_some() => return Ok(Against::Nothing),
            None | Some(INTERPRETER) => return Ok(Against::Interpreter),
            Some(name) => name,
        };
        if let Ok(wanted) = Wanted::parse(name) {
            return Ok(Against::Target(wanted.on_this_cpu()));
        }
        let dump = Dump::read(Path::new(name))?;
        ensure!(!self.has_input(), "a dump brings its own tokens; leave out --tokens and --prompt");
        Ok(Against::Dump(dump))
    }

    fn wants(&self, checkpoint: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| checkpoint.contains(part))
    }

    /// The files that are read. Refuses to save over one.
    fn inputs(&self, checkpoint: &Checkpoint, against: &Against) -> Result<Inputs> {
        let dump_path = against.dump().and(self.against.as_deref()).map(Path::new);
        let inputs = self.model.inputs(checkpoint)?.and(self.tokens.as_deref()).and(dump_path).and(self.media.files());
        self.save.iter().try_for_each(|file| inputs.ensure_spared_by(file))?;
        Ok(inputs)
    }

    fn tokens(&self, checkpoint: &Checkpoint, vocabulary: usize) -> Result<Vec<u32>> {
        Ok(match (&self.tokens, &self.prompt) {
            (Some(file), _) => read_tokens(file)?,
            (_, Some(prompt)) => Text::of(checkpoint)?.encode_prompt(prompt)?,
            _ => (1..=SAMPLE_PREFILL + SAMPLE_DECODE).map(|count| (count * 7919 % vocabulary) as u32).collect(),
        })
    }

    /// What to read, and the rows of each step.
    fn steps(&self, model: &Model, dump: Option<&Dump>) -> Result<(Prompt, Vec<usize>)> {
        if let Some(dump) = dump {
            return Ok((self.media.prompt(model, &dump.steps.concat())?, dump.steps.iter().map(Vec::len).collect()));
        }
        let mut tokens = self.tokens(&model.compilation.checkpoint, model.vocabulary())?;
        if self.tokens.is_none() && !self.media.images.is_empty() {
            let placeholder = model.placeholder(&Text::of(&model.compilation.checkpoint)?)?;
            tokens.retain(|&token| token != placeholder);
            tokens.splice(..0, vec![placeholder; self.media.images.len()]);
        }
        let prompt = self.media.prompt(model, &tokens)?;
        let sample = Feeding { batch: 1, prefill: prompt.tokens.len().saturating_sub(SAMPLE_DECODE) };
        // A step for each view, since all that a step captures is held at once.
        let (mut ends, mut fed) = (BTreeSet::from_iter(prompt.spans().map(|span| span.end)), 0);
        for rows in if self.has_input() { &self.feeding } else { &sample }.steps(model, &prompt) {
            fed += rows;
            ends.insert(fed);
        }
        let steps = ends.iter().zip([&0].into_iter().chain(&ends)).map(|(end, start)| end - start).collect();
        Ok((prompt, steps))
    }

    pub fn run(self) -> Result<()> {
        ensure!(self.tolerance >= 0.0, "a tolerance cannot be {}", self.tolerance);
        let against = self.against()?;
        // A user's kernels are not vetted here: a wrong one is what this command is for.
        let path = self.media.locate(&self.model)?;
        if self.training.train { self.in_training(&path, against) } else { self.in_inference(&path, against) }
    }

    fn in_inference(&self, path: &Path, against: Against) -> Result<()> {
        let options = self.model.options();
        let model = Model::load(path, &options)?;
        let inputs = self.inputs(&model.compilation.checkpoint, &against)?;
        let (prompt, sizes) = self.steps(&model, against.dump())?;
        let mut tokens = &prompt.tokens[..];
        model.check(&model.sequence(self.model.context(&model))?, tokens)?;
        let steps = Vec::from_iter(sizes.iter().map(|&rows| tokens.split_off(..rows).unwrap_or_default().to_vec()));

        let (threads, wanted) = (self.model.threads(), |name: &str| self.wants(name));
        let twin;
        let theirs: Option<Box<dyn Side>> = match against {
            Against::Nothing => None,
            Against::Interpreter => Some(Box::new(Interpreted::new(&model.compilation, &prompt, &wanted)?)),
            Against::Target(target) => {
                twin = Model::load(path, &Options { target, ..options })?;
                Some(Box::new(Compiled::new(&twin, threads, &prompt, &wanted)?))
            }
            Against::Dump(dump) => Some(Box::new(dump)),
        };
        let mut ours = Compiled::new(&model, threads, &prompt, &wanted)?;
        self.compare(&model.compilation, &mut ours, theirs, &steps, &inputs)
    }

    fn in_training(&self, path: &Path, against: Against) -> Result<()> {
        let options = self.model.options();
        let trainee = self.training.trainee(path, &options)?;
        let inputs = self.inputs(&trainee.checkpoint, &against)?;
        let vocabulary = trainee.vocabulary;
        let steps = match against.dump() {
            Some(dump) => dump.steps.clone(),
            None => vec![self.tokens(&trainee.checkpoint, vocabulary)?; TRAINING_STEPS],
        };
        let compilation = self.training.compile(trainee, &options, self.model.context)?;
        let context = compilation.lowered.model.entries[0].phases[0].bounds[0];
        for tokens in &steps {
            let count = tokens.len();
            ensure!((2..=context + 1).contains(&count), "a pass of {context} tokens cannot learn from {count}");
            let stray = tokens.iter().find(|&&token| token as usize >= vocabulary);
            ensure!(stray.is_none(), "the token {} is outside the vocabulary of {vocabulary}", stray.unwrap_or(&0));
        }

        let (threads, wanted) = (self.model.threads(), |name: &str| self.wants(name));
        let (twin, built_twin);
        let theirs: Option<Box<dyn Side>> = match against {
            Against::Nothing => None,
            Against::Interpreter => Some(Box::new(Training::interpreted(&compilation, &wanted)?)),
            Against::Target(target) => {
                let options = Options { target, ..options };
                twin = self.training.compile(self.training.trainee(path, &options)?, &options, self.model.context)?;
                built_twin = build(&twin)?;
                Some(Box::new(Training::compiled(&built_twin, threads, &wanted)?))
            }
            Against::Dump(dump) => Some(Box::new(dump)),
        };
        let built = build(&compilation)?;
        self.compare(&compilation, &mut Training::compiled(&built, threads, &wanted)?, theirs, &steps, &inputs)
    }

    fn compare(
        &self,
        compilation: &Compilation,
        ours: &mut dyn Side,
        mut theirs: Option<Box<dyn Side + '_>>,
        steps: &[Vec<u32>],
        inputs: &Inputs,
    ) -> Result<()> {
        let title = self.against.as_deref().filter(|name| *name != INTERPRETER).unwrap_or("the interpreter");
        let (mut comparison, mut saved) = (Comparison::new(title.to_owned(), self.tolerance), Dump::default());
        let mut captured = false;
        let tokens = steps.iter().map(Vec::len).sum::<usize>();
        let bar = ProgressBar::new(tokens as u64).with_finish(ProgressFinish::AndClear);
        for step in steps {
            let snapshot = ours.step(step, &Snapshot::new())?;
            captured |= !snapshot.is_empty();
            if let Some(theirs) = &mut theirs {
                comparison.add(&compilation.lowered, step.len(), &snapshot, &theirs.step(step, &snapshot)?)?;
            }
            self.save.iter().for_each(|_| saved.push(step, &snapshot));
            bar.inc(step.len() as u64);
        }
        drop(bar);
        ensure!(captured, "no checkpoint that reaches memory has {:?} in its name", self.only);
        let has_compared = theirs.is_none() || !comparison.checkpoints.is_empty();
        ensure!(has_compared, "no captured checkpoint has the name of one in {title}");

        self.save.iter().try_for_each(|file| write_file(file, inputs, |out| saved.write(out)))?;
        match (theirs, self.json, self.table) {
            (None, ..) => {}
            (_, true, _) => say(serde_json::to_string(&comparison)?)?,
            (.., true) => say(format_args!("{comparison:#}"))?,
            _ => say(&comparison)?,
        }
        ensure!(comparison.first_difference.is_none(), "the model differs from {title}");
        Ok(())
    }
}

fn build(compilation: &Compilation) -> Result<Trainable<'_>> {
    let cache = Cache::standard()?;
    let toolchain = Toolchain::for_this_cpu(compilation.lowered.target)?;
    Trainable::build(compilation, &cache, &toolchain, |own| own.weights(&cache))
}
