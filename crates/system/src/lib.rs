//! What kerncast asks of the operating system beyond the standard library. `unix` and `windows` have the same items.
#![allow(unsafe_code, reason = "it calls the system")]

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod own;

use std::path::Path;

pub use own::{files::*, memory::*, process::*};

/// What the file system says of a file. A program can set the time of the last write, but not that of the last change.
#[derive(Debug, PartialEq)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub written: Time,
    pub changed: Time,
}

/// Since 1970.
#[derive(Debug, PartialEq)]
pub struct Time {
    pub seconds: i64,
    pub nanoseconds: i64,
}

impl Stamp {
    pub fn is_of_same_file(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }
}

/// Whatever links or spellings lead to them.
pub fn is_same_file(left: &Path, right: &Path) -> bool {
    stamp_at(left).is_ok_and(|left| stamp_at(right).is_ok_and(|right| left.is_of_same_file(&right)))
}

/// With POSIX's numbers. On Windows they are Ctrl-C and Ctrl-Break.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Interrupt = 2,
    Terminate = 15,
}

impl Signal {
    pub const BOTH: [Self; 2] = [Self::Interrupt, Self::Terminate];

    /// As a shell reports a process that it has ended.
    pub fn exit_code(self) -> i32 {
        128 + self as i32
    }
}

/// Who sees the symbols of a library.
#[derive(Clone, Copy)]
pub enum Symbols {
    Private,
    /// The libraries that are loaded after it do too.
    Shared,
}
