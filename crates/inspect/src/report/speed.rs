//! A profile, against what the machine can do.

use std::fmt;

use kerncast_compiler::Program;
use kerncast_engine::Limits;

use super::html::Text;

pub struct Speed {
    /// The CPU, threads and compiler, in words.
    pub machine: String,
    pub limits: Limits,
    /// The tokens of context before each measurement.
    pub depth: usize,
    pub phases: Vec<PhaseSpeed>,
    pub batches: Vec<BatchSpeed>,
}

/// A step in which several sequences decode a token each.
pub struct BatchSpeed {
    pub sequences: usize,
    pub seconds: f64,
}

pub struct PhaseSpeed {
    pub name: &'static str,
    pub tokens: usize,
    pub tokens_a_second: f64,
    pub share_of_read_limit: f64,
    pub share_of_arithmetic_limit: f64,
    /// Seconds in each provider, most first.
    pub profile: Vec<(String, f64)>,
}

/// The last two cells of a row.
fn gauge(out: &mut fmt::Formatter<'_>, share: f64) -> fmt::Result {
    write!(out, "<td class=\"number\">{:.1}%</td>", 100.0 * share)?;
    write!(out, "<td class=\"gauge\"><div><span style=\"width:{:.1}%\"></span></div></td></tr>", 100.0 * share.min(1.0))
}

fn draw_phase(out: &mut fmt::Formatter<'_>, phase: &PhaseSpeed, depth: usize, program: &Program) -> fmt::Result {
    let PhaseSpeed { name, tokens, tokens_a_second, profile, .. } = phase;
    write!(out, "<h3>{name} of {tokens} tokens at depth {depth}: {tokens_a_second:.1} a second</h3>")?;
    write!(out, "<table id=\"speed-{name}\"><tr><th colspan=\"4\">Share of the limit</th></tr>")?;
    let limits = [("memory reads", phase.share_of_read_limit), ("arithmetic", phase.share_of_arithmetic_limit)];
    for (limit, share) in limits {
        write!(out, "<tr><td colspan=\"2\">{limit}</td>")?;
        gauge(out, share)?;
    }
    write!(out, "<tr><th colspan=\"4\">Time of one profiled run</th></tr>")?;
    let total: f64 = profile.iter().map(|(_, seconds)| seconds).sum();
    for (name, seconds) in profile {
        if program.providers.iter().any(|provider| provider.id() == name) {
            write!(out, "<tr><td><a href=\"#provider-{0}\">{0}</a></td>", Text(name))?;
        } else {
            write!(out, "<tr><td>{}</td>", Text(name))?;
        }
        write!(out, "<td class=\"number\">{:.3} ms</td>", 1e3 * seconds)?;
        gauge(out, seconds / total)?;
    }
    write!(out, "</table>")
}

fn draw_batches(out: &mut fmt::Formatter<'_>, batches: &[BatchSpeed], depth: usize) -> fmt::Result {
    write!(out, "<h3>batches at depth {depth}</h3><table id=\"speed-batches\"><tr><th>Sequences</th>")?;
    write!(out, "<th class=\"number\">A step</th><th class=\"number\">Tokens a second</th></tr>")?;
    for BatchSpeed { sequences, seconds } in batches {
        write!(out, "<tr><td>{sequences}</td><td class=\"number\">{:.3} ms</td>", 1e3 * seconds)?;
        write!(out, "<td class=\"number\">{:.1}</td></tr>", *sequences as f64 / seconds)?;
    }
    write!(out, "</table>")
}

pub fn draw(out: &mut fmt::Formatter<'_>, speed: &Speed, program: &Program) -> fmt::Result {
    let Speed { machine, limits, depth, phases, batches } = speed;
    let [reads, int8, fp32] =
        [limits.bytes_read, limits.int8_multiply_adds, limits.fp32_multiply_adds].map(|rate| rate / 1e9);
    write!(out, "<p>{}. Its measured limits, a second: {reads:.1} GB read, ", Text(machine))?;
    write!(out, "{int8:.0} G int8 or {fp32:.0} G FP32 multiply-adds. ")?;
    write!(out, "The depth is the tokens of context before a measurement.</p>")?;
    phases.iter().try_for_each(|phase| draw_phase(out, phase, *depth, program))?;
    if batches.is_empty() { Ok(()) } else { draw_batches(out, batches, *depth) }
}
