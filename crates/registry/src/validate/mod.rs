//! What the schemas cannot say: that a map, its interface and the operations agree.

/// Fails with the file and line of `key` unless the condition holds.
macro_rules! require {
    ($condition:expr, $document:expr, $key:expr, $($message:tt)+) => {
        if !$condition {
            return Err($document.error(&$key, format!($($message)+)));
        }
    };
}

mod interface;
mod names;
mod parameter;
mod partition;
mod provider;

pub use interface::interface;
pub use parameter::c_types;
pub use provider::provider;
