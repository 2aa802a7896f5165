//! `mul_add` calls the C library, and MinGW's rounds twice. The linker finds these first.

#[unsafe(no_mangle)]
extern "C" fn fmaf(left: f32, right: f32, addend: f32) -> f32 {
    libm::fmaf(left, right, addend)
}

#[unsafe(no_mangle)]
extern "C" fn fma(left: f64, right: f64, addend: f64) -> f64 {
    libm::fma(left, right, addend)
}
