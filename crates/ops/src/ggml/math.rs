//! What ggml computes eight lanes at a time.

/// Adds the upper half of the lanes to the lower, until one is left.
pub fn fold<const LANES: usize>(mut lanes: [f32; LANES]) -> f32 {
    let mut count = LANES;
    while count > 1 {
        count /= 2;
        (0..count).for_each(|lane| lanes[lane] += lanes[lane + count]);
    }
    lanes[0]
}

/// e^x as 2^n (1 + p), where p is a polynomial of the remainder.
pub fn exp(x: f32) -> f32 {
    const ROUNDER: f32 = 12_582_912.0;
    let [ln_2_high, ln_2_low] = [0x3f31_7200, 0x35bf_be8e].map(f32::from_bits);
    let [c1, c2, c3, c4, c5] = [0x3f7f_fff6, 0x3eff_fedb, 0x3e2a_af33, 0x3d2b_9f17, 0x3c07_2010].map(f32::from_bits);
    let n = x.mul_add(std::f32::consts::LOG2_E, ROUNDER) - ROUNDER;
    if n.abs() > 192.0 {
        return if n < 0.0 { 0.0 } else { f32::INFINITY };
    }
    let r = n.mul_add(-ln_2_low, n.mul_add(-ln_2_high, x));
    let p = c5.mul_add(r, c4).mul_add(r * r, c3.mul_add(r, c2)).mul_add(r * r, c1 * r);
    // Beyond the normal exponents, 2^n is applied in two factors.
    let last = if n > 126.0 {
        127
    } else if n < -126.0 {
        -125
    } else {
        0
    };
    let power = |n: i32| f32::from_bits(((n + 127) as u32) << 23);
    let first = power(n as i32 - last);
    p.mul_add(first, first) * power(last)
}

pub fn silu(x: f32) -> f32 {
    x / (1.0 + exp(0.0 - x))
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_within_three_ulps_over_its_whole_range() {
        for x in (-200_000..200_000).map(|step| step as f32 / 1000.0) {
            assert!(super::exp(x).to_bits().abs_diff((libm::exp(x.into()) as f32).to_bits()) <= 3, "exp({x})");
        }
    }
}
