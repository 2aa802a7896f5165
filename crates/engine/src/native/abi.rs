//! The types of `runtime/kerncast.h`.

use std::ffi::{c_int, c_void};

pub type Handle = *mut c_void;
pub type RawLink = unsafe extern "C" fn(Handle, usize, *mut u8, usize) -> bool;
pub type RawObserver = unsafe extern "C" fn(Handle, usize, &RawStep, usize, *const u8);
pub type RawPager = unsafe extern "C" fn(Handle, usize) -> bool;
pub type RawTask = unsafe extern "C" fn(Handle, usize, usize);
pub type RawTracer = unsafe extern "C" fn(Handle, c_int, usize, f64);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawSpan {
    pub fixed: *mut u8,
    pub pool: *mut u8,
    pub pool_pages: usize,
    pub pages: *const u32,
    pub page_count: usize,
    pub start: usize,
    pub rows: usize,
    pub drafted: usize,
    pub paths: *const u32,
    pub accepted: u32,
}

/// `KC_FINISHED`
pub const FINISHED: usize = usize::MAX;

#[repr(C)]
#[derive(Default)]
pub struct RawStep {
    pub dims: *const usize,
    pub inputs: *const *const u8,
    pub outputs: *const *mut u8,
    pub spans: *const RawSpan,
    pub span_count: usize,
}

#[repr(C)]
pub struct RawView {
    pub start: usize,
    pub down: usize,
    pub across: usize,
    pub outputs: *const *const f32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawFeed {
    pub span: RawSpan,
    pub tokens: *const u32,
    pub wanted: usize,
    pub views: *const RawView,
    pub view_count: usize,
    pub memories: *const *const f32,
}

#[repr(C)]
pub struct RawInput {
    pub tokens: *const u32,
    pub count: usize,
    pub second_type_from: usize,
    pub pooled_from: usize,
    pub vector: *mut f32,
    pub dimensions: usize,
    pub normalizes: bool,
}

/// What a session's threads can do in a second at best.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Limits {
    pub bytes_read: f64,
    pub int8_multiply_adds: f64,
    pub fp32_multiply_adds: f64,
}

#[repr(C)]
pub struct RawSampling {
    pub seed: u64,
    pub temperature: f32,
    pub top_k: u32,
    pub top_p: f32,
    pub min_p: f32,
    pub repetition_penalty: f32,
}
