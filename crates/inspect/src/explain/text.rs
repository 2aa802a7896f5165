//! An explanation for a person to read.

use std::fmt;

use indicatif::DecimalBytes;

use super::{Decision, ExplainedPlan, Explanation, Loser, Operation, State};

/// Each requirement, its winner, and why the others lost. A decision that recurs, as in every layer, is shown once.
pub struct Decisions<'a>(pub &'a Explanation);

/// The state, and every buffer of the arena.
pub struct Memory<'a>(pub &'a Explanation);

fn size(bytes: usize) -> DecimalBytes {
    DecimalBytes(bytes as u64)
}

fn heading(out: &mut fmt::Formatter<'_>, plan: &ExplainedPlan) -> fmt::Result {
    let bounds: Vec<String> = plan.bounds.iter().map(|(dim, bound)| format!("{dim} <= {bound}")).collect();
    let (calls, arena) = (plan.calls.len(), size(plan.arena_bytes));
    writeln!(out, "\n== {} {} ({}): {calls} calls, {arena} of arena", plan.entry, plan.phase, bounds.join(", "))
}

fn summary(out: &mut fmt::Formatter<'_>, explanation: &Explanation) -> fmt::Result {
    let Explanation { circuit, target, weight_bytes, arena_bytes, thread_scratch_bytes, states, .. } = explanation;
    writeln!(out, "circuit  {circuit}, for {target}")?;
    writeln!(out, "weights  {}, mapped read-only", size(*weight_bytes))?;
    if let Some(obstacle) = &explanation.image_obstacle {
        writeln!(out, "images   refused: {obstacle}")?;
    }
    match explanation.variable_bytes {
        0 => writeln!(out, "state    {} in {} buffers, kept by each sequence", explanation.state_size(), states.len())?,
        bytes => writeln!(out, "trained  {} of values, gradients and moments", size(bytes))?,
    }
    writeln!(out, "scratch  {} of arena, and {} for each thread", size(*arena_bytes), size(*thread_scratch_bytes))
}

/// Providers that lost for the same reason share a line.
fn losers(out: &mut fmt::Formatter<'_>, losers: &[Loser]) -> fmt::Result {
    let same = |a: &Loser, b: &Loser| (a.field, &a.reason) == (b.field, &b.reason);
    for (at, loser) in losers.iter().enumerate().filter(|(at, one)| !losers[..*at].iter().any(|other| same(one, other)))
    {
        let ids: Vec<&str> =
            losers[at..].iter().filter(|other| same(loser, other)).map(|other| &*other.provider).collect();
        writeln!(out, "  lost on {}: {}: {}", loser.field, ids.join(", "), loser.reason)?;
    }
    Ok(())
}

fn decision(out: &mut fmt::Formatter<'_>, Operation { checkpoint, decision }: &Operation, count: usize) -> fmt::Result {
    let Decision { operation, operands, line, requires, winner, map, .. } = decision;
    let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
    writeln!(out, "\n{checkpoint}{others} = {operation}({})  {line}", operands.join(", "))?;
    let threading = requires.threading.map(|threading| format!(", {threading:?}").to_lowercase()).unwrap_or_default();
    let named = requires.provider.as_ref().map(|id| format!(", from {id}")).unwrap_or_default();
    writeln!(out, "  requires {}, batched by {}{threading}{named}", requires.contract, requires.batching)?;
    writeln!(out, "  won by {winner} ({map})")?;
    decision.fused_into.iter().try_for_each(|fusion| writeln!(out, "  fused into {fusion}"))?;
    losers(out, &decision.losers)?;
    losers(out, &decision.losing_fusions)
}

impl fmt::Display for Decisions<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        summary(out, self.0)?;
        for plan in &self.0.plans {
            heading(out, plan)?;
            let mut distinct: Vec<(&Operation, usize)> = Vec::new();
            for operation in &plan.operations {
                match distinct.iter_mut().find(|(first, _)| first.decision == operation.decision) {
                    Some((_, count)) => *count += 1,
                    None => distinct.push((operation, 1)),
                }
            }
            distinct.into_iter().try_for_each(|(operation, count)| decision(out, operation, count))?;
        }
        Ok(())
    }
}

impl fmt::Display for Memory<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        summary(out, self.0)?;
        if !self.0.states.is_empty() {
            writeln!(out, "\n== state")?;
        }
        for State { name, layout, fixed_bytes, bytes_per_token } in &self.0.states {
            let unit = if *fixed_bytes > 0 { "in all " } else { "a token" };
            writeln!(out, "{:>12} bytes {unit}  {layout}  {}", fixed_bytes + bytes_per_token, name.escape_debug())?;
        }
        for plan in &self.0.plans {
            heading(out, plan)?;
            writeln!(out, "      offset       bytes       epochs  holds")?;
            for buffer in &plan.buffers {
                let epochs = format!("{}-{}", buffer.first_epoch, buffer.last_epoch);
                writeln!(out, "{:12}{:12}{epochs:>13}  {}", buffer.offset, buffer.bytes, buffer.contents())?;
            }
        }
        Ok(())
    }
}
