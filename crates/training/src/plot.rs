//! Draws the losses as SVG.

const LEFT: f64 = 60.0;
const TOP: f64 = 40.0;
const WIDTH: f64 = 660.0;
const HEIGHT: f64 = 320.0;
const STYLES: [(&str, &str); 2] = [("training", "#1f6fb4"), ("validation", "#d9620a")];

/// Round numbers from zero to at least `most`.
fn ticks(most: f64, least_gap: f64) -> Vec<f64> {
    let rough = (most / 6.0).max(least_gap);
    let power = libm::pow(10.0, libm::log10(rough).floor());
    let gap = [1.0, 2.0, 5.0].map(|times| times * power).into_iter().find(|gap| *gap >= rough).unwrap_or(10.0 * power);
    (0..=(most / gap).ceil().max(1.0) as usize).map(|index| index as f64 * gap).collect()
}

pub fn losses(curves: &[Vec<(f64, f64)>; 2]) -> String {
    let most = |pick: fn(&(f64, f64)) -> f64| curves.iter().flatten().map(pick).fold(0.0, f64::max);
    let (steps, losses) = (ticks(most(|point| point.0), 1.0), ticks(most(|point| point.1), 1e-4));
    let x = |step: f64| LEFT + WIDTH * step / steps[steps.len() - 1];
    let y = |loss: f64| TOP + HEIGHT * (1.0 - loss / losses[losses.len() - 1]);
    let label = |x: f64, y: f64, anchor: &str, colour: &str, text: &str| {
        format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{text}</text>"#)
    };
    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 410" font-family="sans-serif" font-size="13">"#
            .into(),
        r#"<title>Loss by step</title><rect width="760" height="410" fill="white"/>"#.into(),
        label(LEFT - 8.0, TOP - 18.0, "end", "#333", "loss"),
        label(LEFT + WIDTH / 2.0, TOP + HEIGHT + 40.0, "middle", "#333", "step"),
    ];
    for &loss in &losses {
        parts.push(format!(r##"<path d="M{LEFT} {:.1}h{WIDTH}" stroke="#ddd"/>"##, y(loss)));
        parts.push(label(LEFT - 8.0, y(loss) + 4.0, "end", "#333", &format!("{:?}", loss as f32)));
    }
    parts.extend(steps.iter().map(|&step| label(x(step), TOP + HEIGHT + 20.0, "middle", "#333", &step.to_string())));
    for (index, (curve, (name, colour))) in
        curves.iter().zip(STYLES).enumerate().filter(|(_, (own, _))| !own.is_empty())
    {
        // A long run is drawn as the means of its stretches.
        let points = curve.chunks(curve.len().div_ceil(WIDTH as usize)).map(|stretch| {
            let mean = |pick: fn(&(f64, f64)) -> f64| stretch.iter().map(pick).sum::<f64>() / stretch.len() as f64;
            format!("{:.1},{:.1}", x(mean(|point| point.0)), y(mean(|point| point.1)))
        });
        let points: Vec<String> = points.collect();
        let style = format!(r#"fill="none" stroke="{colour}" stroke-width="2" stroke-linecap="round""#);
        parts.push(format!(r#"<path d="M{}L{}" {style}/>"#, points[0], points.join(" ")));
        parts.push(label(LEFT + WIDTH - 90.0 * index as f64, TOP - 18.0, "end", colour, name));
    }
    parts.join("\n") + "\n</svg>\n"
}
