//! Work runs on a thread of its own, so that the caller holds no GIL meanwhile and still sees Ctrl-C.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use kerncast::{Error, ErrorKind, Result};
use pyo3::{prelude::*, types::PyType};

const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(50);
/// As a main thread has.
const STACK_BYTES: usize = 8 << 20;

pub fn exception(error: Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::NotFound => "NotFoundError",
        ErrorKind::Model => "ModelError",
        ErrorKind::Build => "BuildError",
        ErrorKind::Input => "InputError",
        ErrorKind::ContextFull => "ContextFullError",
        ErrorKind::OutOfMemory => "OutOfMemoryError",
        _ => "Error",
    };
    Python::attach(|py| {
        let class =
            py.import("kerncast._errors").and_then(|errors| Ok(errors.getattr(class)?.cast_into::<PyType>()?));
        class.map_or_else(|missing| missing, |class| PyErr::from_type(class, format!("{error:#}")))
    })
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The next item, or None once no more can come. Fails with what a signal's handler raises.
pub fn receive<T: Send>(py: Python, receiver: &Mutex<Receiver<T>>) -> PyResult<Option<T>> {
    loop {
        match py.detach(|| locked(receiver).recv_timeout(BETWEEN_SIGNAL_CHECKS)) {
            Ok(item) => return Ok(Some(item)),
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
        }
    }
}

/// Dropping it asks the work to stop, and does not wait for that.
pub struct Task<T> {
    cancelled: Arc<AtomicBool>,
    outcome: Mutex<Receiver<Result<T>>>,
}

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl FnOnce(&AtomicBool) -> Result<T> + Send + 'static) -> PyResult<Self> {
        let cancelled = Arc::new(AtomicBool::new(false));
        let flag = cancelled.clone();
        let (report, outcome) = mpsc::channel();
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || report.send(work(&flag)).ok())?;
        Ok(Self { cancelled, outcome: Mutex::new(outcome) })
    }

    /// It can be had once. The outer error is a signal's, after which the work goes on.
    pub fn outcome(&self, py: Python) -> PyResult<Result<T>> {
        Ok(receive(py, &self.outcome)?.unwrap_or_else(|| Err(ErrorKind::Other.error("kerncast has panicked"))))
    }
}

impl<T> Task<T> {
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::SeqCst);
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.cancel();
    }
}

pub fn run<T: Send + 'static>(py: Python, work: impl FnOnce(&AtomicBool) -> Result<T> + Send + 'static) -> PyResult<T> {
    Task::spawn(work)?.outcome(py)?.map_err(exception)
}

/// The pieces of some work, until that is cancelled.
pub fn until<T>(cancelled: &AtomicBool, pieces: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    pieces.take_while(|_| !cancelled.load(Ordering::Relaxed))
}
