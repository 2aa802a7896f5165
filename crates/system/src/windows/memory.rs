//! Pages and shared libraries.

use std::{io, ops::Range, path::Path, ptr};

use libloading::Library;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_DECOMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_READWRITE, VirtualAlloc, VirtualFree,
};

use super::check;
use crate::Symbols;

pub fn page_bytes() -> usize {
    4096
}

/// Windows counts committed pages against a limit, touched or not.
pub struct Addresses(*mut u8);

// SAFETY: addresses belong to no thread.
unsafe impl Send for Addresses {}
// SAFETY: as above.
unsafe impl Sync for Addresses {}

impl Addresses {
    pub fn reserve(bytes: usize) -> io::Result<Self> {
        // SAFETY: the system chooses addresses that are free.
        let start = unsafe { VirtualAlloc(ptr::null(), bytes.max(1), MEM_RESERVE, PAGE_READWRITE) };
        check((!start.is_null()).into()).map(|()| Self(start.cast()))
    }

    pub fn start(&self) -> *mut u8 {
        self.0
    }

    /// # Safety
    /// The range must be reserved.
    pub unsafe fn commit(&self, range: Range<usize>) -> io::Result<()> {
        // SAFETY: the caller's. Pages that are committed already keep their contents.
        let commit =
            || unsafe { VirtualAlloc(self.0.add(range.start).cast(), range.len(), MEM_COMMIT, PAGE_READWRITE) };
        check((range.is_empty() || !commit().is_null()).into())
    }

    /// # Safety
    /// The range must be reserved and not empty, and nothing may use it until it is committed again.
    pub unsafe fn decommit(&self, range: Range<usize>) {
        // SAFETY: the caller's.
        unsafe { VirtualFree(self.0.add(range.start).cast(), range.len(), MEM_DECOMMIT) };
    }

    /// Those need a privilege, and cannot be paged out.
    pub fn prefer_huge_pages(&self) {}
}

impl Drop for Addresses {
    fn drop(&mut self) {
        // SAFETY: they were reserved as one.
        unsafe { VirtualFree(self.0.cast(), 0, MEM_RELEASE) };
    }
}

/// # Safety
/// It runs the library's initializers.
pub unsafe fn load_library(path: &Path, _: Symbols) -> Result<Library, libloading::Error> {
    // SAFETY: the caller's.
    unsafe { Library::new(path) }
}
