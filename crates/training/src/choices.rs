//! What decides a run's weights. A run records its choices, and a resumed one takes from there those that it is not given.

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use kerncast_checkpoint::adapter::MAX_RANK;
use kerncast_engine::{
    Lora,
    training::{Division, Update},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const SCHEDULE: &str = "Schedule";

/// These decide what the checkpoint's tensors and its place in the data mean.
const FIXED: [&str; 9] =
    ["lora", "lora_alpha", "lora_targets", "from_scratch", "raw", "validation", "seed", "context", "quant"];

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choices {
    /// Trains an adapter of this rank, in place of the model's own weights
    #[arg(long, value_name = "RANK", value_parser = up_to(MAX_RANK))]
    pub lora: Option<usize>,
    /// The adapter counts ALPHA / RANK times [default: twice the rank]
    #[arg(long, value_name = "ALPHA", requires = "lora", value_parser = positive)]
    pub lora_alpha: Option<f64>,
    /// The modules to adapt, such as q_proj,v_proj [default: every matrix in the layers]
    #[arg(long, value_name = "NAMES", requires = "lora", value_delimiter = ',')]
    pub lora_targets: Vec<String>,
    /// Starts from random weights; MODEL then needs only its config.json and tokenizer
    #[arg(long, conflicts_with = "lora")]
    pub from_scratch: bool,
    /// Joins each prompt and its completion as they are, with no chat template
    #[arg(long)]
    pub raw: bool,
    /// Fields of the rows and their messages to train without, such as label,rejected
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore_fields: Vec<String>,
    /// The share of the data that is held out [default: 0.02, and at most 200 examples]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub validation: Option<f64>,
    /// Decides the order of the data and any random weights [default: 0]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Updates to make in all [default: enough for the epochs]
    #[arg(long, value_name = "N", value_parser = up_to(1 << 30), help_heading = SCHEDULE)]
    pub steps: Option<usize>,
    /// Times to go through the data [default: 3]
    #[arg(long, value_name = "N", conflicts_with = "steps", value_parser = up_to(10_000), help_heading = SCHEDULE)]
    #[serde(skip)]
    pub epochs: Option<usize>,
    /// Passes of up to --context tokens in each step [default: 1]
    #[arg(long, value_name = "N", value_parser = up_to(4096), help_heading = SCHEDULE)]
    pub accumulate: Option<usize>,
    /// The most groups that those passes are summed in, and so the most ranks that have work [default: 8]
    #[arg(long, value_name = "N", value_parser = up_to(4096), help_heading = SCHEDULE)]
    pub pass_groups: Option<usize>,
    /// The peak rate [default: 2e-4 with --lora, 6e-4 from scratch, else 2e-5]
    #[arg(long, visible_alias = "lr", value_name = "RATE", value_parser = positive, help_heading = SCHEDULE)]
    pub learning_rate: Option<f64>,
    /// Steps in which the rate rises; it then falls along a cosine [default: a twentieth of the steps]
    #[arg(long, value_name = "N", help_heading = SCHEDULE)]
    pub warmup: Option<usize>,
    /// For matrices [default: 0.01]
    #[arg(long, value_name = "RATE", value_parser = share, help_heading = SCHEDULE)]
    pub weight_decay: Option<f64>,
    /// The largest norm of a gradient [default: 1]
    #[arg(long, value_name = "NORM", value_parser = positive, help_heading = SCHEDULE)]
    pub clip: Option<f64>,
    /// Steps between checkpoints, each with a validation [default: 50]
    #[arg(long, value_name = "N", value_parser = up_to(1 << 30), help_heading = SCHEDULE)]
    pub save_every: Option<usize>,
    #[arg(skip)]
    pub context: Option<usize>,
    #[arg(skip)]
    pub quant: Option<String>,
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numerics: Option<String>,
    /// Whether answers are learned to end as documents do, since the template ends them with no end token.
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub learns_end_of_text: bool,
    /// Whether chats start with the BOS that a GGUF file asks for, though its template may write none.
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adds_chat_bos: bool,
    /// Whether the run began with another adapter's weights, tokenizer and template.
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continues_adapter: bool,
}

fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

fn positive(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!(number > 0.0 && (number as f32).is_finite(), "it must be a finite number above 0");
    Ok(number)
}

fn share(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!((0.0..1.0).contains(&number), "it must be at least 0 and below 1");
    Ok(number)
}

/// The choices that may change when a run is resumed, with their defaults filled in.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub steps: usize,
    pub accumulate: usize,
    pub pass_groups: usize,
    pub save_every: usize,
    warmup: usize,
    peak: Update,
}

fn option_name(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

impl Choices {
    /// Those that are set, by their keys in the record.
    fn given(&self) -> Vec<(String, Value)> {
        let unset = json!(Self::default());
        let all = json!(self).as_object().cloned().unwrap_or_default();
        all.into_iter().filter(|(key, value)| *value != unset[key]).collect()
    }

    /// Those that are set, as a user spells them.
    pub(crate) fn as_options(&self) -> Vec<(String, String)> {
        let epochs = self.epochs.map(|epochs| ("epochs".to_owned(), json!(epochs)));
        self.given().into_iter().chain(epochs).map(|(key, value)| (option_name(&key), value.to_string())).collect()
    }

    pub(crate) fn after(&self, recorded: &Self) -> Result<Self> {
        let (mut merged, unset) = (json!(recorded), json!(Self::default()));
        // A run from before there were groups keeps its bits.
        if recorded.pass_groups.is_none() && recorded.accumulate > Some(1) {
            merged["pass_groups"] = json!(1);
        }
        for (key, given) in self.given() {
            let before = &merged[&key];
            let began = if *before == unset[&key] { "without it".into() } else { format!("with {before}") };
            let option = option_name(&key);
            ensure!(*before == given || !FIXED.contains(&&*key), "{option} cannot change; the run began {began}");
            merged[&key] = given;
        }
        let merged: Self = serde_json::from_value(merged)?;
        Ok(Self { epochs: self.epochs, steps: merged.steps.filter(|_| self.epochs.is_none()), ..merged })
    }

    /// Takes the shape of the adapter that training goes on from.
    pub(crate) fn continue_from(&mut self, lora: &Lora) -> Result<()> {
        let is_its_own = self.lora.is_none_or(|rank| rank == lora.rank)
            && self.lora_alpha.is_none_or(|alpha| alpha as f32 == lora.alpha as f32)
            && (self.lora_targets.is_empty() || self.lora_targets == lora.targets);
        ensure!(
            is_its_own && !self.from_scratch,
            "the adapter keeps its rank of {}, its alpha and its modules; for another shape, merge it with `convert` first",
            lora.rank
        );
        self.lora = Some(lora.rank);
        self.lora_alpha = Some(lora.alpha);
        self.lora_targets.clone_from(&lora.targets);
        self.continues_adapter = true;
        Ok(())
    }

    /// The adapter to train, if any. Fills in its defaults.
    pub fn adapter(&mut self) -> Option<Lora> {
        let rank = self.lora?;
        Some(Lora {
            rank,
            alpha: *self.lora_alpha.get_or_insert(2.0 * rank as f64),
            targets: self.lora_targets.clone(),
        })
    }

    /// Fills in the defaults. `passes_in` counts those of so many epochs.
    pub(crate) fn schedule(&mut self, passes_in: impl FnOnce(usize) -> usize) -> Schedule {
        let accumulate = *self.accumulate.get_or_insert(1);
        let steps = *self.steps.get_or_insert_with(|| passes_in(self.epochs.unwrap_or(3)).div_ceil(accumulate));
        let usual_rate = match (self.lora, self.from_scratch) {
            (Some(_), _) => 2e-4,
            (_, true) => 6e-4,
            _ => 2e-5,
        };
        let peak = Update {
            step: 0,
            learning_rate: *self.learning_rate.get_or_insert(usual_rate),
            weight_decay: *self.weight_decay.get_or_insert(0.01),
            most_norm: *self.clip.get_or_insert(1.0),
        };
        let (warmup, save_every) = (*self.warmup.get_or_insert(steps / 20), *self.save_every.get_or_insert(50));
        let pass_groups = *self.pass_groups.get_or_insert(Division::USUAL_GROUPS);
        Schedule { steps, accumulate, pass_groups, save_every, warmup, peak }
    }
}

impl Schedule {
    /// The update that follows so many. No step has a rate of zero.
    pub fn update(&self, done: usize) -> Update {
        let share = match done.checked_sub(self.warmup) {
            None => (done + 1) as f64 / (self.warmup + 1) as f64,
            Some(past) => 0.5 + 0.5 * libm::cos(std::f64::consts::PI * past as f64 / (self.steps - self.warmup) as f64),
        };
        Update { step: done + 1, learning_rate: self.peak.learning_rate * share, ..self.peak }
    }
}
