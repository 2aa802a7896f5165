//! Which targets this CPU runs.

use kerncast_registry::Target;

fn cpu_has(feature: &str) -> bool {
    #[allow(unused_macros, reason = "other architectures have only the scalar target")]
    macro_rules! detect {
        ($detected:ident: $($name:tt)*) => { $(feature == $name && std::arch::$detected!($name))||* };
    }
    std::cfg_select! {
        target_arch = "x86_64" => {
            // The standard library cannot be asked for these yet.
            let has_bit = |bit: u32| std::arch::x86_64::__cpuid_count(7, 0).edx >> bit & 1 == 1;
            (feature == "amx-tile" && has_bit(24)) || (feature == "amx-int8" && has_bit(25)) ||
            detect!(is_x86_feature_detected: "avx2" "fma" "f16c" "avxvnni" "avx512f" "avx512bw" "avx512dq" "avx512vl" "avx512vnni")
        }
        target_arch = "aarch64" => { detect!(is_aarch64_feature_detected: "neon" "dotprod" "i8mm") }
        _ => { feature.is_empty() }
    }
}

/// The first thing that a target needs and this CPU lacks.
pub fn missing_feature(target: Target) -> Option<&'static str> {
    target.features().iter().copied().find(|feature| !cpu_has(feature))
}

/// The fastest that this CPU runs, short of a candidate.
pub fn native_target() -> Target {
    let is_usable = |target: &Target| !target.is_candidate() && missing_feature(*target).is_none();
    Target::ALL.into_iter().rfind(is_usable).unwrap_or(Target::Scalar)
}
