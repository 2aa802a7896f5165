//! The functions and sums that contracts share. None calls the platform's maths library for a rounded result.

/// Virtual lanes in a sum along a row.
const LANES: usize = 16;

/// Folds element `i` into lane `i % 16`, then adds the upper half of the lanes to the lower until one is left.
pub fn row_sum(values: &[f32], fold: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [0.0; LANES];
    for (at, &value) in values.iter().enumerate() {
        lanes[at % LANES] = fold(lanes[at % LANES], value);
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] += lanes[lane + half];
        }
    }
    lanes[0]
}

/// Products join the lanes of [`row_sum`] in fused multiply-adds. A zero is positive.
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    let mut lanes = [0.0; LANES];
    for (at, (left, right)) in left.iter().zip(right).enumerate() {
        lanes[at % LANES] = left.mul_add(*right, lanes[at % LANES]);
    }
    row_sum(&lanes, |_, lane| lane) + 0.0
}

/// Fused multiply-adds in order.
pub fn chain(start: f32, pairs: impl Iterator<Item = (f32, f32)>) -> f32 {
    pairs.fold(start, |sum, (left, right)| left.mul_add(right, sum))
}

/// One link of a chain for each of the sums.
pub fn add_scaled(sums: &mut [f32], factor: f32, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = factor.mul_add(*value, *sum));
}

/// Zero below 2^-100, since subnormals are slow.
pub fn flushed(x: f32) -> f32 {
    if x.abs() < f32::from_bits(27 << 23) { 0.0 } else { x }
}

/// To BF16, ties to even. Zero below 2^-56, so that no sum of products is subnormal. NaN unless it is finite.
pub fn to_bf16(x: f32) -> f32 {
    const LEAST: f32 = f32::from_bits(71 << 23);
    let rounded = x.mul_add(0.0, half::bf16::from_f32(x).to_f32());
    if rounded.abs() < LEAST { 0.0 } else { rounded }
}

/// e^x for x <= 0, and exactly zero below -60.
pub fn exp(x: f32) -> f32 {
    const ROUNDER: f32 = 12_582_912.0;
    const LN_2_HIGH: f32 = f32::from_bits(0x3f31_7200);
    const LN_2_LOW: f32 = f32::from_bits(0x35bf_be8e);
    if x < -60.0 {
        return 0.0;
    }
    let n = x.mul_add(std::f32::consts::LOG2_E, ROUNDER) - ROUNDER;
    let r = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, x));
    let terms = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = terms.into_iter().fold(1.0 / 720.0, |series, term| r.mul_add(series, term));
    series * f32::from_bits(((n as i32 + 127) as u32) << 23)
}

/// x / (1 + e^-x), arranged so that the exponent is never positive.
pub fn silu(x: f32) -> f32 {
    let decay = exp(-x.abs());
    (if x < 0.0 { x * decay } else { x }) / (1.0 + decay)
}

pub fn sigmoid(x: f32) -> f32 {
    let decay = exp(-x.abs());
    (if x < 0.0 { decay } else { 1.0 }) / (1.0 + decay)
}

/// The derivative of the sigmoid.
pub fn sigmoid_slope(x: f32) -> f32 {
    let decay = exp(-x.abs());
    decay / ((1.0 + decay) * (1.0 + decay))
}

/// x/2 (1 + tanh(u)) is x sigmoid(2u).
pub fn gelu_tanh(x: f32) -> f32 {
    x * sigmoid(x * (x * x).mul_add(0.071_354_814, 1.595_769_2))
}

/// x Φ(x), with the tail of Φ from formula 7.1.26 of Abramowitz and Stegun.
pub fn gelu(x: f32) -> f32 {
    let t = 1.0 / x.abs().mul_add(0.231_641_9, 1.0);
    let terms = [-0.726_576, 0.710_706_9, -0.142_248_36, 0.127_414_8];
    let tail = terms.into_iter().fold(0.530_702_7, |series, term| t.mul_add(series, term)) * t * exp(x * x * -0.5);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// For a normal x > 0, from the series of 2 atanh((m - 1) / (m + 1)), where m is x scaled to between √½ and √2.
/// An infinity or a NaN gives NaN.
pub fn log10(x: f32) -> f32 {
    const ROOT_OF_HALF: u32 = 0x3f35_04f3;
    let shifted = x.to_bits().wrapping_add(1f32.to_bits() - ROOT_OF_HALF);
    let (exponent, m) = ((shifted >> 23) as f32 - 127.0, f32::from_bits((shifted & 0x7f_ffff) + ROOT_OF_HALF));
    let s = (m - 1.0) / (m + 1.0);
    let series = [7.0, 5.0, 3.0, 1.0].iter().fold(2.0 / 9.0, |series, n| (s * s).mul_add(series, 2.0 / n));
    (s * series).mul_add(std::f32::consts::LOG10_E, exponent.mul_add(std::f32::consts::LOG10_2, x * 0.0))
}

pub fn tanh(x: f32) -> f32 {
    let decay = exp(-2.0 * x.abs());
    ((1.0 - decay) / (1.0 + decay)).copysign(x)
}

/// log(1 + e^x), from the series of 2 atanh(d / (2 + d)) for log(1 + d).
pub fn softplus(x: f32) -> f32 {
    let decay = exp(-x.abs());
    let s = decay / (2.0 + decay);
    let series =
        [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0].iter().fold(2.0 / 15.0, |series, n| (s * s).mul_add(series, 2.0 / n));
    s.mul_add(series, if x < 0.0 { 0.0 } else { x })
}

/// Cosine and sine, from Taylor series in double precision around the nearest quarter turn.
pub fn cos_sin(angle: f32) -> (f32, f32) {
    const ROUNDER: f64 = 6_755_399_441_055_744.0;
    const QUARTER_HIGH: f64 = f64::from_bits(0x3ff9_21fb_5440_0000);
    const QUARTER_LOW: f64 = f64::from_bits(0x3dd0_b461_1a62_6331);
    let nearest = |value: f64| (value + ROUNDER) - ROUNDER;
    let angle = f64::from(angle);
    let quarters = nearest(angle * std::f64::consts::FRAC_2_PI);
    let r = (angle - quarters * QUARTER_HIGH) - quarters * QUARTER_LOW;
    let (mut cosine, mut sine) = (1.0, 1.0);
    for n in [14.0, 12.0, 10.0, 8.0, 6.0, 4.0, 2.0] {
        cosine = 1.0 - cosine * (r * r) * (1.0 / (n * (n - 1.0)));
        sine = 1.0 - sine * (r * r) * (1.0 / (n * (n + 1.0)));
    }
    let (cosine, sine) = (cosine as f32, (sine * r) as f32);
    match (quarters - 4.0 * nearest(quarters * 0.25)) as i32 {
        0 => (cosine, sine),
        1 => (-sine, cosine),
        -1 => (sine, -cosine),
        _ => (-cosine, -sine),
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn ulps(ours: f32, exact: f64) -> u32 {
        ours.to_bits().abs_diff((exact as f32).to_bits())
    }

    #[test]
    fn exp_and_silu_stay_within_a_few_ulps_of_double_precision() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..200_000 {
            let x: f32 = random.random_range(-60.0..60.0);
            assert!(ulps(exp(-x.abs()), libm::exp(-f64::from(x).abs())) <= 3, "exp({x})");
            assert!(ulps(silu(x), f64::from(x) / (1.0 + libm::exp(-f64::from(x)))) <= 5, "silu({x})");
        }
        assert_eq!((exp(0.0), exp(-60.1), exp(f32::NEG_INFINITY)), (1.0, 0.0, 0.0));
        assert!(exp(f32::NAN).is_nan() && silu(f32::NAN).is_nan());
    }

    #[test]
    fn the_other_functions_follow_double_precision() {
        for x in (-50_000..50_000).map(|step| step as f32 / 1000.0) {
            let wide = f64::from(x);
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (wide + 0.044715 * wide * wide * wide);
            assert!(ulps(sigmoid(x), 1.0 / (1.0 + libm::exp(-wide))) <= 5, "sigmoid({x})");
            assert!(ulps(softplus(x), libm::log1p(libm::exp(wide))) <= 6, "softplus({x})");
            assert!((f64::from(tanh(x)) - libm::tanh(wide)).abs() < 2e-7, "tanh({x})");
            assert!((f64::from(gelu_tanh(x)) - wide / 2.0 * (1.0 + libm::tanh(inner))).abs() < 1e-6, "gelu({x})");
            assert!((f64::from(gelu(x)) - wide / 2.0 * libm::erfc(-wide / 2f64.sqrt())).abs() < 5e-7, "erf({x})");
            let power = libm::exp2f(x);
            assert!((f64::from(log10(power)) - libm::log10(power.into())).abs() < 1.5e-6, "log10({power})");
        }
    }

    #[test]
    fn cos_sin_is_accurate_to_fp32_at_every_position() {
        let mut random = StdRng::seed_from_u64(2);
        for _ in 0..200_000 {
            let angle = random.random_range(0..1 << 24) as f32 * libm::powf(1e-6, random.random());
            let (cosine, sine) = cos_sin(angle);
            assert!((f64::from(cosine) - libm::cos(angle.into())).abs() < 4e-8, "cos({angle})");
            assert!((f64::from(sine) - libm::sin(angle.into())).abs() < 4e-8, "sin({angle})");
        }
    }
}
