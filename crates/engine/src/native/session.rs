//! The runtime's threads and working memory.

use std::{
    any::Any,
    panic::{self, AssertUnwindSafe},
    ptr, slice,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};
use kerncast_compiler::Lowered;
use kerncast_ir::{Decoder, ValueId};

use super::{
    abi::{FINISHED, Handle, Limits, RawInput, RawStep},
    feeds::Feeds,
    library::{Api, Library, Owned},
};
use crate::{EmbeddingInput, recording::Recorder};

/// Is given the index of a plan, one of its entry's values, and that value's bytes in its layout.
pub type Observer<'a> = dyn FnMut(usize, ValueId, &[u8]) + Send + 'a;

struct Observing<'a, 'o> {
    lowered: &'a Lowered,
    observer: &'a mut Observer<'o>,
}

unsafe extern "C" fn observe(context: Handle, index: usize, step: &RawStep, epoch: usize, arena: *const u8) {
    // SAFETY: `Session::observing` made the context. The buffers have the plan's sizes, and no kernel runs meanwhile.
    unsafe {
        let Observing { lowered, observer } = &mut *context.cast::<Observing>();
        let plan = &lowered.plans[index];
        let graph = lowered.graph(plan);
        let dims = slice::from_raw_parts(step.dims, graph.dims.len());
        let mut show = |value: ValueId, start: *const u8| {
            observer(index, value, slice::from_raw_parts(start, graph.values[value.0].ty.bytes(dims)));
        };
        if epoch == FINISHED {
            graph.outputs.iter().enumerate().for_each(|(at, (_, value))| show(*value, *step.outputs.add(at)));
        } else {
            plan.finished_in(epoch).for_each(|(value, offset)| show(value, arena.add(offset)));
        }
    }
}

struct Tasks<'a> {
    run: &'a (dyn Fn(usize, usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

unsafe extern "C" fn run_task(context: Handle, index: usize, thread: usize) {
    // SAFETY: `Session::for_each` made the context, and waits for every task.
    let tasks = unsafe { &*context.cast::<Tasks>() };
    // A panic must not unwind through C.
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| (tasks.run)(index, thread))) {
        *tasks.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
    }
}

pub struct Session {
    pub(super) raw: Owned,
    profile: Vec<f64>,
    pub(super) recorder: Option<Box<Recorder>>,
    pub(super) library: Arc<Library>,
}

impl Library {
    pub fn session(self: &Arc<Self>, threads: usize) -> Result<Session> {
        super::topology::make_room_for(threads);
        // SAFETY: the session keeps the weights open.
        let open = |out| unsafe { (self.api.kc_session_open)(self.weights.handle, threads, out) };
        let raw = self.api.open(open, self.api.kc_session_close);
        let raw = raw.with_context(|| format!("cannot start {threads} threads"))?;
        Ok(Session { raw, profile: Vec::new(), recorder: None, library: self.clone() })
    }
}

/// `lowered` is always what the library was compiled from.
impl Session {
    fn observing(
        &mut self,
        lowered: &Lowered,
        observer: Option<&mut Observer>,
        run: impl FnOnce(&Api, Handle) -> std::ffi::c_int,
    ) -> Result<()> {
        let api = &self.library.api;
        let mut context = observer.map(|observer| Observing { lowered, observer });
        if let Some(context) = &mut context {
            // SAFETY: the context outlives the run, after which it is withdrawn.
            unsafe { (api.kc_session_observe)(self.raw.handle, Some(observe), ptr::from_mut(context).cast()) };
        }
        let status = run(api, self.raw.handle);
        // SAFETY: takes only the session.
        unsafe { (api.kc_session_observe)(self.raw.handle, None, ptr::null_mut()) };
        Ok(self.library.check_step(status)?)
    }

    /// Runs a plan that has no state.
    pub fn run(
        &mut self,
        lowered: &Lowered,
        plan: usize,
        dims: &[usize],
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        observer: Option<&mut Observer>,
    ) -> Result<()> {
        let graph = lowered.graph(&lowered.plans[plan]);
        ensure!(dims.len() == graph.dims.len(), "{} has {} dimensions", graph.name, graph.dims.len());
        let ports = graph.inputs.iter().chain(graph.outputs.iter().map(|(_, value)| value));
        let given = inputs.iter().map(|input| input.len()).chain(outputs.iter().map(|output| output.len()));
        let fit = inputs.len() == graph.inputs.len() && ports.map(|port| graph.values[port.0].ty.bytes(dims)).eq(given);
        ensure!(fit, "the buffers do not fit the entry {}", graph.name);
        let inputs: Vec<_> = inputs.iter().map(|input| input.as_ptr()).collect();
        let outputs: Vec<_> = outputs.iter_mut().map(|output| output.as_mut_ptr()).collect();
        let step = RawStep {
            dims: dims.as_ptr(),
            inputs: inputs.as_ptr(),
            outputs: outputs.as_ptr(),
            spans: ptr::null(),
            span_count: 0,
        };
        // SAFETY: the sizes are checked above; the runtime checks bounds and indices.
        self.observing(lowered, observer, |api, session| unsafe { (api.kc_run)(session, plan, &step) })
    }

    /// One step of a language model, or of its draft head, on state that this process holds.
    pub fn step(
        &mut self,
        (lowered, decoder): (&Lowered, &Decoder),
        feeds: &Feeds,
        logits: &mut [f32],
        observer: Option<&mut Observer>,
    ) -> Result<()> {
        ensure!(logits.len() == feeds.wanted() * decoder.vocabulary, "the logits do not fit their buffer");
        let Feeds { raw, hidden, .. } = feeds;
        let logits = logits.as_mut_ptr();
        // SAFETY: the sizes are checked, and each span owns what it writes; the runtime checks the rest.
        self.observing(lowered, observer, |api, session| unsafe {
            match hidden {
                Some(hidden) => (api.kc_step_draft_head)(session, raw.as_ptr(), raw.len(), hidden.as_ptr(), logits),
                None => (api.kc_step_tokens)(session, raw.as_ptr(), raw.len(), logits),
            }
        })
    }

    /// The vector of each input, in an embedding model.
    pub fn embed(&mut self, inputs: &[EmbeddingInput]) -> kerncast_error::Result<Vec<Vec<f32>>> {
        let mut vectors: Vec<Vec<f32>> = inputs.iter().map(|input| vec![0.0; input.dimensions]).collect();
        let raw = inputs.iter().zip(&mut vectors).map(|(input, vector)| RawInput {
            tokens: input.tokens.as_ptr(),
            count: input.tokens.len(),
            second_type_from: input.second_type_from,
            pooled_from: input.pooled_from,
            vector: vector.as_mut_ptr(),
            dimensions: input.dimensions,
            normalizes: input.normalizes,
        });
        let raw: Vec<RawInput> = raw.collect();
        // SAFETY: each buffer has the size that goes with it; the runtime checks the rest.
        self.library.api.check(unsafe { (self.library.api.kc_embed)(self.raw.handle, raw.as_ptr(), raw.len()) })?;
        Ok(vectors)
    }

    /// In a model with a draft head, the hidden rows behind the first `rows` of the last step's logits.
    pub fn hidden_rows(&self, decoder: &Decoder, rows: usize) -> &[f32] {
        assert!(rows <= decoder.max_rows);
        // SAFETY: the session has that many rows, which start as zeros, and only a step writes them.
        unsafe { slice::from_raw_parts((self.library.api.kc_step_hidden)(self.raw.handle), rows * decoder.hidden) }
    }

    /// Shares the items out among the threads. `work` is also told which thread it is on.
    pub fn for_each<T: Send>(&mut self, items: &mut [T], work: impl Fn(&mut T, usize) + Sync) {
        let items: Vec<Mutex<&mut T>> = items.iter_mut().map(Mutex::new).collect();
        let run = |index: usize, thread: usize| {
            work(&mut items[index].lock().unwrap_or_else(PoisonError::into_inner), thread);
        };
        let tasks = Tasks { run: &run, panic: Mutex::new(None) };
        let context = ptr::from_ref(&tasks).cast_mut().cast();
        // SAFETY: the tasks are `Sync`, and outlive the call.
        unsafe { (self.library.api.kc_for_each)(self.raw.handle, items.len(), run_task, context) };
        if let Some(payload) = tasks.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
    }

    pub fn variables(&mut self) -> &mut [f32] {
        let mut bytes = 0;
        // SAFETY: the block is mapped for its whole size while the session lives, and no kernel runs meanwhile.
        unsafe {
            let start = (self.library.api.kc_session_variables)(self.raw.handle, &raw mut bytes);
            if bytes == 0 { &mut [] } else { slice::from_raw_parts_mut(start, bytes / 4) }
        }
    }

    /// Gives the seconds counted since the last call, and says whether to count from here on.
    pub fn profile(&mut self, on: bool) -> Vec<f64> {
        let counted = std::mem::replace(&mut self.profile, vec![0.0; self.library.providers + 1]);
        let seconds = if on { self.profile.as_mut_ptr() } else { ptr::null_mut() };
        // SAFETY: the counters are as many as the runtime needs, and live until the next call.
        unsafe { (self.library.api.kc_session_profile)(self.raw.handle, seconds) };
        counted
    }

    pub fn measure_limits(&mut self) -> Limits {
        let mut limits = Limits::default();
        // SAFETY: `Limits` has the layout of `kc_limits`.
        unsafe { (self.library.api.kc_measure_limits)(self.raw.handle, &raw mut limits) };
        limits
    }
}
