//! Expected ids and renderings are in data/recorded.json, which tests/oracle/record_text.py records from transformers.

mod chat;
mod fixtures;
mod fuzz;
mod gguf;
mod pieces;
mod settings;
mod stream;
mod templates;
mod tokenize;
