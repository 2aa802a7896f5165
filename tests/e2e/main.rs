//! End-to-end tests, mostly through the built binary. `tests/oracle/` records what they compare with.

mod bad_input;
mod c_tokenizer;
mod cache;
mod commands;
mod explain;
mod export;
mod families;
mod generation;
mod ggml;
mod memory_plan;
mod mutations;
mod oracle;
mod real_model;
mod registry;
mod report;
mod same_bits;
mod server;
mod support;
mod tiny;
mod user_kernels;
mod walk_throughs;
mod xray;
