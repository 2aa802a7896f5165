//! End-to-end tests, mostly through the built binary. `tests/oracle/` records what they compare with.

mod bad_input;
mod cache;
mod commands;
mod generation;
mod oracle;
mod real_model;
mod same_bits;
mod support;
mod tiny;
