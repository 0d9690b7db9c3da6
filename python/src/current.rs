//! The current ticket, kept in a `ContextVar`.

#![expect(clippy::disallowed_methods, reason = "a context variable runs no Python code")]

use std::sync::Mutex;

use pyo3::exceptions::{PyGeneratorExit, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::IntoPyDict;
use pyo3::{ffi, intern};

/// The limited API has no functions for context variables, so their methods are kept bound.
struct Variable {
    itself: Py<PyAny>,
    get: Py<PyAny>,
    set: Py<PyAny>,
    reset: Py<PyAny>,
}

#[inline(always)]
fn variable(py: Python<'_>) -> PyResult<&'static Variable> {
    static VARIABLE: PyOnceLock<Variable> = PyOnceLock::new();
    VARIABLE.get_or_try_init(py, || {
        let class = py.import("contextvars")?.getattr("ContextVar")?;
        let itself = class
            .call(("workticket.current",), Some(&[("default", py.None())].into_py_dict(py)?))?;
        let method = |name| itself.getattr(name).map(Bound::unbind);
        Ok(Variable {
            get: method("get")?,
            set: method("set")?,
            reset: method("reset")?,
            itself: itself.unbind(),
        })
    })
}

#[inline]
#[expect(unsafe_code, reason = "under the limited API, `call1` makes a tuple for each call")]
fn call_with<'py>(method: &Py<PyAny>, argument: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let end = std::ptr::null_mut::<ffi::PyObject>();
    // SAFETY: both are live objects, the list ends with null, and the result is a new reference or null.
    unsafe {
        let result = ffi::PyObject_CallFunctionObjArgs(method.as_ptr(), argument.as_ptr(), end);
        Bound::from_owned_ptr_or_err(argument.py(), result)
    }
}

/// The current ticket, or `None`.
#[pyfunction]
#[inline(always)]
pub(crate) fn current(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    variable(py)?.get.bind(py).call0()
}

#[pyfunction]
pub(crate) fn context_variable(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    Ok(variable(py)?.itself.bind(py))
}

/// One stay as the current ticket.
#[derive(Default)]
pub(crate) struct Stay(Mutex<Phase>);

#[derive(Default)]
enum Phase {
    #[default]
    Ahead,
    Inside(Py<PyAny>),
    Over,
}

impl Stay {
    pub(crate) fn begin(&self, ticket: &Bound<PyAny>) -> PyResult<()> {
        let py = ticket.py();
        let token = call_with(&variable(py)?.set, ticket)?;
        if let Ok(mut phase) = self.0.lock()
            && matches!(*phase, Phase::Ahead)
        {
            *phase = Phase::Inside(token.unbind());
            return Ok(());
        }
        call_with(&variable(py)?.reset, &token)?;
        Err(PyRuntimeError::new_err(
            "it cannot be entered twice; call ticket.use() for each further block",
        ))
    }

    /// `raised` is the class of the exception that ends the block, or `None`.
    pub(crate) fn end(&self, ticket: &Bound<PyAny>, raised: &Bound<PyAny>) -> PyResult<()> {
        let py = ticket.py();
        let phase = self.0.lock().map(|mut phase| std::mem::replace(&mut *phase, Phase::Over));
        let Ok(Phase::Inside(token)) = phase else { return Ok(()) };
        // An abandoned generator is closed in the middle of other work, whose ticket must stay.
        if !raised.is_none()
            && raised.is(py.get_type::<PyGeneratorExit>())
            && !current(py)?.is(ticket)
        {
            return Ok(());
        }
        match call_with(&variable(py)?.reset, token.bind(py)) {
            // A generator may finish in another context than it began in. That context gets the
            // outer ticket back only if it was running under this one.
            Err(error) if error.is_instance_of::<PyValueError>(py) => {
                if current(py)?.is(ticket) {
                    let token = token.bind(py);
                    let outer = token.getattr(intern!(py, "old_value"))?;
                    let was_set = !outer.is(token.getattr(intern!(py, "MISSING"))?);
                    variable(py)?.set.bind(py).call1((was_set.then_some(outer),))?;
                }
                Ok(())
            }
            reset => reset.map(drop),
        }
    }
}

/// Makes a ticket current for a `with` block, and leaves it open.
#[pyclass(frozen, module = "workticket._native")]
pub(crate) struct Use {
    ticket: Py<PyAny>,
    stay: Stay,
}

impl Use {
    pub(crate) fn new(ticket: Bound<PyAny>) -> Self {
        Self { ticket: ticket.unbind(), stay: Stay::default() }
    }
}

#[pymethods]
impl Use {
    fn __enter__<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        self.stay.begin(self.ticket.bind(py)).map(|()| self.ticket.bind(py))
    }

    fn __exit__(
        &self,
        py: Python,
        class: &Bound<PyAny>,
        _error: &Bound<PyAny>,
        _traceback: &Bound<PyAny>,
    ) -> PyResult<()> {
        self.stay.end(self.ticket.bind(py), class)
    }
}
