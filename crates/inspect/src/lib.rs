//! Answers questions about a compiled model: what was chosen and why, where it first differs, and how it looks.

pub mod explain;
pub mod report;
pub mod xray;
