//! An answer as it is written.

use std::sync::{Mutex, mpsc::Receiver};

use kerncast::{Finish, Outcome};
use pyo3::prelude::*;

use crate::waiting::{Task, exception, receive};

#[pyclass(frozen)]
pub struct Stream {
    pub pieces: Mutex<Receiver<String>>,
    pub task: Task<Outcome>,
}

#[pymethods]
impl Stream {
    /// None at the end.
    fn next_piece(&self, py: Python) -> PyResult<Option<String>> {
        py.check_signals()?;
        receive(py, &self.pieces)
    }

    /// Why it ended, and how many tokens it has.
    fn finish(&self, py: Python) -> PyResult<(&'static str, usize)> {
        let outcome = self.task.outcome(py)?.map_err(exception)?;
        let reason = match outcome.finish {
            Finish::EndToken | Finish::Stopped => "stop",
            Finish::MaxTokens | Finish::ContextFull => "length",
            Finish::Cancelled => "cancelled",
        };
        Ok((reason, outcome.generated))
    }

    fn cancel(&self) {
        self.task.cancel();
    }
}
