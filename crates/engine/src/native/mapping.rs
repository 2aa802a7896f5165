//! Zeroed memory that costs nothing until it is used.

use std::ops::Range;

use kerncast_error::{Classify, ErrorKind, Result};
use kerncast_system::{Addresses, page_bytes};

pub struct Mapping {
    addresses: Addresses,
    bytes: usize,
}

impl Mapping {
    /// Each part must be committed before it is used.
    pub fn reserve(bytes: usize) -> Result<Self> {
        Ok(Self { addresses: Addresses::reserve(bytes).kind(ErrorKind::OutOfMemory)?, bytes })
    }

    pub fn committed(bytes: usize) -> Result<Self> {
        let mapping = Self::reserve(bytes)?;
        mapping.commit(0..bytes).map(|()| mapping)
    }

    pub fn commit(&self, range: Range<usize>) -> Result<()> {
        assert!(range.end <= self.bytes);
        // SAFETY: they are reserved.
        unsafe { self.addresses.commit(range) }.kind(ErrorKind::OutOfMemory)
    }

    pub fn start(&self) -> *mut u8 {
        self.addresses.start()
    }

    /// # Safety
    /// Nothing may write these bytes while the slice lives.
    pub unsafe fn bytes(&self, range: Range<usize>) -> &[u8] {
        assert!(range.end <= self.bytes);
        // SAFETY: they are mapped; the rest is the caller's.
        unsafe { std::slice::from_raw_parts(self.start().add(range.start), range.len()) }
    }

    /// # Safety
    /// Nothing else may use the bytes that are written.
    pub unsafe fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.bytes);
        // SAFETY: they are mapped; the rest is the caller's.
        unsafe { self.start().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    /// # Safety
    /// Nothing else may use these bytes meanwhile.
    pub unsafe fn change(&self, range: Range<usize>, change: impl FnOnce(&mut [u8])) {
        assert!(range.end <= self.bytes);
        // SAFETY: they are mapped; the rest is the caller's.
        change(unsafe { std::slice::from_raw_parts_mut(self.start().add(range.start), range.len()) });
    }

    /// Gives the system back those of its pages that lie wholly in the range.
    ///
    /// # Safety
    /// Nothing may use these bytes until they are committed again.
    pub unsafe fn discard(&self, range: Range<usize>) {
        assert!(range.end <= self.bytes);
        let page = page_bytes();
        let whole = range.start.next_multiple_of(page)..range.end / page * page;
        if !whole.is_empty() {
            // SAFETY: the caller's.
            unsafe { self.addresses.decommit(whole) }
        }
    }

    pub fn prefer_huge_pages(&self) {
        self.addresses.prefer_huge_pages();
    }
}
