//! Runs the evidence that maps cite.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::BufWriter,
    path::{Path, PathBuf},
    slice,
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use kerncast_compiler::{Lowered, bind};
use kerncast_engine::{
    Compilation, Model, Prompt, Sources, TokenEmbedder,
    training::{Division, Trainable},
};
use kerncast_ir::Decoder;
use kerncast_registry::{Provider, Target, schema::Lifecycle};
use serde::Serialize;
use tempfile::TempDir;

use crate::{Bench, References, Shares, Trial, record_prompt, texts::record_texts};

const THREADS: usize = 2;
/// Enough for a wrong update to show in a loss.
const TRAINING_STEPS: usize = 3;

/// What was shown of one provider on one target.
#[derive(Debug, Serialize)]
pub struct Verdict {
    pub target: Target,
    /// Steps on its interface's cases that gave the bits of its contracts.
    pub leaf_steps: usize,
    pub trials: Vec<Passed>,
}

/// A trial that gave a provider the other three kinds of evidence in one phase.
#[derive(Debug, Serialize)]
pub struct Passed {
    pub phase: String,
    pub trial: String,
    /// How the resolver came to it, with no provider named. The runtime's counters then saw it run.
    pub public_route: Route,
    /// Steps in which the whole compiled model, on poisoned memory, gave the interpreter's bits.
    pub stitched_steps: usize,
    /// The outside oracle that the model's logits, or its gradients and losses, agreed with.
    pub end_to_end: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    Selected,
    /// It passes every filter once in production, and ran with its rivals and any fusion over it set aside.
    Favoured,
}

/// A phase, and a provider's id.
type Use = (String, String);

/// One trial, passed on one registry.
struct Run {
    ran: Vec<Use>,
    stitched_steps: usize,
    oracle: String,
}

pub struct Audit<'a> {
    bench: &'a Bench,
    sources: &'a Sources,
    folder: TempDir,
    /// What each trial calls with the registry as it is, and how it then runs. Many providers share these.
    plain_calls: BTreeMap<String, BTreeSet<Use>>,
    plain_runs: BTreeMap<String, Result<Arc<Run>, String>>,
}

impl<'a> Audit<'a> {
    /// This CPU must run the bench's target.
    pub fn new(bench: &'a Bench, sources: &'a Sources) -> Result<Self> {
        Ok(Self {
            bench,
            sources,
            folder: tempfile::tempdir()?,
            plain_calls: BTreeMap::new(),
            plain_runs: BTreeMap::new(),
        })
    }

    pub fn check(&mut self, provider: &Provider, references: &References) -> Result<Verdict> {
        let (id, document) = (provider.id(), &provider.document);
        for phase in &provider.map.provides.phases {
            let covered =
                provider.map.selection.lifecycle != Lifecycle::Production || !provider.evidence(phase).is_empty();
            ensure!(covered, document.error("evidence", format!("{id} is in production with no evidence for {phase}")));
        }
        let leaf_steps = self.bench.check_provider(self.sources, provider, references)?;
        let mut trials = Vec::new();
        for (phase, trial) in provider.map.evidence.iter().flat_map(|(phase, all)| std::iter::repeat(phase).zip(all)) {
            let place = || format!("{}: {id} fails the trial {trial}", document.locate(&format!("evidence.{phase}")));
            trials.push(self.try_in(provider, phase, trial, references).with_context(place)?);
        }
        Ok(Verdict { target: self.bench.target, leaf_steps, trials })
    }

    fn try_in(&mut self, provider: &Provider, phase: &str, trial: &str, references: &References) -> Result<Passed> {
        let wanted = (phase.to_owned(), provider.id().to_owned());
        let (public_route, run) = match self.is_selected(trial, &wanted) {
            Ok(true) => {
                if !self.plain_runs.contains_key(trial) {
                    let run = self.run(trial, self.compile(trial, self.sources.clone())?, references);
                    self.plain_runs.insert(trial.to_owned(), run.map(Arc::new).map_err(|error| format!("{error:#}")));
                }
                (Route::Selected, self.plain_runs[trial].clone().map_err(|error| anyhow!(error))?)
            }
            // A conflict among production providers is a fault; a model that only a candidate fits is not.
            Err(error) if provider.map.selection.lifecycle == Lifecycle::Production => return Err(error),
            _ => {
                let mut sources = self.sources.clone();
                sources.registry = sources.registry.favouring(provider);
                let favoured = self.compile(trial, sources)?;
                ensure!(calls_of_trial(&favoured)?.contains(&wanted), "no operation there fits it in {phase}");
                (Route::Favoured, Arc::new(self.run(trial, favoured, references)?))
            }
        };
        ensure!(run.ran.contains(&wanted), "no step there runs it in {phase}");
        let (stitched_steps, end_to_end) = (run.stitched_steps, run.oracle.clone());
        Ok(Passed { phase: wanted.0, trial: trial.to_owned(), public_route, stitched_steps, end_to_end })
    }

    fn is_selected(&mut self, trial: &str, wanted: &Use) -> Result<bool> {
        if !self.plain_calls.contains_key(trial) {
            let compiled = self.compile(trial, self.sources.clone())?;
            self.plain_calls.insert(trial.to_owned(), calls_of_trial(&compiled)?);
        }
        Ok(self.plain_calls[trial].contains(wanted))
    }

    fn compile(&self, name: &str, sources: Sources) -> Result<(Trial, Compilation)> {
        let document = &self.sources.registry.trials()[name];
        let trial = Trial::parse(&document.text).context(document.origin.clone())?;
        let path: PathBuf = self.folder.path().join(format!("{name}.checkpoint"));
        if !path.exists() {
            trial.write(&path).context(document.origin.clone())?;
        }
        trial.compile(&path, self.bench.target, sources).map(|compilation| (trial, compilation))
    }

    /// The replay comes first: it has a process of its own, so a kernel that crashes is reported.
    fn run(&self, name: &str, (trial, compilation): (Trial, Compilation), references: &References) -> Result<Run> {
        let weights = self.folder.path().join("weights.bin");
        if let Some(shares) = trial.shares(&compilation)? {
            return self.run_ranks(trial, &compilation, &shares, &weights);
        }
        compilation.write_weights(&mut BufWriter::new(File::create(&weights)?))?;
        let Bench { cache, toolchain, .. } = self.bench;
        if let Some(lesson) = &trial.training {
            let (Compilation { sources, lowered, program, .. }, vocabulary) = (&compilation, trial.vocabulary);
            let recording = references.trials.get(name, || lesson.record(&compilation, vocabulary))?;
            self.bench.replay(&recording, sources, (lowered, program), &weights).context("stitched")?;
            let trainable = Trainable::build(&compilation, cache, toolchain, |_| Ok(weights.into()))?;
            let mut trainer = trainable.trainer(THREADS)?;
            trainer.machine.profile(true);
            lesson.follow(&mut trainer, vocabulary, TRAINING_STEPS, Division::USUAL_GROUPS).context("end to end")?;
            let ran = ran_in_any_phase(&compilation, trainer.machine.profile(false));
            return Ok(Run { ran, stitched_steps: recording.steps(), oracle: trial.oracle });
        }
        if compilation.lowered.model.embedding.is_some() {
            let Compilation { sources, lowered, program, .. } = &compilation;
            let recording = references.trials.get(name, || record_texts(&compilation, &trial.inputs()))?;
            self.bench.replay(&recording, sources, (lowered, program), &weights).context("stitched")?;
            let mut embedder = TokenEmbedder::with_weights(&compilation, cache, toolchain, weights.into(), THREADS)?;
            embedder.profile(true);
            trial.embed(&mut embedder).context("end to end")?;
            let ran = ran_in_any_phase(&compilation, embedder.profile(false));
            return Ok(Run { ran, stitched_steps: recording.steps(), oracle: trial.oracle });
        }
        let model = Model::with_weights(compilation, cache, toolchain.clone(), |_| Ok(weights.clone().into()))?;
        let (Compilation { sources, lowered, program, .. }, steps) = (&*model.compilation, trial.unbroken_steps());
        let record = || Ok(record_prompt(&model.compilation, &trial.prompt(&model)?, &steps)?.0);
        let recording = references.trials.get(name, record)?;
        self.bench.replay(&recording, sources, (lowered, program), &weights).context("stitched")?;
        let ran = trial.run(&model, THREADS).context("end to end")?;
        Ok(Run { ran, stitched_steps: steps.len(), oracle: trial.oracle })
    }

    /// It needs no MPI. Each compiled share must send the bits that the interpreter's did, and is given what that got.
    /// So the logits that the oracle judges are the compiled model's, and no exchange can have been left out.
    fn run_ranks(&self, trial: Trial, whole: &Compilation, shares: &Shares, weights: &Path) -> Result<Run> {
        let steps = trial.unbroken_steps();
        let (recordings, logits) = shares.record_prompt(whole, &Prompt::from(&trial.tokens()[..]), &steps)?;
        let mut phases = Vec::new();
        for (lowered, recording) in shares.lowered.iter().zip(recordings) {
            let read = |weight: &_, rows| whole.read_rows(weight, rows);
            let mut file = BufWriter::new(File::create(weights)?);
            lowered.weights.write(&lowered.weights.base, &lowered.model, &read, &mut file)?;
            file.into_inner()?;
            self.bench.replay(&recording, &whole.sources, (lowered, &bind(lowered)?), weights).context("stitched")?;
            for &rows in &steps {
                let plan = &lowered.plans[lowered.tightest_plan(Decoder::FORWARD, &[rows, rows])?];
                phases.push(&lowered.graph(plan).phases[plan.phase].name);
            }
        }
        trial.compare_unbroken(&logits).context("end to end")?;
        let ran = shares.lowered.iter().flat_map(calls).filter(|(phase, _)| phases.contains(&phase)).collect();
        Ok(Run { ran, stitched_steps: steps.len(), oracle: trial.oracle })
    }
}

/// Each phase, with each provider that has taken some of these `seconds`.
fn ran_in_any_phase(Compilation { lowered, program, .. }: &Compilation, seconds: Vec<f64>) -> Vec<Use> {
    let used = program.providers.iter().zip(seconds).filter(|(_, seconds)| *seconds > 0.0);
    let phases = || lowered.model.entries.iter().flat_map(|graph| &graph.phases);
    used.flat_map(|(provider, _)| phases().map(|phase| (phase.name.clone(), provider.id().to_owned()))).collect()
}

/// Each phase, with each provider that it calls.
fn calls(lowered: &Lowered) -> impl Iterator<Item = Use> {
    lowered.plans.iter().flat_map(|plan| {
        let phase = &lowered.graph(plan).phases[plan.phase].name;
        plan.steps.iter().map(|step| (phase.clone(), step.choice.provider().id().to_owned()))
    })
}

/// On any of its ranks.
fn calls_of_trial((trial, compilation): &(Trial, Compilation)) -> Result<BTreeSet<Use>> {
    let shares = trial.shares(compilation)?;
    let models = shares.as_ref().map_or(slice::from_ref(&compilation.lowered), |shares| &shares.lowered);
    Ok(models.iter().flat_map(calls).collect())
}
