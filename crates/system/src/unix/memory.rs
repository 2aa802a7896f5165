//! Pages and shared libraries.

use std::{io, ops::Range, path::Path};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};
use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};

use crate::Symbols;

pub fn page_bytes() -> usize {
    // SAFETY: this only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Addresses that cost nothing yet. A part is zeros once it is committed, and takes memory once it is touched.
pub struct Addresses(MmapRaw);

impl Addresses {
    pub fn reserve(bytes: usize) -> io::Result<Self> {
        Ok(Self(MmapOptions::new().len(bytes.max(1)).no_reserve_swap().map_anon()?.into()))
    }

    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    /// # Safety
    /// The range must be reserved.
    pub unsafe fn commit(&self, _: Range<usize>) -> io::Result<()> {
        Ok(())
    }

    /// Gives whole pages back. If the system declines, the memory just stays.
    ///
    /// # Safety
    /// The range must be reserved, and nothing may use it until it is committed again.
    pub unsafe fn decommit(&self, range: Range<usize>) {
        // SAFETY: the caller's.
        unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) }.ok();
    }

    pub fn prefer_huge_pages(&self) {
        #[cfg(target_os = "linux")]
        self.0.advise(memmap2::Advice::HugePage).ok();
    }
}

/// Fails if any symbol that it needs is missing.
///
/// # Safety
/// It runs the library's initializers.
pub unsafe fn load_library(path: &Path, symbols: Symbols) -> Result<libloading::Library, libloading::Error> {
    let scope = match symbols {
        Symbols::Private => RTLD_LOCAL,
        Symbols::Shared => RTLD_GLOBAL,
    };
    // SAFETY: the caller's.
    unsafe { Library::open(Some(path), RTLD_NOW | scope) }.map(Into::into)
}
