//! Steps of a model that is one rank's share: rank 0 prepares them, and each rank runs them on its own state.

use std::{
    collections::HashMap,
    panic::{self, AssertUnwindSafe},
    ptr, slice,
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result, anyhow, ensure};
use kerncast_compiler::Lowered;
use kerncast_ir::{Decoder, DraftHead};
use serde::{Deserialize, Serialize};

use super::{
    abi::{Handle, RawSpan, RawStep},
    feeds::Feeds,
    session::Session,
    store::Store,
};

/// `kc_link`: is given a channel, and the room for all of its value.
pub type Exchange<'a> = dyn Fn(usize, &mut [u8]) -> Result<()> + Sync + 'a;

/// A `kc_span` with numbers in place of addresses.
#[derive(Serialize, Deserialize)]
struct Span {
    pool: usize,
    block: usize,
    pages: Vec<u32>,
    start: usize,
    rows: usize,
    paths: Vec<u32>,
    accepted: u32,
}

/// All that a rank needs to run its share of an entry.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub entry: String,
    dims: Vec<usize>,
    spans: Vec<Span>,
    /// Floats or indices. One that the rank does not read may be empty.
    #[serde(skip)]
    pub inputs: Vec<Vec<u32>>,
}

impl Step {
    pub fn wants_logits(&self) -> bool {
        self.dims[1] > 0
    }
}

/// # Safety
/// That many elements must be readable, unless they are none.
unsafe fn copy_of<T: Copy>(start: *const T, count: usize) -> Vec<T> {
    // SAFETY: the caller's.
    if count == 0 { Vec::new() } else { unsafe { slice::from_raw_parts(start, count) }.to_vec() }
}

struct Linking<'a> {
    exchange: &'a Exchange<'a>,
    failure: Mutex<Option<anyhow::Error>>,
}

unsafe extern "C" fn link(context: Handle, channel: usize, units: *mut u8, bytes: usize) -> bool {
    // SAFETY: `run_share` made the context, and the kernel gives memory that only this call uses meanwhile.
    let (linking, units) = unsafe { (&*context.cast::<Linking>(), slice::from_raw_parts_mut(units, bytes)) };
    // A panic must not unwind through C.
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| (linking.exchange)(channel, units)));
    let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("the link panicked"))) else { return true };
    *linking.failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
    false
}

impl Session {
    /// Embeds the tokens, and gives steps of about `most_rows` that do the rest. The states must be of a shared pool.
    pub fn prepare(
        &mut self,
        (lowered, decoder): (&Lowered, &Decoder),
        feeds: &Feeds,
        most_rows: usize,
    ) -> Result<Vec<Step>> {
        let (entry, pieces) = match feeds.hidden {
            Some(_) => (DraftHead::ENTRY, vec![feeds.raw.clone()]),
            None => (Decoder::FORWARD, feeds.pieces(most_rows, decoder.joins())),
        };
        let graph = lowered.model.entry(entry).context("the model lacks that entry")?;
        let hidden = feeds.hidden.map_or(ptr::null(), <[f32]>::as_ptr);
        let steps = pieces.into_iter().map(|piece| {
            let mut raw = RawStep::default();
            // SAFETY: it reads no state, and what it gives has the entry's sizes until the next step.
            unsafe {
                let prepare = self.library.api.kc_step_prepare;
                self.library.check_step(prepare(self.raw.handle, piece.as_ptr(), piece.len(), hidden, &raw mut raw))?;
                let dims = copy_of(raw.dims, graph.dims.len());
                let inputs = graph.input_types().into_iter().enumerate();
                let inputs =
                    inputs.map(|(at, ty)| copy_of((*raw.inputs.add(at)).cast(), ty.bytes(&dims) / 4)).collect();
                let spans = copy_of(raw.spans, raw.span_count).into_iter().map(|span| Span {
                    pool: span.pool.addr(),
                    block: span.fixed.addr(),
                    pages: copy_of(span.pages, span.page_count),
                    start: span.start,
                    rows: span.rows,
                    paths: copy_of(span.paths, span.drafted),
                    accepted: span.accepted,
                });
                Ok(Step { entry: entry.into(), spans: spans.collect(), dims, inputs })
            }
        });
        steps.collect()
    }

    /// Gives the entry's outputs. The `stores` must be for this model.
    pub fn run_share(
        &mut self,
        lowered: &Lowered,
        step: &Step,
        stores: &mut HashMap<usize, Store>,
        exchange: &Exchange,
    ) -> Result<Vec<Vec<f32>>> {
        let plan = lowered.tightest_plan(&step.entry, &step.dims)?;
        let graph = lowered.graph(&lowered.plans[plan]);
        let fits = |at: usize| {
            !graph.reads_input(at) || 4 * step.inputs[at].len() == graph.input_types()[at].bytes(&step.dims)
        };
        ensure!(
            step.inputs.len() == graph.inputs.len() && (0..graph.inputs.len()).all(fits),
            "a step's inputs do not fit"
        );
        let spans = step.spans.iter().filter(|_| graph.segmented_dim().is_some()).map(|span| {
            let store = &stores[&span.pool];
            let [fixed, pool] = store.addresses(span.block);
            RawSpan {
                fixed,
                pool,
                pool_pages: store.page_count,
                pages: span.pages.as_ptr(),
                page_count: span.pages.len(),
                start: span.start,
                rows: span.rows,
                drafted: span.paths.len(),
                paths: span.paths.as_ptr(),
                accepted: span.accepted,
            }
        });
        let spans: Vec<RawSpan> = spans.collect();
        let inputs: Vec<*const u8> = step.inputs.iter().map(|input| input.as_ptr().cast()).collect();
        let sizes = graph.output_types().into_iter().map(|ty| ty.bytes(&step.dims) / 4);
        let mut results: Vec<Vec<f32>> = sizes.map(|size| vec![0.0; size]).collect();
        let outputs: Vec<*mut u8> = results.iter_mut().map(|output| output.as_mut_ptr().cast()).collect();
        let raw = RawStep {
            dims: step.dims.as_ptr(),
            inputs: inputs.as_ptr(),
            outputs: outputs.as_ptr(),
            spans: spans.as_ptr(),
            span_count: spans.len(),
        };
        let linking = Linking { exchange, failure: Mutex::new(None) };
        let api = &self.library.api;
        // SAFETY: the sizes are checked above, the stores are held mutably, and the link is withdrawn after the run.
        let status = unsafe {
            (api.kc_session_link)(self.raw.handle, Some(link), ptr::from_ref(&linking).cast_mut().cast());
            let status = (api.kc_run)(self.raw.handle, plan, &raw);
            (api.kc_session_link)(self.raw.handle, None, ptr::null_mut());
            status
        };
        linking.failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)?;
        self.library.check_step(status)?;
        Ok(results)
    }
}
