//! `kerncast explain`

use anyhow::{Result, ensure};
use kerncast_compiler::emit;
use kerncast_engine::Compilation;
use kerncast_inspect::explain::{Decisions, Explanation, Memory};

use crate::{model_args::ModelArgs, output::say, training_args::TrainingArgs};

/// Reads no weights and builds nothing, so it works for any --target.
#[derive(clap::Args)]
pub struct Args {
    /// What to print
    #[arg(long, value_enum, default_value = "decisions", conflicts_with = "json")]
    show: View,
    /// Keeps the decisions whose checkpoint or operation has this in its name
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Prints every decision, the calls and the memory plan as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    training: TrainingArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum View {
    /// Each requirement, its winner, and why the others lost
    Decisions,
    /// The state and the arena's buffers
    Memory,
    /// The graph IR
    Graph,
    /// The lowered IR
    Lowered,
    /// The call IR
    Calls,
    /// The generated C
    C,
}

impl Args {
    fn compile(&self) -> Result<Compilation> {
        let path = self.model.locate()?;
        let options = self.model.options();
        if !self.training.train {
            return Compilation::new(&path, &options);
        }
        self.training.compile(self.training.trainee(&path, &options)?, &options, self.model.context)
    }

    pub fn run(self) -> Result<()> {
        let Compilation { lowered, program, .. } = &self.compile()?;
        let mut explanation = Explanation::of(lowered);
        if let Some(only) = &self.only {
            for plan in &mut explanation.plans {
                plan.operations.retain(|each| each.checkpoint.contains(only) || each.decision.operation.contains(only));
            }
            explanation.plans.retain(|plan| !plan.operations.is_empty());
            ensure!(!explanation.plans.is_empty(), "no checkpoint or operation has {only:?} in its name");
        }
        let text = match self.show {
            _ if self.json => serde_json::to_string(&explanation)?,
            View::Decisions => Decisions(&explanation).to_string(),
            View::Memory => Memory(&explanation).to_string(),
            View::Graph => lowered.model.to_string(),
            View::Lowered => lowered.to_string(),
            View::Calls => program.to_string(),
            View::C => emit(lowered, program),
        };
        say(text.trim_end())
    }
}
