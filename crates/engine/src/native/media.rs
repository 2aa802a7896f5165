//! The boundary to `runtime/media`, which only the library of a model with an encoder holds.

use std::{ffi::c_int, slice, sync::Arc};

use anyhow::{Context, Result};
use kerncast_ir::{Model, Speech};
use kerncast_media::Pixels;

use super::{
    abi::Handle,
    library::{Library, Owned},
    session::Session,
};

#[repr(C)]
struct RawPixels(*const u8, usize, usize);

#[repr(C)]
#[derive(Default)]
pub struct Views {
    pub tiles_down: usize,
    pub tiles_across: usize,
    pub views: usize,
    pub width: usize,
    pub height: usize,
}

/// The indices that an encoder takes beside the patches of a view, as `kc_places` describes them.
#[derive(Debug)]
pub struct Places {
    pub y: Vec<u32>,
    pub x: Vec<u32>,
    pub in_window: Vec<u32>,
    pub squares: Vec<u32>,
}

#[repr(C)]
struct RawTokens(*const u32, usize);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Settings {
    pub seed: u64,
    pub temperature: f32,
    pub language: u32,
    pub detects_language: bool,
    pub translates: bool,
    pub wants_times: bool,
    pub wants_alignment: bool,
}

#[repr(C)]
struct RawRequest(RawTokens, Settings);

#[repr(C)]
struct RawAlignment {
    queries: *const f32,
    keys: *const f32,
    tokens: usize,
    rows: usize,
}

#[repr(C)]
pub struct Utterance {
    pub start: usize,
    pub end: usize,
    text: RawTokens,
    pub window_start: usize,
    pub temperature: f32,
    pub mean_logprob: f32,
    pub no_speech: f32,
    alignment: RawAlignment,
    pub first_token: usize,
}

impl Utterance {
    /// The queries of its window's tokens, the keys of all the encoder's rows, and how many of those hold the recording;
    /// if the alignment was asked for.
    pub fn alignment(&self, model: &Model) -> Option<(&[f32], &[f32], usize)> {
        let RawAlignment { queries, keys, tokens, rows } = self.alignment;
        let [.., all_rows] = Speech::sizes(model).ok().filter(|_| !queries.is_null())?;
        let width = Speech::alignment_width(model);
        // SAFETY: the runtime has buffers of these sizes for its model, which last while the listener runs.
        unsafe {
            Some((slice::from_raw_parts(queries, tokens * width), slice::from_raw_parts(keys, all_rows * width), rows))
        }
    }

    pub fn tokens(&self) -> &[u32] {
        // SAFETY: only the runtime makes one, and its tokens last while the listener runs.
        if self.text.1 == 0 { &[] } else { unsafe { slice::from_raw_parts(self.text.0, self.text.1) } }
    }
}

type Listener<'a> = &'a mut dyn FnMut(&Utterance) -> bool;
type RawListener = unsafe extern "C" fn(Handle, &Utterance) -> bool;

unsafe extern "C" fn listen(context: Handle, utterance: &Utterance) -> bool {
    // SAFETY: `Transcriber::run` made the context, and is called back on its own thread.
    unsafe { (*context.cast::<Listener>())(utterance) }
}

pub struct Transcriber {
    raw: Owned,
    library: Arc<Library>,
}

impl Library {
    /// `T` must be the function's type.
    unsafe fn function<T: Copy>(&self, name: &str) -> Result<T> {
        // SAFETY: the caller's.
        Ok(*unsafe { self.code.get(name) }?)
    }

    /// Gives the patches of all views.
    pub fn cut_views(&self, pixels: &Pixels) -> Result<(Views, Vec<u8>)> {
        let ((width, height), mut views) = (pixels.size(), Views::default());
        // SAFETY: the types are those of image.h. `Pixels` has the bytes of its size, and the patches those planned.
        unsafe {
            let vision = self.function::<unsafe extern "C" fn() -> Handle>("kc_compiled_vision")?();
            let plan: unsafe extern "C" fn(Handle, usize, usize, &mut Views) -> c_int =
                self.function("kc_plan_views")?;
            let cut: unsafe extern "C" fn(Handle, &RawPixels, *mut u8) -> c_int = self.function("kc_cut_views")?;
            let planned = self.api.check(plan(vision, width, height, &mut views)).ok();
            planned.with_context(|| format!("this model has no size for an image of {width} by {height} pixels"))?;
            let mut patches = vec![0; 3 * views.views * views.width * views.height];
            self.api.check(cut(vision, &RawPixels(pixels.rgb().as_ptr(), width, height), patches.as_mut_ptr()))?;
            Ok((views, patches))
        }
    }

    /// For a view of so many squares, down and across. `merge` must be the model's.
    pub fn place_patches(&self, [down, across]: [usize; 2], merge: usize) -> Result<Places> {
        let by_patch = || vec![0; down * across * merge * merge];
        let mut places =
            Places { y: by_patch(), x: by_patch(), in_window: by_patch(), squares: vec![0; down * across] };
        let raw =
            [&mut places.y, &mut places.x, &mut places.in_window, &mut places.squares].map(|own| own.as_mut_ptr());
        // SAFETY: the types are those of image.h, and each list has the length that it states.
        unsafe {
            let vision = self.function::<unsafe extern "C" fn() -> Handle>("kc_compiled_vision")?();
            let place: unsafe extern "C" fn(Handle, usize, usize, &[*mut u32; 4]) =
                self.function("kc_place_patches")?;
            place(vision, down, across, &raw);
        }
        Ok(places)
    }

    pub fn transcriber(self: &Arc<Self>) -> Result<Transcriber> {
        // SAFETY: the types are those of speech.h, and the transcriber keeps the library loaded.
        unsafe {
            let speech = self.function::<unsafe extern "C" fn() -> Handle>("kc_compiled_speech")?();
            let open: unsafe extern "C" fn(Handle, Handle, *mut Handle) -> c_int =
                self.function("kc_transcriber_open")?;
            let close = self.function("kc_transcriber_close")?;
            let raw = self.api.open(|out| open((self.api.kc_compiled_model)(), speech, out), close)?;
            Ok(Transcriber { raw, library: self.clone() })
        }
    }
}

impl Transcriber {
    /// Gives the settings back, with the language and the task that the runtime settled on.
    pub fn run(
        &mut self,
        session: &mut Session,
        samples: &[f32],
        (prompt, settings): (&[u32], Settings),
        mut listener: Listener,
    ) -> Result<Settings> {
        type Transcribe =
            unsafe extern "C" fn(Handle, Handle, *const f32, usize, &mut RawRequest, RawListener, Handle) -> c_int;
        let (mut request, context) =
            (RawRequest(RawTokens(prompt.as_ptr(), prompt.len()), settings), &raw mut listener);
        // SAFETY: the type is that of speech.h, and all that is lent outlives the call. The runtime checks the tokens.
        let status = unsafe {
            let transcribe: Transcribe = self.library.function("kc_transcribe")?;
            transcribe(
                self.raw.handle,
                session.raw.handle,
                samples.as_ptr(),
                samples.len(),
                &mut request,
                listen,
                context.cast(),
            )
        };
        self.library.api.check(status)?;
        Ok(request.1)
    }
}
