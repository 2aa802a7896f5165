//! Lets the runtime call a pager.

use std::{
    panic::{self, AssertUnwindSafe},
    sync::{Mutex, PoisonError},
};

use anyhow::anyhow;

use super::abi::Handle;
use crate::pager::Pager;

pub(super) struct Paging {
    pager: Pager,
    /// Why the pager last failed. The runtime can only say that it did.
    failure: Mutex<String>,
}

impl Paging {
    pub fn new(pager: Pager) -> Self {
        Self { pager, failure: Mutex::default() }
    }

    pub fn failure(&self) -> String {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub(super) unsafe extern "C" fn page_in(context: Handle, offset: usize) -> bool {
    // SAFETY: the library keeps the context for as long as its weights are open.
    let paging = unsafe { &*context.cast::<Paging>() };
    // A panic must not unwind through C.
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| paging.pager.page_in(offset)));
    let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("the pager panicked"))) else { return true };
    *paging.failure.lock().unwrap_or_else(PoisonError::into_inner) = format!("{error:#}");
    false
}
