//! `kerncast run`

mod chat;
mod conversation;
mod prompt;
mod speaker;
mod typing;

use std::{
    hash::{BuildHasher, RandomState},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use kerncast_checkpoint::read_json;
use kerncast_engine::{DraftModel, Model, Options};
use kerncast_server::Schema;
use kerncast_text::{Message, Sampling, Text};
use serde_json::Value;

use self::speaker::Speaker;
use crate::{
    chat_args::ChatArgs, draft_args::DraftArgs, media_args::read_image, model_args::ModelArgs, serve::grammar_worker,
    split_args::SplitArgs,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").multiple(true))]
pub struct Args {
    /// Answers this and exits; a pipe or a file on standard input goes before it
    #[arg(short, long, value_name = "TEXT", group = "input", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Reads the prompt, or the part before --prompt, from a UTF-8 file; - is standard input
    #[arg(short, long, group = "input")]
    file: Option<PathBuf>,
    /// An image to put before the prompt, or before the first turn of a chat; can be repeated
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
    /// Continues the prompt as it is, with no chat template
    #[arg(long, requires = "input", conflicts_with_all = ["system", "date", "think"])]
    raw: bool,
    #[command(flatten)]
    chat: ChatArgs,
    /// The most tokens in an answer [default: until it ends or the context is full]
    #[arg(short = 'n', long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Ends the answer before this text; can be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    stop: Vec<String>,
    /// Holds each answer to a JSON schema: a file, or the schema itself; {} allows any JSON
    #[arg(long, value_name = "SCHEMA")]
    schema: Option<String>,
    /// Prints speeds and the seed after each answer, to stderr
    #[arg(long)]
    stats: bool,
    #[command(flatten)]
    drafts: DraftArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    split: SplitArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling (the defaults are the model's own)")]
struct SamplingArgs {
    /// 0 always picks the likeliest token
    #[arg(long, visible_alias = "temperature", value_name = "T", value_parser = within(0.0, 100.0))]
    temp: Option<f32>,
    /// Keeps the K likeliest tokens; 0 keeps all
    #[arg(long, value_name = "K")]
    top_k: Option<u32>,
    /// Keeps the likeliest tokens up to this total probability
    #[arg(long, value_name = "P", value_parser = within(0.0, 1.0))]
    top_p: Option<f32>,
    /// Drops tokens less likely than this share of the likeliest
    #[arg(long, value_name = "P", value_parser = within(0.0, 1.0))]
    min_p: Option<f32>,
    /// Above 1, makes tokens that are already in the context less likely
    #[arg(long, visible_alias = "repeat-penalty", value_name = "R", value_parser = within(0.01, 100.0))]
    repetition_penalty: Option<f32>,
    /// Lowers the logit of each token that the answer has already by this much
    #[arg(long, value_name = "P", default_value_t = 0.0, allow_negative_numbers = true, value_parser = within(-2.0, 2.0))]
    presence_penalty: f32,
    /// Likewise, for each time that the answer has it
    #[arg(long, value_name = "P", default_value_t = 0.0, allow_negative_numbers = true, value_parser = within(-2.0, 2.0))]
    frequency_penalty: f32,
    /// The same seed gives the same answer on every CPU [default: random]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
}

fn within(least: f32, most: f32) -> impl Fn(&str) -> Result<f32> + Clone {
    move |text| {
        text.parse()
            .ok()
            .filter(|number| (least..=most).contains(number))
            .with_context(|| format!("must be from {least} to {most}"))
    }
}

impl SamplingArgs {
    fn over(&self, defaults: Sampling) -> Sampling {
        Sampling {
            temperature: self.temp.unwrap_or(defaults.temperature),
            top_k: self.top_k.unwrap_or(defaults.top_k),
            top_p: self.top_p.unwrap_or(defaults.top_p),
            min_p: self.min_p.unwrap_or(defaults.min_p),
            repetition_penalty: self.repetition_penalty.unwrap_or(defaults.repetition_penalty),
        }
    }
}

impl Args {
    fn load_draft(&self, draft: &Path, text: &Text) -> Result<Model> {
        let options = Options {
            circuit: None,
            mmproj: None,
            image_tokens: Some(0),
            adapter: None,
            share: None,
            ..self.model.options()
        };
        let kerncast::Loaded { model, text: own_text } = kerncast::load(draft, &options)?;
        ensure!(
            text.same_vocabulary(&own_text),
            "{} has another vocabulary, so it cannot draft for this model",
            draft.display()
        );
        Ok(model)
    }

    fn read_schema(&self) -> Result<Option<Value>> {
        let read = |given: &String| match given.trim_start().starts_with('{') {
            true => serde_json::from_str(given).context("--schema is not JSON"),
            false => read_json(given),
        };
        self.schema.as_ref().map(read).transpose()
    }

    /// The model with its options, and any other that drafts.
    fn locate(&self) -> Result<((PathBuf, Options), Option<PathBuf>)> {
        let path = if self.images.is_empty() { self.model.locate()? } else { self.model.locate_with_projector()? };
        let (path, options) = self.model.generating(path);
        let (options, draft) = self.drafts.settle(options)?;
        Ok(((path, options), draft))
    }

    pub fn run(self) -> Result<()> {
        self.split.run(&self.model, || Ok(self.locate()?.0), || self.answer())
    }

    fn answer(&self) -> Result<()> {
        let schema = self.read_schema()?;
        let prompt = prompt::gather(self.file.as_deref(), self.prompt.as_deref())?;
        let ((path, options), draft) = self.locate()?;
        let kerncast::Loaded { model, text } = kerncast::load(path, &options)?;
        ensure!(model.speech().is_none(), "this model transcribes speech: use `kerncast transcribe`");
        let threads = self.model.threads();
        let context = self.model.context(&model);
        let mut generator = model.generator(threads, context)?;
        generator.picking.presence_penalty = self.sampling.presence_penalty;
        generator.picking.frequency_penalty = self.sampling.frequency_penalty;
        generator.draft_tokens = self.drafts.draft_tokens;
        if let Some(draft) = &draft {
            let draft = self.load_draft(draft, &text)?;
            generator.drafter = Some(Box::new(DraftModel::new(&draft, threads, context.min(draft.max_context()))?));
        }
        let text = Arc::new(text);
        let hold_to =
            |schema| Schema::new(schema, text.clone(), model.vocabulary(), self.chat.thinks(), grammar_worker()?);
        let mut speaker = Speaker {
            schema: schema.map(hold_to).transpose()?,
            model: &model,
            generator,
            text: &text,
            sampling: self.sampling.over(text.sampling()),
            seed: self.sampling.seed.unwrap_or_else(|| RandomState::new().hash_one(())),
            max_tokens: self.max_tokens.unwrap_or(usize::MAX),
            stops: &self.stop,
            stats: self.stats,
        };
        let mut options = self.chat.options(&text)?;
        if self.schema.is_some() {
            options.think_only_if_asked();
        }
        let mut messages = self.chat.opening();
        let Some(prompt) = prompt else { return chat::chat(&mut speaker, messages, &self.images, &options) };
        let images = self.images.iter().map(|path| read_image(&model, path)).collect::<Result<Vec<_>>>()?;
        messages.push(Message::with_images("user", images.len(), &prompt));
        let tokens = if self.raw { text.encode_prompt(&prompt)? } else { text.encode_chat(&messages, &options)? };
        speaker.speak(&tokens, &images, self.raw).map(drop)
    }
}
