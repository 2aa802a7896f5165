//! Tells a [`Recorder`] what a session's one thread does.

use std::{ffi::c_int, ptr};

use anyhow::{Context, Result};

use super::{Session, abi::Handle};
use crate::recording::{Event, Recorder};

unsafe extern "C" fn trace(context: Handle, event: c_int, index: usize, seconds: f64) {
    // In the order of `kc_event`.
    let event = match event {
        0 => Event::Step { plan: index },
        1 => Event::Call,
        2 => Event::Tile,
        3 => Event::NoTileLeft,
        4 => Event::Epilogue { step: index },
        5 => Event::EpilogueEnd,
        _ => Event::Barrier,
    };
    // SAFETY: `Session::start_recording` made the context, and only the thread that runs a step uses it.
    unsafe { &mut *context.cast::<Recorder>() }.note(event, seconds);
}

impl Session {
    /// From now on kernels cut their tiles for `threads`, and these are recorded.
    pub fn start_recording(&mut self, threads: usize) -> Result<()> {
        let api = &self.library.api;
        let mut recorder = Box::<Recorder>::default();
        let context = ptr::from_mut(&mut *recorder).cast();
        // SAFETY: the session keeps the recorder until it is withdrawn.
        let status = unsafe { (api.kc_session_trace)(self.raw.handle, threads, Some(trace), context) };
        api.check(status).context("only a session of one thread can be recorded")?;
        self.recorder = Some(recorder);
        Ok(())
    }

    pub fn stop_recording(&mut self) -> Recorder {
        // SAFETY: takes only the session.
        unsafe { (self.library.api.kc_session_trace)(self.raw.handle, 1, None, ptr::null_mut()) };
        *self.recorder.take().unwrap_or_default()
    }
}
