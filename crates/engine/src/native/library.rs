//! A compiled model's shared library, with its weights open.

use std::{
    ffi::{CStr, CString, c_char, c_int},
    path::Path,
    ptr,
    sync::Arc,
};

use anyhow::{Context, Result};
use kerncast_error::ErrorKind;
use kerncast_system::{DELETES_FILES_IN_USE, Symbols, load_library};

use super::{
    abi::{
        Handle, Limits, RawFeed, RawInput, RawLink, RawObserver, RawPager, RawSampling, RawStep, RawTask, RawTracer,
    },
    api,
    paging::{Paging, page_in},
};
use crate::{PackedWeights, Pinned};

/// `KC_PAGER_FAILED`
const PAGER_FAILED: c_int = 9;

api! {
    fn kc_status_text(c_int) -> *const c_char;
    fn kc_compiled_model() -> Handle;
    fn kc_weights_open_adapted(Handle, *const c_char, *const c_char, *mut Handle) -> c_int;
    fn kc_weights_close(Handle);
    fn kc_weights_page_experts(Handle, RawPager, Handle);
    fn kc_session_open(Handle, usize, *mut Handle) -> c_int;
    fn kc_session_close(Handle);
    fn kc_session_variables(Handle, *mut usize) -> *mut f32;
    fn kc_session_profile(Handle, *mut f64);
    fn kc_session_observe(Handle, Option<RawObserver>, Handle);
    fn kc_session_trace(Handle, usize, Option<RawTracer>, Handle) -> c_int;
    fn kc_session_link(Handle, Option<RawLink>, Handle);
    fn kc_measure_limits(Handle, *mut Limits);
    fn kc_run(Handle, usize, *const RawStep) -> c_int;
    fn kc_step_tokens(Handle, *const RawFeed, usize, *mut f32) -> c_int;
    fn kc_step_draft_head(Handle, *const RawFeed, usize, *const f32, *mut f32) -> c_int;
    fn kc_step_prepare(Handle, *const RawFeed, usize, *const f32, *mut RawStep) -> c_int;
    fn kc_step_hidden(Handle) -> *const f32;
    fn kc_embed(Handle, *const RawInput, usize) -> c_int;
    fn kc_for_each(Handle, usize, RawTask, Handle);
    fn kc_sampler_open(usize, *const u32, usize, *mut Handle) -> c_int;
    fn kc_sampler_close(Handle);
    fn kc_sample(Handle, *const RawSampling, *const f32, *const u32, usize, *mut u32) -> c_int;
    fn kc_sampling_noise(u64, usize, u32) -> f32;
}

impl Api {
    pub fn check(&self, status: c_int) -> kerncast_error::Result<()> {
        // In the order of `kc_status`.
        let kind = match status {
            0 => return Ok(()),
            1 | 6 => ErrorKind::Input,
            2 | 3 => ErrorKind::OutOfMemory,
            7 => ErrorKind::ContextFull,
            8 => ErrorKind::NotFinite,
            _ => ErrorKind::Build,
        };
        // SAFETY: the text is a literal in the library.
        Err(kind.error(unsafe { CStr::from_ptr((self.kc_status_text)(status)) }.to_string_lossy()))
    }

    pub fn open(
        &self,
        open: impl FnOnce(*mut Handle) -> c_int,
        close: unsafe extern "C" fn(Handle),
    ) -> kerncast_error::Result<Owned> {
        let mut handle = ptr::null_mut();
        self.check(open(&raw mut handle))?;
        Ok(Owned { handle, close })
    }
}

/// An object of the runtime's. Whatever holds one keeps the library loaded, in a later field.
pub(super) struct Owned {
    pub handle: Handle,
    close: unsafe extern "C" fn(Handle),
}

// SAFETY: the runtime's objects belong to no thread, and this module changes them only through `&mut`.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: opened by the matching function, and closed once.
        unsafe { (self.close)(self.handle) }
    }
}

pub struct Library {
    pub(super) weights: Owned,
    paging: Option<Box<Paging>>,
    pub(super) api: Api,
    pub(super) providers: usize,
    /// After those, so that it is unloaded after them.
    pub(super) code: libloading::Library,
    /// Its files, where the cache could not remove them while they are in use.
    _pinned: Vec<Pinned>,
}

impl Library {
    /// `library` is a compiled model that calls this many `providers`.
    pub fn open(library: Pinned, weights: PackedWeights, providers: usize) -> Result<Arc<Self>> {
        let cannot = |path: &Path| format!("cannot load {}", path.display());
        let c_string = |path: &Path| CString::new(path.as_os_str().as_encoded_bytes());
        let file = c_string(&weights.file)?;
        let adapter = weights.adapter.as_deref().map(c_string).transpose()?;
        let adapter = adapter.as_deref().map_or(ptr::null(), CStr::as_ptr);
        // SAFETY: the library was built from the runtime that ships in this binary.
        unsafe {
            let code = load_library(&library, Symbols::Private).with_context(|| cannot(&library))?;
            let api = Api::load(&code)?;
            let open = |out| (api.kc_weights_open_adapted)((api.kc_compiled_model)(), file.as_ptr(), adapter, out);
            let opened = api.open(open, api.kc_weights_close).with_context(|| cannot(&weights.file))?;
            let paging = weights.pager.map(|pager| Box::new(Paging::new(pager)));
            if let Some(paging) = paging.as_deref() {
                (api.kc_weights_page_experts)(opened.handle, page_in, ptr::from_ref(paging).cast_mut().cast());
            }
            let files = [library, weights.file].into_iter().chain(weights.adapter);
            let _pinned = files.filter(|_| !DELETES_FILES_IN_USE).collect();
            Ok(Arc::new(Self { weights: opened, paging, api, providers, code, _pinned }))
        }
    }

    pub(super) fn check_step(&self, status: c_int) -> kerncast_error::Result<()> {
        match &self.paging {
            Some(paging) if status == PAGER_FAILED => {
                Err(ErrorKind::Build.error(format!("cannot page in an expert: {}", paging.failure())))
            }
            _ => self.api.check(status),
        }
    }
}
