//! `kerncast registry check`

use std::thread;

use anyhow::{Result, ensure};
use indicatif::{ProgressFinish, ProgressIterator};
use kerncast_conformance::{Audit, Bench, References, Verdict};
use kerncast_engine::{Sources, missing_feature};
use kerncast_registry::{Provider, Target};
use serde::Serialize;
use serde_json::json;

use super::scope::Scope;
use crate::{model_args::Wanted, output::say};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// Runs the evidence on this target; can be repeated [default: all that this CPU runs]
    #[arg(long, value_parser = Wanted::parse)]
    target: Vec<Wanted>,
}

#[derive(Serialize)]
struct Checked<'a> {
    id: &'a str,
    map: &'a str,
    passed: Vec<Verdict>,
    /// Targets that the map claims and this check did not run.
    not_run: Vec<Target>,
    error: Option<String>,
}

impl Checked<'_> {
    fn line(&self) -> String {
        let list = |targets: Vec<Target>| targets.into_iter().map(Target::name).collect::<Vec<_>>().join(", ");
        if self.error.is_some() {
            return format!("FAILED  {}", self.id);
        }
        let left = list(self.not_run.clone());
        let Some(Verdict { leaf_steps, trials, .. }) = self.passed.first() else {
            return format!("not run {:25} is for {left}", self.id);
        };
        let ran = list(self.passed.iter().map(|verdict| verdict.target).collect());
        let left = if left.is_empty() { left } else { format!("; not run on {left}") };
        format!("ok      {:25} {leaf_steps:3} leaf steps and {:2} trial runs on {ran}{left}", self.id, trials.len())
    }
}

/// On each target that it claims, side by side.
fn verdicts(provider: &Provider, audits: &mut [(Target, Audit)]) -> Vec<Result<Verdict>> {
    let references = &References::default();
    let claimed = audits.iter_mut().filter(|(target, _)| provider.map.execution.targets.contains(target));
    thread::scope(|scope| {
        let workers = Vec::from_iter(claimed.map(|(_, audit)| scope.spawn(|| audit.check(provider, references))));
        workers.into_iter().map(|worker| worker.join().expect("no audit panics")).collect()
    })
}

impl Args {
    pub fn run(self) -> Result<()> {
        let sources = &Sources::load(&self.scope.kernels)?;
        let providers = &self
            .scope
            .providers(sources, |provider| self.scope.kernels.is_empty() || !sources.is_built_in(provider))?;
        let named = self.target.iter().map(|wanted| wanted.on_this_cpu());
        let named: Vec<Target> = named.flat_map(|target| [target, target.base()]).collect();
        let runs = |target: &Target| {
            if named.is_empty() { missing_feature(*target).is_none() } else { named.contains(target) }
        };
        let can_run = |provider: &Provider| provider.map.execution.targets.iter().any(runs);
        // Some built-in providers are for other CPUs. That is a failure only if nothing else is checked.
        let runs_any = providers.iter().any(|provider| can_run(provider));
        let benches: Vec<Bench> =
            Target::ALL.into_iter().filter(runs).map(Bench::on_this_cpu).collect::<Result<_>>()?;
        let audits = benches.iter().map(|bench| Ok((bench.target, Audit::new(bench, sources)?)));
        let mut audits = audits.collect::<Result<Vec<_>>>()?;

        let mut results = Vec::new();
        for provider in providers.iter().progress().with_finish(ProgressFinish::AndClear) {
            let Provider { map, document, .. } = provider.as_ref();
            let not_run = map.execution.targets.iter().copied().filter(|target| !runs(target)).collect();
            let mut checked = Checked { id: &map.id, map: &document.origin, passed: Vec::new(), not_run, error: None };
            for verdict in verdicts(provider, &mut audits) {
                match verdict {
                    Ok(verdict) => checked.passed.push(verdict),
                    Err(error) => checked.error = checked.error.or(Some(format!("{error:#}"))),
                }
            }
            let may_be_left = runs_any && sources.is_built_in(provider);
            if !can_run(provider) && !may_be_left {
                checked.error = Some(document.error("execution.targets", "none of these targets was run").to_string());
            }
            results.push(checked);
        }
        let errors: Vec<&str> = results.iter().filter_map(|checked| checked.error.as_deref()).collect();
        match self.scope.json {
            true => say(json!({"ok": errors.is_empty(), "providers": results}))?,
            false => results.iter().try_for_each(|checked| say(checked.line()))?,
        }
        ensure!(errors.is_empty(), "{} of {} providers failed:\n{}", errors.len(), results.len(), errors.join("\n"));
        Ok(())
    }
}
