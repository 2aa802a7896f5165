//! Each provider that runs, and why it won, from the resolver's trace.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use kerncast_compiler::{Lowered, Plan};
use kerncast_registry::{Choice, Provider, Rejection};

use super::html::{Text, joined};

/// The field on which a provider loses that fits as well.
const PRIORITY: &str = "priority";

#[derive(PartialEq)]
struct Loser<'a> {
    provider: &'a str,
    field: &'static str,
    reason: &'a str,
}

/// What the resolver weighed for one call.
#[derive(PartialEq)]
struct Contest<'a> {
    operations: Vec<&'static str>,
    contracts: Vec<&'a str>,
    is_named: bool,
    /// For a fusion, the providers that its operations would have alone.
    replaced: Vec<&'a str>,
    /// The nearest first.
    losers: Vec<Loser<'a>>,
    /// Longer patterns that end at the same operation.
    losing_fusions: Vec<Loser<'a>>,
}

/// The calls that were decided alike, as in every layer.
#[derive(Default)]
struct Calls<'a> {
    count_by_phase: BTreeMap<&'a str, usize>,
    lines: BTreeSet<String>,
}

struct Winner<'a> {
    provider: &'a Provider,
    contests: Vec<(Contest<'a>, Calls<'a>)>,
}

fn losers<'a>(rejections: impl IntoIterator<Item = &'a Rejection>) -> Vec<Loser<'a>> {
    let lost = |Rejection { provider, field, reason }: &'a Rejection| Loser { provider: provider.id(), field, reason };
    rejections.into_iter().map(lost).collect()
}

impl<'a> Contest<'a> {
    fn of(lowered: &'a Lowered, plan: &'a Plan, choice: &Choice) -> Self {
        let nodes = || choice.nodes().iter().map(|&node| &lowered.graph(plan).nodes[node]);
        let alone = |node: usize| &plan.trace.decisions()[node];
        let (won, lost): (Vec<_>, Vec<_>) = (plan.trace.fusions().iter())
            .filter(|fusion| fusion.node == choice.last_node())
            .partition(|fusion| fusion.winner.is_some());
        let (decision, replaced) = match won.first() {
            Some(&fusion) => (fusion, choice.nodes()),
            None => (alone(choice.last_node()), &[][..]),
        };
        let replaced = replaced.iter().filter_map(|&node| alone(node).winner.as_ref());
        Self {
            operations: nodes().map(|node| node.signature.name).collect(),
            contracts: nodes().map(|node| node.requires[plan.phase].contract.as_str()).collect(),
            is_named: nodes().any(|node| node.requires[plan.phase].provider.is_some()),
            replaced: replaced.map(|choice| choice.provider().id()).collect(),
            losers: losers(&decision.losers),
            losing_fusions: losers(lost.into_iter().flat_map(|fusion| &fusion.losers)),
        }
    }

    fn verdict(&self) -> String {
        let operations = joined(&self.operations, " + ");
        let offers = self.losers.len() + 1;
        let fitting = self.losers.iter().filter(|loser| loser.field == PRIORITY).count() + 1;
        let kind = if self.replaced.is_empty() { "provider" } else { "fusion" };
        if self.is_named {
            "The circuit names it.".into()
        } else if offers == 1 {
            format!("The only {kind} of {operations}.")
        } else if fitting == 1 {
            format!("Of {offers} {kind}s of {operations}, only it fits.")
        } else {
            format!("Of {offers} {kind}s of {operations}, {fitting} fit, and it has the highest priority.")
        }
    }
}

fn winners(lowered: &Lowered) -> BTreeMap<&str, Winner<'_>> {
    let mut winners = BTreeMap::new();
    for plan in &lowered.plans {
        let graph = lowered.graph(plan);
        for choice in plan.steps.iter().map(|step| &step.choice) {
            let provider = choice.provider();
            let Winner { contests, .. } = winners.entry(provider.id()).or_insert(Winner { provider, contests: vec![] });
            let contest = Contest::of(lowered, plan, choice);
            let at = contests.iter().position(|(known, _)| *known == contest).unwrap_or(contests.len());
            if at == contests.len() {
                contests.push((contest, Calls::default()));
            }
            let (_, calls) = &mut contests[at];
            *calls.count_by_phase.entry(&graph.phases[plan.phase].name).or_default() += 1;
            calls.lines.insert(graph.nodes[choice.last_node()].span.to_string());
        }
    }
    winners
}

fn counts<'a>(calls: impl IntoIterator<Item = &'a Calls<'a>>) -> String {
    let mut totals = BTreeMap::<&str, usize>::new();
    for (phase, count) in calls.into_iter().flat_map(|calls| &calls.count_by_phase) {
        *totals.entry(phase).or_default() += count;
    }
    joined(totals.iter().map(|(phase, count)| format!("{phase} ×{count}")), ", ")
}

/// One fold for each field that failed. The nearest miss is open.
fn draw_losers(out: &mut fmt::Formatter<'_>, losers: &[Loser], whom: &str) -> fmt::Result {
    const MOST_OPEN: usize = 6;
    for (at, alike) in losers.chunk_by(|a, b| a.field == b.field).enumerate() {
        let open = if at == 0 && alike.len() <= MOST_OPEN { " open" } else { "" };
        write!(out, "<details{open}><summary>{} {whom}lost on {}</summary><ul>", alike.len(), alike[0].field)?;
        for Loser { provider, reason, .. } in alike {
            write!(out, "<li><code>{}</code>: {}</li>", Text(provider), Text(reason))?;
        }
        write!(out, "</ul></details>")?;
    }
    Ok(())
}

fn draw_winner(out: &mut fmt::Formatter<'_>, Winner { provider, contests }: &Winner) -> fmt::Result {
    let verdicts: BTreeSet<String> = contests.iter().map(|(contest, _)| contest.verdict()).collect();
    write!(out, "<details class=\"provider\" id=\"provider-{0}\"><summary><b>{0}</b> ", Text(provider.id()))?;
    write!(out, "<span class=\"faint\">{}</span>", Text(counts(contests.iter().map(|(_, calls)| calls))))?;
    write!(out, "<span class=\"verdict\">{}</span></summary>", Text(joined(verdicts, " ")))?;
    write!(out, "<p>In the C: <a href=\"#call-{0}\"><code>{0}</code></a></p>", Text(provider.symbol()))?;
    for (contest, calls) in contests {
        write!(out, "<div class=\"contest\"><p>{}, at {}. ", Text(counts([calls])), Text(joined(&calls.lines, ", ")))?;
        write!(out, "Requires {}.", Text(joined(&contest.contracts, " + ")))?;
        if !contest.replaced.is_empty() {
            write!(out, " Runs in place of {}.", Text(joined(&contest.replaced, " + ")))?;
        }
        write!(out, "</p>")?;
        draw_losers(out, &contest.losers, "")?;
        draw_losers(out, &contest.losing_fusions, "that would fuse more ")?;
        write!(out, "</div>")?;
    }
    write!(out, "</details>")
}

pub fn draw(out: &mut fmt::Formatter<'_>, lowered: &Lowered) -> fmt::Result {
    write!(out, "<p>Of the providers that fit an operation, the one with the highest priority wins. A fusion that ")?;
    write!(out, "fits runs in place of its operations' winners. Open a provider to see why each other one lost.</p>")?;
    winners(lowered).values().try_for_each(|winner| draw_winner(out, winner))
}
