//! Each plan's arena: addresses upwards, time to the right.

use std::fmt;

use super::html::{Text, size};
use crate::explain::{ExplainedPlan, Explanation};

const WIDTH: f64 = 1230.0;
const HEIGHT: f64 = 160.0;

/// It stretches to any width, so its labels are outside it.
fn svg(out: &mut fmt::Formatter<'_>, plan: &ExplainedPlan) -> fmt::Result {
    let epochs = plan.calls.iter().map(|call| call.epoch + call.stages).max().unwrap_or(1);
    let (across, up) = (WIDTH / epochs as f64, HEIGHT / plan.arena_bytes as f64);
    write!(out, "<figure><div class=\"axis up\"><span>{}</span><span>0</span></div>", size(plan.arena_bytes))?;
    write!(out, "<svg role=\"img\" aria-label=\"{} buffers over time\" ", plan.buffers.len())?;
    write!(out, "viewBox=\"0 0 {WIDTH} {HEIGHT}\" preserveAspectRatio=\"none\">")?;
    for buffer in &plan.buffers {
        let class = if buffer.scratch_of.is_some() { "buffer scratch" } else { "buffer" };
        let (x, width) =
            (buffer.first_epoch as f64 * across, (buffer.last_epoch + 1 - buffer.first_epoch) as f64 * across);
        let (y, height) = (HEIGHT - (buffer.offset + buffer.bytes) as f64 * up, buffer.bytes as f64 * up);
        write!(out, "<rect class=\"{class}\" x=\"{x:.2}\" y=\"{y:.2}\" width=\"{width:.2}\" height=\"{height:.2}\">")?;
        write!(out, "<title>{}: {}</title></rect>", Text(buffer.contents()), size(buffer.bytes))?;
    }
    write!(out, "</svg><div class=\"axis\"><span>start of a step</span><span>barrier {epochs}</span></div></figure>")
}

pub fn draw(out: &mut fmt::Formatter<'_>, explanation: &Explanation) -> fmt::Result {
    write!(out, "<p>Each box is a buffer for as long as it lives, at its largest size: blue for results, amber for ")?;
    write!(out, "a provider's scratch. Nothing here outlives a step; state is kept apart, by each sequence.</p>")?;
    for plan in explanation.plans.iter().filter(|plan| plan.arena_bytes > 0) {
        write!(out, "<h3>{} {}</h3>", Text(&plan.entry), Text(&plan.phase))?;
        svg(out, plan)?;
    }
    Ok(())
}
