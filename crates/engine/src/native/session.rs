//! The runtime's threads and working memory.

use std::{
    any::Any,
    panic::{self, AssertUnwindSafe},
    ptr, slice,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};
use kerncast_compiler::Lowered;
use kerncast_ir::{Decoder, Speech, ValueId};

use super::{
    abi::{FINISHED, Handle, Limits, RawFeed, RawInput, RawSpan, RawStep, RawView},
    library::{Api, Library, Owned},
    state::State,
};
use crate::{EmbeddingInput, recording::Recorder};

/// Is given the index of a plan, one of its entry's values, and that value's bytes in its layout.
pub type Observer<'a> = dyn FnMut(usize, ValueId, &[u8]) + Send + 'a;

/// A view of an image among a sequence's tokens.
pub struct View<'a> {
    pub start: usize,
    pub grid: [usize; 2],
    /// What the encoder made of it; nothing unless the step reads it.
    pub outputs: &'a [Vec<f32>],
}

/// One sequence's share of a step.
pub struct Feed<'a> {
    pub state: &'a mut State,
    pub tokens: &'a [u32],
    /// Those of the last tokens, which are a draft.
    pub paths: &'a [u32],
    /// How many of the last rows get logits.
    pub wanted: usize,
    pub views: Vec<View<'a>>,
    /// What a speech encoder made of the recording.
    pub memories: &'a [Vec<f32>],
}

/// The lists that a [`RawFeed`] points to.
struct Pointers {
    _outputs: Vec<Vec<*const f32>>,
    views: Vec<RawView>,
    memories: Vec<*const f32>,
}

fn or_null<T>(list: &[T]) -> *const T {
    if list.is_empty() { ptr::null() } else { list.as_ptr() }
}

impl Feed<'_> {
    /// Kernels that take no trees are given a chain as they would be any rows.
    fn raw(&mut self, pointers: &Pointers, takes_trees: bool) -> Result<RawFeed> {
        Ok(RawFeed {
            span: self.state.span(self.tokens.len(), if takes_trees { self.paths } else { &[] })?,
            tokens: self.tokens.as_ptr(),
            wanted: self.wanted,
            views: or_null(&pointers.views),
            view_count: pointers.views.len(),
            memories: or_null(&pointers.memories),
        })
    }

    fn pointers(&self, lowered: &Lowered, decoder: &Decoder) -> Result<Pointers> {
        let starts = |buffers: &[Vec<f32>]| buffers.iter().map(Vec::as_ptr).collect::<Vec<_>>();
        let has_sizes = |buffers: &[Vec<f32>], sizes: &[usize]| buffers.iter().map(Vec::len).eq(sizes.iter().copied());
        for View { grid, outputs, .. } in self.views.iter().filter(|view| !view.outputs.is_empty()) {
            let sizes = vec![grid[0] * grid[1] * decoder.hidden; decoder.image_outputs];
            ensure!(has_sizes(outputs, &sizes), "an image was encoded for another model");
        }
        if let Some(encoder) = lowered.model.entry(Speech::ENTRY).filter(|_| !self.memories.is_empty()) {
            let sizes: Vec<usize> = encoder.output_types().iter().map(|ty| ty.bytes(&[]) / 4).collect();
            ensure!(has_sizes(self.memories, &sizes), "a recording was encoded for another model");
        }
        let outputs: Vec<Vec<*const f32>> = self.views.iter().map(|view| starts(view.outputs)).collect();
        let views = self.views.iter().zip(&outputs).map(|(view, outputs)| RawView {
            start: view.start,
            down: view.grid[0],
            across: view.grid[1],
            outputs: or_null(outputs),
        });
        Ok(Pointers { views: views.collect(), _outputs: outputs, memories: starts(self.memories) })
    }
}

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

    /// One step of a language model. The states must be from a pool of this model.
    pub fn step(
        &mut self,
        (lowered, decoder): (&Lowered, &Decoder),
        feeds: &mut [Feed],
        takes_trees: bool,
        logits: &mut [f32],
        observer: Option<&mut Observer>,
    ) -> Result<()> {
        let wanted: usize = feeds.iter().map(|feed| feed.wanted).sum();
        ensure!(logits.len() == wanted * decoder.vocabulary, "the logits do not fit their buffer");
        let pointers: Vec<Pointers> =
            feeds.iter().map(|feed| feed.pointers(lowered, decoder)).collect::<Result<_>>()?;
        let raw = feeds.iter_mut().zip(&pointers).map(|(feed, pointers)| feed.raw(pointers, takes_trees));
        let raw: Vec<RawFeed> = raw.collect::<Result<_>>()?;
        // SAFETY: the sizes are checked above, and each span owns what it writes; the runtime checks the rest.
        self.observing(lowered, observer, |api, session| unsafe {
            (api.kc_step_tokens)(session, raw.as_ptr(), raw.len(), logits.as_mut_ptr())
        })?;
        feeds.iter_mut().for_each(|feed| feed.state.advance(feed.tokens.len() - feed.paths.len(), feed.paths.len()));
        Ok(())
    }

    /// One step of the draft head, with a `hidden` row for each token. The state does not advance.
    pub fn step_draft_head(
        &mut self,
        (lowered, decoder): (&Lowered, &Decoder),
        mut feed: Feed,
        mut hidden: &[f32],
        logits: &mut [f32],
    ) -> Result<()> {
        let head = decoder.draft_head.context("this model has no draft head")?;
        let fit =
            logits.len() == feed.wanted * decoder.vocabulary && hidden.len() == feed.tokens.len() * decoder.hidden;
        ensure!(fit && feed.wanted <= feed.tokens.len(), "the draft head's rows do not fit their buffers");
        let pointers = feed.pointers(lowered, decoder)?;
        let mut raw = vec![feed.raw(&pointers, true)?];
        if !head.appends {
            // No row sees another, so only the wanted ones are computed.
            let unwanted = feed.tokens.len() - feed.wanted;
            let span = RawSpan { rows: 1, drafted: 0, ..raw[0].span };
            raw = feed.tokens[unwanted..]
                .iter()
                .map(|token| RawFeed { span, tokens: token, wanted: 1, ..raw[0] })
                .collect();
            hidden = &hidden[unwanted * decoder.hidden..];
        }
        // SAFETY: as in `step`; spans that share their memory only read it.
        self.observing(lowered, None, |api, session| unsafe {
            (api.kc_step_draft_head)(session, raw.as_ptr(), raw.len(), hidden.as_ptr(), logits.as_mut_ptr())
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

    /// In a model with a draft head, the hidden row behind a row of the last step's logits.
    pub fn hidden_row(&self, decoder: &Decoder, row: usize) -> &[f32] {
        assert!(row < decoder.max_rows);
        // SAFETY: the session has that many rows, which start as zeros, and only a step writes them.
        unsafe {
            let rows = (self.library.api.kc_step_hidden)(self.raw.handle);
            slice::from_raw_parts(rows.add(row * decoder.hidden), decoder.hidden)
        }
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
