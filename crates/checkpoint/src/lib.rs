//! Reads GGUF and safetensors checkpoints, and writes both.
//!
//! Files are read by position and never mapped, so one that shrinks while it is open gives an error, not a signal.

pub mod adapter;
mod checkpoint;
mod container;
mod diagnose;
mod folder;
mod fp8;
pub mod gguf;
pub mod limits;
mod modules;
mod parts;
pub mod projector;
mod safetensors;
mod safetensors_writer;
pub mod saving;
pub mod settings;
mod side_file;
mod split_blocks;
mod tensor;
mod weight_file;

pub use checkpoint::Checkpoint;
pub use container::{Container, container_of, resolve};
pub use folder::delete;
pub use modules::Modules;
pub use parts::PartName;
pub use safetensors::shard_names;
pub use safetensors_writer::{TensorEntry, write_safetensors};
pub use side_file::{OLD_TOKENIZER_FILES, is_side_file, read_json, read_text, read_text_from};
pub use tensor::Tensor;
pub use weight_file::{WeightFile, content_hash, identity};
