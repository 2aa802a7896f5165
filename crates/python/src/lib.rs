//! `kerncast._native`. The package in `python/` gives it types, defaults and arrays.

mod embedder;
mod model;
mod options;
mod stream;
mod waiting;

use pyo3::pymodule;

#[pymodule]
mod _native {
    use std::{
        ffi::OsString,
        sync::{
            Mutex,
            atomic::{AtomicBool, Ordering},
        },
    };

    use kerncast_engine::Toolchain;
    use kerncast_error::ErrorKind;
    use pyo3::prelude::*;

    use crate::waiting::{Task, exception};
    #[pymodule_export]
    use crate::{embedder::Embedder, model::Model, stream::Stream};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn set_default_compiler(words: Vec<OsString>) {
        Toolchain::set_default_compiler(words);
    }

    #[pyfunction]
    fn main(py: Python, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| kerncast_cli::main(program, arguments))
    }

    /// After Ctrl-C it waits for the checkpoint; after a second it does not.
    #[pyfunction]
    fn train(py: Python, arguments: Vec<OsString>) -> PyResult<()> {
        static ALONE: Mutex<()> = Mutex::new(());
        static INTERRUPTED: AtomicBool = AtomicBool::new(false);
        let task = Task::spawn(move |cancelled| {
            let _alone = ALONE.try_lock().map_err(|_| ErrorKind::Input.error("this process is training already"))?;
            INTERRUPTED.store(cancelled.load(Ordering::SeqCst), Ordering::SeqCst);
            Ok(kerncast_cli::train_with_flags(arguments, || Ok(&INTERRUPTED))?)
        })?;
        let ending = task.outcome(py).or_else(|interruption| {
            task.cancel();
            INTERRUPTED.store(true, Ordering::SeqCst);
            task.outcome(py)?.map_err(exception)?;
            Err(interruption)
        });
        ending?.map(drop).map_err(exception)
    }
}
