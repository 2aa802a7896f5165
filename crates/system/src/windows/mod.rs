//! Windows 10 and later. `unix` says what each item is for.

pub mod files;
#[cfg(target_env = "gnu")]
mod fma;
pub mod memory;
pub mod process;

use std::io;

/// For a call that gives zero on failure.
fn check(result: windows_sys::core::BOOL) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
