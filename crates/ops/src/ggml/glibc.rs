//! The bits of `expf` and `sincosf` in glibc 2.36 on a CPU with FMA. They are not always the nearest, so ggml's
//! results depend on these very polynomials.

/// 2^(i/32), rounded to the nearest.
#[rustfmt::skip]
const POWERS: [u64; 32] = [
    0x3ff0_0000_0000_0000, 0x3ff0_59b0_d315_8574, 0x3ff0_b558_6cf9_890f, 0x3ff1_1301_d012_5b51,
    0x3ff1_72b8_3c7d_517b, 0x3ff1_d487_3168_b9aa, 0x3ff2_387a_6e75_6238, 0x3ff2_9e9d_f51f_dee1,
    0x3ff3_06fe_0a31_b715, 0x3ff3_71a7_373a_a9cb, 0x3ff3_dea6_4c12_3422, 0x3ff4_4e08_6061_892d,
    0x3ff4_bfda_d536_2a27, 0x3ff5_342b_569d_4f82, 0x3ff5_ab07_dd48_5429, 0x3ff6_247e_b03a_5585,
    0x3ff6_a09e_667f_3bcd, 0x3ff7_1f75_e8ec_5f74, 0x3ff7_a114_73eb_0187, 0x3ff8_2589_994c_ce13,
    0x3ff8_ace5_422a_a0db, 0x3ff9_3737_b0cd_c5e5, 0x3ff9_c491_82a3_f090, 0x3ffa_5503_b23e_255d,
    0x3ffa_e89f_995a_d3ad, 0x3ffb_7f76_f2fb_5e47, 0x3ffc_199b_dd85_529c, 0x3ffc_b720_dcef_9069,
    0x3ffd_5818_dcfb_a487, 0x3ffd_fc97_337b_9b5f, 0x3ffe_a4af_a2a4_90da, 0x3fff_5076_5b6e_4540,
];

/// e^x for x <= 0.
pub fn exp(x: f32) -> f32 {
    const ROUNDER: f64 = 6_755_399_441_055_744.0;
    let [c1, c2, c3] = [0x3f96_2e42_ff0c_52d6, 0x3f2e_bfce_50fa_c4f3, 0x3ebc_6af8_4b91_2394].map(f64::from_bits);
    if x < -104.0 {
        return 0.0;
    }
    let (x, scale) = (f64::from(x), 32.0 * std::f64::consts::LOG2_E);
    let n = scale.mul_add(x, ROUNDER) - ROUNDER;
    let r = scale.mul_add(x, -n);
    let power = f64::from_bits(POWERS[n as i64 as usize % 32].wrapping_add_signed((n as i64 >> 5) << 52));
    (c3.mul_add(r, c2).mul_add(r * r, c1.mul_add(r, 1.0)) * power) as f32
}

/// The nearest number of quarter turns to a positive angle, and the rest of it.
fn reduce(angle: f32) -> (u64, f64) {
    use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};
    /// 2/pi in binary, behind three zero bytes.
    const DIGITS: [u8; 27] = [
        0x00, 0x00, 0x00, 0xa2, 0xf9, 0x83, 0x6e, 0x4e, 0x44, 0x15, 0x29, 0xfc, 0x27, 0x57, 0xd1, 0xf5, 0x34, 0xdd,
        0xc0, 0xdb, 0x62, 0x95, 0x99, 0x3c, 0x43, 0x90, 0x41,
    ];
    if angle < 120.0 {
        let quarters = ((f64::from(angle) * (FRAC_2_PI * 16_777_216.0)) as u64 + (1 << 23)) >> 24;
        return (quarters, (quarters as f64).mul_add(-FRAC_PI_2, angle.into()));
    }
    let (exponent, mantissa) = (angle.to_bits() as usize >> 23, angle.to_bits() & 0x7f_ffff | 0x80_0000);
    let window = DIGITS[exponent / 8 % 16..][..12].iter().fold(0, |window, &byte| window << 8 | u128::from(byte));
    let fixed = ((window * u128::from(mantissa << (exponent % 8))) >> 32) as u64; // quarter turns, times 2^62
    let quarters = fixed.wrapping_add(1 << 61) >> 62;
    (quarters, fixed.wrapping_sub(quarters << 62) as i64 as f64 * (FRAC_PI_2 / (1u64 << 62) as f64))
}

pub fn cos_sin(angle: f32) -> (f32, f32) {
    let [c2, c4, c6, c8] = [0xbfdf_ffff_fd0c_621c, 0x3fa5_5553_e106_8f19, 0xbf56_c087_e89a_359d, 0x3ef9_9343_027b_f8c3]
        .map(f64::from_bits);
    let [s3, s5, s7] = [0xbfc5_5554_5995_a603, 0x3f81_1076_0523_0bc4, 0xbf29_94eb_3774_cf24].map(f64::from_bits);
    if !angle.is_finite() {
        return (f32::NAN, f32::NAN);
    }
    let (quarters, r) = reduce(angle.abs());
    let (square, cube, fourth) = (r * r, r * r * r, (r * r) * (r * r));
    let cosine = (fourth * square).mul_add(square.mul_add(c8, c6), fourth.mul_add(c4, square.mul_add(c2, 1.0))) as f32;
    let sine = (cube * square).mul_add(square.mul_add(s7, s5), cube.mul_add(s3, r)) as f32;
    let (cosine, sine) = [(cosine, sine), (-sine, cosine), (-cosine, -sine), (sine, -cosine)][quarters as usize % 4];
    (cosine, if angle.is_sign_negative() { -sine } else { sine })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_are_within_one_ulp_of_double_precision() {
        let near = |ours: f32, exact: f64| ours.to_bits().abs_diff((exact as f32).to_bits()) <= 1;
        for x in (0..f32::INFINITY.to_bits()).step_by(9973).map(|bits| -f32::from_bits(bits)) {
            let (cosine, sine) = cos_sin(x);
            assert!(near(exp(x), libm::exp(x.into())), "exp({x})");
            assert!(near(cosine, libm::cos(x.into())) && near(sine, libm::sin(x.into())), "cos_sin({x})");
        }
    }
}
