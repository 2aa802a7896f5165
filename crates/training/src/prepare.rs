//! Checks all that a run is given before it touches its folder.

use std::{path::Path, sync::atomic::AtomicBool};

use anyhow::{Context, Result, bail, ensure};
use kerncast_checkpoint::Checkpoint;
use kerncast_conformance::Bench;
use kerncast_engine::{
    Compilation, Options, Sources, World, model_hash,
    training::{Division, Native, StartingAdapter, Trainable, Trainee, Trainer},
};
use kerncast_text::Text;

use crate::{
    Choices, Ending,
    chat::{AnswerEnd, ChatEncoder, Remedy},
    choices::Schedule,
    data_file::{self, Place},
    encoder::Encoder,
    examples::{Example, Fitted},
    folder::{Folder, Record},
    metrics::Metrics,
    order::{Cursor, Data},
    ranks,
    result::Output,
    rows::{Row, RowReader},
    run::{Files, Run},
    state::{self, Progress, State},
};

/// A longer chat needs `--context`.
const LONGEST_USUAL_CONTEXT: usize = 4096;

pub struct Job<'a> {
    /// The base's files, and how an adapter names it.
    pub model: (&'a Path, &'a str),
    /// Of a base on the hub, if not its main branch.
    pub revision: Option<&'a str>,
    pub data: &'a Path,
    pub output: &'a Path,
    pub resume: bool,
    /// Whether a run that is resumed may have begun with other data.
    pub new_data: bool,
    pub choices: Choices,
    pub options: Options,
    pub threads: usize,
    /// Whether layers are computed again in the backward pass. `None` decides by the memory that this saves.
    pub recompute: Option<bool>,
    /// Called before the first step. Setting the flag that it gives ends the run after the present one.
    pub watch_for_interruption: fn() -> Result<&'static AtomicBool>,
}

fn size(bytes: usize) -> String {
    if bytes < 1_000_000_000 {
        format!("{} MB", bytes.div_ceil(1_000_000))
    } else {
        format!("{:.1} GB", bytes as f64 / 1e9)
    }
}

/// Where there is no chat, nothing has to change.
fn answer_end(text: &Text, rows: &[(Place, Row)]) -> Result<AnswerEnd> {
    for (place, row) in rows {
        if let Row::Chat(chat) = row {
            return AnswerEnd::find(text, chat).context(*place);
        }
    }
    Ok(AnswerEnd::Stop)
}

/// Also settles the context, and sees to it that the result stops after an answer.
fn read_examples(
    job: &Job,
    choices: &mut Choices,
    trainee: &Trainee,
    output: &mut Output,
    is_new_run: bool,
) -> Result<(Fitted, Option<Remedy>)> {
    let mut text = Text::load_with_adapter(&trainee.checkpoint.path, job.options.adapter.as_deref())?;
    // A run that is resumed goes on with the tokens that it began with.
    choices.adds_chat_bos |= is_new_run && text.adds_chat_bos();
    if !choices.adds_chat_bos {
        text.leave_bos_to_the_template();
    }
    let most_rows = choices.context.unwrap_or(LONGEST_USUAL_CONTEXT.min(trainee.max_rows()));
    trainee.ensure_takes(most_rows)?;
    let reader = RowReader { ignored: &choices.ignore_fields, is_raw: choices.raw || !text.has_chat_template() };
    let rows = data_file::read(job.data, &reader)?;
    let name = || job.data.display().to_string();

    let answer_end = answer_end(&text, &rows).with_context(name)?;
    if let AnswerEnd::Token(token) = answer_end {
        output.stop_at(token, &trainee.checkpoint, &text)?;
    }
    // A run that is resumed goes on learning what it began with.
    choices.learns_end_of_text |= is_new_run && answer_end != AnswerEnd::Stop;
    let remedy = if choices.learns_end_of_text { answer_end.remedy(&text)? } else { None };
    if let Some(Remedy::Replace { end_of_text, .. } | Remedy::Append { end_of_text }) = remedy {
        ensure!((end_of_text as usize) < trainee.vocabulary, "the end token is outside the model's vocabulary");
    }

    let chats = ChatEncoder { text: &text, most_rows, remedy };
    let encoder = Encoder { text: &text, chats, vocabulary: trainee.vocabulary };
    let encoded = encoder.encode(rows).with_context(name)?;
    let needed = encoded.iter().map(|(_, row)| row.rows_needed()).fold(Trainee::USUAL_ROWS, usize::max);
    let context = *choices.context.get_or_insert(needed.min(most_rows));
    let fitted = Fitted::new(encoded, context, &text.encode_prompt("")?);
    if ranks::is_first() {
        fitted.report_cuts(context);
    }
    ensure!(!fitted.groups.is_empty(), "{}: no example has a token to learn", job.data.display());
    Ok((fitted, remedy))
}

fn announce(
    Compilation { lowered, .. }: &Compilation,
    data: &Data,
    schedule: &Schedule,
    division: &Division,
    threads: usize,
) {
    let Schedule { steps, accumulate, pass_groups, .. } = *schedule;
    let variables = lowered.model.variable_bytes() + division.bytes(&lowered.model, accumulate);
    let arena = lowered.arena_bytes() + threads * lowered.thread_scratch_bytes();
    let frozen = lowered.weights.bytes;
    let ranks = World::joined().map(World::size);
    let weights = lowered.model.variables.iter().step_by(kerncast_ir::Role::ALL.len()).map(|own| own.elements());
    eprintln!(
        "Training {} weights for {steps} steps on {} examples of {} tokens in all, with {} more held out.",
        weights.sum::<usize>(),
        data.training.len(),
        data.training.iter().map(Example::rows).sum::<usize>(),
        data.held_out.len(),
    );
    eprintln!(
        "{} needs {} of memory: {} for those weights and their optimizer, {} for other weights, {} for activations.",
        ranks.map_or("This".into(), |ranks| format!("Each of the {ranks} ranks")),
        size(variables + frozen + arena),
        size(variables),
        size(frozen),
        size(arena)
    );
    let idle = division.idle_share(accumulate);
    if let Some(ranks) = ranks.filter(|_| idle > 0.0) {
        eprintln!(
            "With --accumulate {accumulate} --pass-groups {pass_groups}, the ranks are idle for {:.0}% of a step. \
             --accumulate {} --pass-groups {ranks} would keep them busy, with another result.",
            100.0 * idle,
            accumulate.next_multiple_of(ranks)
        );
    }
}

/// The record of any run in the folder, and the steps that its checkpoint has made.
fn find_run(job: &Job) -> Result<(Option<Record>, usize)> {
    let name = job.output.display();
    let found = Record::find(job.output)?;
    let state = State::find(job.output)?;
    ensure!(
        !Output::is_in(job.output) || state.is_some(),
        "{name} holds a result but no checkpoint to go on from, and starting afresh would replace it; \
         choose another folder"
    );
    ensure!(job.resume || found.is_none(), "{name} holds a training run; --resume continues it");
    Ok((found, state.map_or(0, |state| state.progress.step)))
}

/// Takes the checkpoint's state if there is one, and says where in the data that goes on.
fn restore(job: &Job, trainer: &mut Trainer<Native>, data: &Data, done: usize) -> Result<Option<Progress>> {
    let state = State::find(job.output)?;
    let mut progress = state.as_ref().map(|state| state.progress).unwrap_or_default();
    if job.new_data && progress.cursor.example >= data.training.len() {
        progress.cursor = Cursor { epoch: progress.cursor.epoch + 1, example: 0 };
    }
    ensure!(
        progress.step == done && progress.cursor.example < data.training.len(),
        "the checkpoint in {} is not this run's",
        job.output.display()
    );
    let Some(state) = state else { return Ok(None) };
    state.restore(trainer)?;
    eprintln!("Resuming after step {done}.");
    Ok(Some(progress))
}

/// Under `mpirun`, every rank calls it.
pub fn train(job: &Job) -> Result<Ending> {
    ranks::agree(|| {
        let flags = [("--resume", job.resume), ("--new-data", job.new_data)];
        Ok([&flags.map(|(name, is_set)| (name.into(), is_set.to_string()))[..], &job.choices.as_options()].concat())
    })?;
    let name = job.output.display();
    let (found, done) = ranks::from_first(|| find_run(job))?;
    let mut choices = found.as_ref().map_or(Ok(job.choices.clone()), |found| job.choices.after(&found.choices))?;
    let (path, base) = job.model;
    let adapter = job.options.adapter.as_deref();
    match (found.as_ref().map(|found| found.choices.continues_adapter), adapter) {
        (Some(true), None) => bail!("the run in {name} began from an adapter; give that as the model again"),
        (Some(false), Some(_)) => bail!("the run in {name} began from a base; give that as the model, with no adapter"),
        _ => {}
    }
    choices.from_scratch |= path.extension().is_some_and(|ending| ending == "json");
    let checkpoint = if choices.from_scratch { Checkpoint::blank(path)? } else { Checkpoint::open(path)? };
    let numerics = choices.numerics.as_ref().unwrap_or(&job.options.numerics).clone();
    let options = Options { quant: choices.quant.clone(), numerics, ..job.options.clone() };
    let starting = adapter.map(|folder| StartingAdapter::open(folder, path, &options)).transpose()?;
    starting.iter().try_for_each(|starting| choices.continue_from(&starting.lora))?;
    let lora = choices.adapter();
    let trainee = Trainee::new(checkpoint, &options, lora.as_ref())?;
    let mut output = lora
        .as_ref()
        .map_or_else(|| Output::whole(&trainee), |lora| Output::adapter(&trainee, lora, base, job.revision))?;

    let (fitted, remedy) = read_examples(job, &mut choices, &trainee, &mut output, found.is_none())?;
    let (data_hash, context, seed) = (fitted.hash(), choices.context.unwrap_or(0), *choices.seed.get_or_insert(0));
    let mut data = Data::new(fitted.groups, choices.validation, context, seed, remedy)?;
    let schedule = choices.schedule(|epochs| data.passes_in(epochs));
    let circuit = World::joined().map(|_| blake3::hash(trainee.model.to_string().as_bytes()).to_string());
    let compilation = trainee.compile(Sources::load(&options.kernels)?, context, job.recompute)?;
    let weights_hash = compilation.checkpoint.content_hash()?;
    let model_hash = model_hash(&compilation.checkpoint.settings, &weights_hash)?;
    ranks::agree(|| {
        Ok(vec![
            ("weights", weights_hash),
            ("model's settings", model_hash.clone()),
            ("adapter", starting.as_ref().map_or(Ok("none".into()), StartingAdapter::hash)?),
            ("circuit", circuit.unwrap_or_default()),
            ("data's tokens", data_hash.clone()),
            ("end of an answer", format!("{remedy:?}")),
        ])
    })?;
    let record = Record::new(model_hash, data_hash, choices);
    if let Some(found) = &found {
        ensure!(found.model_hash == record.model_hash, "the run in {name} began with another model than {base}");
        ensure!(
            found.data_hash == record.data_hash || job.new_data,
            "the run in {name} began with other data than {}; --new-data goes on with this",
            job.data.display()
        );
    }
    ensure!(done <= schedule.steps, "the run in {name} has made {done} steps, which is more than {}", schedule.steps);

    let division = Division::new(World::joined(), schedule.pass_groups);
    if ranks::is_first() {
        announce(&compilation, &data, &schedule, &division, job.threads);
    }
    let bench = Bench::on_this_cpu(options.target)?;
    bench.vet(&compilation)?;
    let trainable = Trainable::build(&compilation, &bench.cache, &bench.toolchain, |own| own.weights(&bench.cache))?;
    let mut trainer = trainable.trainer(job.threads)?;
    let folder = ranks::is_first().then(|| Folder::claim(job.output, found.as_ref(), &record)).transpose()?;
    let restored = ranks::from_first(|| restore(job, &mut trainer, &data, done))?;
    if restored.is_some() {
        state::share(&mut trainer)?;
    } else {
        trainer.start(seed)?;
        starting.iter().try_for_each(|starting| starting.start(&mut trainer))?;
    }
    let saved = restored.map(|_| done);
    let files = folder.map(|folder| Metrics::open(&folder, saved).map(|metrics| Files { folder, metrics, output }));
    let progress = restored.unwrap_or_default();
    let mut run = Run { trainer, division, data, schedule, files: files.transpose()?, progress, saved };
    run.finish((job.watch_for_interruption)()?)
}
