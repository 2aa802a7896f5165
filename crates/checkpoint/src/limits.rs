//! What a checkpoint may not exceed. Each limit is far above real models, and is checked before allocating.

/// Bytes in the header of one GGUF or safetensors file. A vocabulary of 262,144 tokens takes about 15 MiB.
pub const MAX_HEADER_BYTES: u64 = 128 << 20;

/// Bytes in a side file, such as `config.json` or `tokenizer.json`.
pub const MAX_SIDE_FILE_BYTES: u64 = 256 << 20;

/// Metadata keys in one GGUF file.
pub const MAX_METADATA_KEYS: u64 = 1 << 16;

/// Elements in all the metadata arrays of one GGUF file together.
pub const MAX_ARRAY_ELEMENTS: u64 = 1 << 23;

/// Depth of arrays inside arrays in GGUF metadata.
pub const MAX_NESTING: usize = 8;

/// Tensors in one file.
pub const MAX_TENSORS: u64 = 1 << 20;

/// Dimensions of one tensor.
pub const MAX_DIMENSIONS: usize = 8;
