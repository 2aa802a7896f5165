//! The folders that ship inside kerncast. A package holds only what lies below its manifest, so this one's is at the root.

use include_dir::{Dir, include_dir};

pub static CIRCUITS: Dir = include_dir!("$CARGO_MANIFEST_DIR/circuits");
pub static COMMON: Dir = include_dir!("$CARGO_MANIFEST_DIR/common");
pub static KERNELS: Dir = include_dir!("$CARGO_MANIFEST_DIR/kernels");
pub static RUNTIME: Dir = include_dir!("$CARGO_MANIFEST_DIR/runtime");
pub static SYNTAXES: Dir = include_dir!("$CARGO_MANIFEST_DIR/syntaxes");
