//! Builds and loads `runtime/mpi/shim.c`, and waits for its requests.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char, c_int},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use kerncast_system::{Symbols, load_library};

use crate::{
    Cache, Pinned, Sources,
    cache::{self, Key},
    native::api,
};

/// How often a wait asks before it starts to let other threads have the core.
const SPINS: usize = 64;
/// A wait for a message sleeps between its questions after this long. MPI itself would spin for ever.
const IDLE_AFTER: Duration = Duration::from_millis(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

/// Messages of one tag between two ranks arrive in order.
#[derive(Clone, Copy, Debug)]
pub enum Tag {
    Heartbeat,
    /// What the ranks compare before they start.
    Facts,
    /// What rank 0 tells another to do.
    Command,
    Training,
    /// One of the values that a step passes from rank to rank.
    Channel(usize),
}

impl Tag {
    fn number(self) -> c_int {
        match self {
            Self::Heartbeat => 0,
            Self::Facts => 1,
            Self::Command => 2,
            Self::Training => 3,
            Self::Channel(channel) => 4 + channel as c_int,
        }
    }
}

/// Another rank, and the bytes of a buffer that go to it or come from it.
pub type Part = (usize, std::ops::Range<usize>);

/// `kc_place`
#[repr(C)]
#[derive(Default)]
pub(super) struct Place {
    pub rank: c_int,
    pub size: c_int,
    pub local_rank: c_int,
    pub local_size: c_int,
    pub has_threads: c_int,
}

api! {
    fn kc_mpi_join(*mut Place) -> c_int;
    fn kc_mpi_send(*const u8, c_int, c_int, c_int, *mut u64) -> c_int;
    fn kc_mpi_receive(*mut u8, c_int, c_int, c_int, *mut u64) -> c_int;
    fn kc_mpi_all_gather(*mut u8, *const c_int, *const c_int, *mut u64) -> c_int;
    fn kc_mpi_test(*mut u64, *mut c_int) -> c_int;
    fn kc_mpi_probe(c_int, c_int, *mut c_int) -> c_int;
    fn kc_mpi_error_text(c_int, *mut c_char) -> c_int;
    fn kc_mpi_leave() -> c_int;
    fn kc_mpi_abort(c_int) -> c_int;
}

/// It is never unloaded: MPI leaves threads and handlers behind.
pub(super) struct Shim(Api);

fn build(cache: &Cache) -> Result<Pinned> {
    let mpicc = std::env::var_os("MPICC").filter(|name| !name.is_empty()).unwrap_or("mpicc".into());
    let shown = Command::new(&mpicc).arg("-show").output().with_context(|| {
        format!(
            "under mpirun, kerncast needs MPI's compiler. Install it (`apt install libmpich-dev` or `libopenmpi-dev`), \
             or set MPICC to it. Running {mpicc:?} failed"
        )
    })?;
    let source = Sources::runtime_file("mpi/shim.c");
    let folder = cache.entry("programs", &Key::default().with(shown.stdout).with(source), |folder| {
        cache::write(&folder.join("shim.c"), source)?;
        let flags = ["-std=c11", "-O2", "-fPIC", "-shared", "-o"];
        let output = Command::new(&mpicc).args(flags).arg(folder.join("shim")).arg(folder.join("shim.c")).output()?;
        ensure!(output.status.success(), "{mpicc:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    })?;
    Ok(folder.into_file("shim"))
}

fn count_of(bytes: usize) -> Result<c_int> {
    bytes.try_into().map_err(|_| anyhow!("a message of {bytes} bytes is more than MPI's 2 GiB"))
}

/// Asks until there is an answer, and never holds on to the core that another rank may need.
fn poll<T>(may_sleep: bool, mut ask: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    for _ in 0..SPINS {
        if let Some(answer) = ask()? {
            return Ok(answer);
        }
    }
    let started = Instant::now();
    loop {
        if let Some(answer) = ask()? {
            return Ok(answer);
        }
        match started.elapsed() {
            waited if may_sleep && waited > IDLE_AFTER => thread::sleep(LONGEST_SLEEP.min(waited / 100)),
            _ => thread::yield_now(),
        }
    }
}

/// A message on its way, which holds its bytes until MPI has read them.
pub struct Sending {
    shim: &'static Shim,
    request: u64,
    /// None once it is done.
    bytes: Option<Vec<u8>>,
}

impl Sending {
    pub fn is_done(&mut self) -> Result<bool> {
        if self.bytes.is_some() && self.shim.is_done(&mut self.request)? {
            self.bytes = None;
        }
        Ok(self.bytes.is_none())
    }

    pub fn wait(&mut self) -> Result<()> {
        poll(false, || Ok(self.is_done()?.then_some(())))
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        // MPI may still read them.
        std::mem::forget(self.bytes.take());
    }
}

/// After an error MPI may still use the buffers that it was given, so the job must end.
impl Shim {
    pub fn join(cache: &Cache) -> Result<(&'static Self, Place)> {
        let path = build(cache)?;
        let mut place = Place::default();
        // SAFETY: it was built from the source in this binary. Open MPI's plugins need its symbols to be global.
        unsafe {
            let library = load_library(&path, Symbols::Shared).context("cannot load MPI")?;
            let shim = Box::leak(Box::new(Self(Api::load(Box::leak(Box::new(library)))?)));
            shim.check((shim.0.kc_mpi_join)(&raw mut place))?;
            Ok((shim, place))
        }
    }

    fn check(&self, error: c_int) -> Result<()> {
        if error == 0 {
            return Ok(());
        }
        let mut text = [0u8; 1025];
        // SAFETY: the shim asserts that this is room enough.
        unsafe { (self.0.kc_mpi_error_text)(error, text.as_mut_ptr().cast()) };
        Err(anyhow!("MPI failed: {}", CStr::from_bytes_until_nul(&text)?.to_string_lossy()))
    }

    fn is_done(&self, request: &mut u64) -> Result<bool> {
        let mut is_done = 0;
        // SAFETY: the request is one that MPI gave.
        self.check(unsafe { (self.0.kc_mpi_test)(request, &raw mut is_done) })?;
        Ok(is_done != 0)
    }

    fn wait(&self, request: &mut u64) -> Result<()> {
        poll(false, || Ok(self.is_done(request)?.then_some(())))
    }

    /// Starts a request and waits for it.
    fn complete(&self, start: impl FnOnce(*mut u64) -> c_int) -> Result<()> {
        let mut request = 0;
        self.check(start(&raw mut request))?;
        self.wait(&mut request)
    }

    pub fn start_send(&'static self, to: usize, tag: Tag, bytes: Vec<u8>) -> Result<Sending> {
        let count = count_of(bytes.len())?;
        let mut request = 0;
        // SAFETY: `Sending` keeps the bytes until the request is done.
        self.check(unsafe {
            (self.0.kc_mpi_send)(bytes.as_ptr(), count, to as c_int, tag.number(), &raw mut request)
        })?;
        Ok(Sending { shim: self, request, bytes: Some(bytes) })
    }

    pub fn send(&self, to: usize, tag: Tag, bytes: &[u8]) -> Result<()> {
        let count = count_of(bytes.len())?;
        // SAFETY: the bytes outlive the wait.
        self.complete(|request| unsafe {
            (self.0.kc_mpi_send)(bytes.as_ptr(), count, to as c_int, tag.number(), request)
        })
    }

    /// The size of the next message, if it has come.
    pub fn probe(&self, from: usize, tag: Tag) -> Result<Option<usize>> {
        let mut count = 0;
        // SAFETY: it writes only the count.
        self.check(unsafe { (self.0.kc_mpi_probe)(from as c_int, tag.number(), &raw mut count) })?;
        Ok(count.try_into().ok())
    }

    /// The same, once it has.
    pub fn await_message(&self, from: usize, tag: Tag) -> Result<usize> {
        poll(true, || self.probe(from, tag))
    }

    pub fn receive(&self, from: usize, tag: Tag, bytes: &mut [u8]) -> Result<()> {
        let count = count_of(bytes.len())?;
        let start = bytes.as_mut_ptr();
        // SAFETY: the bytes outlive the wait.
        self.complete(|request| unsafe { (self.0.kc_mpi_receive)(start, count, from as c_int, tag.number(), request) })
    }

    pub fn send_and_receive(&self, tag: Tag, sent: &[(usize, &[u8])], due: &mut [(usize, &mut [u8])]) -> Result<()> {
        let mut requests = vec![0; due.len() + sent.len()];
        let (receives, sends) = requests.split_at_mut(due.len());
        for ((from, bytes), request) in due.iter_mut().zip(receives) {
            let count = count_of(bytes.len())?;
            // SAFETY: the bytes outlive the wait.
            self.check(unsafe {
                (self.0.kc_mpi_receive)(bytes.as_mut_ptr(), count, *from as c_int, tag.number(), request)
            })?;
        }
        for ((to, bytes), request) in sent.iter().zip(sends) {
            let count = count_of(bytes.len())?;
            // SAFETY: likewise.
            self.check(unsafe { (self.0.kc_mpi_send)(bytes.as_ptr(), count, *to as c_int, tag.number(), request) })?;
        }
        requests.iter_mut().try_for_each(|request| self.wait(request))
    }

    /// `bounds` must have one more element than there are ranks.
    pub fn all_gather(&self, all: &mut [u8], bounds: &[usize]) -> Result<()> {
        assert!(bounds.is_sorted() && bounds.last() == Some(&all.len()));
        let offsets: Vec<c_int> = bounds.iter().map(|&bound| count_of(bound)).collect::<Result<_>>()?;
        let counts: Vec<c_int> = offsets.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let start = all.as_mut_ptr();
        // SAFETY: every part lies in `all`, and all three outlive the wait.
        self.complete(|request| unsafe {
            (self.0.kc_mpi_all_gather)(start, counts.as_ptr(), offsets.as_ptr(), request)
        })
    }

    /// Sends some parts of a buffer and receives others, all at once.
    pub fn trade(&self, tag: Tag, bytes: &mut [u8], sends: &[Part], receives: &[Part]) -> Result<()> {
        for (at, (_, part)) in receives.iter().enumerate() {
            let mut others = sends.iter().chain(&receives[..at]);
            assert!(others.all(|(_, other)| other.end <= part.start || part.end <= other.start));
        }
        assert!(sends.iter().chain(receives).all(|(_, part)| part.end <= bytes.len()));
        let mut requests = vec![0; receives.len() + sends.len()];
        let all = bytes.as_mut_ptr();
        for (at, ((rank, part), request)) in receives.iter().chain(sends).zip(&mut requests).enumerate() {
            let count = count_of(part.len())?;
            // SAFETY: the part lies in the buffer, no other request uses one that is written, and all are waited for.
            self.check(unsafe {
                match at < receives.len() {
                    true => (self.0.kc_mpi_receive)(all.add(part.start), count, *rank as c_int, tag.number(), request),
                    false => (self.0.kc_mpi_send)(all.add(part.start), count, *rank as c_int, tag.number(), request),
                }
            })?;
        }
        requests.iter_mut().try_for_each(|request| poll(false, || Ok(self.is_done(request)?.then_some(()))))
    }

    pub fn leave(&self) -> Result<()> {
        // SAFETY: takes nothing.
        self.check(unsafe { (self.0.kc_mpi_leave)() })
    }

    pub fn abort(&self, code: u8) -> ! {
        // SAFETY: takes only a number.
        unsafe { (self.0.kc_mpi_abort)(code.into()) };
        std::process::exit(code.into())
    }
}
