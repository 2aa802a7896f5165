//! Zeroed memory that is committed as it is touched.

use std::ops::Range;

use kerncast_error::{Classify, ErrorKind, Result};
use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};

pub struct Mapping(MmapRaw);

impl Mapping {
    pub fn new(bytes: usize) -> Result<Self> {
        let mapping = MmapOptions::new().len(bytes.max(1)).no_reserve_swap().map_anon();
        Ok(Self(mapping.kind(ErrorKind::OutOfMemory)?.into()))
    }

    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    /// # Safety
    /// Nothing may write these bytes while the slice lives.
    pub unsafe fn bytes(&self, range: Range<usize>) -> &[u8] {
        assert!(range.end <= self.0.len());
        // SAFETY: they are mapped; the rest is the caller's.
        unsafe { std::slice::from_raw_parts(self.start().add(range.start), range.len()) }
    }

    /// # Safety
    /// Nothing else may use the bytes that are written.
    pub unsafe fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.0.len());
        // SAFETY: they are mapped; the rest is the caller's.
        unsafe { self.start().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    /// # Safety
    /// Nothing else may use these bytes meanwhile.
    pub unsafe fn change(&self, range: Range<usize>, change: impl FnOnce(&mut [u8])) {
        assert!(range.end <= self.0.len());
        // SAFETY: they are mapped; the rest is the caller's.
        change(unsafe { std::slice::from_raw_parts_mut(self.start().add(range.start), range.len()) });
    }

    /// Gives the system back those of its pages that lie wholly in the range.
    ///
    /// # Safety
    /// Nothing may use these bytes.
    pub unsafe fn discard(&self, range: Range<usize>) {
        // SAFETY: this only reads a constant of the system.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let start = range.start.next_multiple_of(page);
        let end = range.end / page * page;
        if start < end {
            // SAFETY: the caller's. If the system declines, the memory just stays.
            unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start) }.ok();
        }
    }

    pub fn prefer_huge_pages(&self) {
        #[cfg(target_os = "linux")]
        self.0.advise(memmap2::Advice::HugePage).ok();
    }
}
