//! A few floats that move together. Lanes never mix, so the vector width that the compiler picks changes no bit.

use std::{
    array,
    ops::{Add, Div, Mul, Sub},
};

pub const LANES: usize = 8;

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub struct Lanes(pub [f32; LANES]);

impl From<f32> for Lanes {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Self([value; LANES])
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<T: Into<Lanes>> $name<T> for Lanes {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                self.zip(other, f32::$method)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Lanes {
    pub const ZERO: Self = Self([0.0; LANES]);

    #[inline(always)]
    pub fn map(self, function: impl Fn(f32) -> f32) -> Self {
        Self(array::from_fn(|lane| function(self.0[lane])))
    }

    #[inline(always)]
    pub fn zip(self, other: impl Into<Self>, function: impl Fn(f32, f32) -> f32) -> Self {
        let other = other.into();
        Self(array::from_fn(|lane| function(self.0[lane], other.0[lane])))
    }

    /// Gives `other` for NaN and for equal zeros, where `f32::min` leaves the choice to the CPU.
    #[inline(always)]
    pub fn min(self, other: impl Into<Self>) -> Self {
        self.zip(other, |a, b| if a < b { a } else { b })
    }

    #[inline(always)]
    pub fn max(self, other: impl Into<Self>) -> Self {
        self.zip(other, |a, b| if a > b { a } else { b })
    }

    /// The nearest integer from `low` to `high`, ties to even; `low` for NaN.
    #[inline(always)]
    pub fn round_within(self, low: f32, high: f32) -> Self {
        // Adding 1.5 * 2^23 pushes the fraction out of an f32. Baseline x86-64 has no instruction for rounding.
        const SHIFT: f32 = 12_582_912.0;
        self.max(low).min(high) + SHIFT - SHIFT
    }

    /// `then` in the lanes where `self < bound`, and `otherwise` in the rest.
    #[inline(always)]
    pub fn if_below(self, bound: impl Into<Self>, then: Self, otherwise: Self) -> Self {
        let bound = bound.into();
        Self(array::from_fn(|lane| {
            let mask = u32::from(self.0[lane] < bound.0[lane]).wrapping_neg();
            f32::from_bits(then.0[lane].to_bits() & mask | otherwise.0[lane].to_bits() & !mask)
        }))
    }
}
